"""Copies between each GPU and its own CPU's memory, over PCIe or C2C."""

from commval.api.model import Direction, Engine
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.shape import Shape
from commval.errors import InputError
from commval.units import GIB, MIB, format_size

_SIZE = 512 * MIB  # as nvbandwidth copies
_MOST_PINNED = 4 * GIB  # Each rank's is charged to the pod, which is killed if it has too little.
_NAMES = {Direction.WRITE: "GPU to host", Direction.READ: "host to GPU"}


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    for index, size in enumerate(workload.sizes or []):
        if size > _MOST_PINNED:
            most = format_size(_MOST_PINNED)
            raise InputError(f"sizes[{index}]: host-bandwidth copies up to {most}")
    for index, threshold in enumerate(workload.thresholds or []):
        if threshold.max_latency_us is not None:
            raise InputError(
                f"thresholds[{index}].maxLatencyUs: host-bandwidth takes minBusBandwidthGBps"
            )
    return [
        Case(
            name=f"{_NAMES[direction]} {size}",
            size_bytes=size.run,
            requested_size_bytes=size.shrunk_from,
            direction=direction,
            engine=Engine.COPY_ENGINE,
            warmups=1,
            iterations=workload.iterations or 5,
        )
        for size in map(shape.size, workload.sizes or [_SIZE])
        for direction in workload.directions or Direction
    ]


WORKLOAD = Workload(
    cases=_cases,
    options=("sizes", "thresholds", "iterations", "directions"),
    in_profiles=False,
    between_gpus=False,
)

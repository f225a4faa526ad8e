"""Transfers between the GPUs of one rail, which is what singles out a slow NIC."""

from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.shape import Shape, headline_sizes
from commval.units import MIB

_SIZE = 256 * MIB


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    headlines = headline_sizes(workload, [_SIZE])
    alone = shape.ranks == shape.ranks_per_node
    return [
        Case(
            name=f"send {size}",
            size_bytes=size.run,
            requested_size_bytes=size.shrunk_from,
            warmups=1,
            iterations=workload.iterations or 3,
            headline=size.asked in headlines,
            not_applicable="a NIC needs a partner on another node" if alone else None,
        )
        for size in map(shape.size, workload.sizes or [_SIZE])
    ]


WORKLOAD = Workload(
    cases=_cases, options=("sizes", "thresholds", "iterations"), in_profiles=False, needs_nics=True
)

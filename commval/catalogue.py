"""The cases that each workload runs."""

from dataclasses import dataclass

from commval.case import Case
from commval.model import Backend, Collective, Direction, Dtype, Engine, Profile, WorkloadType
from commval.spec_workload import WorkloadSpec
from commval.units import GIB, KIB, MIB, format_size


@dataclass(frozen=True)
class Shape:
    """Everything about a group that decides its cases."""

    profile: Profile
    backend: Backend
    ranks: int
    ranks_per_node: int
    one_clique: bool


def profile_workloads(profile: Profile) -> list[WorkloadSpec]:
    types = (WorkloadType.MNNVL_BANDWIDTH, WorkloadType.ALLREDUCE)
    return [WorkloadSpec(type=workload_type) for workload_type in types]


def cases_for(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    on_gpu = shape.backend is Backend.CUDA
    if workload.type is WorkloadType.FABRIC_HEALTH:
        return []
    if workload.type is WorkloadType.MNNVL_BANDWIDTH:
        return [
            Case(
                name=f"write copy-engine {format_size(size)}",
                size_bytes=size,
                direction=Direction.WRITE,
                engine=Engine.COPY_ENGINE,
                headline=True,
            )
            for size in workload.sizes or [512 * MIB if on_gpu else 4 * MIB]
        ]
    return [
        Case(
            name=f"allreduce float32 {format_size(size)}",
            size_bytes=size,
            collective=Collective.ALLREDUCE,
            dtype=Dtype.FLOAT32,
            headline=True,
        )
        for size in workload.sizes or [KIB, 8 * GIB if on_gpu else MIB]
    ]

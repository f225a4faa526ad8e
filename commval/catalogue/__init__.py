"""The cases that each workload runs, by profile, backend and group."""

from collections.abc import Callable

from commval.api.model import Collective, Profile, WorkloadType
from commval.api.workload import WorkloadSpec
from commval.catalogue import inference, memory, reductions
from commval.catalogue.case import Case
from commval.catalogue.shape import Shape

__all__ = ["Shape", "cases_for", "profile_workloads"]

# In the order that they run: a fault in plain copies explains the ones after it.
_CASES: dict[WorkloadType, Callable[[WorkloadSpec, Shape], list[Case]]] = {
    WorkloadType.MNNVL_MEMORY: memory.memory_cases,
    WorkloadType.MNNVL_BANDWIDTH: memory.bandwidth_cases,
    WorkloadType.MOE_ALLTOALL: inference.moe_cases,
    WorkloadType.NVLS_ALLREDUCE: reductions.nvls_cases,
    WorkloadType.CUSTOM_ALLREDUCE: reductions.custom_cases,
    WorkloadType.ALLREDUCE: reductions.sweep_cases,
    WorkloadType.TP_CYCLE: inference.tp_cases,
}


def profile_workloads(profile: Profile) -> list[WorkloadSpec]:
    collectives = None if profile is Profile.QUICK else list(Collective)
    return [
        WorkloadSpec(
            type=type_, collectives=collectives if type_ is WorkloadType.ALLREDUCE else None
        )
        for type_ in _CASES
    ]


def cases_for(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    """Raises InputError, with a path relative to the workload, for an option that cannot run."""
    if workload.type is WorkloadType.FABRIC_HEALTH:
        return []
    cases = _CASES[workload.type](workload, shape)
    return list({case.name: case for case in cases}.values())

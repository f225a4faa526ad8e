"""The cases that each workload runs, by profile, backend and group."""

from commval.api.model import Profile, WorkloadType
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.shape import Shape
from commval.catalogue.workloads import WORKLOADS
from commval.errors import InputError

__all__ = [
    "OPTION_USERS",
    "WORKLOADS",
    "Shape",
    "cases_for",
    "libraries_of",
    "only_for",
    "profile_workloads",
]

OPTION_USERS = {
    option: [name for name, workload in WORKLOADS.items() if option in workload.options]
    for option in WorkloadSpec.model_fields
    if option != "type"
}


def only_for(option: str) -> str:
    return f"only for {', '.join(OPTION_USERS[option])}"


def libraries_of(name: WorkloadType) -> str:
    return f"{name} runs only {', '.join(WORKLOADS[name].libraries)}"


def profile_workloads(profile: Profile) -> list[WorkloadSpec]:
    return [
        WorkloadSpec.model_validate(
            {"type": name, **({} if profile is Profile.QUICK else workload.standard_options)}
        )
        for name, workload in WORKLOADS.items()
        if workload.in_profiles
    ]


def cases_for(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    """Raises InputError, with a path relative to the workload, for an option that cannot run."""
    for option, users in OPTION_USERS.items():
        # Ignoring it would let the user believe that it is being tested.
        if getattr(workload, option) is not None and workload.type not in users:
            raise InputError(f"{option}: {only_for(option)}")
    if workload.library not in (None, *WORKLOADS[workload.type].libraries):
        raise InputError(f"library: {libraries_of(workload.type)}")
    cases = WORKLOADS[workload.type].cases(workload, shape)
    return list({case.name: case for case in cases}.values())

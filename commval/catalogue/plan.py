"""What one group must run: the ranks' instructions and the judge's checklist."""

from pydantic import Field

from commval import limits
from commval.api.baseline import Baseline
from commval.api.model import Backend, HandleType, Launch, Library, Model, Profile, WorkloadType
from commval.api.spec import ValidationSpec
from commval.api.switches import SwitchTray
from commval.api.workload import Threshold, WorkloadSpec
from commval.catalogue import WORKLOADS, Shape, cases_for, profile_workloads
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.errors import InputError

EVIDENCE_VERSION = 1
"""The form in which a plan asks for its evidence."""


class CommandPlan(Model):
    name: str
    arguments: list[str]
    launch: Launch
    seconds: int


class WorkloadPlan(Model):
    index: int
    """Its place in the plan; a spec may list a type twice."""
    type: WorkloadType
    cases: list[Case]
    thresholds: list[Threshold] = []
    command: CommandPlan | None = None

    @property
    def traits(self) -> Workload:
        return WORKLOADS[self.type]

    @property
    def library(self) -> Library | None:
        return self.cases[0].library if self.cases else None


class Plan(Model):
    evidence_version: int = EVIDENCE_VERSION
    group: str
    backend: Backend
    profile: Profile
    nodes: list[str]
    """The nodes that must take part, in no particular order. Only these can be suspects."""
    ranks_per_node: int
    """In a passive reading, which has no ranks: the fewest GPUs that each node must show."""
    one_clique: bool = True
    """Whether NVLink should join all ranks. If not, the network is the expected path."""
    part_of_clique: bool | None = None
    """Whether its clique has more nodes than these. Only the judge is told."""
    share_gpu: bool = False
    imported: bool = False
    """Whether it was made afterwards, to fit another tool's output."""
    heat: bool | None = None
    """Whether the cases run a second time, under heat. In a launch's plan: whether they do now."""
    handle_type: HandleType = HandleType.AUTO
    workloads: list[WorkloadPlan]
    run_seconds: int
    """The deadline for everything, burn-in included."""
    stall_seconds: int
    fabric_wait_seconds: int
    burn_in_seconds: int = 0
    require_baseline: bool = False
    baselines: list[Baseline] = []
    switch_map: list[SwitchTray] | None = None
    env_names: list[str] | None = Field(default=None, exclude=True)
    """The spec's variables, whose values no report may show. They travel beside the plan, which
    an older image would refuse if it held them."""

    @property
    def world_size(self) -> int:
        return len(self.nodes) * self.ranks_per_node

    @property
    def is_passive(self) -> bool:
        return self.profile is Profile.PASSIVE


def selected_workloads(spec: ValidationSpec) -> list[WorkloadSpec]:
    """The spec's list or the profile's, with fabric-health first on cuda and absent on cpu."""
    if spec.is_passive:
        return [WorkloadSpec(type=WorkloadType.FABRIC_HEALTH)]
    chosen = _with_controls(spec.workloads or profile_workloads(spec.profile))
    if not spec.workloads and spec.profile is not Profile.QUICK and spec.backend is Backend.CUDA:
        chosen.append(WorkloadSpec(type=WorkloadType.CUSTOM_ALLREDUCE, library=Library.TORCH))
    implied = (WorkloadType.FABRIC_HEALTH, WorkloadType.HEAT)
    moving = [workload for workload in chosen if workload.type not in implied]
    if spec.heated:
        # First, so that the GPUs are hot by the time that the others run under it.
        moving.insert(0, WorkloadSpec(type=WorkloadType.HEAT))
    if spec.backend is Backend.CUDA:
        return [WorkloadSpec(type=WorkloadType.FABRIC_HEALTH), *moving]
    if not moving:
        raise InputError("spec.workloads: fabric-health alone tests nothing on the cpu backend")
    return moving


def _command(workload: WorkloadSpec) -> CommandPlan | None:
    if not (workload.name and workload.command):
        return None
    return CommandPlan(
        name=workload.name,
        arguments=workload.command,
        launch=workload.launch or Launch.MPI,
        seconds=workload.command_seconds,
    )


def _with_controls(workloads: list[WorkloadSpec]) -> list[WorkloadSpec]:
    """Only commval's own run of a workload can tell a library's fault from the hardware's."""
    controlled = {workload.type for workload in workloads if workload.library is None}
    chosen = []
    for workload in workloads:
        if workload.type not in controlled:
            controlled.add(workload.type)
            chosen.append(workload.model_copy(update={"library": None, "thresholds": None}))
        chosen.append(workload)
    return chosen


def build_plan(
    spec: ValidationSpec,
    *,
    group: str,
    nodes: list[str],
    ranks_per_node: int,
    one_clique: bool = True,
    share_gpu: bool = False,
) -> Plan:
    ranks = len(nodes) * ranks_per_node
    fewest = 1 if spec.is_passive else 2
    if not fewest <= ranks <= limits.RANKS_PER_GROUP:
        raise InputError(
            f"a group needs {fewest} to {limits.RANKS_PER_GROUP} ranks, and {group} has {ranks}"
        )
    shape = Shape(spec.profile, spec.backend, ranks, ranks_per_node, one_clique)
    return Plan(
        group=group,
        backend=spec.backend,
        profile=spec.profile,
        nodes=nodes,
        ranks_per_node=ranks_per_node,
        one_clique=one_clique,
        share_gpu=share_gpu,
        heat=spec.heated or None,
        handle_type=spec.handle_type,
        workloads=[
            WorkloadPlan(
                index=index,
                type=workload.type,
                cases=cases_for(workload, shape),
                thresholds=workload.thresholds or [],
                command=_command(workload),
            )
            for index, workload in enumerate(selected_workloads(spec))
        ],
        run_seconds=spec.run_seconds,
        stall_seconds=spec.timeouts.stall,
        fabric_wait_seconds=spec.timeouts.fabric,
        burn_in_seconds=spec.burn_in_seconds,
        require_baseline=spec.require_baseline,
        baselines=spec.baselines,
        switch_map=spec.switch_map,
        env_names=[variable.name for variable in spec.env] or None,
    )

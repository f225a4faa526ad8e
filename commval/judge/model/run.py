"""A plan beside its evidence, indexed for the checks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from commval.api.model import Backend, WorkloadType
from commval.baselines.gpus import GPUS_OF_A_TRAY, may_be_in_a_rack, nvlink_of
from commval.catalogue.case import Case
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import (
    NO_TOOL_SHOWS,
    Aspect,
    CaseResult,
    Conditions,
    Evidence,
    Fault,
    GpuHealth,
)
from commval.evidence.nccl_settings import Harmful, in_force
from commval.judge.model.fabric_state import unsettled_in
from commval.judge.model.fact import OUTSIDE_WORKLOADS, CaseKey
from commval.judge.model.parts import Part
from commval.judge.model.roster import Roster
from commval.units import MIB

HEADLINE_BANDWIDTH_BYTES = 1 * MIB
"""From here up, a headline case is about bandwidth, and `requireBaseline` wants it judged."""
BANDWIDTH_BOUND_BYTES = 16 * MIB
"""Below this, a transfer's time says as much about the host as about the link."""
_LARGEST_BOARD_WITHOUT_SWITCH = 4
_XID_BEFORE_BLACKWELL = 74


@dataclass(frozen=True, eq=False)
class PlannedCase:
    workload: WorkloadPlan
    case: Case
    results: list[CaseResult]
    """One for each round in which it ran, other than under heat. Only these show its speed."""
    heated: list[CaseResult]
    unsupported: str | None

    @property
    def key(self) -> CaseKey:
        return self.workload.index, self.case.name

    @property
    def title(self) -> str:
        return f"{self.workload.type} ({self.case.name})"

    @cached_property
    def worst(self) -> CaseResult:
        """A burn-in is as good as its worst round."""
        return max(self.results, key=lambda r: (-(r.bus_bandwidth_gbps or 0), r.time_us or 0))

    @property
    def moved_bytes(self) -> int:
        return (self.worst.size_bytes if self.results else 0) or self.case.size_bytes

    @property
    def series(self) -> object:
        """What the cases of one sweep over sizes have in common."""
        case = self.case
        copy = case.direction, case.engine, case.both_ways
        call = case.collective, case.dtype, case.mode, case.algorithm, case.group_size
        return self.workload.index, copy, call

    @property
    def uses_nccl(self) -> bool:
        if self.case.own_kernel or self.case.library:
            return False
        return self.case.collective is not None or self.workload.traits.always_nccl


class Origin(Enum):
    """Where the evidence comes from, which decides how a user can act on it."""

    RANKS = auto()
    COMMAND = auto()
    FILE = auto()


class GroupRun:
    """Checks only read it.

    `lost_to_set_up`: the caller knows of a mistake that ended the run. `faults_beside`: those of
    the same job that are judged with another run. `models_beside`: the GPUs that such runs name.
    """

    def __init__(
        self,
        plan: Plan,
        evidence: Evidence,
        origin: Origin = Origin.RANKS,
        *,
        lost_to_set_up: bool = False,
        faults_beside: Iterable[Fault] = (),
        models_beside: Mapping[Part, str] | None = None,
    ) -> None:
        self._models_beside = models_beside or {}
        self.plan, self.evidence, self.origin = plan, evidence, origin
        self._unshown = {*evidence.cannot_show, *(NO_TOOL_SHOWS if plan.imported else ())}
        self.roster = roster = Roster(plan, evidence, is_whole=self.shows(Aspect.ATTENDANCE))
        self.faults: list[tuple[CaseKey, Fault]] = [
            *(((e.index, fault.case), fault) for e in evidence.workloads for fault in e.faults),
            *(((OUTSIDE_WORKLOADS, None), fault) for fault in evidence.faults),
        ]
        self.all_faults = [*(fault for _, fault in self.faults), *faults_beside]
        self.interrupted = lost_to_set_up or bool(self.faults)
        """Whether some finding will say why the run did not finish."""
        self.before = {roster.read_in(each): each for each in evidence.health_before}
        self.after = {roster.read_in(each): each for each in evidence.health_after}
        self.readings: dict[Part, list[GpuHealth]] = {}
        for each in (*evidence.health_before, *evidence.health_after):
            if (gpu := roster.read_in(each)) in roster.models:
                self.readings.setdefault(gpu, []).append(each)
        self.is_identified = bool(roster.ranks) or not self.shows(Aspect.ATTENDANCE)
        """False if our ranks never said what they run on."""
        self.libraries = {each.index: each.library for each in plan.workloads if each.library}
        """By workload, for those that run through one."""
        self.on_gpus = plan.backend is Backend.CUDA
        self.has_own_gpus = self.on_gpus and not plan.share_gpu
        self.needs_fabric = self.on_gpus and plan.one_clique and len(plan.nodes) > 1
        self.types = {workload.index: workload.type for workload in plan.workloads}
        self.health_keys: set[CaseKey] = {
            (index, None)
            for index, workload_type in self.types.items()
            if workload_type is WorkloadType.FABRIC_HEALTH
        }
        self.results: dict[CaseKey, list[CaseResult]] = defaultdict(list)
        self._heated: set[int] = set()
        for entry in sorted(evidence.workloads, key=lambda entry: entry.round):
            for result in entry.cases:
                self.results[entry.index, result.name].append(result)
                if entry.heated and self.types.get(entry.index) is not WorkloadType.HEAT:
                    self._heated.add(id(result))
        self.cases = {
            (workload.index, case.name): self._planned(workload, case)
            for workload in plan.workloads
            for case in workload.cases
            if case.not_applicable is None
        }
        self.transfers = [each for each in self.cases.values() if each.workload.traits.between_gpus]
        """The cases whose speed is the fabric's."""
        self.heat_keys: set[CaseKey] = {
            key for key, each in self.cases.items() if each.workload.type is WorkloadType.HEAT
        }

    def _planned(self, workload: WorkloadPlan, case: Case) -> PlannedCase:
        results = self.results.get((workload.index, case.name), [])
        reasons = [result.unsupported for result in results if result.unsupported is not None]
        ran = [result for result in results if result.unsupported is None]
        return PlannedCase(
            workload,
            case,
            results=[result for result in ran if id(result) not in self._heated],
            heated=[result for result in ran if id(result) in self._heated],
            unsupported=(reasons[0] or "unsupported") if reasons else None,
        )

    @property
    def everything(self) -> set[CaseKey]:
        return {(index, None) for index in (*self.types, OUTSIDE_WORKLOADS)}

    @cached_property
    def behind_switch(self) -> bool:
        """Whether anything shows it. Without a switch, a GPU's links are split among its peers."""
        readings = [*self.evidence.health_before, *self.evidence.health_after]
        gpus = [info.gpu.index for info in self.roster.ranks.values() if info.gpu]
        if self.needs_fabric or any(each.fabric_state for each in readings):
            return True
        if (nvlink := nvlink_of(self.roster.gpu_model)) is None:
            return False
        # NVML's silence speaks against a switch, but a file's does not.
        presumed = nvlink.usually_switched and not self.shows(Aspect.ALL_READINGS)
        return presumed or max(gpus, default=0) >= _LARGEST_BOARD_WITHOUT_SWITCH

    @cached_property
    def hgx_nodes(self) -> set[str]:
        """The nodes that something shows to be no rack's trays."""
        models = (*self.roster.models.items(), *self._models_beside.items())
        return {
            *(gpu.node for gpu, model in models if not _may_be_in_a_rack(gpu, model)),
            *(e.node for e in self.evidence.xids if e.node and e.xid == _XID_BEFORE_BLACKWELL),
        }

    def nccl_settings(self, harmful: Harmful) -> list[str]:
        return in_force(harmful, (info.nccl_settings for info in self.evidence.ranks))

    def shows(self, aspect: Aspect) -> bool:
        return aspect not in self._unshown

    @cached_property
    def links(self) -> dict[Part, tuple[GpuHealth, GpuHealth]]:
        """Each GPU's first and last reading that lists links. With only one, both are the same."""
        listing = {gpu: [e for e in read if e.links] for gpu, read in self.readings.items()}
        return {gpu: (read[0], read[-1]) for gpu, read in listing.items() if read}

    @cached_property
    def unsettled(self) -> dict[Part, str]:
        """In a passive reading, the GPUs whose links and fabric are not judged, each with why."""
        is_passive = self.plan.is_passive
        return unsettled_in(self.after, one_clique=self.needs_fabric) if is_passive else {}

    @cached_property
    def conditions(self) -> dict[Part, list[Conditions]]:
        """Each GPU's conditions before and after the workloads, as far as they were read."""
        found = {
            g: [e.conditions for e in read if e.conditions] for g, read in self.readings.items()
        }
        return {gpu: read for gpu, read in found.items() if read}


def _may_be_in_a_rack(gpu: Part, model: str) -> bool:
    index = gpu.gpu or 0
    return may_be_in_a_rack(model, index) if model else index < GPUS_OF_A_TRAY


def is_too_hot(conditions: Conditions | None) -> bool:
    reasons = conditions.throttle_reasons if conditions else None
    return not {"sw-thermal", "hw-thermal"}.isdisjoint(reasons or ())

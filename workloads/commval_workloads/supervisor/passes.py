"""One pass over a plan's workloads: as few launches as they allow, and one more after a fault."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from commval.api.model import Backend
from commval.catalogue.case import Case
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.drill import Drill
from commval.evidence.model import (
    CaseResult,
    Evidence,
    Fault,
    FaultKind,
    GpuHealth,
    RankInfo,
    WorkloadEvidence,
)
from commval_workloads.control.job import Job
from commval_workloads.control.position import NO_WORKLOAD
from commval_workloads.control.wire import Message
from commval_workloads.supervisor.diagnosis import Diagnosis, some
from commval_workloads.supervisor.hosts import Host
from commval_workloads.supervisor.launch import Launch, time_fault
from commval_workloads.supervisor.site import Budget, Site

_FORCE_NVLS = {"NCCL_ALGO": "allreduce:NVLS"}
_ENDS_THE_RUN = (FaultKind.DEADLINE, FaultKind.WORKER_LOST)


def batches(plan: Plan) -> list[tuple[dict[str, str], list[WorkloadPlan]]]:
    """The cases to run, by the environment that they need. NCCL reads its own only once."""

    def select(forced: bool) -> list[WorkloadPlan]:
        def wanted(case: Case) -> bool:
            is_forced = plan.backend is Backend.CUDA and case.algorithm == "NVLS"
            return is_forced == forced and not case.not_applicable

        return [
            workload.model_copy(update={"cases": cases})
            for workload in plan.workloads
            if (cases := list(filter(wanted, workload.cases)))
        ]

    forced = select(True)
    return [({}, select(False)), (_FORCE_NVLS, forced)] if forced else [({}, select(False))]


@dataclass
class Pass:
    plan: Plan
    site: Site
    hosts: Sequence[Host]
    budget: Budget
    on_part: Callable[[Evidence], None]
    round: int = 0
    drill: Drill | None = None
    health_after: list[GpuHealth] = field(default_factory=list, init=False)
    aborted: bool = field(default=False, init=False)
    """Whether something ended it that another launch would not get past."""

    def __post_init__(self) -> None:
        self._to_run: dict[int, WorkloadPlan] = {}
        self._launched: dict[int, WorkloadPlan] = {}
        self._results: list[CaseResult] = []
        self._started_at = datetime.now(UTC)
        self._health_is_fresh = False

    def run(self) -> None:
        planned = batches(self.plan)
        for environment, workloads in planned:
            self._to_run = {workload.index: workload for workload in workloads}
            # A plan of fabric-health alone has no cases, and still needs its readings.
            needs_launch = bool(workloads) or len(planned) == 1
            while needs_launch and not self.aborted:
                self._launch(environment)
                needs_launch = bool(self._to_run)

    def read_health(self) -> None:
        """After a fault the links' counters matter most, and its launch never got to them."""
        if self.plan.backend is Backend.CUDA and not (self._health_is_fresh or self.aborted):
            self._to_run = {}
            self._launch({})

    def _launch(self, environment: dict[str, str]) -> None:
        if not self.budget.left:
            self._record(Diagnosis(time_fault(self.budget), NO_WORKLOAD))
            return
        nodes = [host.node for host in self.hosts]
        plan = self.plan.model_copy(
            update={"nodes": nodes, "workloads": list(self._to_run.values()), "baselines": []}
        )
        job = Job(
            plan=plan,
            drill=str(self.drill) if self.drill else None,
            node_environments=self.site.node_environments,
        )
        site = replace(self.site, environment=self.site.environment | environment)
        self._health_is_fresh, self._started_at = False, datetime.now(UTC)
        self._launched = dict(self._to_run)
        if Launch(site, self.hosts, job, self.budget, self._hear, self._record).run():
            self._to_run = {}

    def _hear(self, message: Message) -> None:
        items = message["items"]
        match message["event"]:
            case "ranks":
                self.on_part(Evidence(ranks=[RankInfo.model_validate(item) for item in items]))
            case "health-before":
                self.on_part(Evidence(health_before=list(map(GpuHealth.model_validate, items))))
                self._started_at = datetime.now(UTC)
            case "health-after":
                readings = list(map(GpuHealth.model_validate, items))
                self.health_after = with_earlier_xids(readings, self.health_after)
                self._health_is_fresh = True
            case "cases":
                self._results += map(CaseResult.model_validate, items)
            case "done":
                self._close(self._to_run.pop(message["workload"]), [])

    def _record(self, diagnosis: Diagnosis) -> None:
        fault, failed = diagnosis.fault, self._launched.get(diagnosis.workload)
        fault.time = datetime.now(UTC)
        self.site.observer.note(describe(fault, failed))
        # Rank 0, which reports, may be in another workload than the rank at fault.
        current = next(iter(self._to_run.values()), None)
        if current and current is not failed and self._results:
            have = {result.name for result in self._results}
            rest = [case for case in current.cases if case.name not in have]
            self._to_run[current.index] = current.model_copy(update={"cases": rest})
            self._close(current, [])
        if failed:
            self._to_run.pop(failed.index, None)
        if failed and fault.kind not in _ENDS_THE_RUN:
            self._close(failed, [fault])
            return
        if failed and self._results:
            self._close(failed, [])
        self.on_part(Evidence(faults=[fault]))
        # Trouble while shutting down is no reason to leave out the launches that follow.
        only_at_the_end = bool(self._launched) and not self._to_run
        self.aborted = fault.kind in _ENDS_THE_RUN or not only_at_the_end

    def _close(self, workload: WorkloadPlan, faults: list[Fault]) -> None:
        now = datetime.now(UTC)
        evidence = WorkloadEvidence(
            index=workload.index,
            type=workload.type,
            round=self.round,
            cases=self._results,
            faults=faults,
            started_at=self._started_at,
            ended_at=now,
        )
        self._results, self._started_at = [], now
        self.on_part(Evidence(workloads=[evidence]))


def describe(fault: Fault, workload: WorkloadPlan | None = None) -> str:
    where = ", ".join(filter(None, (workload.type if workload else None, fault.case, fault.step)))
    who = ""
    if fault.ranks:
        who = f"rank{'s' * (len(fault.ranks) > 1)} {some(fault.ranks)} on {some(fault.nodes)}"
        who += " fell behind" if fault.kind is FaultKind.STALL else ""
    context = " in ".join(filter(None, (who, where)))
    return f"{context}: {fault.message}" if context else fault.message


def with_earlier_xids(later: list[GpuHealth], earlier: list[GpuHealth]) -> list[GpuHealth]:
    """A rank sees only the Xids of its own lifetime."""
    seen = {reading.rank: reading.xids for reading in earlier}
    return [
        reading.model_copy(update={"xids": [*seen.get(reading.rank, []), *reading.xids][:64]})
        for reading in later
    ] or earlier

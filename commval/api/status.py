"""What the operator writes under `status`. The docstrings become the CRDs' descriptions."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from commval.api.findings import FindingKind, Scope, Suspect
from commval.api.model import Model, WorkloadType

COMPLETE = "Complete"
PASSED = "Passed"
FAILED = "Failed"
READY = "Ready"
FINDINGS_IN_PROGRESS = 3
"""And the suspects of each."""


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    PASSED = "Passed"
    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"

    @property
    def is_final(self) -> bool:
        return self not in (Phase.PENDING, Phase.RUNNING)


class GroupPhase(StrEnum):
    """In the order that a status lists groups."""

    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"
    SCHEDULING = "Scheduling"
    QUEUED = "Queued"
    RUNNING = "Running"
    WAITING = "Waiting"
    SKIPPED = "Skipped"
    PASSED = "Passed"


class Condition(Model):
    type: str
    """Complete, Passed or Failed for a validation, Ready for a schedule."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in a sentence."""
    last_transition_time: datetime
    """When the status last changed."""
    observed_generation: int | None = None
    """The generation that the condition describes."""


class GroupCounts(Model):
    total: int = 0
    """All groups."""
    waiting: int = 0
    """Groups that have not had their turn."""
    running: int = 0
    """Groups that are queued, scheduling or running."""
    passed: int = 0
    """Groups that passed."""
    failed: int = 0
    """Groups with evidence against the interconnect."""
    inconclusive: int = 0
    """Groups that could not be tested in full."""
    skipped: int = 0
    """With onlyIdle, groups that had too few idle nodes."""


class Coverage(Model):
    selected_nodes: int = 0
    """Nodes that the target selects."""
    tested_nodes: int = 0
    """Nodes that ran workloads, peers included."""
    busy_nodes: int = 0
    """With onlyIdle, nodes left alone because they were in use."""


class EarlyFinding(Model):
    kind: FindingKind
    """What has shown."""
    suspects: list[Suspect] = Field(default=[], max_length=FINDINGS_IN_PROGRESS)
    """The first parts that it points to."""


class GroupProgress(Model):
    workload: WorkloadType | None = None
    """The workload that is running."""
    round: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """In a burn-in, the round that is running, from 1."""
    findings: list[EarlyFinding] = Field(default=[], max_length=FINDINGS_IN_PROGRESS)
    """The first failures so far. The verdict may place them differently, so act only on that."""


class GroupStatus(Model):
    name: str
    """The rack, clique or node."""
    phase: GroupPhase
    """Its verdict, or how far it has come."""
    nodes: int
    """How many nodes it tests."""
    message: str | None = None
    """What it waits for, how far it has come, or its first finding."""
    progress: GroupProgress | None = None
    """While it runs, how far it has come. It lags by seconds, or by minutes in a large fleet."""
    lowest_bandwidth_gbps: float | None = None
    """The lowest of its workloads' peak bus bandwidths, in GB/s."""
    queued_seconds: int | None = None
    """Time spent in the Kueue queue, which counts only against timeouts.queue."""
    job: str | None = None
    """Its MPIJob, while that exists."""
    report: str | None = None
    """The ConfigMap that holds its full report."""


class FindingStatus(Model):
    group: str | None = None
    """The group that it is about."""
    kind: FindingKind
    """What was found."""
    scope: Scope
    """How narrowly the evidence places it."""
    suspects: list[Suspect] = []
    """The first parts that it names."""
    message: str
    """What was seen."""
    next_step: str
    """What to do about it."""


class ValidationStatus(Model):
    phase: Phase = Phase.PENDING
    """Pending, Running, or the verdict."""
    message: str | None = None
    """Where things stand, in a sentence."""
    observed_generation: int | None = None
    """The generation that this status describes."""
    conditions: list[Condition] = []
    """Complete, Passed and Failed, for `kubectl wait`. Inconclusive makes only Complete true."""
    start_time: datetime | None = None
    """When the groups were chosen."""
    completion_time: datetime | None = None
    """When the last group was judged and cleared away."""
    counts: GroupCounts | None = None
    """Groups by state."""
    coverage: Coverage | None = None
    """How many of the selected nodes were tested."""
    groups_passed: str | None = None
    """Passed groups over all groups, such as 139/140."""
    lowest_bandwidth: str | None = None
    """The lowest of the groups' bandwidths, with its unit."""
    suspects: str | None = None
    """The first parts that failures name."""
    groups: list[GroupStatus] = []
    """At most 200 groups, worst first."""
    findings: list[FindingStatus] = []
    """The first findings, worst first. `commval report` shows all."""
    node_actions: list[str] = []
    """The first nodes that were quarantined or released, or were not, and why."""


class ScheduleStatus(Model):
    observed_generation: int | None = None
    """The generation that this status describes."""
    conditions: list[Condition] = []
    """Ready is False while the spec is invalid or a validation cannot be created."""
    active: str | None = None
    """The validation that is running."""
    last_schedule_time: datetime | None = None
    """The latest time for which a validation was created."""
    last_missed_time: datetime | None = None
    """The latest time that was skipped for being past startingDeadline."""
    next_schedule_time: datetime | None = None
    """When the next validation is due."""
    last_successful_time: datetime | None = None
    """When a validation last passed."""
    last_validation: str | None = None
    """The validation that ended last."""
    last_verdict: Phase | None = None
    """Its verdict."""
    last_coverage: Coverage | None = None
    """How many nodes it tested."""


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> dict[str, object]:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_AGE = _column("Age", ".metadata.creationTimestamp", "date")

VALIDATION_PRINTER_COLUMNS = [
    _column("Phase", ".status.phase"),
    _column("Passed", ".status.groupsPassed"),
    _column("Lowest bandwidth", ".status.lowestBandwidth"),
    _column("Suspects", ".status.suspects"),
    _AGE,
    _column("Backend", ".spec.backend", wide=True),
    _column("Message", ".status.message", wide=True),
]

SCHEDULE_PRINTER_COLUMNS = [
    _column("Schedule", ".spec.schedule"),
    _column("Time zone", ".spec.timeZone"),
    _column("Suspend", ".spec.suspend", "boolean"),
    _column("Last verdict", ".status.lastVerdict"),
    _column("Last run", ".status.lastScheduleTime", "date"),
    _AGE,
    _column("Active", ".status.active", wide=True),
    _column("Next run", ".status.nextScheduleTime", wide=True),
]

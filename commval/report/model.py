"""The verdict and its reasons, as users read and store them."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import model_validator

from commval import __version__
from commval.api.findings import FindingKind as FindingKind
from commval.api.findings import Scope as Scope
from commval.api.findings import Suspect as Suspect
from commval.api.findings import Verdict as Verdict
from commval.api.findings import worst as worst
from commval.api.model import (
    Backend,
    Collective,
    Direction,
    Dtype,
    Engine,
    Library,
    Mode,
    Model,
    WorkloadType,
)
from commval.catalogue import WORKLOADS
from commval.evidence.model import GpuFigure, GpuHealth, IsolationTrial, PairMatrix, RankInfo
from commval.report.diagnosis import Diagnosis

Remedy = Literal["reset", "facilities", "bound"]


class SwitchSide(Model):
    """A suspect outside the compute trays' GPUs: a switch, or the cables that lead to it."""

    name: str | None = None
    """An NVSwitch by its PCI address, or switch trays by the site's map."""
    links: list[int] = []
    nodes: list[str] = []
    """Those that show the fault. They are not at fault for it."""


class Finding(Model):
    kind: FindingKind
    scope: Scope = Scope.GROUP
    suspects: list[Suspect] = []
    switch_side: SwitchSide | None = None
    message: str
    next_step: str
    remedy: Remedy | None = None
    """What comes first, if not to pull a part: a reset, a check of power or cooling, or a figure
    to judge speed by."""
    workloads: list[WorkloadType] = []
    """The workloads that showed it."""
    measured: float | None = None
    expected: float | None = None
    unit: str | None = None
    expected_from: str | None = None
    log_excerpt: str | None = None
    reproduce: str | None = None
    """A stock nvbandwidth or nccl-tests command that should show the same fault."""

    @model_validator(mode="after")
    def _from_before_remedies(self) -> Self:
        """Through 0.2.0, only its advice showed that a finding asks for a bound."""
        if self.kind is FindingKind.NOT_TESTED and "`commval baseline`" in self.next_step:
            self.remedy = self.remedy or "bound"
        return self


class NicSpeed(Model):
    """The best that one GPU reached through its NIC, with any partner."""

    node: str
    gpu: int
    rail: int
    nic: str
    send_gbps: float
    receive_gbps: float
    port_gbps: float | None = None
    """The rate that its ports should have, in GB/s."""


class Measurement(Model):
    case: str
    verdict: Verdict
    size_bytes: int = 0
    collective: Collective | None = None
    dtype: Dtype | None = None
    mode: Mode | None = None
    direction: Direction | None = None
    engine: Engine | None = None
    group_size: int | None = None
    headline: bool = False
    time_us: float | None = None
    spread_us: float | None = None
    rank_times_us: list[float] = []
    algorithm_bandwidth_gbps: float | None = None
    bus_bandwidth_gbps: float | None = None
    alone_bandwidth_gbps: float | None = None
    """For a pair matrix: the median of the pairs that were measured alone."""
    host_throttled: bool = False
    min_bus_bandwidth_gbps: float | None = None
    is_floor: bool = False
    """Whether that minimum is only a floor from the link rate, which peers may tighten."""
    min_alone_bandwidth_gbps: float | None = None
    alone_is_floor: bool = False
    max_latency_us: float | None = None
    is_loose: bool | None = None
    """Whether its bound is a loose floor or a ceiling, which says nothing of the hardware."""
    caveat: str | None = None
    """How it was set up unlike the shipped baselines, which therefore do not judge it."""
    judged_by: str | None = None
    """Where the bounds came from. Absent where speed was not judged."""
    requested_algorithm: str | None = None
    algorithm: str | None = None
    transports: list[str] = []
    drift_percent: float | None = None
    """In a burn-in: how bandwidth changed from the first rounds to the last."""
    heated_bandwidth_gbps: float | None = None
    """The median under heat, which nothing judges."""
    matrix: PairMatrix | None = None
    nics: list[NicSpeed] | None = None
    gpus: list[GpuFigure] | None = None
    """Each GPU's own figure, for heat and host-bandwidth."""


class SkippedCase(Model):
    case: str
    reason: str


class WorkloadReport(Model):
    type: WorkloadType
    name: str | None = None
    """A command's name."""
    library: Library | None = None
    verdict: Verdict
    measurements: list[Measurement] = []
    not_applicable: list[SkippedCase] = []
    not_tested: list[SkippedCase] = []
    rounds: int = 1
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def applies(self) -> bool:
        """If not, it has passed nothing, and holds nothing up either."""
        return bool(self.measurements or self.not_tested or not self.not_applicable)

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.type, self.name, self.library)))

    @property
    def moved_data(self) -> bool:
        """Between GPUs, without which clean link counters prove nothing."""
        if self.type is WorkloadType.COMMAND:
            return any(measurement.size_bytes for measurement in self.measurements)
        return bool(self.measurements) and WORKLOADS[self.type].between_gpus


class UnmatchedBaseline(Model):
    index: int
    """Its place among the user's baselines."""
    description: str
    spare: bool
    """Whether it is for a workload or collective that did not run, while others matched."""


class GroupReport(Model):
    name: str
    verdict: Verdict
    running: bool | None = None
    """True if it had not ended when the report was read."""
    backend: Backend = Backend.CUDA
    drill: bool = False
    one_clique: bool = True
    """Whether NVLink should join all ranks. If not, the network is the expected path."""
    share_gpu: bool = False
    passive: bool | None = None
    """True if NVML was only read, so that a pass says nothing about traffic."""
    nodes: list[str] = []
    """The nodes under test."""
    workloads: list[WorkloadReport] = []
    findings: list[Finding] = []
    notes: list[str] = []
    """What a reader should know that changes no verdict."""
    unmatched_baselines: list[UnmatchedBaseline] | None = None
    """The user's baselines that match no case of this group. Another group may use them."""
    ranks: list[RankInfo] = []
    health_before: list[GpuHealth] = []
    health_after: list[GpuHealth] = []
    isolation: list[IsolationTrial] = []
    started_at: datetime | None = None
    ended_at: datetime | None = None


class SkippedGroup(Model):
    name: str
    nodes: list[str]
    reason: str


class EarlierFailure(Model):
    """A failure on a node's record, which this run could not clear as it left the node out."""

    group: str
    node: str
    gpu: int | None = None
    nic: str | None = None
    kind: FindingKind
    found_at: datetime | None = None
    validation: str
    """The validation that found it."""


class SchedulableNodes(Model):
    """The nodes of one group whose failure still stands, and on which jobs can land."""

    group: str
    nodes: list[str]
    in_doubt: list[str] = []
    """The other trays of a rack that failed, which have not passed since and take jobs too."""
    command: str
    """Keeps new jobs off them."""
    read_at: datetime
    """When this was so."""


class Report(Model):
    schema_version: Literal[1] = 1
    commval_version: str = __version__
    name: str | None = None
    namespace: str | None = None
    verdict: Verdict
    running: bool | None = None
    """True if the validation had not ended. The verdict is then Inconclusive, or already Failed."""
    backend: Backend
    drill: bool = False
    spec: dict[str, Any] | None = None
    """The spec, without the values of `env`."""
    groups: list[GroupReport] = []
    skipped: list[SkippedGroup] = []
    """The groups that had too few idle nodes. The verdict says nothing about them."""
    standing_failures: list[EarlierFailure] = []
    """Those of the selected nodes that were not tested, as on record when the report was read."""
    schedulable: list[SchedulableNodes] = []
    """The nodes that this validation failed, and that no taint or cordon keeps jobs off."""
    notes: list[str] = []
    """What a reader should know about the whole, such as the coverage of an onlyIdle run."""
    diagnosis: Diagnosis | None = None
    """Only from `commval diagnose`."""

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True, indent=2)

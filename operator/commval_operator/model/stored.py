"""What the operator keeps in ConfigMaps. Every later release must still open these.

So a field is only ever added, with a default, and unknown fields are ignored. Any other change
needs a new `version`, and a conversion in `migrations`.
"""

import base64
import gzip
import json
import zlib
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, Field

from commval.api.kubernetes import PassThrough
from commval.api.model import Backend, WorkloadType
from commval.bundle.judge_input import JudgeInput
from commval.judge import SpeedSummary
from commval.report.model import Finding, FindingKind, GroupReport, Scope, Suspect, Verdict
from commval.words import clipped
from commval_operator.model.base import Stored
from commval_operator.model.holds import Machine
from commval_operator.model.migrations import FROM_VERSION_1
from commval_operator.model.requirement import Interconnect, RunCoverage, TopologySnapshot

ROSTER_KEY = "roster.json.gz"
RUN_KEY = "run.json"
PLAN_KEY = "plan.json.gz"
RESULT_KEY = "result.json"
REPORT_KEY = "report.json.gz"
EVIDENCE_KEY = "evidence.json.gz"
NO_EVIDENCE_KEY = "no-evidence.txt"
"""Why the evidence is not there, although it was to be kept."""
CONFIG_MAP_BYTES = 1 << 20
_TEXT = 1000

_ModelT = TypeVar("_ModelT", bound=BaseModel)


class Stores(StrEnum):
    """The values of the label that says what a ConfigMap holds."""

    ROSTER = "roster"
    REPORT = "report"
    RECORD = "record"
    GATE = "gate"


class RosterGroup(Stored):
    name: str
    nodes: list[str] = []
    """Every member. Whether each is eligible is decided when the group gets its turn."""
    gpus_per_node: int = 0
    expected_nodes: int | None = None
    needs_clique: bool = False
    alone: bool = False
    """It is one node whose NVLinks end inside it, such as an HGX node among racks."""
    peers: list[str] = []
    """The clique-mates that withPeers chooses from."""
    rack_is_whole: bool = False
    """Its rack, selected or not, was seen to be in no more cliques than it should be."""
    findings: list[Finding] = []


class Roster(Stored):
    """A validation's groups, fixed at its start so that a tray that goes later is missed."""

    version: Literal[1] = 1
    created_at: datetime
    groups: list[RosterGroup]
    note: str | None = None

    @cached_property
    def by_name(self) -> dict[str, RosterGroup]:
        return {group.name: group for group in self.groups}


class Nics(Stored):
    """What a run over the network adds to its workers. The spec's own settings outrank it."""

    preset: str | None = None
    why: str
    notes: list[str] = []
    resources: dict[str, int] = {}
    device_class: str | None = None
    device_count: int = 0
    device_selector: str | None = None
    annotations: dict[str, str] = {}
    env: dict[str, str] = {}
    overlay: PassThrough = {}

    @property
    def summary(self) -> str:
        return (
            f"preset {self.preset}, as {self.why}" if self.preset else f"no NICs added: {self.why}"
        )


class Run(Stored):
    """A group that has its turn. While this is stored, the group holds its nodes."""

    version: Literal[1] = 1
    nodes: list[str]
    ranks_per_node: int
    reach: Interconnect
    compute_domain: bool = False
    cordoned: bool = False
    part_of_clique: bool = False
    spares_gpus: bool = False
    """Some node has more GPUs than ranks, so a faulty one may sit the run out."""
    topology: TopologySnapshot = Field(default=TopologySnapshot(), alias="company")
    machines: dict[str, Machine] = {}
    """The nodes as they were at its turn."""
    gpus_by_dra: bool = False
    nics: Nics | None = None
    node_selector: dict[str, str] = {}
    """What its nodes share of the labels that Kueue picks a flavor by."""
    busy_nodes: int = 0
    findings: list[Finding] = []
    started_at: datetime
    """When the scheduling clock started: at its turn, or when Kueue admitted it."""
    waits_for_jobs: bool = False
    """Jobs had its GPUs at its turn. It only keeps the clock: once they go, a new turn is given."""
    launched: bool = False
    """Its MPIJob has been seen, so one that is absent was deleted and is not made again."""
    domain_uid: str | None = None
    queued_since: datetime | None = None
    queued_seconds: int = 0
    running_since: datetime | None = None
    workers: dict[str, str] = {}
    """Each node's worker's UID. mpi-operator replaces a deleted worker under the same name."""
    stopping_since: datetime | None = None


class FindingSummary(Stored):
    kind: FindingKind
    scope: Scope = Scope.GROUP
    suspects: list[Suspect] = []
    workloads: list[WorkloadType] = []
    message: str = ""
    next_step: str = ""
    measured: float | None = None
    expected: float | None = None
    unit: str | None = None
    acted_on: bool = False
    """It was settled before the groups were compared, and a repair may have answered it since."""

    @classmethod
    def of(cls, finding: Finding, *, worded: bool = True) -> Self:
        figures = {"measured", "expected", "unit"} if finding.suspects else set()
        return cls(
            **finding.model_dump(include={"kind", "scope", "suspects", "workloads", *figures}),
            message=clipped(finding.message, _TEXT) if worded else "",
            next_step=clipped(finding.next_step, _TEXT) if worded else "",
        )

    def as_finding(self) -> Finding:
        return Finding(**self.model_dump(by_alias=False, exclude={"acted_on"}))


class Headline(Stored):
    workload: WorkloadType
    collective: str = ""
    size_bytes: int
    bandwidth_gbps: float | None = None
    threshold_gbps: float | None = None
    time_us: float | None = None


class Result(Stored):
    """All that status, metrics and the record need of a report."""

    version: Literal[2] = 2
    group: str
    verdict: Verdict | None = None
    """None for a group that onlyIdle skipped."""
    backend: Backend
    drill: bool = False
    completed_at: datetime
    nodes: list[str] = []
    """The nodes that ran workloads."""
    ranks: int = 0
    busy_nodes: int = 0
    queued_seconds: int = 0
    findings: list[FindingSummary] = []
    workloads: dict[WorkloadType, bool] = {}
    headlines: list[Headline] = []
    lowest_bandwidth_gbps: float | None = None
    node_bandwidth_gbps: dict[str, float] = {}
    nic_bandwidth_gbps: dict[str, dict[str, float]] = {}
    """By node and NIC."""
    speed: SpeedSummary | None = None
    coverage: RunCoverage | None = None
    provisional: bool = False
    """The validation's other groups could still fail it, so its pass counts for nothing yet."""
    compared: bool = False
    """It was judged again, against the validation's other groups."""
    settled: bool = False
    """The record and the nodes have been brought into line with it."""
    node_actions: list[str] = []

    @classmethod
    def without_report(cls, group: str, backend: Backend, at: datetime, why: Finding) -> Self:
        """For a group whose own result cannot be stored or read."""
        return cls(
            group=group,
            verdict=Verdict.INCONCLUSIVE,
            backend=backend,
            completed_at=at,
            findings=[FindingSummary.of(why)],
            settled=True,
        )

    def as_settled(self) -> Self:
        coverage = self.coverage if self.provisional else None
        return self.model_copy(update={"settled": True, "coverage": coverage})

    @property
    def is_final_pass(self) -> bool:
        return not self.provisional and self.verdict is Verdict.PASSED

    @property
    def is_rehearsal(self) -> bool:
        return self.backend is Backend.CPU or self.drill


class StoredReport(Stored):
    version: Literal[1] = 1
    report: GroupReport


class StoredEvidence(Stored):
    """For `commval report --bundle`. The operator never opens it."""

    version: Literal[1] = 1
    input: JudgeInput


def to_text(model: BaseModel) -> str:
    return model.model_dump_json(exclude_none=True)


def from_text(model: type[_ModelT], text: str | bytes) -> _ModelT:
    """Raises ValueError for damage and for a version from the future."""
    try:
        return model.model_validate_json(text, extra="ignore")
    except ValueError:
        if model.__name__ not in FROM_VERSION_1:
            raise
    try:
        if (old := json.loads(text))["version"] != 1:
            raise ValueError(f"version {old['version']} is damaged or unknown")
        return model.model_validate(
            FROM_VERSION_1[model.__name__](old) | {"version": 2}, extra="ignore"
        )
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(repr(error)) from error


def to_binary(model: BaseModel) -> str:
    """For a ConfigMap's binaryData."""
    return base64.b64encode(gzip.compress(to_text(model).encode(), 6, mtime=0)).decode()


def binary_size(encoded: str) -> int:
    """What base64 text takes of a ConfigMap."""
    return len(encoded) * 3 // 4


def from_binary(model: type[_ModelT], encoded: str) -> _ModelT:
    return from_text(model, unpacked(encoded))


def unpacked(encoded: str) -> bytes:
    """Raises ValueError for damage."""
    try:
        return gzip.decompress(base64.b64decode(encoded))
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(str(error)) from error

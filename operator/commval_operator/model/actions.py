"""What the policies may ask for. Each action can be cut short or repeated without harm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from commval.api.gate import GateStatus
from commval.api.model import WorkloadType
from commval.api.spec import ValidationSpec
from commval.api.status import ScheduleStatus, ValidationStatus
from commval.evidence.model import Fault
from commval.judge import Peers
from commval.report.model import Finding
from commval_operator.model.holds import GateEntry, Hold
from commval_operator.model.records import NodeRecord, Quarantine
from commval_operator.model.snapshot import (
    Gate,
    Group,
    Meta,
    Node,
    NodeCondition,
    Record,
    Schedule,
    Validation,
)
from commval_operator.model.stored import Roster, Run
from commval_operator.model.taints import QUARANTINE_TAINT


class Action:
    """`controller.execute` carries it out."""


@dataclass(frozen=True)
class PostEvent(Action):
    """Posts an event, if it can."""

    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class SetFinalizer(Action):
    held: bool


@dataclass(frozen=True)
class SetOwned(Action):
    """Takes a validation from its gate or schedule, whose deletion it then outlives, or back."""

    owned: bool


@dataclass(frozen=True)
class StoreRoster(Action):
    roster: Roster


@dataclass(frozen=True)
class WriteStatus(Action):
    status: ValidationStatus | ScheduleStatus | GateStatus


@dataclass(frozen=True)
class DeleteValidation(Action):
    meta: Meta


@dataclass(frozen=True)
class CreateValidation(Action):
    scheduled_at: datetime


@dataclass(frozen=True)
class BeginRun(Action):
    """Stores a new run, and with it the claim on its nodes."""

    run: Run


@dataclass(frozen=True)
class Launch(Action):
    """Creates the ComputeDomain and the MPIJob, or a passive group's pods."""

    run: Run


@dataclass(frozen=True)
class SaveRun(Action):
    """A run that is stopping gets the time of the write, from which teardown's next wait counts."""

    run: Run


@dataclass(frozen=True)
class Judge(Action):
    """Reads a launcher's log, or those of a passive group's pods, and stores the report."""

    launcher: str = ""
    findings: tuple[Finding, ...] = ()
    last_try: bool = False
    """If the log cannot be read, say so in the report instead of trying again."""
    readers: Mapping[str, str | Fault] = field(default_factory=dict)
    """By node, its pod's name, or why it was not read."""


@dataclass(frozen=True)
class Abort(Action):
    """Stores the report of a group that left no evidence. With no findings, it was skipped."""

    findings: tuple[Finding, ...]
    busy_nodes: int = 0


@dataclass(frozen=True)
class Compare(Action):
    """Judges a stored report again, against the validation's other groups."""

    peers: Peers
    vouched: tuple[WorkloadType, ...] = ()
    """The workloads in which it kept up with groups that neither failed nor were too slow."""


class RecordWrite(NamedTuple):
    """Sets or removes entries of one ConfigMap, unless it has changed since it was read."""

    namespace: str
    name: str
    version: str | None
    """None if it did not exist."""
    entries: Mapping[str, NodeRecord | None]


@dataclass(frozen=True)
class WriteRecords(Action):
    writes: tuple[RecordWrite, ...]


@dataclass(frozen=True)
class CommitResult(WriteRecords):
    """Writes the nodes' records, quarantines or releases nodes, and marks the result settled."""

    marks: tuple[tuple[Node, "MarkNode"], ...] = ()
    notes: tuple[str, ...] = ()
    last_try: bool = False
    """If the record or a node is refused, say so in the result instead of trying again."""


@dataclass(frozen=True)
class DeleteJob(Action):
    """Deletes the MPIJob, or a passive group's pods."""

    only: tuple[str, ...] = ()
    """If not all of those pods, their names."""


@dataclass(frozen=True)
class DeleteDomain(Action):
    pass


@dataclass(frozen=True)
class EndRun(Action):
    """Removes the run, which frees its nodes. A stored result stays."""


@dataclass(frozen=True)
class WriteLedger(Action):
    entries: dict[str, GateEntry | None]


@dataclass(frozen=True)
class CreateGated(Action):
    """Creates a gate's validation."""

    name: str
    spec: ValidationSpec


@dataclass(frozen=True)
class MarkNode(Action):
    """Gives a node exactly these of our marks, unless it has changed meanwhile."""

    quarantine: Quarantine | None
    hold: Hold | None
    held: bool
    reservation: str | None = None
    source: Record | None = field(default=None, compare=False, repr=False)
    """The record that they are derived from, which must not have changed either."""

    def changes(self, node: Node) -> bool:
        shown = self.quarantine is None or (
            self.quarantine.tainted <= (QUARANTINE_TAINT in node.taints)
            and self.quarantine.cordoned <= node.cordoned
        )
        return not shown or self != MarkNode.of(node)

    @classmethod
    def of(cls, node: Node) -> "MarkNode":
        """The marks that it has."""
        return cls(node.quarantine, node.hold, node.is_held, node.reservation)


@dataclass(frozen=True)
class SetNodeCondition(Action):
    condition: NodeCondition


@dataclass(frozen=True)
class Step:
    """Actions on one subject, done in order until one fails. Steps run side by side."""

    actions: tuple[Action, ...]
    owner: Validation | Schedule | Gate | Record | Node
    group: Group | None = None

    @property
    def owner_key(self) -> str:
        if isinstance(self.owner, Node):
            return "nodes"
        return self.owner.namespace if isinstance(self.owner, Record) else self.owner.meta.uid

    @property
    def key(self) -> str:
        """A subject has one step under way at most."""
        if isinstance(self.owner, Record | Node):
            return self.owner.key
        return self.group.object_name if self.group else self.owner_key

    @property
    def ends_run(self) -> bool:
        """Whether it settles, or throws away, a run that has no result yet."""
        unjudged = self.group is not None and self.group.run and not self.group.result
        return bool(unjudged) and any(
            isinstance(a, Judge | Abort | DeleteJob) for a in self.actions
        )

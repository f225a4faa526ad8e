"""The cluster as the policies see it: small, immutable, and with no way to reach the API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from commval.api.gate import GateSpec, GateStatus, is_hold_key
from commval.api.schedule import ScheduleSpec
from commval.api.spec import ValidationSpec
from commval.api.status import GroupProgress, ScheduleStatus, ValidationStatus
from commval_operator.model import names
from commval_operator.model.holds import GateEntry, Hold, Machine
from commval_operator.model.records import NodeRecord, Quarantine
from commval_operator.model.stored import Result, Roster, Run
from commval_operator.model.taints import QUARANTINE_TAINT, RESERVED_PREFIX, Taint
from commval_operator.model.usage import Usage
from commval_operator.settings import Settings

NEVER = datetime.min.replace(tzinfo=UTC)
_UPGRADE_DUE = "upgrade-required"


class NodeCondition(NamedTuple):
    status: str
    reason: str
    message: str

    @property
    def namespace(self) -> str:
        """That of the command which ends the message, and so of the operator that wrote it."""
        return self.message.rpartition(" ")[2]


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False
    taints: tuple[Taint, ...] = ()
    allocatable_gpus: int = 0
    installed_gpus: int = 0
    quarantine: Quarantine | None = None
    hold: Hold | None = None
    has_hold_annotations: bool = False
    """The chart's, for an autoscaler."""
    machine: Machine = field(default_factory=Machine)
    created_at: datetime = NEVER
    condition: NodeCondition | None = None
    """CommvalValidated."""
    condition_at: datetime = NEVER
    gpus_by_dra: bool = False
    provider: str = ""
    """How its providerID begins."""
    devices: tuple[tuple[str, int], ...] = ()
    """Its allocatable extended resources, which is where device plugins offer NICs."""
    dra_nics: int = 0
    """The RDMA devices in its ResourceSlices."""
    bare: "Node | None" = field(default=None, compare=False, repr=False)
    """What its Node object alone says, if ResourceSlices have added to that."""

    @property
    def is_held(self) -> bool:
        return any(
            is_hold_key(taint.key) and not taint.value.startswith(RESERVED_PREFIX)
            for taint in self.taints
        )

    @property
    def reservation(self) -> str | None:
        """The value of the taint that keeps it for a held tray's run."""
        values = (taint.value for taint in self.taints if is_hold_key(taint.key))
        return next((each for each in values if each.startswith(RESERVED_PREFIX)), None)

    def is_marked_unlike(self, settings: Settings) -> bool:
        """Whether a command or a kubelet has held it with other marks than the chart asks for."""
        keys = {taint.key for taint in self.taints if is_hold_key(taint.key)}
        is_told = self.has_hold_annotations == bool(settings.hold_annotations)
        return bool(keys) and not (is_told and keys == {settings.hold_taint_key})

    @property
    def is_out(self) -> bool:
        """Whether a cordon, a hold or a quarantine keeps jobs off it."""
        return self.cordoned or self.is_held or QUARANTINE_TAINT in self.taints

    @property
    def upgrade_state(self) -> str | None:
        """GPU Operator's word for its driver's upgrade, from when one is due until it is done."""
        state = self.labels.get(names.UPGRADE_STATE_LABEL, "")
        is_skipped = state == _UPGRADE_DUE and self.labels.get(names.UPGRADE_SKIP_LABEL) == "true"
        return None if is_skipped or state in ("", "upgrade-done") else state

    @property
    def is_upgrading(self) -> bool:
        """Whether that upgrade has begun. One that has failed has not ended."""
        return self.upgrade_state not in (None, _UPGRADE_DUE)

    @property
    def driver_work(self) -> str | None:
        """What GPU Operator says of an upgrade, a MIG change or a reset that NVML would block."""
        client = self.labels.get(names.CLIENT_LABEL, "true")
        return self.upgrade_state or (
            None if client == "true" else f"{names.CLIENT_LABEL}={client}"
        )

    @property
    def is_held_by_hand(self) -> bool:
        return bool(self.hold and self.hold.is_by_hand and self.is_held)

    @property
    def key(self) -> str:
        return f"node {self.name}"

    @property
    def clique(self) -> str | None:
        return self.labels.get(names.CLIQUE_LABEL) or None

    @property
    def product(self) -> str:
        return self.labels.get(names.PRODUCT_LABEL, "")

    @property
    def has_gpus(self) -> bool:
        """A node whose driver is down keeps only the label that comes from its PCI bus."""
        present = self.labels.get(names.GPU_PRESENT_LABEL) == "true"
        return bool(present or self.installed_gpus or self.product or self.clique)


@dataclass(frozen=True)
class Fleet:
    nodes: Mapping[str, Node]
    read_at: datetime
    """When the reading began."""
    busy: Usage | None = None
    """The nodes whose GPUs others use. None if nobody asked."""
    fresh_until: datetime | None = None
    """Until when groups may be given their turns from it."""


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    role: str
    created_at: datetime
    node: str | None = None
    phase: str = "Pending"
    ready: bool = False
    deleting: bool = False
    started: bool = False
    ended: bool = False
    ended_at: datetime | None = None
    reason: str = ""
    """Kubernetes' word for why it waits or ended badly, such as Unschedulable or OOMKilled."""
    message: str = ""
    node_selector: tuple[tuple[str, str], ...] = ()
    """Only while it has no node."""


class QueueReason(NamedTuple):
    """Why Kueue has not admitted a job, in its own words."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Job:
    deleting: bool = False
    suspended: bool = False
    noticed: bool = False
    """Whether its controller has written any status."""
    finished: bool = False
    failure: str | None = None
    uid: str = ""


@dataclass(frozen=True, slots=True)
class Domain:
    uid: str
    deleting: bool = False
    noticed: bool = False


@dataclass(frozen=True, slots=True)
class WarningEvent:
    """A warning event. Refused pods and invalid MPIJobs are reported in no other way."""

    at: datetime
    reason: str
    message: str
    run: str = ""


@dataclass(frozen=True)
class Children:
    seen_at: datetime
    job: Job | None = None
    domain: Domain | None = None
    pods: tuple[Pod, ...] = ()
    warnings: tuple[WarningEvent, ...] = ()
    queue_reason: QueueReason | None = None

    @property
    def exist(self) -> bool:
        return bool(self.job or self.domain or self.pods)

    @property
    def launcher(self) -> Pod | None:
        launchers = [pod for pod in self.pods if pod.role == names.LAUNCHER]
        return max(launchers, key=lambda pod: pod.created_at, default=None)

    @property
    def workers(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.role == names.WORKER]

    @property
    def readers(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.role == names.READER]

    def is_like(self, other: "Children") -> bool:
        """Whether no pod has come, started, ended or gone, and the job and domain are the same."""
        mine, theirs = (
            (each.job, each.domain, {(p.uid, p.started, p.ended, p.deleting) for p in each.pods})
            for each in (self, other)
        )
        return mine == theirs


@dataclass(frozen=True)
class RetryState:
    """The last attempt at something failed. Only this is forgotten in a restart."""

    action: type
    message: str
    code: int | None
    """The API server's status, 0 for no reply, or None for a fault of our own."""
    since: datetime
    retry_at: datetime | None = None
    delay: float = 0

    def is_resting(self, now: datetime) -> bool:
        """Whether it is too early to try again."""
        return self.retry_at is not None and now < self.retry_at

    def lasted(self, now: datetime) -> timedelta:
        """Time in which nobody tried again shows nothing."""
        return min(now, self.retry_at or now) - self.since


@dataclass(frozen=True)
class Group:
    name: str
    object_name: str
    """Of its ConfigMap, MPIJob and ComputeDomain."""
    children: Children
    version: str | None = None
    """Its ConfigMap's resourceVersion."""
    run: Run | None = None
    result: Result | None = None
    acting: bool = False
    """An action on it is under way, so what is seen of it may be out of date."""
    retry: RetryState | None = None


@dataclass(frozen=True)
class Meta:
    namespace: str
    name: str
    uid: str
    created_at: datetime
    version: str = ""
    generation: int = 1
    deleting_since: datetime | None = None
    finalizers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Validation:
    meta: Meta
    spec: ValidationSpec
    status: ValidationStatus
    problem: str | None = None
    """Why its spec cannot be used. `spec` is then the default."""
    schedule: str | None = None
    schedule_uid: str | None = None
    scheduled_at: datetime | None = None
    gate: str | None = None
    """The key of the gate that its pass counts for. A retest by hand can have one too."""
    gate_uid: str | None = None
    """Of the gate that made it."""
    owners: str | None = None
    """Its ownerReferences as JSON, if a schedule or a gate made it."""
    disowned: bool = False
    roster: Roster | None = None
    groups: Mapping[str, Group] = field(default_factory=dict)
    """By group name: all of the roster's, and any other that still has objects."""
    progress: Mapping[str, GroupProgress] = field(default_factory=dict)
    """By group, how far its launcher last said that it had come."""
    first_seen: datetime = NEVER
    """Only nodes that were listed after this, by the operator's clock, will do for it."""
    acting: bool = False
    retry: RetryState | None = None

    @property
    def is_unattended(self) -> bool:
        return bool(self.schedule_uid or self.gate_uid)

    def members_of(self, group: str) -> list[str]:
        entry = self.roster.by_name.get(group) if self.roster else None
        return entry.nodes + entry.peers if entry else []


@dataclass(frozen=True)
class Schedule:
    meta: Meta
    spec: ScheduleSpec | None
    status: ScheduleStatus
    problem: str | None = None
    acting: bool = False
    retry: RetryState | None = None


@dataclass(frozen=True)
class Gate:
    meta: Meta
    spec: GateSpec | None
    status: GateStatus
    problem: str | None = None
    ledger: Mapping[str, GateEntry] = field(default_factory=dict)
    """By node."""
    ledger_versions: Mapping[str, str] = field(default_factory=dict)
    """By the name of each ConfigMap of the ledger."""
    acting: bool = False
    retry: RetryState | None = None

    @cached_property
    def key(self) -> str:
        return names.gate_key(self.meta.namespace, self.meta.name)

    def guards(self, node: Node) -> bool:
        """Whether it selects the node. One that registers with the taint has no GPU labels yet."""
        entry = None if node.product else self.ledger.get(node.name)
        if entry and entry.machine.gpus and not entry.left:
            return True  # NVIDIA's labels and slices are gone while it reboots.
        selector = self.spec.node_selector if self.spec else None
        selected = selector is None or selector.matches(node.labels)
        return selected and (node.has_gpus or (node.is_held and not node.is_held_by_hand))


@dataclass(frozen=True)
class Record:
    """One group's ConfigMap of node records."""

    namespace: str
    name: str
    version: str
    nodes: Mapping[str, NodeRecord]

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @cached_property
    def with_failed_parts(self) -> list[str]:
        return [n for n, entry in self.nodes.items() if any(p.failed_at for p in entry.parts)]


ALL_RECORDS = Record("", "records", "", {})
"""The subject of the step that tidies them."""


@dataclass(frozen=True)
class ClusterCapabilities:
    """What the cluster offers in one namespace."""

    mpi_jobs: bool = True
    compute_domains: bool = True
    queues: frozenset[str] = frozenset()
    flavor_labels: frozenset[str] = frozenset()
    """The keys of the node labels that tell Kueue's flavors apart."""
    device_classes: frozenset[str] = frozenset()
    attachments: tuple[tuple[str, str], ...] = ()
    """Each Multus network's NAMESPACE/NAME, and the resource that it takes a device of."""
    priorities: Mapping[str, int] = field(default_factory=dict)
    """The value of each PriorityClass that preempts."""

    def preempts_at(self, spec: ValidationSpec) -> int | None:
        """The priority below which the scheduler evicts pods for this spec's, if it evicts any."""
        if spec.target.only_idle:
            return None
        return self.priorities.get(spec.priority_class_name) if spec.priority_class_name else 0


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    settings: Settings
    validations: list[Validation] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    capabilities: Mapping[str, ClusterCapabilities] = field(default_factory=dict)
    """By namespace. One that could not be read this time is absent, and is left alone."""
    nodes: Mapping[str, Node] | None = None
    """As the watch last told of them. None until they have been listed."""
    usage: Usage | None = None
    """The same for who uses them."""
    nodes_acted_on: frozenset[str] = frozenset()
    upkeep_is_due: bool = True
    """Whether to go through every node's condition and record, which is most of a large pass."""
    fleet: Fleet | None = None
    """The nodes as of a known moment, from which turns are given."""
    fleet_retry: RetryState | None = None

    @cached_property
    def unread(self) -> list[str]:
        """The namespaces that could not be read, so that `records` may lack some."""
        return [name for name in self.settings.namespaces if name not in self.capabilities]

    @property
    def keys(self) -> set[str]:
        """Of everything that a step can be about."""
        groups = (g.object_name for each in self.validations for g in each.groups.values())
        metas = [v.meta for v in self.validations] + [s.meta for s in self.schedules]
        owners = (meta.uid for meta in metas + [gate.meta for gate in self.gates])
        nodes = (node.key for node in (self.nodes or {}).values())
        return {*groups, *owners, *nodes, ALL_RECORDS.key}

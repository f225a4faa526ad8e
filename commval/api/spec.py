"""What a user asks for. The docstrings here become the CRD's descriptions."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from commval import limits
from commval.api.baseline import Baseline
from commval.api.kubernetes import (
    EnvVar,
    LabelKey,
    LabelSelector,
    LabelValue,
    ObjectName,
    PassThrough,
    PodClaim,
    Resources,
    SecretReference,
    Toleration,
    cel,
)
from commval.api.model import Backend, HandleType, Model, Profile, WorkloadType
from commval.api.network import Network
from commval.api.overlay import PodOverlay
from commval.api.switches import SwitchMap
from commval.api.workload import WorkloadSpec
from commval.units import Duration

API_GROUP = "commval.dev"
API_VERSION = f"{API_GROUP}/v1alpha1"
DEFAULT_BURN_IN_SECONDS = 3600


class GroupBy(StrEnum):
    CLIQUE = "clique"
    NODE = "node"
    ALL = "all"


class FailureAction(StrEnum):
    NONE = "None"
    LABEL = "Label"
    TAINT = "Taint"
    CORDON = "Cordon"


class TargetGroup(Model):
    name: str = Field(max_length=253, pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$")
    """The group's name. Without nodeNames, it picks the rack or clique of that name."""
    node_names: list[ObjectName] | None = Field(
        default=None, min_length=1, max_length=limits.RANKS_PER_GROUP
    )
    """The nodes to test together."""


_ONE_CHOICE = "give at most one of nodeSelector, nodeNames and groups"
_PEERS_NEED_NAMES = "withPeers needs nodeNames and groupBy: clique"


class Target(Model):
    model_config = cel(
        (
            "[has(self.nodeSelector), has(self.nodeNames), has(self.groups)]"
            ".filter(given, given).size() <= 1",
            _ONE_CHOICE,
        ),
        (
            "!has(self.withPeers) || (has(self.nodeNames) && self.groupBy == 'clique')",
            _PEERS_NEED_NAMES,
        ),
    )

    node_selector: LabelSelector | None = None
    """Tests the GPU nodes with these labels. With no choice made, all GPU nodes are tested."""
    node_names: list[ObjectName] | None = Field(
        default=None, min_length=1, max_length=limits.GROUPS
    )
    """Tests these nodes."""
    groups: list[TargetGroup] | None = Field(default=None, min_length=1, max_length=limits.GROUPS)
    """Tests these racks or cliques, or these hand-made groups of nodes."""
    group_by: GroupBy = GroupBy.CLIQUE
    """What runs together: each NVLink clique, each node alone, or all nodes over the network."""
    expected_nodes: int | None = Field(default=None, ge=1, le=limits.RANKS_PER_GROUP)
    """Nodes that each group must have. A whole GB200 or GB300 clique expects 18, or 9 if it is an
    AWS UltraServer with no more."""
    rack_label: LabelKey | None = None
    """The node label that names racks. It names groups, and places trays that lost their clique."""
    partitions: int = Field(default=1, ge=1, le=72)
    """The equal cliques that a rack is split into on purpose. More is FabricUnhealthy. For
    unequal ones, also set expectedNodes to the smallest."""
    with_peers: int | None = Field(default=None, ge=1, le=limits.RANKS_PER_GROUP)
    """Adds this many idle clique-mates to nodeNames, to test a repaired tray over the fabric."""
    include_cordoned: bool = False
    """Also tests nodes that somebody else cordoned."""
    only_idle: bool = False
    """Tests only the nodes whose GPUs are free. A busy node is not a missing one."""
    min_nodes: int = Field(default=2, ge=1, le=limits.RANKS_PER_GROUP)
    """With onlyIdle, the fewest idle nodes that make a group worth testing."""

    @model_validator(mode="after")
    def _is_one_clear_choice(self) -> Self:
        if sum(bool(given) for given in (self.node_selector, self.node_names, self.groups)) > 1:
            raise ValueError(_ONE_CHOICE)
        if self.with_peers and not (self.node_names and self.group_by is GroupBy.CLIQUE):
            raise ValueError(_PEERS_NEED_NAMES)
        groups = self.groups or []
        nodes = self.node_names or [node for group in groups for node in group.node_names or []]
        for what, names in (("group", [group.name for group in groups]), ("node", nodes)):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{what} {repeated[0]} is listed twice")
        return self


class Timeouts(Model):
    scheduling: Duration = Field(default="30m", validate_default=True)
    """How long a group's pods may take to start, from when the group gets its turn."""
    queue: Duration = Field(default="24h", validate_default=True)
    """How long a group may wait for Kueue's quota to come free."""
    run: Duration = Field(default="15m", validate_default=True)
    """How long a group's workloads may take. Heat doubles it. A burn-in's duration and the
    commands' timeouts are added."""
    stall: Duration = Field(default="60s", validate_default=True)
    """How long the ranks may go without progress."""
    fabric: Duration = Field(default="180s", validate_default=True)
    """How long the ranks wait for links, the fabric manager and the IMEX daemons."""


class OnFailure(Model):
    action: FailureAction = FailureAction.NONE
    """What to do to suspect nodes. Anything but None needs the chart's opt-in."""
    max_nodes_per_group: int = Field(default=2, ge=1, le=limits.RANKS_PER_GROUP)
    """The most nodes of one group to act on."""


_DURATION_IS_FOR_BURN_IN = "duration needs profile: burn-in"
_NAMES_DIFFER = "each command needs a name of its own"
_HEAT_IS_LISTED = "heat is false, but workloads lists heat"
# By why profile: passive refuses them, the fields, or a field with the value that is refused.
_NOT_PASSIVE = {
    "it moves no data and waits for nothing": (
        *("workloads", "heat", "baselines", "computeDomain", "network", "queueName"),
        *("requireBaseline: true", "backend: cpu", "handleType: fabric", "handleType: posix"),
        *("target.withPeers", "target.onlyIdle: true", "target.groupBy: all"),
    ),
    "its pods see other tenants' GPUs, so only the chart decides what runs in them": (
        *("image", "imagePullSecrets", "env", "resources", "volumes", "volumeMounts"),
        *("podLabels", "podAnnotations", "resourceClaims", "podOverlay"),
        *("runtimeClassName", "priorityClassName"),
    ),
}


_READS_BY_CLIQUE = "profile: passive reads each clique apart; list the nodes in target.nodeNames"


def _not_passive(settings: Iterable[str], why: str) -> str:
    return f"profile: passive takes no {', '.join(settings)}, as {why}"


def _lacks(setting: str) -> str:
    """In CEL. A field that is listed with a value has a default."""
    path, _, value = setting.partition(": ")
    if not value:
        return f"!has(self.{path})"
    return f"!self.{path}" if value == "true" else f"self.{path} != '{value}'"


class ValidationSpec(Model):
    """An empty spec tests every clique with the standard profile."""

    model_config = cel(
        ("!has(self.duration) || self.profile == 'burn-in'", _DURATION_IS_FOR_BURN_IN),
        (
            "!has(self.workloads) || self.workloads.all(a, !has(a.name) || "
            "self.workloads.exists_one(b, has(b.name) && b.name == a.name))",
            _NAMES_DIFFER,
        ),
        (
            "!has(self.heat) || self.heat || !has(self.workloads) || "
            "self.workloads.all(a, a.type != 'heat')",
            _HEAT_IS_LISTED,
        ),
        *(
            (
                # The API server tries the rule on the default, {}, before it fills in the rest.
                "!has(self.profile) || self.profile != 'passive'"
                f" || ({' && '.join(map(_lacks, settings))})",
                _not_passive(settings, why),
            )
            for why, settings in _NOT_PASSIVE.items()
        ),
        (
            "!has(self.profile) || self.profile != 'passive' || !has(self.target.groups) || "
            "self.target.groups.all(group, !has(group.nodeNames))",
            _READS_BY_CLIQUE,
        ),
    )

    profile: Profile = Profile.STANDARD
    """How much to run: few cases, all standard cases, or those repeated for `duration`. passive
    runs none: it only reads NVML, also on busy nodes, and so never makes a node fit."""
    backend: Backend = Backend.CUDA
    """cuda tests GPUs. cpu is a rehearsal that says nothing about them."""
    duration: Duration | None = None
    """How long a burn-in repeats its workloads; 1h if left out."""
    heat: bool | None = None
    """Runs the workloads a second time, beside checked matrix products that heat the GPUs. If left
    out, a burn-in does, and a spec that lists the heat workload."""
    suspend: bool = False
    """Stops running groups and starts no more. The only field that may change."""
    target: Target = Field(default_factory=Target)
    """Which nodes to test, and which of them together."""
    workloads: list[WorkloadSpec] | None = Field(
        default=None, min_length=1, max_length=limits.WORKLOADS
    )
    """Replaces the profile's list of workloads."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    """Deadlines for each group."""
    max_parallel_groups: int = Field(default=16, ge=1, le=limits.GROUPS)
    """The most groups that run at once."""
    on_failure: OnFailure = Field(default_factory=OnFailure)
    """Keeps jobs off the nodes that a failure names."""
    require_baseline: bool = False
    """Makes headline bandwidth that nothing can judge Inconclusive."""
    baselines: list[Baseline] = Field(default=[], max_length=1024)
    """Your own healthy figures, as `commval baseline` prints them. They outrank shipped ones."""
    switch_map: SwitchMap | None = None
    """Which links reach which switch tray in your racks, so that a finding can name the tray."""
    gpus_per_node: int | None = Field(default=None, ge=1, le=72)
    """GPUs, and so ranks, on each node. Taken from the nodes if left out."""
    compute_domain: bool | None = None
    """Whether each group gets a ComputeDomain. If left out, clique nodes get one when its CRD
    exists, unless groupBy is node."""
    handle_type: HandleType = HandleType.AUTO
    """How GPUs share memory. auto is fabric across nodes and posix within one."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=2**31 - 1)
    """Deletes the validation and its reports this long after it ends, once no failure that it
    found still stands."""
    queue_name: Annotated[LabelValue, StringConstraints(min_length=1)] | None = None
    """The Kueue LocalQueue that admits each group."""
    priority_class_name: ObjectName | None = None
    """The pods' priority class."""
    runtime_class_name: ObjectName | None = None
    """The worker pods' RuntimeClass, such as nvidia where that is not the default runtime."""
    image: str | None = Field(default=None, max_length=512, pattern=r"^\S+$")
    """The workloads image. The chart's if left out."""
    image_pull_secrets: list[SecretReference] = Field(default=[], max_length=16)
    """Secrets for pulling the image."""
    tolerations: list[Toleration] = Field(default=[], max_length=64)
    """Added to the pods' tolerations."""
    env: list[EnvVar] = Field(default=[], max_length=128)
    """Added to the ranks' environment. Its values are kept out of reports. In the value of NAME,
    $(NAME) is what the image sets."""
    network: Network | None = None
    """How a run over the network gets the NICs. The chart's if left out."""
    resources: Resources | None = None
    """The workers' resources beyond their GPUs. Ask for a device here, and no preset is guessed."""
    volumes: list[PassThrough] = Field(default=[], max_length=32)
    """Added to the worker pods, as in a pod."""
    volume_mounts: list[PassThrough] = Field(default=[], max_length=32)
    """Added to the worker containers, as in a pod."""
    pod_labels: dict[LabelKey, LabelValue] = Field(default={}, max_length=64)
    """Added to the pods' labels."""
    pod_annotations: dict[LabelKey, Annotated[str, Field(max_length=16384)]] = Field(
        default={}, max_length=32
    )
    """Added to the worker pods' annotations, such as secondary networks."""
    resource_claims: list[PodClaim] = Field(default=[], max_length=16)
    """Devices that the workers claim through DRA, as in a pod."""
    pod_overlay: PodOverlay | None = None
    """Laid over the pods last, for whatever has no field of its own. It cannot move them."""

    @model_validator(mode="after")
    def _duration_is_for_burn_in(self) -> Self:
        if self.duration is not None and self.profile is not Profile.BURN_IN:
            raise ValueError(_DURATION_IS_FOR_BURN_IN)
        return self

    @model_validator(mode="after")
    def _workloads_agree(self) -> Self:
        names = [workload.name for workload in self.workloads or [] if workload.name]
        if len(set(names)) < len(names):
            raise ValueError(_NAMES_DIFFER)
        if self.heat is False and self._lists_heat:
            raise ValueError(_HEAT_IS_LISTED)
        return self

    @model_validator(mode="after")
    def _passive_only_reads(self) -> Self:
        if not self.is_passive:
            return self
        fields = self.model_dump(mode="json", exclude_defaults=True)
        fields |= {f"target.{name}": value for name, value in fields.get("target", {}).items()}
        given = {*fields, *(f"{name}: {str(value).lower()}" for name, value in fields.items())}
        for why, settings in _NOT_PASSIVE.items():
            if refused := [each for each in settings if each in given]:
                raise ValueError(_not_passive(refused, why))
        if any(group.node_names for group in self.target.groups or ()):
            raise ValueError(_READS_BY_CLIQUE)
        return self

    @property
    def is_passive(self) -> bool:
        return self.profile is Profile.PASSIVE

    @property
    def _lists_heat(self) -> bool:
        return any(workload.type is WorkloadType.HEAT for workload in self.workloads or [])

    @property
    def heated(self) -> bool:
        by_default = self.profile is Profile.BURN_IN or self._lists_heat
        return by_default if self.heat is None else self.heat

    @property
    def run_seconds(self) -> int:
        """The deadline for all that one group runs."""
        commands = sum(workload.command_seconds for workload in self.workloads or [])
        return self.timeouts.run * (2 if self.heated else 1) + commands + self.burn_in_seconds

    @property
    def burn_in_seconds(self) -> int:
        if self.profile is not Profile.BURN_IN:
            return 0
        return self.duration or DEFAULT_BURN_IN_SECONDS

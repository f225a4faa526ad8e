"""What the chart tells the operator."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, Field

from commval import limits
from commval.api.gate import HOLD_KEY
from commval.api.kubernetes import LabelKey, ObjectName, PassThrough, Toleration
from commval.api.model import Model
from commval.api.network import Network
from commval.api.overlay import PodOverlay, checked_template, combined
from commval.api.spec import GroupBy, ValidationSpec


class Defaults(Model):
    """For every validation that does not give its own."""

    rack_label: LabelKey | None = None
    expected_nodes: int | None = Field(default=None, ge=1, le=limits.RANKS_PER_GROUP)
    tolerations: list[Toleration] = []
    runtime_class_name: ObjectName | None = None
    network: Network | None = None
    pod_overlay: PodOverlay | None = None


class Passive(Model):
    """How the pods of a passive reading get to see every GPU."""

    runtime_class_name: ObjectName | None = None
    pod_overlay: Annotated[PassThrough, AfterValidator(checked_template)] = {}


@dataclass(frozen=True)
class Settings:
    namespaces: tuple[str, ...]
    workloads_image: str
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    idle_priority_class: str | None = None
    """A PriorityClass that never preempts, for the pods of onlyIdle runs."""
    users_are_assigned: bool = False
    """The cluster gives each pod its UID, as OpenShift does, and refuses one that names its own."""
    node_actions: bool = False
    max_quarantined_nodes: int = 10
    max_held_nodes: int = 144
    max_held_racks: int = 2
    hold_taint_key: str = HOLD_KEY
    hold_annotations: dict[str, str] = field(default_factory=dict)
    """For a held node, to keep an autoscaler from deleting it."""
    defaults: Defaults = field(default_factory=Defaults)
    passive: Passive | None = None
    """None without the administrator's consent."""
    trust_rehearsals: bool = False
    """For the lab: cpu runs and drills count like real runs, and so touch nodes and alert."""
    draining: bool = False
    """Set while uninstalling: every validation and schedule is treated as suspended."""

    def counts(self, *, rehearsal: bool) -> bool:
        """Whether a result may enter the record, touch a node or raise an alert."""
        return self.trust_rehearsals or not rehearsal

    def with_defaults(self, spec: ValidationSpec) -> ValidationSpec:
        given, target = self.defaults, spec.target
        picks_nodes = target.node_names or any(group.node_names for group in target.groups or ())
        # The default is a rack's size, which a retest or a partition falls short of on purpose.
        whole_racks = (
            target.group_by is GroupBy.CLIQUE and target.partitions == 1 and not picks_nodes
        )
        filled = {
            "rack_label": target.rack_label or given.rack_label,
            "expected_nodes": target.expected_nodes
            or (given.expected_nodes if whole_racks else None),
        }
        hold = Toleration(key=self.hold_taint_key, operator="Exists", effect="NoSchedule")
        ours = [] if hold.key == HOLD_KEY else [hold]
        where = {
            "target": target.model_copy(update=filled),
            "tolerations": [*ours, *given.tolerations, *spec.tolerations],
        }
        how = {
            "runtime_class_name": spec.runtime_class_name or given.runtime_class_name,
            "network": spec.network or given.network,
            "pod_overlay": combined(given.pod_overlay, spec.pod_overlay),
        }
        return spec.model_copy(update=where if spec.is_passive else where | how)

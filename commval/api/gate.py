"""A gate: nodes that join or change are held until they have passed."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from commval.api.kubernetes import LabelSelector, cel
from commval.api.model import Model
from commval.api.schedule import ValidationTemplate
from commval.api.spec import API_GROUP, GroupBy
from commval.api.status import Condition
from commval.units import Duration

HOLD_KEY = f"{API_GROUP}/unvalidated"
HOLD_KEY_ENDING = "/commval-unvalidated"


def is_hold_key(key: str) -> bool:
    """Whether it is the key of a hold's taint: the default, or one under an autoscaler's prefix."""
    return key == HOLD_KEY or key.endswith(HOLD_KEY_ENDING)


class Trigger(StrEnum):
    JOIN = "Join"
    REBOOT = "Reboot"
    DRIVER_CHANGE = "DriverChange"
    GPU_CHANGE = "GPUChange"
    RACK_FAILURE = "RackFailure"
    """No gate's spec chooses this: every gate tests the rest of a rack that has failed."""


Change = Literal[Trigger.JOIN, Trigger.REBOOT, Trigger.DRIVER_CHANGE, Trigger.GPU_CHANGE]


_GATE_CHOOSES = (
    "the gate chooses the nodes: its template takes no nodeSelector, nodeNames, groups, onlyIdle "
    "or groupBy: all"
)
_NEEDS_TRAFFIC = "a gate cannot use profile: passive, which never makes a node fit"
_TARGET = "self.template.spec.target"


class GateSpec(Model):
    """Holds a node that joins or changes, tests it with its clique, and releases it on a pass."""

    model_config = cel(
        (
            # The API server tries the rule on the default, {}, before it fills in the rest.
            "!has(self.template) ||"
            f" (!has({_TARGET}.nodeSelector) && !has({_TARGET}.nodeNames) && !has({_TARGET}.groups)"
            f" && !{_TARGET}.onlyIdle && {_TARGET}.groupBy != 'all')",
            _GATE_CHOOSES,
        ),
        ("!has(self.template) || self.template.spec.profile != 'passive'", _NEEDS_TRAFFIC),
    )

    template: ValidationTemplate = Field(default_factory=ValidationTemplate)
    """The validation that a node must pass."""
    node_selector: LabelSelector | None = None
    """Guards the GPU nodes with these labels. All GPU nodes if left out."""
    triggers: list[Change] = Field(default=list(get_args(Change)), max_length=16)
    """What puts a node on hold. The taint commval.dev/unvalidated from its kubelet always does."""
    batch_window: Duration = Field(default="2m", validate_default=True)
    """How long to wait for the next node of a clique, so that they are tested together."""

    @model_validator(mode="after")
    def _leaves_the_nodes_to_the_gate(self) -> Self:
        target = self.template.spec.target
        chosen = target.node_selector or target.node_names or target.groups or target.only_idle
        if chosen or target.group_by is GroupBy.ALL:
            raise ValueError(_GATE_CHOOSES)
        if self.template.spec.is_passive:
            raise ValueError(_NEEDS_TRAFFIC)
        return self


class WaitingNode(Model):
    name: str
    """The node."""
    trigger: Trigger
    """What happened to it."""
    since: datetime
    """When the gate saw that."""
    held: bool
    """Whether the taint keeps jobs off it."""
    message: str
    """What it waits for."""


class GateStatus(Model):
    observed_generation: int | None = None
    """The generation that this status describes."""
    conditions: list[Condition] = []
    """Ready is False while the spec is invalid, or a node that waits cannot be held or tested."""
    guarded_nodes: int | None = None
    """Nodes that the gate selects."""
    waiting_nodes: int | None = None
    """Nodes that have yet to pass."""
    held_nodes: int | None = None
    """Those of them that the taint keeps jobs off."""
    exempt_nodes: int | None = None
    """Selected nodes that could never pass, and so are not held. `commval status` says why."""
    nodes: list[WaitingNode] = []
    """The nodes that have waited longest. `commval status` shows all."""


GATE_PRINTER_COLUMNS: list[dict[str, object]] = [
    {"name": "Guarded", "type": "integer", "jsonPath": ".status.guardedNodes"},
    {"name": "Waiting", "type": "integer", "jsonPath": ".status.waitingNodes"},
    {"name": "Held", "type": "integer", "jsonPath": ".status.heldNodes"},
    {
        "name": "Ready",
        "type": "string",
        "jsonPath": '.status.conditions[?(@.type=="Ready")].status',
    },
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]

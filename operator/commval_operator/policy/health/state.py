"""Whether jobs may go on a node. `status`, the condition, the metrics and the gate show this."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from commval.api.gate import Trigger
from commval.words import counted
from commval_operator.model import names
from commval_operator.model.failure import Failure
from commval_operator.model.holds import Pending
from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import Interconnect, Requirement
from commval_operator.model.snapshot import NEVER, Gate, Node
from commval_operator.policy.health.racks import RackFailure

WHAT_HAPPENED = {
    Trigger.JOIN: "joined the cluster",
    Trigger.REBOOT: "rebooted",
    Trigger.DRIVER_CHANGE: "got a new driver",
    Trigger.GPU_CHANGE: "got other GPUs",
    Trigger.RACK_FAILURE: "is in a rack that failed",
}
FIT_ALONE = Requirement(large=True)
FIT_IN_CLIQUE = Requirement(large=True, reach=Interconnect.CLIQUE)


class NodeState(StrEnum):
    FAILED = "failed"
    HELD = "held"
    NEVER_TESTED = "never-tested"
    STALE = "stale"
    FIT = "fit"


class Wait(NamedTuple):
    gate: Gate
    pending: Pending

    def is_over(self, record: NodeRecord | None) -> bool:
        """Whether the node has passed the gate's run since the wait began, and is sound."""
        passed_at = record.gate_passes.get(self.gate.key) if record and record.is_sound else None
        return (passed_at or NEVER) >= self.pending.since


class NodeHealth(NamedTuple):
    state: NodeState
    reason: str
    """Follows the node's name in a sentence."""
    failures: Sequence[Failure]
    waits: Sequence[Wait]
    """For the gates that it has yet to pass."""


def node_health(
    node: Node,
    record: NodeRecord | None,
    failures: Sequence[Failure],
    waits: Sequence[Wait],
    fit: Requirement,
    of_rack: RackFailure | None = None,
) -> NodeHealth:
    """`fit` is what makes this node fit, and `of_rack` a failure that it may share."""
    waits = [wait for wait in waits if not wait.is_over(record)]
    if failures:
        state, reason = NodeState.FAILED, f"failed with {failures[0].kind}"
    elif hold := _hold(node, record):
        state, reason = NodeState.HELD, hold
    elif record and record.unreadable is not None:
        state, reason = NodeState.STALE, "has a record that is damaged, or from a later commval"
    elif record is None or not (record.last_pass or record.failed_at):
        state, reason = NodeState.NEVER_TESTED, "has never passed"
    elif of_rack:
        state, reason = NodeState.STALE, f"{of_rack.reason}, and has not passed since"
    elif doubt := _doubt(node, record, waits, fit):
        state, reason = NodeState.STALE, doubt
    else:
        state, reason = NodeState.FIT, "has passed"
    return NodeHealth(state, reason, failures, waits)


def _hold(node: Node, record: NodeRecord | None) -> str | None:
    hold = (record.hold if record else None) or (node.hold if node.is_held else None)
    if hold and hold.gate:
        return f"is held by gate {hold.gate}, as it {hold.reason}"
    if hold:
        return f"is held {'by hand: ' if hold.is_by_hand else 'as it '}{hold.reason}"
    if node.is_held:
        return "has the taint of a node that is not validated"
    return "is still in quarantine" if node.quarantine else None


def _doubt(node: Node, record: NodeRecord, waits: Sequence[Wait], fit: Requirement) -> str | None:
    """Why its last pass does not answer for the node as it is now."""
    if not record.is_sound:
        return "has not passed since it failed"
    if record.is_in_doubt:
        return "has not passed since its rack failed"
    if node.is_upgrading:
        return f"is in a driver upgrade ({node.upgrade_state})"
    then = record.machine
    changes = [wait.pending.trigger for wait in waits]
    changes += then.changes_to(node.machine) if then else []
    changes += [Trigger.JOIN] * (not then and node.created_at > (record.last_pass or NEVER))
    if changes:
        return f"{WHAT_HAPPENED[changes[0]]}, and has not passed since"
    if not node.ready:
        return "is NotReady"
    if node.allocatable_gpus < node.installed_gpus:
        return f"offers {node.allocatable_gpus} of {counted(node.installed_gpus, 'GPU')}"
    if fit.reach is not Interconnect.CLIQUE:
        return None
    if record.reach is not Interconnect.CLIQUE:
        return "has never passed with its clique"
    if node.clique is None:
        return f"has lost its {names.CLIQUE_LABEL} label"
    moved = then and then.clique not in (None, node.clique)
    return "is in another clique, and has not passed since" if moved else None

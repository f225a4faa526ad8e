"""Whether jobs may go on a node. `commval status`, the metrics and the condition all ask here."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from commval.api.gate import GateSpec, Trigger
from commval_operator.model.holds import Pending
from commval_operator.model.snapshot import NEVER, Gate, Node
from commval_operator.model.stored import NodeRecord

WHAT_HAPPENED = {
    Trigger.JOIN: "joined the cluster",
    Trigger.REBOOT: "rebooted",
    Trigger.DRIVER_CHANGE: "got a new driver",
    Trigger.GPU_CHANGE: "got other GPUs",
}


class NodeState(StrEnum):
    FAILED = "failed"
    HELD = "held"
    NEVER_TESTED = "never-tested"
    STALE = "stale"
    FIT = "fit"


class Standing(NamedTuple):
    state: NodeState
    reason: str
    """Follows the node's name in a sentence."""


class Wait(NamedTuple):
    gate: Gate
    pending: Pending


def guards(spec: GateSpec, node: Node) -> bool:
    """A node that registers with the taint has no GPU labels yet."""
    selected = spec.node_selector is None or spec.node_selector.matches(node.labels)
    return selected and (node.has_gpus or (node.is_held and not node.is_held_by_hand))


def has_passed(record: NodeRecord | None, gate: Gate, pending: Pending) -> bool:
    if record is None or record.failures:
        return False
    return record.gate_passes.get(gate.key, NEVER) >= pending.since


def waits_by_node(gates: Iterable[Gate]) -> dict[str, list[Wait]]:
    waits: dict[str, list[Wait]] = {}
    for gate in gates:
        for name, entry in gate.ledger.items():
            if entry.pending:
                waits.setdefault(name, []).append(Wait(gate, entry.pending))
    return waits


def standing_of(
    node: Node,
    record: NodeRecord | None,
    waits: Iterable[Wait] = (),
    stale_before: datetime = NEVER,
) -> Standing:
    failures = (record.failures if record else []) or (node.quarantine and node.quarantine.failures)
    if failures:
        return Standing(NodeState.FAILED, f"failed with {failures[0].kind}")
    if node.is_held:
        return Standing(NodeState.HELD, _held_for(node))
    if node.quarantine:
        return Standing(NodeState.HELD, "has passed, and its quarantine is yours to lift")
    if record is None or record.last_pass is None:
        if record and any(part.failed_at for part in record.parts):
            return Standing(NodeState.STALE, "has not passed since it failed")
        return Standing(NodeState.NEVER_TESTED, "has never passed")
    changes = [wait.pending.trigger for wait in waits if not has_passed(record, *wait)]
    changes += record.machine.changes_to(node.machine) if record.machine else []
    changes += [Trigger.JOIN] if not record.machine and node.created_at > record.last_pass else []
    if changes:
        return Standing(NodeState.STALE, f"{WHAT_HAPPENED[changes[0]]}, and has not passed since")
    if (record.released_at or NEVER) > record.last_pass:
        return Standing(NodeState.STALE, "was released by hand, and has not passed since")
    if record.last_pass < stale_before:
        return Standing(NodeState.STALE, f"last passed on {record.last_pass:%Y-%m-%d}")
    return Standing(NodeState.FIT, "has passed")


def _held_for(node: Node) -> str:
    if node.hold is None:
        return "has the taint of a node that is not validated"
    if node.hold.gate is None:
        return f"is held by hand: {node.hold.reason}"
    return f"is held by gate {node.hold.gate}, as it {node.hold.reason}"

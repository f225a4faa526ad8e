"""Which nodes must pass a gate: those that it has seen join or change, until they have passed."""

from collections.abc import Mapping
from datetime import datetime

from commval.api.gate import GateSpec, Trigger
from commval_operator.model.holds import GateEntry, Pending
from commval_operator.model.snapshot import Gate, Node, Validation
from commval_operator.policy.nodes.standing import guards, has_passed
from commval_operator.policy.results.records import NodeHealthIndex


def observed_ledger(
    gate: Gate,
    spec: GateSpec,
    nodes: Mapping[str, Node],
    latest: Mapping[str, Validation],
    health: NodeHealthIndex,
    now: datetime,
) -> dict[str, GateEntry]:
    """`latest` has each node's latest validation for this gate."""
    ledger: dict[str, GateEntry] = {}
    for name, node in nodes.items():
        entry = gate.ledger.get(name)
        # Labels vanish while a node reboots, so one that waits stays with its gate.
        if not (guards(spec, node) or (entry and entry.pending)):
            ledger |= {name: entry} if entry else {}
            continue
        pending = entry.pending if entry else None
        before = latest[name].meta.name if name in latest else None
        if trigger := _trigger(gate, spec, node, entry):
            pending = Pending(trigger=trigger, since=now, validation=before)
        elif not pending and _is_held_for(gate, node):
            # A kubelet's taint, or one of ours that was written late and has had its pass.
            since = node.hold.since if node.hold else now
            pending = Pending(trigger=Trigger.JOIN, since=since, validation=before)
        elif pending and has_passed(health.newest.get(name), gate, pending):
            # The taint goes first. Without a wait on record, it would be taken for a new one.
            pending = pending if _is_held_for(gate, node) else None
        same = entry and entry.machine.uid == node.machine.uid
        machine = entry.machine.updated(node.machine) if entry and same else node.machine
        if entry and machine == entry.machine and pending is entry.pending:
            ledger[name] = entry
        else:
            ledger[name] = GateEntry(machine=machine, pending=pending)
    return ledger


def _is_held_for(gate: Gate, node: Node) -> bool:
    return node.is_held and (node.hold is None or node.hold.gate == gate.key)


def _trigger(gate: Gate, spec: GateSpec, node: Node, entry: GateEntry | None) -> Trigger | None:
    changes = entry.machine.changes_to(node.machine) if entry else _on_first_sight(gate, node)
    waits = entry is not None and entry.pending is not None
    # Whatever a held node has passed so far, after any change it is not the same machine.
    wanted = (each for each in changes if each in spec.triggers or (waits and node.is_held))
    return next(wanted, None)


def _on_first_sight(gate: Gate, node: Node) -> list[Trigger]:
    """Neither a new gate nor a wider selector holds the nodes that were there."""
    meta = gate.meta
    if gate.status.observed_generation == meta.generation:
        joined = node.created_at >= meta.created_at
    else:
        joined = meta.generation == 1 and node.created_at > meta.created_at
    return [Trigger.JOIN] if joined else []

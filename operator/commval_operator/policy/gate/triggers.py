"""Which nodes must pass a gate: those that it has seen join or change, until they have passed."""

from collections.abc import Mapping
from datetime import datetime

from commval.api.gate import GateSpec, Trigger
from commval_operator.model.holds import GateEntry, Machine, Pending
from commval_operator.model.names import UPGRADE_STATE_LABEL, digest
from commval_operator.model.records import NodeRecord
from commval_operator.model.snapshot import Gate, Node, Validation
from commval_operator.policy.gate.exemptions import IN_MIG_MODE, why_exempt
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.state import Wait


def observed_ledger(
    gate: Gate,
    spec: GateSpec,
    nodes: Mapping[str, Node],
    latest: Mapping[str, Validation],
    health: FleetHealth,
    now: datetime,
) -> dict[str, GateEntry]:
    """`latest` has each node's latest validation for this gate."""
    ledger: dict[str, GateEntry] = {}
    selector = digest(spec.node_selector.model_dump_json()) if spec.node_selector else ""
    for name, node in nodes.items():
        entry, record = gate.ledger.get(name), health.entries.get(name)
        # Labels vanish while a node reboots, so one that waits stays with its gate.
        if not (gate.guards(node) or (entry and entry.pending)):
            if node.has_gpus and (entry is None or entry.outside not in (None, selector)):
                entry = GateEntry(machine=Machine(), outside=selector)
            elif entry and entry.outside is None and not entry.left:
                entry = GateEntry(machine=entry.machine, left=True)
            ledger |= {name: entry} if entry else {}
            continue
        # A node that gets the selector's labels is new to the gate. One that it widens to is not.
        entry = None if entry and entry.outside == selector else entry
        known = entry if entry and entry.machine.uid == node.machine.uid else None
        machine = known.machine.updated(node.machine) if known else node.machine
        shown, most = _gpus_of(machine), _most_gpus(entry, node, record)
        exempt = why_exempt(node, spec.template.spec, most)
        exempt = known.exempt if known and not node.product else exempt
        before = latest[name].meta.name if name in latest else None
        pending = None if exempt else _wait(gate, spec, node, entry, health, before, now)
        state = {
            "machine": machine,
            "pending": pending,
            "upgrading": node.is_upgrading,
            "lost_gpus": most - shown if shown and exempt != IN_MIG_MODE else 0,
            "exempt": exempt,
            "outside": None,
            "left": False,
        }
        ledger[name] = changed(entry or GateEntry(machine=machine), **state)
    return ledger


def _gpus_of(machine: Machine) -> int:
    return int(machine.gpus.partition(" ")[0]) if machine.gpus else 0


def _most_gpus(entry: GateEntry | None, node: Node, record: NodeRecord | None) -> int:
    """The most GPUs that the machine has been seen with."""
    # In MIG mode, slices are counted as GPUs.
    if entry and (entry.exempt == IN_MIG_MODE or entry.machine.is_other_than(node.machine)):
        return node.installed_gpus
    tested = record.fitted_gpus if record else 0
    seen = _gpus_of(entry.machine) + entry.lost_gpus if entry else 0
    return max(node.installed_gpus, tested, seen)


def changed(entry: GateEntry, **fields: object) -> GateEntry:
    """The entry with these values. It is the same object if it had them."""
    is_same = fields.items() <= entry.__dict__.items()
    return entry if is_same else entry.model_copy(update=fields)


def _wait(
    gate: Gate,
    spec: GateSpec,
    node: Node,
    entry: GateEntry | None,
    health: FleetHealth,
    before: str | None,
    now: datetime,
) -> Pending | None:
    """The node's wait, if it has one now. `before` is its latest validation for this gate."""
    pending, record = entry.pending if entry else None, health.entries.get(node.name)
    is_suspect = health.is_in_doubt(node.name) and not health.failures_of(node.name)
    if trigger := _trigger(gate, spec, node, entry, record):
        relabelled = entry and Trigger.DRIVER_CHANGE in entry.machine.changes_to(node.machine)
        upgraded = bool(relabelled) and UPGRADE_STATE_LABEL in node.labels
        return Pending(trigger=trigger, since=now, upgraded=upgraded, validation=before)
    if _is_held_for(gate, node):
        # A kubelet's taint, or one of ours that was written late and has had its pass. A wait that
        # is over stays until the taint has gone, which would else be taken for a new one.
        since = node.hold.since if node.hold else now
        if pending and pending.holds:
            return pending
        return Pending(trigger=Trigger.JOIN, since=since, validation=before)
    if pending and not Wait(gate, pending).is_over(record) and (pending.holds or is_suspect):
        return pending
    return (
        Pending(trigger=Trigger.RACK_FAILURE, since=now, validation=before) if is_suspect else None
    )


def _is_held_for(gate: Gate, node: Node) -> bool:
    return node.is_held and (node.hold is None or node.hold.gate == gate.key)


def _trigger(
    gate: Gate, spec: GateSpec, node: Node, entry: GateEntry | None, record: NodeRecord | None
) -> Trigger | None:
    if entry:
        changes = entry.changes_to(node.machine, upgrading=node.is_upgrading)
        # Its links have been off, and a wait that it had is gone.
        changes += [Trigger.GPU_CHANGE] * (entry.exempt == IN_MIG_MODE)
    else:
        changes = _on_first_sight(gate, node, record) + [Trigger.DRIVER_CHANGE] * node.is_upgrading
    waits = entry and entry.pending and entry.pending.holds
    # Whatever a held node has passed so far, after any change it is not the same machine.
    wanted = (each for each in changes if each in spec.triggers or (waits and node.is_held))
    return next(wanted, None)


def _on_first_sight(gate: Gate, node: Node, record: NodeRecord | None) -> list[Trigger]:
    """What has happened to a node since the gate was made, as far as its record shows."""
    since = gate.meta.created_at
    if record and record.machine and record.last_pass and record.last_pass >= since:
        return record.machine.changes_to(node.machine)
    # Both times are whole seconds. In the gate's own, it is the first look that tells.
    is_new = node.created_at > since or (node.created_at == since and gate.status.conditions)
    return [Trigger.JOIN] if is_new else []

"""Derives each node's taints, labels, annotations and condition from its health."""

from collections.abc import Container
from dataclasses import replace

from commval.words import one_line
from commval_operator.model.actions import Action, MarkNode, SetNodeCondition, Step
from commval_operator.model.failure import Mark
from commval_operator.model.holds import Hold
from commval_operator.model.records import UNTESTED, NodeRecord, Quarantine
from commval_operator.model.snapshot import Gate, Node, NodeCondition, Snapshot
from commval_operator.model.taints import reservation_by
from commval_operator.model.usage import Tenancy
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.state import WHAT_HAPPENED, NodeState

_CONDITIONS = {
    NodeState.FIT: ("True", "Passed"),
    NodeState.FAILED: ("False", "Failed"),
    NodeState.HELD: ("False", "Held"),
    NodeState.STALE: ("Unknown", "Stale"),
    NodeState.NEVER_TESTED: ("Unknown", "NeverTested"),
}
_CONDITIONS_AT_ONCE = 200
"""A hold must not queue behind a whole fleet's conditions."""


def with_quarantine(node: Node, entry: NodeRecord, served: Container[str]) -> MarkNode:
    """The node's marks, with the quarantine that its entry asks for. No cap stops this."""
    old, marks, same = node.quarantine or Quarantine(), entry.marks, MarkNode.of(node)
    # Somebody else's cordon never becomes ours to lift.
    cordoned = Mark.CORDON in marks and (old.cordoned or not node.cordoned)
    quarantine = Quarantine(tainted=Mark.TAINT in marks, cordoned=cordoned, failures=entry.failures)
    is_anothers = any(each.namespace not in served for each in old.failures)
    if is_anothers or (entry.unreadable is not None and Mark.LABEL not in marks):
        return same
    if Mark.LABEL in marks:
        return replace(same, quarantine=quarantine)
    stays = old.cordoned and node.cordoned and not entry.may_uncordon
    return replace(same, quarantine=Quarantine(cordoned=True) if stays else None)


def lasting_hold(entry: NodeRecord) -> Hold | None:
    """The hold that the entry asks for: a person's, or one that alone keeps a failed node out."""
    if entry.hold or entry.marks - {Mark.LABEL} != {Mark.HOLD}:
        return entry.hold
    first = entry.failures[0]
    reason = f"failed with {first.kind}"
    return Hold(since=first.found_at, reason=reason, namespace=first.namespace, for_failure=True)


def node_steps(snapshot: Snapshot, health: FleetHealth) -> list[Step]:
    settings = snapshot.settings
    if snapshot.nodes is None or not settings.node_actions or settings.draining:
        return []
    wanted = _marks(snapshot, health)
    marks: list[Step] = []
    conditions: list[Step] = []
    room = _CONDITIONS_AT_ONCE - len(snapshot.nodes_acted_on) if snapshot.upkeep_is_due else 0
    for name in health.nodes if room > 0 else wanted:
        node = health.nodes[name]
        if name in snapshot.nodes_acted_on:
            continue
        if name in wanted and (wanted[name].changes(node) or _is_out_of_line(snapshot, node)):
            home = health.homes.get(name)
            source = home if home and home.namespace in snapshot.capabilities else None
            marks.append(Step((replace(wanted[name], source=source),), node))
        elif len(conditions) < room and (said := _condition(snapshot, node, health)):
            conditions.append(Step((said,), node))
    return marks + conditions


def _is_out_of_line(snapshot: Snapshot, node: Node) -> bool:
    is_ours = node.hold is not None and node.hold.is_of(snapshot.capabilities)
    return is_ours and node.is_held and node.is_marked_unlike(snapshot.settings)


def _marks(snapshot: Snapshot, health: FleetHealth) -> dict[str, MarkNode]:
    """Of the nodes that have any, or should."""
    concerned = {name for name, entry in health.entries.items() if entry.failures or entry.hold}
    concerned |= {name for name, node in health.nodes.items() if node.quarantine or node.hold}
    concerned |= {name for name, node in health.nodes.items() if node.reservation}
    reserved = _reservations(snapshot, health)
    concerned |= reserved.keys() | health.in_held_racks.keys()
    ours = set(map(reservation_by, snapshot.capabilities))
    marks, unheld = {}, []
    for name in sorted((concerned | health.waits.keys()) & health.nodes.keys()):
        node, entry = health.nodes[name], health.entry(name)
        mark = with_quarantine(node, entry, health.namespaces)
        # A namespace that cannot be read may hold a failure.
        if snapshot.unread and node.quarantine:
            mark = replace(mark, quarantine=node.quarantine)
        lasting, gates = lasting_hold(entry) or racks_hold(name, health), gates_hold(name, health)
        if node.hold and not node.hold.is_of(snapshot.capabilities):
            pass
        elif hold := entry.hold or (gates if node.is_held else None) or lasting:
            mark = replace(mark, hold=hold, held=True)
        elif gates:
            unheld.append((name not in snapshot.nodes_acted_on, gates.since, name, gates))
        elif _may_let_go(snapshot, node, health):
            mark = replace(mark, hold=None, held=False)
        if mark.held:
            mark = replace(mark, reservation=None)
        elif snapshot.usage is not None and (not node.reservation or node.reservation in ours):
            mark = replace(mark, reservation=reserved.get(name))
        marks[name] = mark
    if unheld:
        held = {n for n, node in health.nodes.items() if node.is_held}
        taken = len((held | {n for n in marks if marks[n].held}) - health.in_held_racks.keys())
        for *_, name, hold in sorted(unheld)[: max(0, snapshot.settings.max_held_nodes - taken)]:
            marks[name] = replace(marks[name], hold=hold, held=True, reservation=None)
    return marks


def _reservations(snapshot: Snapshot, health: FleetHealth) -> dict[str, str]:
    """The taints' values. A job that comes back for its node gets it at once."""
    usage = snapshot.usage or {}
    return {
        name: reservation_by(gate.meta.namespace)
        for gate in health.gates
        if gate.spec and not gate.meta.deleting_since and health.waits
        for name, entry in gate.ledger.items()
        if entry.reserved_for in health.waits
        if name not in usage or usage[name].tenancy is not Tenancy.RETURNING
    }


def racks_hold(name: str, health: FleetHealth) -> Hold | None:
    """The hold for its rack's failure, unless a person has lifted that."""
    if not (failure := health.in_held_racks.get(name)):
        return None
    rack, since, namespace = failure.rack, failure.found_at, failure.namespace
    hold = Hold(since=since, reason=failure.reason, rack=rack, namespace=namespace)
    return None if health.entry(name).has_lifted(hold) else hold


def gates_hold(name: str, health: FleetHealth) -> Hold | None:
    """The hold for the node's latest wait, unless a person has lifted that."""
    entry = health.entries.get(name)
    lifted = (entry.lifted if entry else None) or UNTESTED
    waits = [wait for wait in health.waits.get(name, ()) if not wait.is_over(entry)]
    if not (waits := [w for w in waits if w.pending.since > lifted and w.pending.holds]):
        return None
    gate, pending = max(waits, key=lambda wait: wait.pending.since)
    return Hold(since=pending.since, reason=WHAT_HAPPENED[pending.trigger], gate=gate.key)


def _may_let_go(snapshot: Snapshot, node: Node, health: FleetHealth) -> bool:
    """Whether to drop a hold that nothing is known to ask for."""
    name, hold = node.name, node.hold
    if not node.is_held:
        return name not in health.unsaved  # Only the annotation may show that it was lifted.
    is_lost = hold is not None and hold.for_failure and name not in health.entries
    if snapshot.unread or is_lost or health.entry(name).unreadable is not None:
        return False
    # A gate takes its own hold, without a wait, for a node that it has yet to note.
    unnoted = name not in health.waits and (not hold or hold.gate in {g.key for g in health.gates})
    unnoted = unnoted and not health.exemptions(name)
    return not unnoted and not any(_has_news(gate, node) for gate in health.gates)


def _has_news(gate: Gate, node: Node) -> bool:
    """Whether the node has changed in a way that the gate has yet to note."""
    entry = gate.ledger.get(node.name)
    watched = entry and (entry.pending or gate.guards(node))
    changes = entry and entry.changes_to(node.machine, upgrading=node.is_upgrading)
    return bool(gate.spec and watched and changes)


def _condition(snapshot: Snapshot, node: Node, health: FleetHealth) -> Action | None:
    name, old, served = node.name, node.condition, snapshot.settings.namespaces
    waits, home = health.waits.get(name, ()), health.homes.get(name)
    if not (name in health.entries or name in health.suspects or waits or old) or snapshot.unread:
        return None
    namespace = waits[0].gate.meta.namespace if waits else home.namespace if home else served[0]
    state, reason, *_ = health.of(name)
    message = f"The node {reason}. See: commval status {name} -n {namespace}"
    wanted = NodeCondition(*_CONDITIONS[state], one_line(message))
    if wanted == old:
        return None
    # Of two operators that know the node, the one with the later news has the word.
    if old and old.namespace not in served:
        news = max([health.tested_at(name), *(wait.pending.since for wait in waits)])
        if news.replace(microsecond=0) <= node.condition_at:
            return None
    return SetNodeCondition(wanted)

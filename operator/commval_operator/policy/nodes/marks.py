"""Keeps each node's marks and condition in line with the records and the gates.

A node's own marks are the truth while its object lasts, so a person can take them off with
kubectl. The record keeps a copy, from which a new object under the same name gets them back.
"""

from collections import defaultdict
from collections.abc import Mapping

from commval_operator.model.actions import (
    Action,
    AmendRecord,
    MarkNode,
    PruneRecord,
    SetNodeCondition,
    Step,
)
from commval_operator.model.holds import Hold
from commval_operator.model.snapshot import NEVER, Gate, Node, NodeCondition, Record, Snapshot
from commval_operator.model.stored import Marks, NodeRecord, Quarantine
from commval_operator.policy.nodes.standing import (
    WHAT_HAPPENED,
    NodeState,
    Wait,
    guards,
    has_passed,
    standing_of,
    waits_by_node,
)
from commval_operator.policy.results.quarantine import copy_of_marks
from commval_operator.policy.results.records import NodeHealthIndex

_CONDITIONS = {
    NodeState.FIT: ("True", "Passed"),
    NodeState.FAILED: ("False", "Failed"),
    NodeState.HELD: ("False", "Held"),
    NodeState.STALE: ("Unknown", "Stale"),
    NodeState.NEVER_TESTED: ("Unknown", "NeverTested"),
}
_CONDITIONS_AT_ONCE = 200
"""A hold must not queue behind a whole fleet's conditions."""
_DEPARTED_KEPT = 36
"""In one record, besides those with a failure. A cloud gives each new tray a new name."""


def node_steps(snapshot: Snapshot, health: NodeHealthIndex) -> list[Step]:
    nodes = snapshot.nodes
    if nodes is None or not snapshot.settings.node_actions or snapshot.settings.draining:
        return []
    waits = waits_by_node(snapshot.gates)
    holds = _holds(snapshot, nodes, waits, health)
    marks: list[Step] = []
    conditions: list[Step] = []
    room = _CONDITIONS_AT_ONCE - len(snapshot.nodes_acted_on) if snapshot.upkeep_is_due else 0
    for name, node in nodes.items():
        if name in snapshot.nodes_acted_on:
            continue
        record = health.newest.get(name)
        if name in holds or (record and record.marks):
            hold, held = holds.get(name, (node.hold, node.is_held))
            wanted = _restored(node, record, MarkNode(node.quarantine, hold, held))
            if wanted != MarkNode(node.quarantine, node.hold, node.is_held):
                marks.append(Step((wanted,), node))
                continue
        if len(conditions) < room and (said := _condition(snapshot, node, health, waits)):
            conditions.append(Step((said,), node))
    return marks + conditions


def _holds(
    snapshot: Snapshot,
    nodes: Mapping[str, Node],
    waits: Mapping[str, list[Wait]],
    health: NodeHealthIndex,
) -> dict[str, tuple[Hold | None, bool]]:
    """The annotation and the taint of the nodes where they should change."""
    holds: dict[str, tuple[Hold | None, bool]] = {}
    gates, unheld = {gate.key for gate in snapshot.gates}, []
    concerned = (n for n in nodes.values() if (n.hold or n.name in waits) and not n.is_held_by_hand)
    for node in concerned:
        name, hold, own = node.name, node.hold, waits.get(node.name, [])
        # Another operator's gate, or ours in a namespace that cannot be read.
        if hold and hold.gate and hold.gate.partition("/")[0] not in snapshot.capabilities:
            continue
        if unmet := [wait for wait in own if not has_passed(health.newest.get(name), *wait)]:
            gate, pending = max(unmet, key=lambda wait: wait.pending.since)
            wanted = Hold(since=pending.since, reason=WHAT_HAPPENED[pending.trigger], gate=gate.key)
            if node.is_held:
                holds[name] = wanted, True
            elif hold is None or hold.since < pending.since:
                unheld.append((name not in snapshot.nodes_acted_on, pending.since, name, wanted))
        elif snapshot.unread or any(_has_news(gate, node) for gate in snapshot.gates):
            continue
        elif own or not node.is_held or (hold and hold.gate not in gates):
            holds[name] = None, False
    if unheld:
        room = snapshot.settings.max_held_nodes - sum(node.is_held for node in nodes.values())
        holds |= {name: (hold, True) for *_, name, hold in sorted(unheld)[: max(0, room)]}
    return holds


def _has_news(gate: Gate, node: Node) -> bool:
    """Whether the node has changed in a way that the gate has yet to note."""
    entry = gate.ledger.get(node.name)
    watched = gate.spec and entry and (entry.pending or guards(gate.spec, node))
    return bool(watched and entry and entry.machine.changes_to(node.machine))


def _restored(node: Node, record: NodeRecord | None, marks: MarkNode) -> MarkNode:
    """With the marks that went with an earlier object of this name. No cap stops these."""
    lost = record.marks if record else None
    if record is None or lost is None or lost.node_uid == node.machine.uid:
        return marks
    quarantine = marks.quarantine
    if lost.quarantined and record.failures and quarantine is None:
        cordoned = lost.cordoned and not node.cordoned
        quarantine = Quarantine(tainted=lost.tainted, cordoned=cordoned, failures=record.failures)
    return MarkNode(quarantine, lost.hold or marks.hold, bool(lost.hold) or marks.held)


def _condition(
    snapshot: Snapshot, node: Node, health: NodeHealthIndex, waits: Mapping[str, list[Wait]]
) -> Action | None:
    record, own, old = health.newest.get(node.name), waits.get(node.name, []), node.condition
    if not (record or own or old) or snapshot.unread:
        return None
    standing, served = standing_of(node, record, own), snapshot.settings.namespaces
    home = health.homes[node.name].namespace if record else served[0]
    namespace = own[0].gate.meta.namespace if own else home
    message = f"The node {standing.reason}. See: commval status {node.name} -n {namespace}"
    wanted = NodeCondition(*_CONDITIONS[standing.state], message)
    if wanted == old:
        return None
    # Of two operators that know the node, the one with the later news has the word.
    if old and old.message.rpartition(" ")[2] not in served:
        news = max([health.tested_at(node.name), *(wait.pending.since for wait in own)])
        if news.replace(microsecond=0) <= node.condition_at:
            return None
    return SetNodeCondition(wanted)


def record_steps(snapshot: Snapshot, health: NodeHealthIndex) -> list[Step]:
    """Drops the entries that others have replaced, and copies the nodes' marks into the rest."""
    amended: dict[str, dict[str, NodeRecord]] = defaultdict(dict)
    nodes = {} if snapshot.settings.draining else snapshot.nodes or {}
    for name, entry in health.newest.items():
        if (node := nodes.get(name)) and (marks := _copy_of(node, entry)) != entry.marks:
            amended[health.homes[name].key][name] = entry.model_copy(update={"marks": marks})
    steps = []
    for record in snapshot.records:
        if record.namespace not in snapshot.capabilities:
            continue
        if stale := health.superseded(record) or _long_gone(record, nodes):
            steps.append(Step((PruneRecord(stale),), record))
        elif record.key in amended:
            steps.append(Step((AmendRecord(amended[record.key]),), record))
    return steps


def _copy_of(node: Node, entry: NodeRecord) -> Marks | None:
    if not (entry.marks or node.quarantine or node.hold):
        return None
    now = MarkNode(node.quarantine, node.hold, node.is_held)
    awaits_them = _restored(node, entry, now) != now
    return entry.marks if awaits_them else copy_of_marks(node, node.quarantine)


def _long_gone(record: Record, nodes: Mapping[str, Node]) -> tuple[str, ...]:
    if not nodes or len(record.nodes) <= _DEPARTED_KEPT:
        return ()
    gone = [
        (any(part.failed_at for part in entry.parts), entry.last_pass or NEVER, name)
        for name, entry in record.nodes.items()
        if name not in nodes and not (entry.failures or entry.marks)
    ]
    return tuple(name for *_, name in sorted(gone)[:-_DEPARTED_KEPT])

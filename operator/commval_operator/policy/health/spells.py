"""Notes in each node's entry when its marks began to keep jobs off it, and when they ceased to."""

from datetime import datetime

from commval.api.gate import Trigger
from commval_operator.model.history import Happening
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.snapshot import Node
from commval_operator.model.spells import Cause, Spell, as_text, lasting_cause, newest_first
from commval_operator.model.taints import QUARANTINE_TAINT
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.state import WHAT_HAPPENED

_BY_REASON = {
    WHAT_HAPPENED[Trigger.JOIN]: Cause.JOIN,
    WHAT_HAPPENED[Trigger.REBOOT]: Cause.REBOOT,
    WHAT_HAPPENED[Trigger.DRIVER_CHANGE]: Cause.DRIVER_CHANGE,
    WHAT_HAPPENED[Trigger.GPU_CHANGE]: Cause.GPU_CHANGE,
}
_OF_A_GATE = {Cause.GATE, *_BY_REASON.values()}


def with_new_spells(health: FleetHealth, now: datetime) -> dict[str, NodeRecord]:
    """The entries whose spells no longer agree with their nodes' marks, brought up to date."""
    concerned = {name for name, entry in health.entries.items() if lasting_cause(entry.spells)}
    concerned |= {name for name, node in health.nodes.items() if node.quarantine or node.is_held}
    changes = {}
    for name in sorted(concerned):
        node, entry = health.nodes.get(name), health.entry(name)
        old, new = lasting_cause(entry.spells), _cause(node, health) if node else Cause.DEPARTED
        # A node may reboot twice for one new driver, and that is one hold.
        if old is new or {old, new} <= _OF_A_GATE or entry.unreadable is not None:
            continue
        spells = list(newest_first(entry.spells))[::-1]
        at = min(now, _by_hand_at(node, entry, old, new) or now).replace(microsecond=0)
        at = max(at, (spells[-1].until or spells[-1].since) if spells else UNTESTED)
        if old:
            spells[-1] = spells[-1]._replace(until=at)
        spells += [Spell(new, at)] if new else []
        changes[name] = entry.changed(spells=as_text(spells))
    return changes


def _cause(node: Node, health: FleetHealth) -> Cause | None:
    """What this operator keeps the node out for. Quarantine outranks a hold."""
    quarantine, hold, entry = node.quarantine, node.hold, health.entries.get(node.name)
    if entry and quarantine and all(f.namespace in health.namespaces for f in quarantine.failures):
        tainted = quarantine.tainted and QUARANTINE_TAINT in node.taints
        if tainted or (quarantine.cordoned and node.cordoned):
            return Cause.QUARANTINE
    if not node.is_held or (hold and not hold.is_of(health.namespaces)):
        return None
    if hold is None:
        return Cause.TAINT if entry else None
    if hold.is_by_hand:
        return Cause.PERSON
    if entry is None and hold.for_failure:
        return None  # Its record is lost, and a new entry would say that nothing stands.
    failures = entry.failures if entry else []
    if failures or hold.rack:
        return Cause.RACK_FAILURE if all(each.is_of_rack for each in failures) else Cause.FAILURE
    # A hold stays on the Node for a moment after the pass that ends it.
    was = lasting_cause(entry.spells) if entry else None
    if was and not (hold.gate and health.of(node.name).waits):
        return was
    return _BY_REASON.get(hold.reason, Cause.GATE) if hold.gate else Cause.FAILURE


def _by_hand_at(
    node: Node | None, entry: NodeRecord, old: Cause | None, new: Cause | None
) -> datetime | None:
    """When a person's hold began or was released, as the operator may have been down then."""
    if node and node.hold and new is Cause.PERSON and old is None:
        return node.hold.since
    acts = [each for each in entry.events if each.what in (Happening.HELD, Happening.RELEASED)]
    released = old is Cause.PERSON and acts and acts[-1].what is Happening.RELEASED
    return acts[-1].at if released else None

"""Changes to a node's entry that are no test: a person's, and what is read back from the Node."""

from collections.abc import Container, Iterable
from datetime import timedelta
from functools import reduce

from commval_operator.model.failure import Mark
from commval_operator.model.history import Happening, HistoryEvent
from commval_operator.model.holds import Hold
from commval_operator.model.names import digest
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.snapshot import Node
from commval_operator.model.spells import as_text, newest_first
from commval_operator.policy.health.failures import combined, with_marks
from commval_operator.policy.health.history import with_events, with_its_failures


def joined(older: NodeRecord, newer: NodeRecord) -> NodeRecord:
    """Two entries that were begun without sight of each other, as one that forgets nothing."""
    parts = {part.id: part for part in (*older.parts, *newer.parts)}
    return newer.changed(
        origins=sorted({*older.origins, *newer.origins}),
        failures=combined(older.failures, newer.failures),
        failed_at=max(filter(None, [older.failed_at, newer.failed_at]), default=None),
        doubted_at=max(filter(None, [older.doubted_at, newer.doubted_at]), default=None),
        hold=newer.hold or older.hold,
        parts=list(parts.values()),
        events=with_events([e for e in older.events if e not in newer.events], newer.events),
        spells=as_text([*newest_first(older.spells), *newest_first(newer.spells)]),
        versions=newer.versions or older.versions,
        unreadable=older.unreadable if newer.unreadable is None else newer.unreadable,
    )


def inherited(former_name: str, former: NodeRecord, own: NodeRecord | None) -> NodeRecord:
    """The entry of a machine's new name, under which it may have one already."""
    origin = digest(former_name, str(former.system_uuid))
    if own and origin in own.origins and own.succeeds(former):
        return own
    # After two changes of name, the second entry has all that the first knew.
    own = None if own and own.origins and former.succeeds(own) else own
    both = joined(*sorted([own, former], key=lambda each: each.tested_at)) if own else former
    origins = sorted({*both.origins, origin})
    return both.model_copy(update={"system_uuid": former.system_uuid, "origins": origins})


def read_back(entry: NodeRecord, node: Node, served: Container[str]) -> NodeRecord:
    """The entry with what only the Node knows. It is the same object if that is nothing."""
    quarantine, hold, changes = node.quarantine, node.hold, dict[str, object]()
    shown = [f for f in quarantine.failures if f.namespace in served] if quarantine else []
    failures, marks = entry.failures, set[Mark]()
    if lost := [each for each in shown if each.found_at > (entry.failed_at or UNTESTED)]:
        failures, latest = combined(failures, lost), max(each.found_at for each in lost)
        tested_at = max(latest, entry.changed().tested_at)
        changes |= {"tested_at": tested_at, "failed_at": latest, "may_uncordon": False}
    if quarantine and shown:
        marks |= {Mark.LABEL, *[Mark.TAINT] * quarantine.tainted}
        marks |= {Mark.CORDON} if quarantine.cordoned else set()
    if hold and hold.is_of(served) and not entry.has_lifted(hold):
        if not node.is_held and not hold.for_failure:
            # A person took the taint off with kubectl.
            entry = _without(entry, hold)
        elif node.is_held_by_hand:
            changes |= {} if entry.hold else {"hold": hold}
        elif node.is_held:
            marks.add(Mark.HOLD)
    if (failures := with_marks(failures, marks)) != entry.failures:
        changes["failures"] = failures
    return entry.changed(**changes) if changes else entry


def held(entry: NodeRecord, node: Node, hold: Hold) -> NodeRecord:
    """The entry of a node that a person holds."""
    # People's clocks differ, and this hold comes after all that were lifted.
    since = max(hold.since, (entry.ended or UNTESTED) + timedelta.resolution)
    event = HistoryEvent(at=hold.since, what=Happening.HELD, reason=hold.reason, by=hold.by)
    return entry.changed(
        hold=hold.model_copy(update={"since": since}),
        system_uuid=entry.system_uuid or node.machine.system_uuid,
        events=with_events(entry.events, [event]),
    )


def lifted(entry: NodeRecord, others: Iterable[Hold], event: HistoryEvent) -> NodeRecord:
    """The entry without its own hold, nor these others. Failures stay."""
    entry = reduce(_without, filter(None, [entry.hold, *others]), entry)
    return entry.changed(events=with_events(entry.events, [event]))


def released_with_rack(
    entry: NodeRecord, holds: Iterable[Hold], event: HistoryEvent, *, waive: bool
) -> NodeRecord:
    """The entry without these holds and, with `waive`, the failures that name no tray.

    A failure of its own keeps every mark, as a node stays out for as long as any stands.
    """
    kept = [each for each in entry.failures if not (waive and each.is_of_rack)]
    # A summary reads `waived` as the end of all the node's failures.
    event = event.model_copy(update={"waived": bool(entry.failures) and not kept})
    return reduce(_without, holds, entry).changed(
        failures=kept,
        retested_at=entry.retested_at if kept == entry.failures else event.at,
        was_quarantined=entry.was_quarantined and bool(kept),
        events=with_events(entry.events, [event]),
    )


def _without(entry: NodeRecord, hold: Hold) -> NodeRecord:
    if not hold.is_by_hand:
        return entry.changed(lifted=max(hold.since, entry.lifted or UNTESTED))
    later = entry.hold if entry.hold and entry.hold.since > hold.since else None
    return entry.changed(hold=later, ended=max(hold.since, entry.ended or UNTESTED))


def waived(entry: NodeRecord) -> NodeRecord:
    """The entry without its failures. That is no pass, and does not count as clearing a part."""
    failed_at = entry.failed_at if entry.unreadable is None else entry.tested_at
    # A GPU may have been taken out already. Its failures go only if it is next seen here.
    parts = [with_its_failures(part, entry.failures) for part in entry.parts]
    events, released_at = list(entry.events), entry.retested_at
    if entry.failures and events and events[-1].what is Happening.RELEASED:
        events[-1], released_at = events[-1].model_copy(update={"waived": True}), events[-1].at
    return entry.changed(
        failures=[],
        retested_at=released_at,
        events=events,
        parts=parts,
        failed_at=failed_at,
        may_uncordon=True,
        was_quarantined=False,
        unreadable=None,
    )

"""Keeps the records tidy: stores what the Nodes show, and drops copies and long-gone nodes."""

from commval_operator.model.actions import RecordWrite, Step, WriteRecords
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.snapshot import ALL_RECORDS, Record, Snapshot
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.spells import with_new_spells

_DEPARTED_KEPT = 36
"""In one record, besides those with a failure. A cloud gives each new tray a new name."""


def record_steps(snapshot: Snapshot, health: FleetHealth) -> list[Step]:
    if snapshot.unread or snapshot.nodes is None or snapshot.settings.draining:
        return []
    writes = list(health.writes(health.unsaved))
    for record in snapshot.records:
        # A copy goes only once the stored entry has all that it knew.
        copies = (health.copied - health.unsaved.keys()) & record.nodes.keys()
        stale = [name for name in copies if health.homes[name] is not record]
        if stale := stale or _long_gone(record, health):
            writes.append(
                RecordWrite(record.namespace, record.name, record.version, dict.fromkeys(stale))
            )
    if not writes:
        # A new record goes last, as a quota may refuse it for good.
        spells = health.writes(_doubted(health) or with_new_spells(health, snapshot.now))
        writes = sorted(spells, key=lambda write: write.version is None)
    return [Step((WriteRecords(tuple(writes)),), ALL_RECORDS)] if writes else []


def _doubted(health: FleetHealth) -> dict[str, NodeRecord]:
    """Notes a rack's failure against its other trays, as a repair may not reach them all."""
    return {
        name: health.entry(name).changed(doubted_at=failure.found_at)
        for name, failure in health.suspects.items()
        if (health.entry(name).doubted_at or UNTESTED) < failure.found_at
    }


def _long_gone(record: Record, health: FleetHealth) -> list[str]:
    if not health.nodes or len(record.nodes) <= _DEPARTED_KEPT:
        return []
    gone = [
        (any(part.failed_at for part in entry.parts), entry.last_pass or UNTESTED, name)
        for name, entry in record.nodes.items()
        if name not in health.nodes and name not in health.unsaved
        if not (entry.failures or entry.hold or entry.unreadable is not None)
        if not any(part.failures for part in entry.parts)
    ]
    return [name for *_, name in sorted(gone)[:-_DEPARTED_KEPT]]

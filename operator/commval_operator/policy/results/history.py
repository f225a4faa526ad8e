"""Adds a result, or a person's act, to a node's bounded history."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from commval.api.findings import Scope
from commval_operator.model.history import (
    EVENTS_KEPT,
    FORMER_PARTS_KEPT,
    Happening,
    HistoryEvent,
    Part,
)
from commval_operator.model.stored import GpuSighting, StandingFailure

_FAILURES_KEPT = 5
_VARYING = {"at", "validation", "runs", "first_at"}


def with_events(events: Sequence[HistoryEvent], new: Iterable[HistoryEvent]) -> list[HistoryEvent]:
    """A failure that shows every night stays one event, and so pushes no other out."""
    kept = list(events)
    for event in new:
        same = [each for each in _latest_failures(kept) if _alike(each, event)]
        if any(each.at == event.at and _alike(each, event) for each in kept):
            continue  # A result can be committed twice.
        if same and same[0].at < event.at:
            kept.remove(same[0])
            repeat = {"runs": same[0].runs + 1, "first_at": same[0].first_at or same[0].at}
            event = event.model_copy(update=repeat)
        kept.append(event)
    return sorted(kept, key=lambda each: each.at)[-EVENTS_KEPT:]


def _latest_failures(events: Sequence[HistoryEvent]) -> Sequence[HistoryEvent]:
    others = (place for place, each in enumerate(events) if each.what is not Happening.FAILED)
    return events[max(others, default=-1) + 1 :]


def _alike(one: HistoryEvent, other: HistoryEvent) -> bool:
    return one.model_dump(exclude=_VARYING) == other.model_dump(exclude=_VARYING)


def failure_event(
    what: Happening, failure: StandingFailure, at: datetime, validation: str
) -> HistoryEvent:
    return HistoryEvent(
        at=at,
        what=what,
        gpu=failure.gpu,
        nic=failure.nic,
        part=failure.parts[0] if failure.gpu is not None and failure.parts else None,
        kind=failure.kind,
        named=failure.scope is not Scope.GROUP,
        validation=validation,
    )


def with_sightings(
    parts: Sequence[Part],
    seen: Sequence[GpuSighting],
    at: datetime,
    failed_at: Mapping[str, list[datetime]],
) -> tuple[list[Part], list[HistoryEvent]]:
    """A GPU that was not seen may have sat the run out. It is gone once another has its place."""
    by_id, events = {part.id: part for part in parts}, []
    ids, places = {each.id for each in seen}, {each.gpu for each in seen}
    for part in parts:
        if not part.removed and part.id not in ids and part.gpu in places:
            by_id[part.id] = part.model_copy(update={"removed": True})
            events.append(HistoryEvent(at=at, what=Happening.REPLACED, gpu=part.gpu, part=part.id))
    for each in seen:
        part = Part(
            id=each.id,
            serial=each.serial,
            gpu=each.gpu,
            first_seen=by_id[each.id].first_seen if each.id in by_id else at,
            last_seen=at,
            failed_at=failed_at.get(each.id, [])[-_FAILURES_KEPT:],
            bandwidth=by_id[each.id].bandwidth if each.id in by_id else "",
        )
        by_id[each.id] = part.with_reading(at.date(), each.gbps) if each.gbps else part
    # Of the former parts, those that failed are the last to be forgotten.
    former = sorted(
        (part for part in by_id.values() if part.removed),
        key=lambda part: (bool(part.failed_at), part.last_seen),
    )
    fitted = sorted((part for part in by_id.values() if not part.removed), key=lambda p: p.gpu)
    return fitted + former[-FORMER_PARTS_KEPT:], events


def with_failure(parts: Sequence[Part], ids: Iterable[str], at: datetime) -> list[Part]:
    blamed = set(ids)
    return [
        part.model_copy(update={"failed_at": sorted({*part.failed_at, at})[-_FAILURES_KEPT:]})
        if part.id in blamed
        else part
        for part in parts
    ]

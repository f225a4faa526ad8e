"""Adds a result, or a person's act, to a node's bounded history."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise

from commval.api.findings import Scope
from commval_operator.model.failure import Failure
from commval_operator.model.history import (
    EVENTS_KEPT,
    FORMER_PARTS_KEPT,
    Happening,
    HistoryEvent,
    Part,
)
from commval_operator.model.requirement import GpuSighting
from commval_operator.model.snapshot import Meta
from commval_operator.policy.health.failures import combined

Stay = tuple[str, Part]
"""A node's name, and a GPU as that node has it on record."""
_FAILURES_KEPT = 5
_VARYING = {"at", "validation", "runs", "first_at"}


def with_events(events: Sequence[HistoryEvent], new: Iterable[HistoryEvent]) -> list[HistoryEvent]:
    """A failure that shows every night stays one event, and so pushes no other out."""
    kept = list(events)
    for event in new:
        same = [each for each in _latest_failures(kept) if _alike(each, event)]
        if any(each.at == event.at and _alike(each, event) for each in kept):
            continue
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


def events_of(
    what: Happening, failures: Iterable[Failure], at: datetime, validation: Meta
) -> list[HistoryEvent]:
    return [
        HistoryEvent(
            at=at,
            what=what,
            gpu=failure.gpu,
            nic=failure.nic,
            part=failure.parts[0] if failure.gpu is not None and failure.parts else None,
            kind=failure.kind,
            named=failure.scope is not Scope.GROUP,
            validation=str(validation),
        )
        for failure in failures
    ]


def with_sightings(
    parts: Sequence[Part],
    seen: Sequence[GpuSighting],
    at: datetime,
    stays: Mapping[str, Stay],
) -> tuple[list[Part], list[HistoryEvent]]:
    """The parts with those that a run saw. `stays` has the latest of those that ever failed.

    A GPU that was not seen may have sat the run out. It is gone once another has its place.
    """
    by_id, events = {part.id: part for part in parts}, []
    ids, places = {each.id for each in seen}, {each.gpu for each in seen}
    for part in parts:
        if not part.removed and part.id not in ids and part.gpu in places:
            by_id[part.id] = part.model_copy(update={"removed": True})
            events.append(HistoryEvent(at=at, what=Happening.REPLACED, gpu=part.gpu, part=part.id))
    for each in seen:
        past = stays[each.id][1] if each.id in stays else None
        part = Part(
            id=each.id,
            serial=each.serial,
            gpu=each.gpu,
            first_seen=by_id[each.id].first_seen if each.id in by_id else at,
            last_seen=max(at, by_id[each.id].last_seen) if each.id in by_id else at,
            failed_at=past.failed_at if past else [],
            cleared=past is not None and past.cleared,
            bandwidth=by_id[each.id].bandwidth if each.id in by_id else "",
            link_errors=by_id[each.id].link_errors if each.id in by_id else "",
        )
        by_id[each.id] = part.with_reading(at.date(), each.gbps) if each.gbps else part
    # Of the former parts, those that failed are the last to be forgotten.
    former = sorted(
        (part for part in by_id.values() if part.removed),
        key=lambda part: (bool(part.failed_at), part.last_seen),
    )
    fitted = sorted((part for part in by_id.values() if not part.removed), key=lambda p: p.gpu)
    return fitted + former[-FORMER_PARTS_KEPT:], events


def with_past(failure: Failure, parts: Sequence[Part], events: Sequence[HistoryEvent]) -> Failure:
    """A new failure, marked if its part has been cleared before, here or in another node."""
    if failure.nic:
        # A new NIC cannot be told from the old one, so waiving its failure starts its count again.
        past = [e.what for e in events if e.nic == failure.nic or e.what is Happening.RELEASED]
        steps = pairwise([None, *past])
        ends = [now for then, now in steps if now is Happening.CLEARED or then is Happening.FAILED]
        ends = [what for what in ends if what is not Happening.FAILED]
        return failure.model_copy(update={"repeated": ends[-1:] == [Happening.CLEARED]})
    if not failure.blames_a_gpu:
        return failure
    # A GPU that has fallen off the bus tells no UUID.
    ids = failure.parts or [p.id for p in parts if not p.removed and failure.gpu in (None, p.gpu)]
    repeated = any(part.cleared for part in parts if part.id in ids)
    return failure.model_copy(update={"parts": ids, "repeated": repeated})


def with_failures(
    parts: Sequence[Part], found: Iterable[Failure], standing: Iterable[Failure]
) -> list[Part]:
    """The parts with the failures that begin now. One that still stands is the same failure."""
    failing = {part for each in standing for part in each.parts}
    began = {part: each.found_at for each in found for part in each.parts if part not in failing}
    return [
        part.model_copy(update={"failed_at": [*part.failed_at, began[part.id]][-_FAILURES_KEPT:]})
        if part.id in began
        else part
        for part in parts
    ]


def with_cleared(
    parts: Sequence[Part], ended: list[Failure], swapped: list[Failure], standing: list[Failure]
) -> list[Part]:
    """The parts after a pass. A GPU that was `swapped` out keeps its failures whole."""
    passed = {part for each in ended if each not in swapped for part in each.parts}
    passed -= {part for each in standing for part in each.parts}

    parts = [with_its_failures(part, swapped) if part.removed else part for part in parts]
    return [p.model_copy(update={"cleared": True}) if p.id in passed else p for p in parts]


def with_its_failures(part: Part, failures: Iterable[Failure]) -> Part:
    own = (each for each in failures if part.id in each.parts)
    return part.model_copy(update={"failures": combined(part.failures, own)})

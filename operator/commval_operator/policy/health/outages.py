"""Reads each failure's course, from its first showing to its end, out of the nodes' events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from commval.api.findings import FindingKind, Scope
from commval_operator.model.history import Happening
from commval_operator.model.records import NodeRecord
from commval_operator.policy.health.fleet import NO_RACK, FleetHealth


class Outcome(StrEnum):
    """Of a failure that several nodes share, the first of these that any of them has."""

    OPEN = "open"
    WAIVED = "waived"
    REPAIRED = "repaired"
    DEPARTED = "departed"
    """It stands against a node that has left the cluster."""


class Outage(NamedTuple):
    kind: FindingKind
    is_shared: bool
    since: datetime
    until: datetime
    """Now while it is open, and its last showing if its node has left."""
    outcome: Outcome = Outcome.OPEN


def outages(health: FleetHealth, nodes: Iterable[str], now: datetime) -> list[Outage]:
    """One for each part that a failure names, and one for a failure that a rack shares."""
    found, shared = [], defaultdict(list)
    for name in nodes:
        entry = health.entries.get(name)
        for each in _of_node(entry, now if name in health.nodes else None) if entry else ():
            if entry and each.is_shared:
                rack = health.rack_of(name)
                shared[entry.group if rack == NO_RACK else rack, each.kind].append(each)
            else:
                found.append(each)
    return found + [each for alike in shared.values() for each in _merged(alike)]


def _of_node(entry: NodeRecord, now: datetime | None) -> Iterator[Outage]:
    """`now` is None for a node that has left the cluster."""
    unended: dict[object, Outage] = {}
    for event in entry.events:
        key = event.kind, event.gpu, event.nic
        if event.what is Happening.FAILED and event.kind:
            first = Outage(event.kind, not event.named, event.first_at or event.at, event.at)
            unended[key] = unended.get(key, first)._replace(until=event.at)
        elif event.what is Happening.CLEARED and key in unended:
            yield unended.pop(key)._replace(until=event.at, outcome=Outcome.REPAIRED)
        elif event.waived:
            yield from (
                e._replace(until=event.at, outcome=Outcome.WAIVED) for e in unended.values()
            )
            unended.clear()
    for key, failure in {(f.kind, f.gpu, f.nic): f for f in entry.failures}.items():
        # Its event may have been pushed out, or be in the node that its GPU came from.
        at = failure.found_at
        each = unended.pop(key, Outage(failure.kind, failure.scope is Scope.GROUP, at, at))
        yield each._replace(until=now) if now else each._replace(outcome=Outcome.DEPARTED)
    # The rest went without a pass, in a release that did not say whether it waived them.
    for each in unended.values():
        ends = (e.at for e in entry.events if e.what is Happening.RELEASED and e.at > each.until)
        yield each._replace(until=next(ends, each.until), outcome=Outcome.WAIVED)


def _merged(alike: list[Outage]) -> list[Outage]:
    """Those that overlap are one, which lasts until its last tray is clear."""
    merged: list[Outage] = []
    for each in sorted(alike, key=lambda each: each.since):
        if merged and each.since <= merged[-1].until:
            last = merged.pop()
            outcome = min(last.outcome, each.outcome, key=list(Outcome).index)
            each = last._replace(until=max(last.until, each.until), outcome=outcome)
        merged.append(each)
    return merged

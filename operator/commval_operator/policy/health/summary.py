"""What commval has caught and cost in a window. `history --summary` and the metrics show this."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import takewhile
from statistics import median

from commval.api.findings import FindingKind
from commval.api.model import Model
from commval.hosts import natural
from commval_operator.model.history import EVENTS_KEPT
from commval_operator.model.records import NodeRecord
from commval_operator.model.spells import SPELLS_KEPT, Cause, Spell, newest_first
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.outages import Outage, Outcome, outages

WINDOW_DAYS = 7
"""Of the metrics, and of the command unless it is given another."""


class Failures(Model):
    """Those that stood at any time in the window, by how they ended."""

    count: int
    new: int
    """Those that first showed in it."""
    outcomes: dict[Outcome, int]
    median_repair_seconds: int | None
    longest_repair_seconds: int | None
    """Both are of those that a pass cleared, from their first showing."""
    longest_open_seconds: int | None


class Summary(Model):
    since: datetime
    until: datetime
    nodes: int
    failures: Failures
    by_kind: dict[FindingKind, Failures]
    gpu_hours_held: float
    gpu_hours_quarantined: float
    incomplete: list[str]
    """The nodes whose bounded history no longer reaches back to `since`."""


def summary(health: FleetHealth, nodes: Collection[str], since: datetime, now: datetime) -> Summary:
    found = [each for each in outages(health, nodes, now) if each.until >= since]
    kinds = Counter(sorted(each.kind for each in found)).most_common()
    entries = {name: health.entries[name] for name in nodes if name in health.entries}
    held = quarantined = 0.0
    for name, entry in entries.items():
        for cause, began, ended in spells_since(entry, since):
            hours = max(0, (min(ended or now, now) - max(began, since)).total_seconds()) / 3600
            if cause is Cause.QUARANTINE:
                quarantined += hours * _gpus(name, health)
            elif cause is not Cause.DEPARTED:
                held += hours * _gpus(name, health)
    return Summary(
        since=since,
        until=now,
        nodes=len(nodes),
        failures=_counted(found, since),
        by_kind={kind: _counted([e for e in found if e.kind is kind], since) for kind, _ in kinds},
        gpu_hours_held=round(held, 3),
        gpu_hours_quarantined=round(quarantined, 3),
        incomplete=sorted((n for n in entries if has_forgotten(entries[n], since)), key=natural),
    )


def spells_since(entry: NodeRecord, since: datetime) -> Iterator[Spell]:
    """Those that ended after then or have yet to, the newest first."""
    return takewhile(lambda each: not each.until or each.until > since, newest_first(entry.spells))


def has_forgotten(entry: NodeRecord, since: datetime) -> bool:
    """Whether events or spells of the time since then may have been pushed out."""
    if len(entry.events) >= EVENTS_KEPT and entry.events[0].at > since:
        return True
    words = entry.spells.split()
    return len(words) >= SPELLS_KEPT and next(newest_first(words[0])).since > since


def _gpus(name: str, health: FleetHealth) -> int:
    """A Node tells of none while its driver is down."""
    offered = health.nodes[name].installed_gpus if name in health.nodes else 0
    return offered or health.entries[name].fitted_gpus


def _counted(found: list[Outage], since: datetime) -> Failures:
    seconds = {
        outcome: [int((e.until - e.since).total_seconds()) for e in found if e.outcome is outcome]
        for outcome in Outcome
    }
    repairs = seconds[Outcome.REPAIRED]
    return Failures(
        count=len(found),
        new=sum(each.since >= since for each in found),
        outcomes={outcome: len(each) for outcome, each in seconds.items()},
        median_repair_seconds=int(median(repairs)) if repairs else None,
        longest_repair_seconds=max(repairs, default=None),
        longest_open_seconds=max(seconds[Outcome.OPEN], default=None),
    )

"""Keeps each link's errors from one scheduled reading to the next, and finds those that grow."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from commval.judge.checks.link_errors import links_that_grew
from commval_operator.model.history import LinkCount, Part
from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import GpuSighting
from commval_operator.model.snapshot import Node

GROWING_READINGS = 3
"""A link is decaying once its errors have grown in this many readings running."""
_FORGOTTEN = timedelta(days=2)
"""Or an alert would outlast a schedule that was deleted."""


def with_link_errors(
    entry: NodeRecord, seen: Sequence[GpuSighting], boot_id: str | None, at: datetime
) -> NodeRecord:
    """The entry with this reading's counts. It is the same object if they are no news."""
    read = {each.id: each.link_errors for each in seen if each.link_errors is not None}
    since, is_same_boot = entry.counted_at, entry.counted_boot == _short(boot_id)
    if not read or (since and at <= since):
        return entry

    def counted(part: Part) -> Part:
        if part.id not in read:
            return part if is_same_boot and not part.removed else part.with_links({})
        old, now, grew = part.links, read[part.id], set[int]()
        if since and is_same_boot and part.first_seen <= since:
            before = {link: each.errors for link, each in old.items()}
            grew = links_that_grew(before, now, (at - since).total_seconds())
        streaks = {link: old[link].streak + 1 if link in old else 1 for link in grew}
        return part.with_links({link: LinkCount(now[link], streaks.get(link, 0)) for link in now})

    parts = list(map(counted, entry.parts))
    if (
        since
        and is_same_boot
        and parts == entry.parts
        and all(p.first_seen <= since for p in parts)
    ):
        return entry
    return entry.changed(parts=parts, counted_at=at, counted_boot=_short(boot_id))


def decaying_links(entry: NodeRecord, node: Node, now: datetime) -> dict[tuple[int, int], int]:
    """By GPU and link, in how many readings running its errors have grown."""
    is_recent = entry.counted_at is not None and now - entry.counted_at < _FORGOTTEN
    if not is_recent or entry.counted_boot != _short(node.machine.boot_id):
        return {}
    return {
        (part.gpu, link): each.streak
        for part in entry.parts
        if part.has_growth and not part.removed
        for link, each in part.links.items()
        if each.streak >= GROWING_READINGS
    }


def _short(boot_id: str | None) -> str:
    """A boot's ID is a random UUID, so its end will do."""
    return (boot_id or "")[-8:]

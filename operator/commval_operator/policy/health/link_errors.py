"""Keeps each link's errors from one scheduled reading to the next, and finds those that grow."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from commval.judge.checks.link_errors import ErrorCount, links_that_grew
from commval_operator.model.history import LinkCount, Part
from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import GpuSighting
from commval_operator.model.snapshot import Node

_GROWING, _OF_THE_LAST = 3, 6
"""A link is decaying while its errors have grown in so many of its last readings."""
_FORGOTTEN = timedelta(days=2)
"""Or an alert would outlast a schedule that was deleted, or a GPU that cannot be read."""


def with_link_errors(
    entry: NodeRecord, seen: Sequence[GpuSighting], boot_id: str | None, at: datetime
) -> NodeRecord:
    """The entry with this reading's counts."""
    read, now = {each.id: each for each in seen if each.links_read}, int(at.timestamp())
    if not read or any(part.counted_at >= now for part in entry.parts):
        return entry
    parts = []
    for part in entry.parts:
        if part.removed or entry.counted_boot != _short(boot_id):
            part = part.model_copy(update={"link_errors": ""})
        parts.append(_counted(part, read[part.id], now) if part.id in read else part)
    return entry.model_copy(update={"parts": parts, "counted_boot": _short(boot_id)})


def _counted(part: Part, seen: GpuSighting, now: int) -> Part:
    """A link that was not read, or is not up, keeps its count and its past."""
    old = part.links
    read = (link for link in range(seen.links_read.bit_length()) if seen.links_read >> link & 1)
    counts = {link: seen.link_errors.get(link, ErrorCount()) for link in read}
    past = {link: old.get(link, LinkCount()) for link in counts}
    before = {link: each.errors for link, each in past.items() if not each.is_down}
    after = {link: count for link, count in counts.items() if count is not None}
    grew = links_that_grew(before, after, now - part.counted_at) if part.counted_at else set()
    links = old | {link: past[link]._replace(is_down=True) for link in counts.keys() - after.keys()}
    for link, count in after.items():
        links[link] = LinkCount(count, (past[link].grew << 1 | (link in grew)) % 2**_OF_THE_LAST)
    links = {link: each for link, each in links.items() if each != LinkCount()}
    # A fleet whose counters stand still is not written to.
    return part if part.counted_at and links == old else part.with_links(links, now)


def decaying_links(entry: NodeRecord, node: Node, now: datetime) -> dict[tuple[int, int], int]:
    """By GPU and link, in how many of its last readings its errors have grown."""
    if entry.counted_boot != _short(node.machine.boot_id):
        return {}
    return {
        (part.gpu, link): each.grew.bit_count()
        for part in entry.parts
        if part.has_growth and not part.removed
        if part.counted_at > (now - _FORGOTTEN).timestamp()
        for link, each in part.links.items()
        if each.grew.bit_count() >= _GROWING
    }


def _short(boot_id: str | None) -> str:
    """A boot's ID is a random UUID, so its end will do."""
    return (boot_id or "")[-8:]

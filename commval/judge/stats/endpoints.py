"""Traces bad pairs to the ranks that they have in common."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

Pair = tuple[int, int]


@dataclass
class Endpoints:
    common: set[int] = field(default_factory=set)
    """Ranks that are bad with several partners."""
    tied: list[set[int]] = field(default_factory=list)
    """Sets in which no rank stands out: a lone pair, two trays, or everybody."""

    @property
    def named(self) -> int:
        return len(self.common) + sum(map(len, self.tied))


def trace(pairs: Iterable[Pair]) -> Endpoints:
    """Takes out the ranks with the most bad partners, until only ties are left."""
    partners: dict[int, set[int]] = defaultdict(set)
    for one, other in pairs:
        partners[one].add(other)
        partners[other].add(one)
    found = Endpoints()
    pending = list(_connected(partners, set(partners)))
    while pending:
        ranks = pending.pop()
        most = max(len(partners[rank]) for rank in ranks)
        hubs = {rank for rank in ranks if len(partners[rank]) == most}
        if hubs == ranks and len(ranks) > 1:
            found.tied.append(ranks)
            continue
        found.common |= hubs
        for rank in ranks - hubs:
            partners[rank] -= hubs
        pending += _connected(partners, {rank for rank in ranks - hubs if partners[rank]})
    found.tied.sort(key=min)
    return found


def _connected(partners: dict[int, set[int]], ranks: set[int]) -> Iterator[set[int]]:
    while ranks:
        reached = {ranks.pop()}
        frontier = list(reached)
        while frontier:
            new = partners[frontier.pop()] - reached
            reached |= new
            frontier += new
        ranks -= reached
        yield reached

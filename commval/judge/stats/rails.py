"""Who is measured with whom on a rail, and which NICs that shows to be slow.

As in a pair matrix, a transfer runs at the speed of its slower end. But each NIC has only a few
partners, so its level is its best transfer: one fast transfer clears both ends.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

import numpy as np

from commval.judge.stats.alone import Side
from commval.judge.stats.endpoints import Pair
from commval.judge.stats.healthy import Healthy, fastest_quarter
from commval.judge.stats.matrix import COARSE_RATIO, LOADED_RATIO

RECHECK_ROUNDS = 3
Speeds = Mapping[Pair, float]
"""Each directed pair's best figure."""


def rails_of(nodes: Sequence[str]) -> list[list[int]]:
    """Each rail's ranks. `nodes` is by rank."""
    places: Counter[str] = Counter()
    rails: dict[int, list[int]] = defaultdict(list)
    for rank, node in enumerate(nodes):
        rails[places[node]].append(rank)
        places[node] += 1
    return list(rails.values())


def survey_rounds(rail: Sequence[int]) -> list[list[Pair]]:
    """Disjoint pairs: with each neighbour, which likely shares a switch, and half the rail away."""
    ring = [*rail, rail[0]] if len(rail) % 2 == 0 else rail
    far = rail[-(-len(rail) // 2) :]
    ends = (rail[::2], rail[1::2]), (ring[1::2], ring[2::2]), (rail, far)
    return [list(zip(ones, others, strict=False)) for ones, others in ends]


def best_speeds(transfers: Iterable[tuple[int, int, float]]) -> dict[Pair, float]:
    speeds: dict[Pair, float] = {}
    for source, destination, value in transfers:
        speeds[source, destination] = max(value, speeds.get((source, destination), 0))
    return speeds


def healthy_of(levels: Iterable[float], *, coarse: bool) -> Healthy:
    """The middle of the fast ones. Healthy NICs spread by 13%, with outliers on the fast side."""
    ratio, values = COARSE_RATIO if coarse else LOADED_RATIO, list(levels)
    least = fastest_quarter(np.array(values)) * ratio
    return Healthy(median_high([each for each in values if each >= least] or [0.0]), ratio)


@dataclass(frozen=True)
class RailLevels:
    """One rail, against its own fast NICs."""

    speeds: Speeds
    levels: dict[Side, float]
    healthy: Healthy
    slow: set[Side]
    """Never fast, not even with a partner that was fast with another."""
    doubtful: set[Side]
    """Never fast, but nor was any of its partners."""

    @property
    def slow_pairs(self) -> list[Pair]:
        """Between doubtful ends."""
        return [pair for pair in self.speeds if self.doubtful.issuperset(enumerate(pair))]

    @property
    def slow_paths(self) -> list[Pair]:
        """Between ends that are fast with others."""
        unfit, least = self.slow | self.doubtful, self.healthy.least_gbps
        slow = (pair for pair, value in self.speeds.items() if value < least)
        return [pair for pair in slow if unfit.isdisjoint(enumerate(pair))]


def read_rail(speeds: Speeds, *, coarse: bool) -> RailLevels:
    levels: dict[Side, float] = {}
    for pair, value in speeds.items():
        for side in enumerate(pair):
            levels[side] = max(value, levels.get(side, 0))
    healthy = healthy_of(levels.values(), coarse=coarse)
    unfit = {side for side, level in levels.items() if level < healthy.least_gbps}
    ends = (unfit.intersection(enumerate(pair)) for pair in speeds)
    slow = {side for found in ends if len(found) == 1 for side in found}
    return RailLevels(speeds, levels, healthy, slow, unfit - slow)


def recheck_round(rail: Sequence[int], speeds: Speeds, number: int, *, coarse: bool) -> list[Pair]:
    """Each NIC that was never fast, with the nearest fast one, and one new to it if there is.

    With too few fast ones to go round, the survey's round of that number is repeated.
    """
    found = read_rail(speeds, coarse=coarse)
    suspects = {rank for _, rank in found.slow | found.doubtful}
    free = sorted(set(rail) - suspects)
    if len(free) < len(suspects):
        return survey_rounds(rail)[number]
    pairs = []
    for rank in sorted(suspects):
        place = bisect(free, rank)
        near = free[max(0, place - 4) : place + 4]
        partner = min(near, key=lambda other: ((rank, other) in speeds, abs(other - rank)))
        free.remove(partner)
        pairs.append((rank, partner))
    return pairs

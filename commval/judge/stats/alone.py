"""Pairs measured one at a time. Only these are even enough to show the loss of one link."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from commval.evidence.model import PairSample
from commval.judge.stats.endpoints import Pair
from commval.judge.stats.healthy import MAD_TO_SIGMA, TINY, Healthy, fastest_quarter, healthy
from commval.judge.stats.matrix import Topology

AGREEING = 3
"""How often a suspect pair is measured again."""

Side = tuple[int, int]
"""A pair's end (0 sends, 1 receives), and the rank there."""


@dataclass(frozen=True)
class SlowSide:
    gbps: float
    with_all: bool
    """False if it was fast with some partner, as when the fault lies between two sets of GPUs."""


class AloneSpeeds:
    """The survey says what is healthy. It has every GPU as a sender and as a receiver."""

    def __init__(
        self, survey: Sequence[PairSample], rechecks: Iterable[PairSample], topology: Topology
    ) -> None:
        self._topology = topology
        surveyed, again = _by_pair(survey, topology), _by_pair(rechecks, topology)
        self.surveyed = {pair: median(values) for pair, values in surveyed.items()}
        self.rechecked = {pair: median(v) for pair, v in again.items() if len(v) >= AGREEING}
        noise = _noise_of_repeats(surveyed.values())
        within = {p: v for p, v in self.surveyed.items() if topology.is_within_node(p)}
        self.usual = _healthy({p: v for p, v in self.surveyed.items() if p not in within}, noise)
        self.within_node = None
        if found := _healthy(within, noise):
            least_margin = self.usual.ratio if self.usual else 1
            self.within_node = Healthy(found.gbps, min(found.ratio, least_margin))

    def healthy_for(self, pair: Pair) -> Healthy | None:
        return self.within_node if self._topology.is_within_node(pair) else self.usual

    def is_slow(self, pair: Pair, gbps: float, strictness: float = 1.0) -> bool:
        """With a strictness under 1, that share of the margin is enough."""
        usual = self.healthy_for(pair)
        return usual is not None and gbps < usual.gbps * usual.ratio**strictness

    def slow_sides(self, strays: Container[Pair]) -> dict[Side, SlowSide]:
        """Those that stay slow with most partners.

        Neither a partner that is never fast proves anything, nor a pair that is slow by itself.
        """
        speeds = self.surveyed | self.rechecked
        slow = {pair for pair, gbps in speeds.items() if self.is_slow(pair, gbps)}
        least = self.usual.least_gbps if self.usual else 0
        fast_sides = {side for pair in speeds if speeds[pair] >= least for side in enumerate(pair)}
        doubtful = {side for pair in slow & self.surveyed.keys() for side in enumerate(pair)}
        doubtful -= fast_sides
        tried: dict[Side, list[Pair]] = defaultdict(list)
        for pair in (pair for pair in speeds if pair not in strays):
            for end, rank in enumerate(pair):
                partner = 1 - end, pair[1 - end]
                if partner not in doubtful and not self._topology.is_within_node(pair):
                    tried[end, rank].append(pair)
        found = {}
        for side, pairs in tried.items():
            confirmed = [speeds[pair] for pair in pairs if pair in slow and pair in self.rechecked]
            fast = sum(pair not in slow for pair in pairs)
            if len(confirmed) > max(1, fast):
                found[side] = SlowSide(median(confirmed), with_all=not fast)
        return found


def _by_pair(samples: Iterable[PairSample], topology: Topology) -> dict[Pair, list[float]]:
    values: dict[Pair, list[float]] = defaultdict(list)
    for each in samples:
        if each.alone_gbps and topology.has((each.source, each.destination)):
            values[each.source, each.destination] += each.alone_gbps
    return values


def _healthy(speeds: dict[Pair, float], noise: float) -> Healthy | None:
    # A pair runs at the speed of its slower end, so an end is as fast as its best pair.
    best: dict[Side, float] = defaultdict(float)
    for pair, gbps in speeds.items():
        for side in enumerate(pair):
            best[side] = max(best[side], gbps)
    start = fastest_quarter(np.array(list(best.values())))
    return healthy(np.array(list(speeds.values())), start, noise) if start > TINY else None


def _noise_of_repeats(repeats: Iterable[list[float]]) -> float:
    """A small group has too few pairs to show its noise, but their repeats differ by it."""
    steps = [
        abs(math.log(one) - math.log(other))
        for values in repeats
        for one, other in pairwise(values)
        if min(one, other) > TINY
    ]
    return MAD_TO_SIGMA * median(steps) / math.sqrt(2) if steps else 0.0

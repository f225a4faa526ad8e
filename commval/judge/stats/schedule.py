"""Which pairs a live run measures after its loaded matrix: a survey, then the suspects again."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import permutations

import numpy as np

from commval import limits
from commval.evidence.model import PairMatrix, PairSample
from commval.judge.stats.alone import AloneSpeeds, Side
from commval.judge.stats.endpoints import Pair
from commval.judge.stats.matrix import Rows, Topology, as_cells, levels_of, summarised

WHOLE_SURVEY_RANKS = 8
_FEWEST_MEASUREMENTS = 64
_HUBS = 4
_SAMPLES = 8
_PARTNERS = 3
# A survey's figure is one measurement, so less of a shortfall earns a second look.
_SUSPICION = 2 / 3
_DIGITS = 5


class PairSchedule:
    """`nodes` is by rank. `coarse`: the host's scheduling shows in the figures."""

    def __init__(self, gbps: Rows, nodes: Sequence[str], *, coarse: bool) -> None:
        self._cells, self._topology = as_cells(gbps), Topology(nodes)
        self._levels = levels_of(self._cells, self._topology, coarse=coarse, loaded=True)

    def survey(self) -> list[Pair]:
        """To measure alone, once each time that it is listed."""
        size, levels = len(self._cells), self._levels
        if levels.coarse:
            sources = range(0, size, -(-size // _SAMPLES))
            return [(rank, int(np.argsort(self._cells[rank])[(size - 1) // 2])) for rank in sources]
        pairs = (
            list(permutations(range(size), 2)) if size <= WHOLE_SURVEY_RANKS else self._by_hubs()
        )
        return pairs * -(-_FEWEST_MEASUREMENTS // len(pairs))

    def rechecks(self, survey: Sequence[PairSample]) -> list[Pair]:
        """To measure again, loaded and alone."""
        levels = self._levels
        slow = enumerate(np.flatnonzero(side).tolist() for side in levels.slow_sides())
        suspects = [(end, rank) for end, ranks in slow for rank in ranks]
        unfit, odd = set(suspects), []
        if levels.coarse:
            suspects = suspects[: limits.RECHECKED_CELLS // 2 // _PARTNERS]
        else:
            alone = AloneSpeeds(survey, (), self._topology)
            odd = [pair for pair, v in alone.surveyed.items() if alone.is_slow(pair, v, _SUSPICION)]
            tried = Counter(side for pair in alone.surveyed for side in enumerate(pair))
            failed = Counter(side for pair in odd for side in enumerate(pair))
            # One pair within its node may be fast, and the GPU still slow with all the rest.
            suspects += [side for side in failed if 2 * failed[side] >= tried[side] - 1]
            unfit |= {side for side in failed if failed[side] == tried[side]}
        partners = [
            [rank for rank in self._fastest(end) if (end, rank) not in unfit] for end in (0, 1)
        ]
        chosen = [pair for side in suspects for pair in self._with(side, partners[1 - side[0]])]
        chosen += odd if len(self._cells) <= WHOLE_SURVEY_RANKS else []
        chosen += list(levels.stray_cells(levels.recheck_ratio))[: limits.RECHECKED_CELLS]
        return list(dict.fromkeys(chosen))

    def matrix(self, survey: Iterable[PairSample], rechecks: Iterable[PairSample]) -> PairMatrix:
        """As evidence: whole for small groups, summarised for large ones."""
        matrix, cells = PairMatrix(rechecks=list(rechecks), samples=list(survey)), self._cells
        if len(cells) > limits.WHOLE_MATRIX_RANKS:
            return summarised(matrix, self._levels)
        best = max(float(np.nan_to_num(cells).max()), 1e-9)
        rounded = cells.round(_DIGITS - math.ceil(math.log10(best)))
        matrix.gbps = np.where(np.isnan(cells), np.array(None), rounded).tolist()
        return matrix

    def _by_hubs(self) -> list[Pair]:
        """Each GPU to and from one that was fast under load, and the best pairs within nodes."""
        pairs = []
        for end in (0, 1):
            hubs = self._fastest(1 - end)
            for rank in range(len(self._cells)):
                few = self._topology.partners(rank, hubs, _HUBS)
                pairs.append(_pair((end, rank), few[rank % len(few)]))
        best = [
            max(permutations(ranks, 2), key=self._cells.__getitem__)
            for ranks in self._topology.ranks_by_node
        ]
        pairs += sorted(best, key=self._cells.__getitem__)[-_SAMPLES:]
        return list(dict.fromkeys(pairs))

    def _fastest(self, end: int) -> list[int]:
        levels = self._levels.receive if end else self._levels.send
        fastest_first: list[int] = np.argsort(-levels, kind="stable").tolist()
        return fastest_first

    def _with(self, side: Side, fit: list[int]) -> list[Pair]:
        """With a few sound partners, and with the one that suited it best under load."""
        end, rank = side
        row = self._cells[:, rank] if end else self._cells[rank]
        best = self._topology.partners(rank, np.argsort(-row).tolist(), 1)
        partners = self._topology.partners(rank, fit, _PARTNERS)
        return [
            _pair(side, partner) for partner in partners + ([] if self._levels.coarse else best)
        ]


def _pair(side: Side, partner: int) -> Pair:
    end, rank = side
    return (partner, rank) if end else (rank, partner)

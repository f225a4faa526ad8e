"""Statistics of a pair matrix: how fast each GPU sends and receives, and which cells stray.

The model is that a pair runs at the speed of its slower end. A GPU's level is its median with
the *fast* GPUs only, so that slow partners, however many, do not drag it down.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from statistics import median

import numpy as np
from numpy.typing import NDArray

from commval import limits
from commval.api.model import Backend
from commval.evidence.model import PairMatrix, PairSample
from commval.judge.stats.endpoints import Pair

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = Sequence[Sequence[float | None]] | Floats

FINE_RATIO = 0.97
"""Slower than this share of the reference is slow. One dead link of 18 leaves 0.944."""
COARSE_RATIO = 1 / 3
"""The same where the host's scheduling shows in the figures."""
RECHECKED_SIGMAS = 3.0
ONCE_SIGMAS = 6.0

_MAD_TO_SIGMA = 1.4826
_MEDIAN_ERROR = 1.2533
_MIN_CELLS_FOR_NOISE = 12
_SMALL_GROUP = 16
_MOST_NOISE_OF_REPEATS = 0.025
_SUMMARY_CELLS = 256
_RECHECKS_PER_GPU = 4
_DIGITS = 5
_TINY = 1e-9


@dataclass(frozen=True)
class Levels:
    send: Floats
    receive: Floats
    noise: float
    """The relative standard deviation of one cell."""
    cells: Floats | dict[Pair, float]
    """The whole matrix, or its worst cells."""
    coarse: bool
    unmeasured: int

    @property
    def reference(self) -> float:
        """What the fastest quarter of the GPUs reach."""
        return min(_fastest_quarter(self.send), _fastest_quarter(self.receive))

    @property
    def usual(self) -> float:
        """What rechecks are held to. Among few GPUs the fastest is often just the luckiest."""
        if len(self.send) > _SMALL_GROUP:
            return self.reference
        senders, receivers = self.slow_sides()
        fast = np.concatenate([self.send[~senders], self.receive[~receivers]])
        return min(self.reference, float(np.nanmedian(fast)))

    @property
    def gpu_ratio(self) -> float:
        return self.ratio(ONCE_SIGMAS * _MEDIAN_ERROR / math.sqrt(max(1, len(self.send) - 1)))

    def ratio(self, sigmas: float) -> float:
        return COARSE_RATIO if self.coarse else min(FINE_RATIO, math.exp(-sigmas * self.noise))

    def slow_sides(self) -> tuple[Flags, Flags]:
        """Slow senders and slow receivers. Of two GPUs, neither can be singled out."""
        floor = self.reference * self.gpu_ratio if len(self.send) > 2 else -math.inf
        return self.send < floor, self.receive < floor

    def expected(self, source: int, destination: int) -> float:
        if len(self.send) == 2:
            return self.reference
        return float(np.fmin(self.send[source], self.receive[destination]))

    def stray_cells(self, ratio: float) -> dict[Pair, float]:
        """Cells under `ratio` of what their ends reach, worst first, bar those of slow GPUs."""
        senders, receivers = self.slow_sides()
        if isinstance(self.cells, dict):
            candidates = self.cells
        else:
            reach = np.fmin.outer(self.send, self.receive) if len(senders) > 2 else self.reference
            low = (self.cells < reach * ratio) & ~senders[:, None] & ~receivers
            candidates = {(s, d): float(self.cells[s, d]) for s, d in np.argwhere(low).tolist()}
        shares = {
            (s, d): value / max(self.expected(s, d), _TINY)
            for (s, d), value in candidates.items()
            if not senders[s] and not receivers[d]
        }
        worst_first = sorted(shares, key=shares.__getitem__)
        return {pair: candidates[pair] for pair in worst_first if shares[pair] < ratio}


def read_levels(matrix: PairMatrix, size: int, *, coarse: bool) -> Levels | None:
    """None unless it is a matrix of `size` ranks with something measured in it."""
    if matrix.gbps:
        if len(matrix.gbps) != size or any(len(row) != size for row in matrix.gbps):
            return None
        levels = _levels(matrix.gbps, coarse, _noise_of_repeats(matrix))
    elif len(matrix.send_median_gbps) == len(matrix.receive_median_gbps) == size:
        cells = {(s, d): value for s, d, value in matrix.worst_cells}
        if not all(0 <= s < size and 0 <= d < size and s != d for s, d in cells):
            return None
        send, receive = np.array([matrix.send_median_gbps, matrix.receive_median_gbps])
        noise = abs(matrix.noise_percent or 0) / 100
        levels = Levels(send, receive, noise, cells, coarse, matrix.unmeasured_cells)
    else:
        return None
    return levels if size > 1 and levels.reference > _TINY else None


def cells_to_recheck(gbps: Rows, backend: Backend) -> list[Pair]:
    """The (source, destination) cells to measure again: a few of each slow GPU, and strays."""
    levels = _levels(gbps, backend is Backend.CPU)
    senders, receivers = levels.slow_sides()
    fast_senders = np.flatnonzero(~senders).tolist()
    fast_receivers = np.flatnonzero(~receivers).tolist()
    of_gpus = [
        [(rank, partner) for partner in _spread(fast_receivers, rank)]
        for rank in np.flatnonzero(senders).tolist()
    ] + [
        [(partner, rank) for partner in _spread(fast_senders, rank)]
        for rank in np.flatnonzero(receivers).tolist()
    ]
    # A GPU's level already rests on many cells, while a stray counts only once it is rechecked.
    # So GPUs get all their few rechecks or none, and never more than half of the budget.
    chosen = list(chain.from_iterable(of_gpus[: limits.RECHECKED_CELLS // 2 // _RECHECKS_PER_GPU]))
    chosen += levels.stray_cells(levels.ratio(RECHECKED_SIGMAS))
    return chosen[: limits.RECHECKED_CELLS]


def pair_matrix(
    gbps: Rows,
    backend: Backend,
    *,
    rechecks: Iterable[PairSample] = (),
    samples: Iterable[PairSample] = (),
) -> PairMatrix:
    """A live run's matrix as evidence: whole for small groups, summarised for large ones."""
    matrix = PairMatrix(rechecks=list(rechecks), samples=list(samples))
    cells = _cells(gbps)
    if len(cells) > limits.WHOLE_MATRIX_RANKS:
        return summarised(matrix, _levels(cells, backend is Backend.CPU))
    best = max(float(np.nan_to_num(cells).max()), _TINY)
    rounded = cells.round(_DIGITS - math.ceil(math.log10(best)))
    matrix.gbps = np.where(np.isnan(cells), np.array(None), rounded).tolist()
    return matrix


def summarised(matrix: PairMatrix, levels: Levels) -> PairMatrix:
    """All that the judge reads from a matrix, in a size that grows with the ranks alone."""
    strays = list(levels.stray_cells(levels.ratio(RECHECKED_SIGMAS)).items())[:_SUMMARY_CELLS]
    return matrix.model_copy(
        update={
            "gbps": [],
            "send_median_gbps": [_rounded(v) for v in np.nan_to_num(levels.send).tolist()],
            "receive_median_gbps": [_rounded(v) for v in np.nan_to_num(levels.receive).tolist()],
            "worst_cells": [(s, d, _rounded(value)) for (s, d), value in strays],
            "noise_percent": _rounded(100 * levels.noise),
            "unmeasured_cells": levels.unmeasured,
        }
    )


def _cells(gbps: Rows) -> Floats:
    cells = np.array(gbps, dtype=np.float64)
    np.fill_diagonal(cells, np.nan)
    cells[np.isinf(cells) | (cells < 0)] = np.nan
    return cells


def _levels(gbps: Rows, coarse: bool, least_noise: float = 0.0) -> Levels:
    cells = _cells(gbps)
    unmeasured = int(np.isnan(cells).sum()) - len(cells)
    # A first guess that holds with most partners slow: nearly the best cell of each GPU.
    sends, receives = _near_best(cells), _near_best(cells.T)

    def with_fast_above(ratio: float) -> Levels:
        send = _medians(cells, receives >= ratio * _fastest_quarter(receives))
        receive = _medians(cells.T, sends >= ratio * _fastest_quarter(sends))
        noise = max(least_noise, _noise(cells, send, receive))
        return Levels(send, receive, noise, cells, coarse, unmeasured)

    levels = with_fast_above(COARSE_RATIO if coarse else FINE_RATIO)
    # Under noise, that takes the lucky GPUs for the fast ones.
    return with_fast_above(levels.gpu_ratio) if levels.gpu_ratio < FINE_RATIO else levels


def _noise_of_repeats(matrix: PairMatrix) -> float:
    """A small matrix has too few cells to show its noise, but its repeats differ by it."""
    if len(matrix.gbps) > _SMALL_GROUP:
        return 0.0
    steps = [
        abs(math.log(one) - math.log(other))
        for sample in matrix.rechecks or []
        for one, other in combinations(sample.loaded_gbps[:8], 2)
        if min(one, other) > _TINY
    ]
    # Capped, because a failing link is erratic too.
    return (
        min(_MAD_TO_SIGMA * median(steps) / math.sqrt(2), _MOST_NOISE_OF_REPEATS) if steps else 0.0
    )


def _near_best(rows: Floats) -> Floats:
    """Far enough from the best to pass over the GPUs on the same tray."""
    return _from_the_top(rows, np.isfinite(rows).sum(axis=1) // 12)


def _medians(rows: Floats, fast: Flags) -> Floats:
    """Of two middle cells the higher, so that one slow pair is never taken for a slow GPU."""
    chosen = np.where(fast, rows, np.nan)
    too_few = np.isfinite(chosen).sum(axis=1) < 2
    medians = _from_the_top(chosen, (np.isfinite(chosen).sum(axis=1) - 1).clip(0) // 2)
    return np.where(too_few, _near_best(rows), medians)


def _from_the_top(rows: Floats, places: NDArray[np.intp]) -> Floats:
    best_first: Floats = -np.sort(-rows, axis=1)
    picked: Floats = best_first[np.arange(len(rows)), places]
    return picked


def _fastest_quarter(levels: Floats) -> float:
    best_first = -np.sort(-levels[np.isfinite(levels)])
    return float(best_first[(len(best_first) - 1) // 8]) if len(best_first) else 0.0


def _noise(cells: Floats, send: Floats, receive: Floats) -> float:
    reach = np.fmin.outer(send, receive)
    usable = (cells > _TINY) & (reach > _TINY)
    if usable.sum() < max(_MIN_CELLS_FOR_NOISE, 2 * len(cells)):
        return 0.0
    residuals = np.log(cells[usable]) - np.log(reach[usable])
    # Each level is one of the cells, whose residual is then zero whatever the noise.
    deviations = np.sort(np.abs(residuals - np.median(residuals)))[len(cells) :]
    return _MAD_TO_SIGMA * float(np.median(deviations))


def _spread(partners: list[int], rank: int) -> list[int]:
    """A few partners from all over the group."""
    others = [partner for partner in partners if partner != rank]
    return others[:: max(1, len(others) // _RECHECKS_PER_GPU)][:_RECHECKS_PER_GPU]


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")

"""Which cells of a pair matrix to measure again, and how a large matrix is summarised.

Matrices are [source, destination] in GB/s, with NaN on the diagonal.
"""

import numpy as np
from numpy.typing import NDArray

from commval import limits
from commval.evidence import PairMatrix
from commval_workloads.results import significant

Matrix = NDArray[np.float64]
Pair = tuple[int, int]

_SAMPLED_PAIRS = 8
_WORST_CELLS = 1024


def slow_pairs(matrix: Matrix, slow_below: float) -> list[Pair]:
    """Cells under that share of what the fastest quarter of the GPUs reach.

    When there are too many, the choice takes turns among senders and receivers, those with the
    most slow cells first, so that one very slow GPU cannot crowd out another.
    """
    typical = np.concatenate([np.nanmedian(matrix, axis=1), np.nanmedian(matrix, axis=0)])
    reference = np.median(np.sort(typical)[-max(1, len(typical) // 4) :])
    slow = matrix < slow_below * reference
    # Each cell belongs to the end that has more slow cells, and so is likelier to be its cause.
    sent, received = slow.sum(axis=1), slow.sum(axis=0)
    sources, destinations = np.nonzero(slow)
    by_source = sent[sources] >= received[destinations]
    ends = np.where(by_source, sources, len(matrix) + destinations)
    weights = np.maximum(sent[sources], received[destinations])
    speeds = matrix[sources, destinations]

    by_end = np.lexsort((speeds, ends))
    turns = np.empty(len(ends), dtype=np.int64)
    turns[by_end] = np.arange(len(ends)) - np.searchsorted(ends[by_end], ends[by_end])
    chosen = np.lexsort((speeds, -weights, turns))[: limits.RECHECKED_CELLS]
    return [(int(sources[cell]), int(destinations[cell])) for cell in chosen]


def sample_pairs(matrix: Matrix) -> list[Pair]:
    """For sources spread over the world, the pair of middling speed."""
    ranks = len(matrix)
    count = min(ranks, _SAMPLED_PAIRS)
    sources = [index * ranks // count for index in range(count)]
    return [(source, int(np.argsort(matrix[source])[(ranks - 1) // 2])) for source in sources]


def to_evidence(matrix: Matrix) -> PairMatrix:
    ranks = len(matrix)
    if ranks <= limits.WHOLE_MATRIX_RANKS:
        return PairMatrix(
            gbps=[[None if np.isnan(cell) else float(cell) for cell in row] for row in matrix]
        )
    worst = (divmod(int(cell), ranks) for cell in np.argsort(matrix, axis=None)[:_WORST_CELLS])
    return PairMatrix(
        send_median_gbps=[significant(median) for median in np.nanmedian(matrix, axis=1)],
        receive_median_gbps=[significant(median) for median in np.nanmedian(matrix, axis=0)],
        worst_cells=[(source, target, float(matrix[source, target])) for source, target in worst],
    )

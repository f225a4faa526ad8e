"""Many medians at once. NumPy's own take longer to set up than a tray's cells take to sort."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

import numpy as np

from commval.judge.stats.matrix import Floats


def row_medians(rows: Floats) -> Floats:
    """Of the cells that are not NaN. A row with none gives NaN."""
    ordered, counts = np.sort(rows, axis=1), (~np.isnan(rows)).sum(axis=1)
    each = np.arange(len(rows))
    medians: Floats = ordered[each, (counts - 1) // 2] / 2 + ordered[each, counts // 2] / 2
    return medians


def median_within(cells: Floats, groups: Iterable[Sequence[int]]) -> float | None:
    """The median group's median cell between its own ranks. None if no such cell was measured."""
    by_size = defaultdict(list)
    for ranks in groups:
        by_size[len(ranks)].append(ranks)
    found = []
    for alike in map(np.array, by_size.values()):
        medians = row_medians(cells[alike[:, :, None], alike[:, None, :]].reshape(len(alike), -1))
        found += medians[~np.isnan(medians)].tolist()
    return median(found) if found else None

"""Many medians at once. NumPy's own take longer to set up than a tray's cells take to sort."""

import numpy as np

from commval.judge.stats.healthy import Floats


def row_medians(rows: Floats) -> Floats:
    """Of the cells that are not NaN. A row with none gives NaN."""
    ordered, counts = np.sort(rows, axis=1), (~np.isnan(rows)).sum(axis=1)
    each = np.arange(len(rows))
    medians: Floats = ordered[each, (counts - 1) // 2] / 2 + ordered[each, counts // 2] / 2
    return medians

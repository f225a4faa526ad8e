"""The medians that are taken many at once, against the plain way."""

from statistics import median

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commval.judge.stats.medians import median_within, row_medians

NAN = float("nan")
CELLS = st.one_of(st.just(NAN), st.floats(0, 1e4))


@given(st.lists(st.lists(CELLS, min_size=5, max_size=5), min_size=1, max_size=5))
def test_each_row_s_median_passes_over_unmeasured_cells(rows):
    plain = [median([cell for cell in row if not np.isnan(cell)] or [NAN]) for row in rows]
    assert row_medians(np.array(rows)).tolist() == pytest.approx(plain, nan_ok=True)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([[0, 1]], 5.5),
        ([[0, 1], [2, 3, 4], [5]], (5.5 + 33) / 2),
        ([[0, 5], [1, 2], [3, 4]], 27.5),
        ([[0], [1]], None),
        ([], None),
    ],
)
def test_groups_of_any_size_count_only_their_own_cells(groups, expected):
    cells = np.add.outer(10.0 * np.arange(6), np.arange(6))
    np.fill_diagonal(cells, NAN)
    assert median_within(cells, groups) == expected

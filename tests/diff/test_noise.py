"""A few seeded trials of the benchmark."""

import pytest

from benchmarks.diff_noise import LOSSES, outcomes


@pytest.mark.parametrize(("racks", "trials"), [(1, 60), (4, 15), (30, 3)])
def test_healthy_runs_do_not_differ(racks, trials):
    assert set(outcomes(racks, trials, "standard")) == {"unchanged"}


@pytest.mark.parametrize("racks", [1, 2, 30])
@pytest.mark.parametrize("loss", list(LOSSES)[:5])
def test_six_percent_shows(racks, loss):
    assert set(outcomes(racks, 3, "quick", loss=LOSSES[loss])) == {"regressed"}

"""A few seeded trials of the benchmark."""

from statistics import NormalDist

import pytest

from benchmarks.diff_noise import LOSSES, outcomes


@pytest.mark.parametrize(("racks", "trials"), [(1, 60), (4, 15), (30, 3)])
def test_healthy_runs_do_not_differ(racks, trials):
    assert set(outcomes(racks, trials, "standard")) == {"unchanged"}


def test_a_fleet_that_is_noisier_than_published_widens_its_own_limits():
    def scattered(rack, case, node):
        return NormalDist(0, 0.03).inv_cdf((rack + 0.5) / 30)

    assert set(outcomes(30, 3, "quick", loss=scattered)) == {"unchanged"}


@pytest.mark.parametrize("racks", [1, 2, 30])
@pytest.mark.parametrize("loss", list(LOSSES)[:4])
def test_six_percent_shows(racks, loss):
    assert set(outcomes(racks, 3, "quick", loss=LOSSES[loss])) == {"regressed"}

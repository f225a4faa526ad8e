"""What keeps the cost of one group from growing with the fleet."""

import pytest

from commval_operator.controller import pause_after
from commval_operator.observe import readings, rest_after_poll


@pytest.mark.parametrize(
    ("cost", "cost_before", "pause"),
    [(0, 0, 0.05), (0.05, 1, 0.25), (1, 0.01, 0.5), (1, 1, 4), (60, 60, 8)],
)
def test_only_a_run_of_costly_passes_earns_a_long_pause(cost, cost_before, pause):
    assert pause_after(cost, cost_before) == pause


@pytest.mark.parametrize(
    ("changed", "runs", "sizes"), [(0, 9, []), (9, 9, [9]), (45, 1400, [20, 20, 5])]
)
def test_a_few_changed_runs_are_each_read_once_by_name(changed, runs, sizes):
    stale = {f"run-{number}" for number in range(changed)}
    batches = readings(stale, runs)
    assert [len(batch) for batch in batches] == sizes
    assert {name for batch in batches for name in batch} == stale


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "runs", "rest"),
    [(0, 0, 0, 1), (1, 0.5, 140, 10), (10, 5, 1400, 100), (10, 0, 1400, 50), (90, 0, 140, 30)],
)
def test_polls_take_no_larger_share_of_a_larger_fleet(seconds, cpu_seconds, runs, rest):
    assert rest_after_poll(seconds, cpu_seconds, runs) == pytest.approx(rest)


def test_many_changed_runs_are_read_in_one_listing():
    assert readings({f"run-{number}" for number in range(45)}, 140) == [None]

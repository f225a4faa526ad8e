"""The wait for GPUs that are still coming up, on a clock that only sleeping moves."""

import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from commval_workloads.harness import readiness
from tests.workloads.threads import on_threads


@pytest.mark.parametrize(
    ("links_up_at", "driver_up_at", "links", "waited"),
    [
        (0, 0, True, 0),
        (30, 0, True, 30),
        (10, 40, True, 40),
        (999, 0, True, 180),
        (0, 999, True, 180),
        (999, 6, False, 6),
    ],
)
def test_all_ranks_wait_for_the_last_gpu(monkeypatch, links_up_at, driver_up_at, links, waited):
    clock = threading.local()

    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(
        readiness, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now)
    )

    def body(world):
        clock.now, progress = 0, Mock()
        monitor = SimpleNamespace(
            is_joining=lambda: world.rank == 1 and clock.now < links_up_at,
            driver_is_starting=lambda: world.rank == 2 and clock.now < driver_up_at,
        )
        took = readiness.wait_for_gpus(monitor, world, progress, 180, links=links)
        return took, progress.step.call_count

    # A step for each try keeps the stall clock from running out.
    assert on_threads(3, body) == [(waited, 1 + waited / readiness.RETRY_PAUSE_S)] * 3

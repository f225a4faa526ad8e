"""Waits for GPUs that are still coming up, and for a fabric manager that is slow to answer."""

import time
from collections.abc import Callable
from typing import TypeVar

from commval_workloads.backends.base import Monitor
from commval_workloads.backends.bootstrap import Bootstrap
from commval_workloads.errors import NotReady
from commval_workloads.progress import Progress

T = TypeVar("T")

RETRY_PAUSE_S = 2.0


def wait_for_gpus(
    monitor: Monitor, world: Bootstrap, progress: Progress, timeout_s: float, *, links: bool
) -> float:
    """Collective. Returns the seconds that it took. Running out of time is no error: NVML's
    reading, or CUDA's refusal to open, then says what is wrong.
    """
    started = time.monotonic()
    while True:
        progress.step("", "", "wait for the GPUs to join the fabric", moving=False)
        late = (links and monitor.is_joining()) or monitor.driver_is_starting()
        progress.waiting()
        answers = world.allgather((late, time.monotonic() - started))
        waited = max(seconds for _, seconds in answers)
        if waited >= timeout_s or not any(late for late, _ in answers):
            return waited
        time.sleep(RETRY_PAUSE_S)


def until_ready(world: Bootstrap, timeout_s: float, attempt: Callable[[], T]) -> T:
    """Collective. `attempt` must raise NotReady on all ranks or on none, and leave nothing."""
    started = time.monotonic()
    while True:
        try:
            return attempt()
        except NotReady:
            if max(world.allgather(time.monotonic() - started)) >= timeout_s:
                raise
        time.sleep(RETRY_PAUSE_S)

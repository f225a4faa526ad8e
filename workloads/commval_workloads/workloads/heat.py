"""Leaves the GPU to the matrix products for a while, and notes how fast and how hot they run."""

import time

from commval.evidence.model import Conditions, GpuFigure
from commval_workloads.harness.context import Context
from commval_workloads.harness.results import significant

_READINGS_A_SECOND = 4


def run(context: Context) -> None:
    steps = _READINGS_A_SECOND * context.case.number("seconds")
    context.barrier()
    context.one_sided("multiply")  # where a hang or crash drill acts
    _watch(context, "warm up", steps // 2)
    began, flops_before = time.monotonic(), context.heater.flops
    readings = _watch(context, "multiply", steps - steps // 2)
    flops, seconds = context.heater.flops - flops_before, time.monotonic() - began
    context.account.comparisons += bool(context.heater.flops)
    context.account.gpu = GpuFigure(
        rank=context.rank, tflops=significant(flops / seconds / 1e12), conditions=_hottest(readings)
    )


def _watch(context: Context, name: str, steps: int) -> list[Conditions]:
    readings = []
    for _ in range(steps):
        context.step(name)
        time.sleep(1 / _READINGS_A_SECOND)
        if reading := context.monitor.conditions():
            readings.append(reading)
    return readings


def _hottest(readings: list[Conditions]) -> Conditions | None:
    """With every reason that held the clocks back in any reading."""
    hottest = max(readings, key=lambda reading: reading.temperature_c or 0, default=None)
    if hottest and hottest.throttle_reasons is not None:
        seen = {reason for reading in readings for reason in reading.throttle_reasons or ()}
        hottest.throttle_reasons = sorted(seen)
    return hottest

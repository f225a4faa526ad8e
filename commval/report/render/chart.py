"""The geometry of a chart of bus bandwidth against message size."""

import math
import re
from dataclasses import dataclass

from commval.report.model import Measurement, Verdict, WorkloadReport
from commval.report.render.wording import bound, figure
from commval.units import format_size

WIDTH, HEIGHT = 440, 300
_PADDING = 14
_COLOURS = ("#1f5fa8", "#1c8c7c", "#8256b8", "#a8791a", "#5d6b7a", "#b8508c")
_SIZE_IN_NAME = re.compile(r" ?\b\d+(?:[KMGT]i)?(?: \(run as \w+\))?(?= |$)")
_MOST_POINTS = 128


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tooltip: str
    failed: bool = False


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: list[Point]
    minimums: list[Point]


@dataclass(frozen=True)
class Chart:
    workload: WorkloadReport
    series: list[Series]
    left_out: int
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(workload: WorkloadReport) -> Chart | None:
    """None unless some case ran at several sizes."""
    sweeps = sorted(_sweeps(workload).items(), key=lambda item: _interest(item[1]), reverse=True)
    shown = sweeps[: len(_COLOURS)]
    cases = [case for _, sweep in shown for case in sweep]
    if not cases:
        return None
    low, high = (pick(math.log2(case.size_bytes) for case in cases) for pick in (min, max))
    peak = max(max(c.bus_bandwidth_gbps or 0, c.min_bus_bandwidth_gbps or 0) for c in cases)
    step = _round_step(max(peak, 0.01) / 9)
    steps = max(1, math.ceil(peak * 1.02 / step))

    def x(power: float) -> float:
        return round(_PADDING + (WIDTH - 2 * _PADDING) * (power - low) / (high - low or 1), 1)

    def y(gbps: float) -> float:
        return round(HEIGHT * (1 - gbps / (steps * step)), 1)

    def point(case: Measurement, gbps: float) -> Point:
        tooltip = f"{case.case}: {figure(case.bus_bandwidth_gbps or 0)} GB/s, {bound(case)}"
        return Point(
            x(math.log2(case.size_bytes)), y(gbps), tooltip, case.verdict is Verdict.FAILED
        )

    series = [
        Series(
            name,
            colour,
            [point(case, case.bus_bandwidth_gbps or 0) for case in sweep],
            [point(case, least) for case in sweep if (least := case.min_bus_bandwidth_gbps)],
        )
        for colour, (name, sweep) in zip(_COLOURS, shown, strict=False)
    ]
    powers = range(math.ceil(low), math.floor(high) + 1)
    labelled = powers[:: -max(1, math.ceil(len(powers) / 8))]
    return Chart(
        workload,
        series,
        left_out=len(sweeps) - len(shown),
        x_ticks=[(x(power), format_size(2**power)) for power in labelled],
        y_ticks=[(y(i * step), f"{i * step:g}") for i in range(steps + 1)],
    )


def _sweeps(workload: WorkloadReport) -> dict[str, list[Measurement]]:
    """Cases whose names differ only in their size, smallest first."""
    by_name: dict[str, dict[int, Measurement]] = {}
    for case in workload.measurements:
        if case.size_bytes > 0 and case.bus_bandwidth_gbps is not None and case.matrix is None:
            name = _SIZE_IN_NAME.sub("", case.case, count=1).strip()
            by_name.setdefault(name, {})[case.size_bytes] = case
    return {
        name: _thinned([by_size[size] for size in sorted(by_size)])
        for name, by_size in by_name.items()
        if len(by_size) > 1
    }


def _thinned(sweep: list[Measurement]) -> list[Measurement]:
    every = math.ceil(len(sweep) / _MOST_POINTS)
    return [c for i, c in enumerate(sweep) if i % every == 0 or c.min_bus_bandwidth_gbps]


def _interest(sweep: list[Measurement]) -> tuple[int, bool, int]:
    severity = max(case.verdict.severity for case in sweep)
    return severity, any(case.min_bus_bandwidth_gbps for case in sweep), len(sweep)


def _round_step(rough: float) -> float:
    decade = 10.0 ** math.floor(math.log10(rough))
    return next(each * decade for each in (1, 2, 5, 10, 20) if each * decade >= rough)

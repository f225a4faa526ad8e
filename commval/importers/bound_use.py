"""Which of the command line's bounds judged something. A typo in one must not pass unnoticed."""

from collections.abc import Sequence

from commval.api.workload import Threshold
from commval.importers.judging import Judged
from commval.judge.words import listed
from commval.report.model import Finding, FindingKind, Scope, worst
from commval.units import format_size


def flag_unused_bounds(groups: Sequence[Judged], thresholds: Sequence[Threshold]) -> None:
    """One that fits no file holds every group up. One that fits others is only noted."""
    idle = [each for each in thresholds if not any(each in group.thresholds for group in groups)]
    for report, used in groups:
        if idle:
            report.findings.append(_judged_nothing(idle))
            report.verdict = worst([report.verdict, FindingKind.NOT_TESTED.verdict])
        if report.workloads and (rest := [t for t in thresholds if t not in (*used, *idle)]):
            report.notes.append(f"Nothing here ran what {listed(map(_option, rest))} names.")


def _judged_nothing(idle: Sequence[Threshold]) -> Finding:
    return Finding(
        kind=FindingKind.NOT_TESTED,
        scope=Scope.GROUP,
        message="These bounds match nothing in any of the files, so they judged nothing: "
        f"{listed(map(_option, idle))}.",
        next_step="Run that size and collective, or name ones that the files hold.",
    )


def _option(threshold: Threshold) -> str:
    least, most = threshold.min_bus_bandwidth_gbps, threshold.max_latency_us
    what = ":".join(filter(None, [threshold.collective, format_size(threshold.size)]))
    return f"--min-bandwidth {what}={least:g}" if least else f"--max-latency {what}={most:g}"

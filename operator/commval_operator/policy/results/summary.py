"""Boils a report down to the small result that stays in memory."""

from collections import defaultdict
from datetime import datetime

import numpy as np

from commval.api.model import WorkloadType
from commval.catalogue import WORKLOADS
from commval.evidence.model import PairMatrix
from commval.judge import speed_summary
from commval.report.model import GroupReport, Measurement, Verdict
from commval_operator.model.stored import FindingSummary, Headline, Result, Run

_WORDED_FINDINGS = 20


def summarise(report: GroupReport, run: Run | None, now: datetime) -> Result:
    passed: dict[WorkloadType, bool] = {}
    for workload in report.workloads:
        if not workload.applies:
            continue
        passed[workload.type] = (
            passed.get(workload.type, True) and workload.verdict is Verdict.PASSED
        )
    headlines = _headlines(report)
    return Result(
        group=report.name,
        verdict=report.verdict,
        backend=report.backend,
        drill=report.drill,
        completed_at=now,
        nodes=report.nodes if report.ranks else nodes_read(report),
        ranks=len(report.ranks),
        busy_nodes=run.busy_nodes if run else 0,
        queued_seconds=run.queued_seconds if run else 0,
        findings=[
            FindingSummary.of(finding, worded=place < _WORDED_FINDINGS)
            for place, finding in enumerate(report.findings)
        ],
        workloads=passed,
        headlines=headlines,
        lowest_bandwidth_gbps=_lowest_peak(headlines),
        node_bandwidth_gbps=_node_bandwidths(report),
        nic_bandwidth_gbps=_nic_bandwidths(report),
        speed=speed_summary(report),
    )


def nodes_read(report: GroupReport) -> list[str]:
    """Those of which a passive reading saw a GPU."""
    read = {each.node for each in report.health_after} if report.passive else set()
    return [node for node in report.nodes if node in read]


def _margin(measurement: Measurement) -> tuple[bool, float, float]:
    bandwidth, threshold = measurement.bus_bandwidth_gbps or 0, measurement.min_bus_bandwidth_gbps
    return not threshold, bandwidth / (threshold or 1), -(measurement.time_us or 0)


def _headlines(report: GroupReport) -> list[Headline]:
    alike = defaultdict(list)
    for workload in report.workloads:
        for each in workload.measurements:
            if each.headline:
                alike[workload.type, each.collective or "", each.size_bytes].append(each)
    headlines = []
    for (name, collective, size), measurements in alike.items():
        weakest = min(measurements, key=_margin)
        headlines.append(
            Headline(
                workload=name,
                collective=collective,
                size_bytes=size,
                bandwidth_gbps=weakest.bus_bandwidth_gbps,
                threshold_gbps=weakest.min_bus_bandwidth_gbps,
                time_us=weakest.time_us,
            )
        )
    return headlines


def _lowest_peak(headlines: list[Headline]) -> float | None:
    """A small message is slow by nature, so each workload counts with its best size."""
    peaks: dict[WorkloadType, float] = {}
    for headline in headlines:
        if headline.bandwidth_gbps:
            peaks[headline.workload] = max(peaks.get(headline.workload, 0), headline.bandwidth_gbps)
    made_for_it = [peak for name, peak in peaks.items() if WORKLOADS[name].stock_benchmark]
    lowest = min(made_for_it or peaks.values(), default=None)
    return None if lowest is None else float(f"{lowest:.4g}")


def _rank_medians(matrix: PairMatrix) -> list[list[float]]:
    """Each rank's median as a source, and as a destination."""
    if not matrix.gbps:
        return [matrix.send_median_gbps, matrix.receive_median_gbps]
    cells = np.array(matrix.gbps, dtype=np.float64)
    cells[cells == 0] = np.nan
    # A rank without one measured cell counts as 0, and is left out by the caller.
    sides = (np.where(np.isnan(c).all(axis=1, keepdims=True), 0, c) for c in (cells, cells.T))
    return [np.nanmedian(side, axis=1).tolist() for side in sides]


def rank_bandwidths(report: GroupReport, smallest: int = 0) -> dict[int, float]:
    """Each rank's lowest median in the largest pair matrices, if those are of `smallest` bytes."""
    shown = [m for workload in report.workloads for m in workload.measurements if m.matrix]
    largest = max([smallest, *(measurement.size_bytes for measurement in shown)])
    slowest: dict[int, float] = {}
    for measurement in shown:
        if measurement.matrix and measurement.size_bytes == largest:
            for medians in _rank_medians(measurement.matrix):
                for rank, gbps in enumerate(medians):
                    if gbps:
                        slowest[rank] = min(slowest.get(rank, gbps), gbps)
    return {rank: float(f"{gbps:.5g}") for rank, gbps in slowest.items()}


def _node_bandwidths(report: GroupReport) -> dict[str, float]:
    by_rank, slowest = rank_bandwidths(report), dict[str, float]()
    for info in report.ranks:
        if gbps := by_rank.get(info.rank):
            slowest[info.node] = min(slowest.get(info.node, gbps), gbps)
    return slowest


def _nic_bandwidths(report: GroupReport) -> dict[str, dict[str, float]]:
    """In the slower direction, at the largest size."""
    shown = [m for workload in report.workloads for m in workload.measurements if m.nics]
    largest = max(shown, key=lambda measurement: measurement.size_bytes, default=None)
    slowest: dict[str, dict[str, float]] = defaultdict(dict)
    for each in (largest and largest.nics) or []:
        gbps = float(f"{min(each.send_gbps, each.receive_gbps):.4g}")
        slowest[each.node][each.nic] = min(gbps, slowest[each.node].get(each.nic, gbps))
    return dict(slowest)

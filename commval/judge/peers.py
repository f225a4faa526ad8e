"""What only all the groups together show: one that is slower than its like, and idle baselines."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median_low
from typing import NamedTuple

from commval.api.model import Backend, Engine, Model, WorkloadType
from commval.catalogue import WORKLOADS
from commval.judge.advice.reproduce import reproduce
from commval.judge.bounds import HEALTHY_SHARE
from commval.judge.causes.effects import explains, order
from commval.judge.checks.speed import shortfall
from commval.judge.model.bound import Bound
from commval.judge.model.fact import Fact, fact, given
from commval.judge.model.roster import common_gpu_model
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES
from commval.judge.wording import worded
from commval.report.model import (
    Finding,
    FindingKind,
    GroupReport,
    Measurement,
    Verdict,
    WorkloadReport,
    worst,
)
from commval.words import counted

# A small message's time is mostly the host's, and healthy hosts scatter by 30%.
_LATENCY_FACTOR = 4.0
# Like hosts differ by 13% over a network.
_NETWORK_SHARE = 0.75
_NETWORK = "over the network"


class SpeedSummary(Model):
    """All that comparing groups needs from one report."""

    shape: str = ""
    bandwidths: dict[str, float] = {}
    latencies: dict[str, float] = {}
    unmatched_baselines: list[int] | None = None
    idle_baselines: list[int] | None = None
    """Those of them that hold this group up, unless another group matches them."""

    def figures(self) -> Iterator[tuple[tuple[str, str, bool], float]]:
        """Each value, under its shape, its case, and whether it is a latency."""
        for latency, speeds in ((False, self.bandwidths), (True, self.latencies)):
            for case, value in speeds.items():
                yield (self.shape, case, latency), value


def speed_summary(report: GroupReport) -> SpeedSummary:
    summary = SpeedSummary(shape=_shape(report))
    for key, _, _, value, latency in sorted(_comparable(report), key=_speed, reverse=True):
        (summary.latencies if latency else summary.bandwidths)[key] = float(f"{value:.6g}")
    if (unmatched := report.unmatched_baselines) is not None:
        summary.unmatched_baselines = [each.index for each in unmatched]
        summary.idle_baselines = [each.index for each in unmatched if not each.spare]
    return summary


class Peers:
    """What the fastest quarter of the groups of each shape reached."""

    def __init__(self, summaries: Iterable[SpeedSummary], *, fewest: int = 2) -> None:
        values: dict[tuple[str, str, bool], list[float]] = defaultdict(list)
        unmatched = []
        for summary in summaries:
            if summary.unmatched_baselines is not None:
                unmatched.append(set(summary.unmatched_baselines))
            for key, value in summary.figures():
                values[key].append(value)
        self._bounds = {
            key: _bound(seen, key[0], latency=key[2])
            for key, seen in values.items()
            if len(seen) >= fewest
        }
        self._never_matched = set.intersection(*unmatched) if unmatched else set()

    def worsens(self, summary: SpeedSummary) -> bool:
        """Whether `judge` may worsen this group, so that only those reports need be loaded."""
        return not self._never_matched.isdisjoint(summary.idle_baselines or ()) or any(
            _misses(value, self._bounds.get(key), key[2]) for key, value in summary.figures()
        )

    def vouch_for(self, summary: SpeedSummary) -> list[WorkloadType]:
        """The workloads in which this group had a bound to meet, and missed none."""
        met: dict[str, bool] = {}
        for key, value in summary.figures():
            if bound := self._bounds.get(key):
                workload = key[1].partition("/")[0]
                met[workload] = met.get(workload, True) and not _misses(value, bound, key[2])
        return [workload for workload in WorkloadType if met.get(workload)]

    def judge(self, report: GroupReport) -> GroupReport:
        """A copy with the comparison made. A verdict can only get worse."""
        report, shape = _editable(report), _shape(report)
        slow: list[tuple[Fact, WorkloadReport, Measurement]] = []
        for key, workload, shown, value, latency in _comparable(report):
            if (bound := self._bounds.get((shape, key, latency))) is None:
                continue
            # A loose bound says less than peers do, unless it is the only one that was missed.
            if shown.is_loose and (_misses(value, bound, latency) or not _misses_own(shown)):
                shown.min_bus_bandwidth_gbps = shown.max_latency_us = shown.is_loose = None
                shown.is_floor = False
            if latency and not shown.is_loose:
                shown.max_latency_us = bound.value
            elif not shown.is_loose and bound.value > (shown.min_bus_bandwidth_gbps or 0):
                shown.min_bus_bandwidth_gbps, shown.is_floor = bound.value, False
            sources = [*(shown.judged_by or "").split("; "), bound.source]
            shown.judged_by = "; ".join(dict.fromkeys(filter(None, sources)))
            if _misses(value, bound, latency):
                title = f"{workload.type} ({shown.case})"
                slow.append((shortfall(title, (), value, bound, latency=latency), workload, shown))
        slow.sort(key=lambda item: min(item[0].figures.share, 1 / item[0].figures.share))
        only_ours = _only_in_own_kernels(report, slow)
        for miss, workload, shown in slow:
            record = _doubt if only_ours and not _cause_of(miss, report.findings) else _record
            record(report, miss, workload, shown)
        unmatched = report.unmatched_baselines or []
        idle = [each for each in unmatched if each.index in self._never_matched and not each.spare]
        if named := [f"number {each.index + 1} ({each.description})" for each in idle]:
            found = worded(fact("idle-baselines", baselines=named))
            if found not in report.findings:
                report.findings.append(found)
            report.verdict = worst([report.verdict, found.kind.verdict])
        return report


def compare_groups(reports: Iterable[GroupReport]) -> list[GroupReport]:
    groups = list(reports)
    peers = Peers(map(speed_summary, groups))
    return [peers.judge(group) for group in groups]


def _shape(report: GroupReport) -> str:
    path = "over one clique" if report.one_clique else _NETWORK
    gpus = f"{len(report.ranks)} × {common_gpu_model(report.ranks)}"
    # Releases differ in speed by more than the margin, through no fault of the hardware.
    nccl = report.ranks[0].versions.get("nccl") if report.ranks else None
    return f"{gpus} on {len(report.nodes)} nodes, {path}, with NCCL {nccl}"


class _Figure(NamedTuple):
    key: str
    workload: WorkloadReport
    shown: Measurement
    value: float
    latency: bool


def _speed(figure: _Figure) -> float:
    return -figure.value if figure.latency else figure.value


def _comparable(report: GroupReport) -> list[_Figure]:
    figures = list(_sound_headlines(report))
    if report.one_clique:
        return figures
    # A network's speed hangs on its set-up. Hosts that were fast in one run are not at fault.
    return list({each.key: each for each in sorted(figures, key=_speed)}.values())


def _sound_headlines(report: GroupReport) -> Iterator[_Figure]:
    """Those that no threshold or baseline has judged."""
    if report.backend is not Backend.CUDA or report.share_gpu:
        return
    badly_set_up = any(each.kind is FindingKind.SETUP_ERROR for each in report.findings)
    if badly_set_up or common_gpu_model(report.ranks) is None:
        return
    for workload in report.workloads:
        untested = {each.case for each in workload.not_tested}
        for shown in workload.measurements:
            if WORKLOADS[workload.type].needs_nics:  # Racks with like GPUs may have unlike NICs.
                continue
            is_compared = shown.headline or _is_nccls_switch_sum(workload, shown)
            if not is_compared or shown.verdict is Verdict.FAILED or shown.case in untested:
                continue
            bounded = shown.max_latency_us or (shown.min_bus_bandwidth_gbps and not shown.is_floor)
            if bounded and not shown.is_loose:
                continue
            latency = shown.size_bytes < BANDWIDTH_BOUND_BYTES
            value = shown.time_us if latency else shown.bus_bandwidth_gbps
            if value and value > 0 and not (latency and shown.host_throttled):
                # A case that was set up unusually is compared only with those set up alike.
                key = f"{workload.type}/{shown.case}/{shown.size_bytes}"
                key += f"/{shown.caveat}" if shown.caveat else ""
                yield _Figure(key, workload, shown, value, latency)


def _bound(values: list[float], shape: str, *, latency: bool) -> Bound:
    groups = f"{counted(len(values), 'group')} of this shape"
    if latency:
        most = round(median_low(values) * _LATENCY_FACTOR, 6)
        return Bound(most, f"{_LATENCY_FACTOR:g} times the median of {groups}")
    fast = sorted(values, reverse=True)[(len(values) - 1) // 8]
    share = _NETWORK_SHARE if _NETWORK in shape else HEALTHY_SHARE
    return Bound(round(fast * share, 6), f"{share:.0%} of the fastest of {groups}")


def _misses(value: float, bound: Bound | None, latency: bool) -> bool:
    return bound is not None and (value > bound.value if latency else value < bound.value)


def _misses_own(shown: Measurement) -> bool:
    too_long = (shown.time_us or 0) > (shown.max_latency_us or math.inf)
    return too_long or (shown.bus_bandwidth_gbps or 0) < (shown.min_bus_bandwidth_gbps or 0)


def _editable(report: GroupReport) -> GroupReport:
    """Copies what a comparison changes, and shares the bulk."""
    workloads = [
        workload.model_copy(
            update={"measurements": [m.model_copy() for m in workload.measurements]}
        )
        for workload in report.workloads
    ]
    findings = [finding.model_copy() for finding in report.findings]
    return report.model_copy(update={"workloads": workloads, "findings": findings})


def _cause_of(slow: Fact, findings: Iterable[Finding]) -> Finding | None:
    causes = (
        each
        for each in findings
        if explains(given(each), slow)
        or (each.kind in (slow.kind, FindingKind.TRANSPORT_FALLBACK) and not each.suspects)
    )
    return next(causes, None)


def _is_nccls_switch_sum(workload: WorkloadReport, shown: Measurement) -> bool:
    """It is no headline, and yet all that tells a slow switch from commval's slow kernel."""
    return workload.type is WorkloadType.NVLS_ALLREDUCE and shown.requested_algorithm == "NVLS"


def _is_control(workload: WorkloadReport, shown: Measurement) -> bool:
    """Whether NCCL or the copy engine moved the data, and no kernel of commval's."""
    is_stock = WORKLOADS[workload.type].stock_benchmark and shown.engine is not Engine.KERNEL
    return is_stock or _is_nccls_switch_sum(workload, shown)


def _only_in_own_kernels(
    report: GroupReport, slow: list[tuple[Fact, WorkloadReport, Measurement]]
) -> bool:
    """Whether all that is slow is commval's kernels, beside pair copies or NCCL that were fast."""
    if not all(WORKLOADS[w.type].between_gpus and not _is_control(w, m) for _, w, m in slow):
        return False
    # A quick call says nothing of bandwidth, so it vouches only for small transfers.
    all_small = all(shown.size_bytes < BANDWIDTH_BOUND_BYTES for _, _, shown in slow)
    return any(
        shown.min_bus_bandwidth_gbps or (all_small and shown.max_latency_us and not shown.is_loose)
        for workload in report.workloads
        for shown in workload.measurements
        if _is_control(workload, shown) and shown.verdict is Verdict.PASSED
    )


def _doubts_a_speed(finding: Finding) -> bool:
    return finding.kind is FindingKind.NOT_TESTED and bool(finding.measured)


def _answers(slow: Fact, workload: WorkloadReport, finding: Finding) -> bool:
    """Whether this miss settles that finding's doubt. A slow call settles none about bandwidth."""
    paths = {
        (WORKLOADS[each].between_gpus, WORKLOADS[each].needs_nics)
        for each in (workload.type, *finding.workloads)
    }
    is_alike = len(paths) == 1 and slow.figures.unit in ("GB/s", finding.unit)
    return _doubts_a_speed(finding) and is_alike


def _doubt(report: GroupReport, slow: Fact, workload: WorkloadReport, shown: Measurement) -> None:
    if (found := next(filter(_doubts_a_speed, report.findings), None)) is None:
        found = worded(slow.remark("slow-in-own-kernels"))
        report.findings = sorted([*report.findings, found], key=order)
    found.workloads = list(dict.fromkeys([*found.workloads, workload.type]))
    shown.verdict = Verdict.INCONCLUSIVE
    workload.verdict = worst([workload.verdict, shown.verdict])
    report.verdict = worst([report.verdict, shown.verdict])


def _record(report: GroupReport, slow: Fact, workload: WorkloadReport, shown: Measurement) -> None:
    if (cause := _cause_of(slow, report.findings)) is None:
        crossed = not report.one_clique and len(report.nodes) > 1
        cause = found = worded(slow.remark("over-a-network") if crossed else slow)
        ranks_per_node = len(report.ranks) // max(1, len(report.nodes))
        found.reproduce = reproduce(found, [shown], report.nodes, ranks_per_node)
        report.findings = sorted([*report.findings, found], key=order)
    cause.workloads = list(dict.fromkeys([*cause.workloads, workload.type]))
    report.findings = [each for each in report.findings if not _answers(slow, workload, each)]
    report.verdict = workload.verdict = shown.verdict = Verdict.FAILED

"""Judges each case's speed against the spec's thresholds, else against a baseline."""

from dataclasses import dataclass
from statistics import median

from commval.api.baseline import Baseline
from commval.api.workload import Threshold
from commval.baselines import matching as baselines
from commval.evidence.model import CaseResult, PairMatrix
from commval.judge.candidate import CandidateFinding, blameless, finding
from commval.judge.nccl_settings import LIMITING
from commval.judge.observation import Measured, Note, Observation, Untested
from commval.judge.run import BANDWIDTH_BOUND_BYTES, HEADLINE_BANDWIDTH_BYTES, GroupRun, PlannedCase
from commval.judge.words import counted, figure, listed
from commval.report.model import Finding, FindingKind, Measurement, Verdict
from commval.units import format_size

HEALTHY_SHARE = 0.9
THRESHOLD = "the spec's threshold"
NO_BASELINE = "requireBaseline is set, and no threshold or baseline judges"
_DRIFT_ROUNDS = 4
_SLOW_GROUP = (
    "Pull no compute tray yet. Check the switches, the GPUs' clocks and temperatures, and the "
    "NCCL version and settings. Only mnnvl-bandwidth can single out a GPU, so see that it ran."
)
_SLOW_HOST = "Check the hosts' CPU load, limits and pinning before the fabric. "


@dataclass(frozen=True)
class Bound:
    value: float
    source: str


def too_slow(what: str, measured: float, bound: Bound, *, latency: bool = False) -> Finding:
    unit, side = ("µs", "above") if latency else ("GB/s", "below")
    return finding(
        FindingKind.HIGH_LATENCY if latency else FindingKind.LOW_BANDWIDTH,
        f"{what} {'took' if latency else 'reached'} {figure(measured)} {unit}, "
        f"{side} {figure(bound.value)} {unit} ({bound.source}).",
        (_SLOW_HOST if latency else "") + _SLOW_GROUP,
        measured=measured,
        expected=bound.value,
        unit=unit,
        expected_from=bound.source,
    )


class Speeds:
    def __init__(self, run: GroupRun) -> None:
        self._run = run
        self._baselines: list[Baseline] = []
        # An importer has already seen to its own runs' settings.
        self._limits = [] if run.plan.imported else run.nccl_settings(LIMITING)
        if run.has_own_gpus and run.roster.gpu_model:
            self._baselines = baselines.for_group(
                [*run.plan.baselines, *baselines.shipped_baselines()],
                run.roster.gpu_model,
                run.roster.size,
                run.plan.one_clique,
            )
        self._without_baseline: list[PlannedCase] = []
        self.seen: list[Observation] = []
        self.measurements = {
            planned.key: self._measure(planned) for planned in run.cases.values() if planned.results
        }
        self._require_baselines()
        self._unused_thresholds()

    def _measure(self, planned: PlannedCase) -> Measurement:
        # A burn-in is as good as its worst round.
        result = max(planned.results, key=_slowness)
        shown = _measurement(planned, result)
        matching = baselines.for_case(
            self._baselines,
            planned.workload.type,
            planned.case,
            shown.size_bytes,
            self._run.roster.size,
        )
        if planned.uses_nccl and self._limits and matching:
            matching = [each for each in matching if each in self._run.plan.baselines]
            self.seen.append(
                Note(f"No shipped baseline describes NCCL under {listed(self._limits)}.")
            )
        loaded = result.matrix is not None and result.matrix.loaded
        alike = [
            baseline for baseline in matching if not result.matrix or baseline.loaded == loaded
        ]
        floor, ceiling = self._thresholds(planned, shown)
        floor, ceiling = floor or _floor(alike), ceiling or _ceiling(alike)
        sources = []
        if floor and self._judge(planned, result, shown.bus_bandwidth_gbps, floor):
            shown.min_bus_bandwidth_gbps = floor.value
            sources.append(floor.source)
        if ceiling and self._judge(planned, result, shown.time_us, ceiling, latency=True):
            shown.max_latency_us = ceiling.value
            sources.append(ceiling.source)
        # Published pair figures are for one pair at a time, and judge only such measurements.
        alone = _floor([baseline for baseline in matching if not baseline.loaded])
        if loaded and alone and not floor and shown.alone_bandwidth_gbps is not None:
            self._judge(planned, result, shown.alone_bandwidth_gbps, alone, what="A pair alone in ")
            sources.append(f"{alone.source}, for pairs alone")
        shown.judged_by = "; ".join(dict.fromkeys(sources)) or None
        if not sources and _is_headline_bandwidth(planned, shown):
            self._without_baseline.append(planned)
        self._drift(planned, shown)
        return shown

    def _thresholds(
        self, planned: PlannedCase, shown: Measurement
    ) -> tuple[Bound | None, Bound | None]:
        case = planned.case
        thresholds = [each for each in planned.workload.thresholds if self._is_for(each, planned)]
        asked, moved = case.requested_size_bytes or case.size_bytes, shown.size_bytes
        if baselines.was_cut(moved, asked, self._run.roster.size):
            why = "for lack of memory" if self._run.on_gpus else "in this rehearsal"
            reason = f"only {format_size(moved)} of {format_size(asked)} ran {why}"
            if thresholds:
                self._unmet(planned, reason)
            elif self._run.on_gpus and case.headline:
                self.seen.append(Note(f"In {planned.workload.type}, {reason}."))
            return None, None
        floors = [each.min_bus_bandwidth_gbps for each in thresholds]
        ceilings = [each.max_latency_us for each in thresholds]
        floor = max(filter(None, floors), default=None)
        ceiling = min(filter(None, ceilings), default=None)
        return (
            Bound(floor, THRESHOLD) if floor else None,
            Bound(ceiling, THRESHOLD) if ceiling else None,
        )

    def _is_for(self, threshold: Threshold, planned: PlannedCase) -> bool:
        case = planned.case
        if threshold.collective not in (None, case.collective):
            return False
        asked = case.requested_size_bytes or case.size_bytes
        return baselines.rounds_to(asked, threshold.size, self._run.roster.size)

    def _judge(
        self,
        planned: PlannedCase,
        result: CaseResult,
        measured: float | None,
        bound: Bound,
        *,
        latency: bool = False,
        what: str = "",
    ) -> bool:
        """Returns whether the speed could be judged."""
        if measured is None:
            excuse = "no speed was reported"
        elif measured <= bound.value if latency else measured >= bound.value:
            return True
        elif self._run.on_gpus and self._run.plan.share_gpu:
            excuse = "the ranks share a GPU"
        elif result.host_throttled and (latency or planned.case.size_bytes < BANDWIDTH_BOUND_BYTES):
            excuse = "the host's CPU was throttled"
            self.seen.append(Note("Latency was not judged where the host's CPU was throttled."))
        else:
            found = too_slow(what + planned.title, measured, bound, latency=latency)
            self.seen.append(CandidateFinding(found, {planned.key}))
            return True
        if bound.source == THRESHOLD:
            self._unmet(planned, excuse)
        return False

    def _unmet(self, planned: PlannedCase, reason: str) -> None:
        self.seen.append(Untested(planned.key, f"its threshold was not judged: {reason}"))
        message = f"A threshold of {planned.workload.type} could not be judged: {reason}."
        next_step = "Remove that cause and run again, or take the threshold out of the spec."
        self.seen.append(blameless(FindingKind.NOT_TESTED, message, next_step, planned.key))

    def _drift(self, planned: PlannedCase, shown: Measurement) -> None:
        speeds = [each.bus_bandwidth_gbps for each in planned.results if each.bus_bandwidth_gbps]
        if len(speeds) < 2:
            return
        third = -(-len(speeds) // 3)
        first, last = median(speeds[:third]), median(speeds[-third:])
        if first <= 0:
            return
        shown.drift_percent = round(min(100 * (last / first - 1), 1e6), 2)
        steady = self._run.has_own_gpus and shown.size_bytes >= BANDWIDTH_BOUND_BYTES
        if steady and len(speeds) >= _DRIFT_ROUNDS and last < first * HEALTHY_SHARE:
            bound = Bound(first * HEALTHY_SHARE, f"{HEALTHY_SHARE:.0%} of its first rounds")
            found = too_slow(f"In the last rounds, {planned.title}", last, bound)
            found.next_step = f"Speed fell as the run went on, so check the cooling. {_SLOW_GROUP}"
            self.seen.append(CandidateFinding(found, {planned.key}))

    def _require_baselines(self) -> None:
        if not self._run.plan.require_baseline or not (cases := self._without_baseline):
            return
        message = (
            f"{NO_BASELINE} "
            f"{counted(len(cases), 'headline case')}: {listed(each.title for each in cases)}."
        )
        next_step = (
            "Add thresholds, or put the output of `commval baseline` for a known-good run "
            "of the same shape into the spec."
        )
        keys = (planned.key for planned in cases)
        self.seen.append(blameless(FindingKind.NOT_TESTED, message, next_step, *keys))

    def _unused_thresholds(self) -> None:
        for workload in self._run.plan.workloads:
            cases = [PlannedCase(workload, case, [], None) for case in workload.cases]
            for threshold in workload.thresholds:
                if not any(self._is_for(threshold, planned) for planned in cases):
                    size = format_size(threshold.size)
                    message = f"{workload.type} has a threshold for {size}, which did not run."
                    next_step = "Run that size, or take the threshold out of the spec."
                    key = (workload.index, None)
                    self.seen.append(blameless(FindingKind.NOT_TESTED, message, next_step, key))


def _slowness(result: CaseResult) -> tuple[float, float]:
    return -(result.bus_bandwidth_gbps or 0), result.time_us or 0


def _is_headline_bandwidth(planned: PlannedCase, shown: Measurement) -> bool:
    size = planned.case.requested_size_bytes or planned.case.size_bytes
    has_figure = shown.bus_bandwidth_gbps is not None
    return planned.case.headline and has_figure and size >= HEADLINE_BANDWIDTH_BYTES


def _source(baseline: Baseline, healthy: float, unit: str) -> str:
    version = f", NCCL {baseline.nccl_version}" if baseline.nccl_version else ""
    speed = f"{figure(healthy)} {unit}"
    return f"{HEALTHY_SHARE:.0%} of the baseline of {speed} from {baseline.source}{version}"


def _floor(matching: list[Baseline]) -> Bound | None:
    for baseline in matching:
        if healthy := baseline.bus_bandwidth_gbps:
            return Bound(round(healthy * HEALTHY_SHARE, 6), _source(baseline, healthy, "GB/s"))
    return None


def _ceiling(matching: list[Baseline]) -> Bound | None:
    for baseline in matching:
        if healthy := baseline.time_us:
            return Bound(round(healthy / HEALTHY_SHARE, 6), _source(baseline, healthy, "µs"))
    return None


def _alone(matrix: PairMatrix | None) -> float | None:
    speeds = [speed for sample in matrix.samples for speed in sample.alone_gbps] if matrix else []
    return median(speeds) if speeds else None


def _measurement(planned: PlannedCase, result: CaseResult) -> Measurement:
    case = planned.case
    return Measurement(
        case=case.name,
        verdict=Verdict.PASSED,
        size_bytes=result.size_bytes or case.size_bytes,
        collective=case.collective,
        dtype=case.dtype,
        mode=case.mode,
        direction=case.direction,
        engine=case.engine,
        group_size=case.group_size,
        headline=case.headline and not case.no_baseline,
        time_us=result.time_us,
        spread_us=result.spread_us,
        rank_times_us=result.rank_times_us if case.headline else [],
        algorithm_bandwidth_gbps=result.algorithm_bandwidth_gbps,
        bus_bandwidth_gbps=result.bus_bandwidth_gbps,
        alone_bandwidth_gbps=_alone(result.matrix),
        host_throttled=result.host_throttled,
        requested_algorithm=case.algorithm,
        algorithm=result.algorithm,
        transports=result.transports,
    )


def check_speed(run: GroupRun) -> list[Observation]:
    found = Speeds(run)
    return [*found.seen, *(Measured(*each) for each in found.measurements.items())]

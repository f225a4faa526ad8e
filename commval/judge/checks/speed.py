"""Holds each case to its bounds. Large transfers that nothing can judge do not pass."""

from collections import defaultdict
from collections.abc import Iterator

from commval.baselines.floors import at_least
from commval.judge.advice.slowness import GIVE_A_BASELINE, shortfall
from commval.judge.bounds import (
    THRESHOLD,
    Bound,
    Bounds,
    CaseBounds,
    concerns,
    thresholds_for,
    was_cut,
)
from commval.judge.model.candidate import CandidateFinding, blameless
from commval.judge.model.measurement import measurement
from commval.judge.model.observation import Measured, Note, Observation, Unjudged, Untested
from commval.judge.model.run import (
    BANDWIDTH_BOUND_BYTES,
    HEADLINE_BANDWIDTH_BYTES,
    LARGE_BYTES,
    GroupRun,
    PlannedCase,
)
from commval.judge.words import counted, listed
from commval.report.model import Finding, FindingKind, Measurement
from commval.units import format_size

_LIFT_THRESHOLD = "Remove that cause and run again, or take the threshold out of the spec."


def check_speed(run: GroupRun) -> Iterator[Observation]:
    cases = [_Judged(run, *each) for each in Bounds(run).of_all_cases().items()]
    for case in cases:
        yield Measured(case.planned.key, case.shown)
        yield from case.seen
    yield from _unused_thresholds(run)
    yield from _under_tentative_floors(run, cases)
    lacking = [each.planned for each in cases if each.lacks_a_baseline]
    if run.plan.require_baseline and lacking:
        what = f"{counted(len(lacking), 'headline case')}: {listed(each.title for each in lacking)}"
        message = f"requireBaseline is set, and no threshold or baseline judges {what}."
        next_step = f"Add thresholds, or put {GIVE_A_BASELINE} into the spec."
        yield blameless(FindingKind.NOT_TESTED, message, next_step, *(e.key for e in lacking))
    elif run.on_gpus and not run.interrupted and (run.roster.ranks or run.plan.imported):
        yield from _nothing_to_judge_by(run, cases)


class _Judged:
    """One case against its bounds."""

    def __init__(self, run: GroupRun, planned: PlannedCase, bounds: CaseBounds) -> None:
        self._run, self.planned = run, planned
        self.shown: Measurement = measurement(planned)
        self.seen: list[Observation] = []
        self.applied: list[Bound] = []
        self.has_unmet_threshold = False
        self.tentative_misses: list[tuple[str, Finding]] = []
        shown = self.shown
        if was_cut(run, planned):
            self._ran_smaller()
        if bounds.bandwidth and self._hold(shown.bus_bandwidth_gbps, bounds.bandwidth):
            shown.min_bus_bandwidth_gbps = bounds.bandwidth.value
            shown.is_floor = bounds.bandwidth.is_floor
        if bounds.latency and self._hold(shown.time_us, bounds.latency, latency=True):
            shown.max_latency_us = bounds.latency.value
        alone = shown.alone_bandwidth_gbps
        if bounds.alone and self._hold(alone, bounds.alone, what="A pair alone in "):
            shown.min_alone_bandwidth_gbps = bounds.alone.value
            shown.alone_is_floor = bounds.alone.is_floor
        sources = (
            each.source + (", for pairs alone" if each is bounds.alone else "")
            for each in self.applied
        )
        shown.judged_by = "; ".join(dict.fromkeys(sources)) or None
        if bounds.caveat and run.has_own_gpus and self.is_large:
            shown.caveat = bounds.caveat
            self.seen.append(Note(f"No shipped baseline applies where {bounds.caveat}."))

    @property
    def is_large(self) -> bool:
        timed = self.shown.bus_bandwidth_gbps is not None
        return timed and at_least(self.shown.size_bytes, LARGE_BYTES)

    @property
    def lacks_a_baseline(self) -> bool:
        case = self.planned.case
        size = case.requested_size_bytes or case.size_bytes
        is_bandwidth = (
            self.shown.bus_bandwidth_gbps is not None and size >= HEADLINE_BANDWIDTH_BYTES
        )
        return case.headline and is_bandwidth and all(each.is_floor for each in self.applied)

    def _ran_smaller(self) -> None:
        case = self.planned.case
        asked = format_size(case.requested_size_bytes or case.size_bytes)
        why = "for lack of memory" if self._run.on_gpus else "in this rehearsal"
        reason = f"only {format_size(self.shown.size_bytes)} of {asked} ran {why}"
        if thresholds_for(self._run, self.planned):
            self._unmet(reason)
        elif self._run.on_gpus and case.headline:
            self.seen.append(Note(f"In {self.planned.workload.type}, {reason}."))

    def _hold(
        self, measured: float | None, bound: Bound, *, latency: bool = False, what: str = ""
    ) -> bool:
        """Returns whether the speed could be judged."""
        if measured is None:
            excuse: str | None = "no speed was reported"
        elif measured <= bound.value if latency else measured >= bound.value:
            excuse = None
        elif not (excuse := self._excuse(latency=latency)):
            found = shortfall(what + self.planned.title, measured, bound, latency=latency)
            if bound.tentative:
                self.tentative_misses.append((bound.tentative, found))
            else:
                self.seen.append(CandidateFinding(found, {self.planned.key}))
        if excuse is None:
            self.applied.append(bound)
        elif bound.source == THRESHOLD:
            self._unmet(excuse)
        return excuse is None

    def _excuse(self, *, latency: bool) -> str | None:
        if self._run.on_gpus and self._run.plan.share_gpu:
            return "the ranks share a GPU"
        is_small = self.planned.case.size_bytes < BANDWIDTH_BOUND_BYTES
        if self.shown.host_throttled and (latency or is_small):
            self.seen.append(Note("Latency was not judged where the host's CPU was throttled."))
            return "the host's CPU was throttled"
        return None

    def _unmet(self, reason: str) -> None:
        key, self.has_unmet_threshold = self.planned.key, True
        message = f"A threshold of {self.planned.workload.type} could not be judged: {reason}."
        self.seen.append(Untested(key, f"its threshold was not judged: {reason}"))
        self.seen.append(blameless(FindingKind.NOT_TESTED, message, _LIFT_THRESHOLD, key))


def _unused_thresholds(run: GroupRun) -> Iterator[CandidateFinding]:
    for workload in (each for each in run.plan.workloads if not each.command):
        cases = [case for case in workload.cases if case.not_applicable is None]
        for threshold in workload.thresholds:
            if not any(concerns(run, threshold, case) for case in cases):
                what = " ".join(filter(None, [threshold.collective, format_size(threshold.size)]))
                message = f"{workload.type} has a threshold for {what}, which did not run."
                next_step = "Run that size, or take the threshold out of the spec."
                yield blameless(FindingKind.NOT_TESTED, message, next_step, (workload.index, None))


def _under_tentative_floors(run: GroupRun, cases: list[_Judged]) -> Iterator[Unjudged]:
    by_caveat: dict[str, list[tuple[Finding, PlannedCase]]] = defaultdict(list)
    for case in cases:
        for caveat, found in case.tentative_misses:
            by_caveat[caveat].append((found, case.planned))
    for caveat, missed in by_caveat.items():
        worst, _ = min(missed, key=lambda each: (each[0].measured or 0) / (each[0].expected or 1))
        slow = list(dict.fromkeys(planned for _, planned in missed))
        more = f" {counted(len(slow) - 1, 'other case')} fell short too." if slow[1:] else ""
        worst.kind = FindingKind.NOT_TESTED
        worst.message += f"{more} That may be no fault, since {caveat}."
        worst.next_step = f"If this speed is expected here, {_how_to_give_a_bound(run, slow)}"
        yield Unjudged(CandidateFinding(worst, {planned.key for planned in slow}, topic=caveat))


def _nothing_to_judge_by(run: GroupRun, cases: list[_Judged]) -> Iterator[Unjudged]:
    large = [e for e in cases if e.is_large and not e.planned.workload.traits.needs_nics]
    if run.roster.size == 1:  # nothing crossed a link, which is a finding already
        return
    if not large or any(each.applied or each.has_unmet_threshold for each in large):
        return
    planned = [each.planned for each in large]
    if run.plan.share_gpu:
        message = "The ranks shared a GPU, so their speed says nothing about NVLink."
        next_step = "Give each rank a GPU of its own."
    else:
        model = run.roster.gpu_model
        gpus = f"{run.roster.size} × {model}" if model else "GPUs of no one known model"
        largest = max(planned, key=lambda each: (each.case.headline, each.moved_bytes))
        message = (
            f"No threshold, baseline or floor applies to {largest.title} or any other large "
            f"transfer on {gpus}, so a slow group would look the same."
        )
        next_step = f"To judge it, {_how_to_give_a_bound(run, [largest])}"
    keys = (each.key for each in planned)
    yield Unjudged(blameless(FindingKind.NOT_TESTED, message, next_step, *keys))


def _how_to_give_a_bound(run: GroupRun, cases: list[PlannedCase]) -> str:
    by_flag = run.plan.imported and not run.plan.from_command

    def bound(planned: PlannedCase) -> str:
        collective, size = planned.case.collective, format_size(planned.case.size_bytes)
        if by_flag:
            return f"--min-bandwidth {f'{collective}:' if collective else ''}{size}=GBPS"
        named = f"collective: {collective}, " if collective else ""
        where = "the command" if run.plan.from_command else planned.workload.type
        return f"{{size: {size}, {named}minBusBandwidthGBps: GBPS}} on {where}"

    bounds = listed(map(bound, cases))
    bounds = bounds if by_flag else f"the threshold {bounds}"
    return f"give the least that should pass as {bounds}, or use {GIVE_A_BASELINE}."

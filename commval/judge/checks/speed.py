"""Holds each case to its bounds. Large transfers that nothing can judge do not pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from commval.api.workload import Threshold
from commval.baselines.floors import at_least
from commval.baselines.matching import is_for
from commval.judge.bounds import THRESHOLD, Bounds, thresholds_for, was_cut
from commval.judge.model.bound import Bound, CaseBounds
from commval.judge.model.fact import CaseKey, Fact, Figures, Phrase, Role, fact, phrase
from commval.judge.model.measurement import measurement
from commval.judge.model.observation import Measured, Note, Observation, Untested
from commval.judge.model.run import (
    BANDWIDTH_BOUND_BYTES,
    HEADLINE_BANDWIDTH_BYTES,
    GroupRun,
    Origin,
    PlannedCase,
)
from commval.limits import LARGE_BYTES
from commval.report.model import Measurement, Verdict
from commval.units import format_size
from commval.words import listed


def check_speed(run: GroupRun) -> Iterator[Observation]:
    cases = [_Judged(run, *each) for each in Bounds(run).of_all_cases().items()]
    for case in cases:
        yield Measured(case.planned.key, case.shown)
        yield from case.seen
    yield from _unused_thresholds(run)
    yield from _under_tentative_floors(run, cases)
    yield from _beyond_loose_bounds(run, cases)
    lacking = [each.planned for each in cases if each.lacks_a_baseline]
    if run.plan.require_baseline and lacking:
        keys, titles = [each.key for each in lacking], [each.title for each in lacking]
        yield fact("baseline-required", keys, count=len(keys), titles=titles)
    elif run.on_gpus and not run.interrupted and run.is_identified:
        yield from _nothing_to_judge_by(run, cases)


def shortfall(
    title: str, cases: Iterable[CaseKey], measured: float, bound: Bound, *, latency: bool = False
) -> Fact:
    problem, unit = ("over-bound", "µs") if latency else ("under-bound", "GB/s")
    figures = Figures(float(measured), float(bound.value), unit, bound.source)
    return fact(problem, cases, figures=figures, title=title)


def sized(threshold: Threshold, joint: str = " ") -> str:
    """What a threshold is for, such as `allreduce 8Gi`."""
    return joint.join(filter(None, [threshold.collective, format_size(threshold.size)]))


class _Judged:
    """One case against its bounds."""

    def __init__(self, run: GroupRun, planned: PlannedCase, bounds: CaseBounds) -> None:
        self._run, self.planned = run, planned
        self.shown: Measurement = measurement(planned)
        self.seen: list[Observation] = list(bounds.mistakes)
        self.applied: list[Bound] = []
        self.has_unmet_threshold = bool(bounds.mistakes)
        self.tentative_misses: list[tuple[str, Fact]] = []
        self.loose_miss: Fact | None = None
        self.missed = False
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
        shown.is_loose = any(each.is_loose for each in self.applied) or None
        shown.judged_by = "; ".join(dict.fromkeys(sources)) or None
        # At any size, since it keeps the case from being compared with those set up otherwise.
        shown.caveat = bounds.caveat if run.has_own_gpus else None
        if shown.caveat and self.is_large:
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
        has_no_figure = all(each.is_floor or each.is_loose for each in self.applied)
        return case.headline and is_bandwidth and has_no_figure

    @property
    def has_more_than_a_ceiling(self) -> bool:
        return any(each.is_floor or not each.is_loose for each in self.applied)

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
        elif not (excuse := self._excuse(latency=latency and not bound.is_loose)):
            title = what + self.planned.title
            found = shortfall(title, [self.planned.key], measured, bound, latency=latency)
            self.missed = True
            if bound.is_loose:
                self.loose_miss, self.shown.verdict = found, Verdict.INCONCLUSIVE
            elif bound.tentative:
                self.tentative_misses.append((bound.tentative, found))
            else:
                self.seen.append(found)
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
        workload = self.planned.workload.type
        self.seen.append(Untested(key, f"its threshold was not judged: {reason}"))
        self.seen.append(fact("threshold-unjudged", [key], workload=workload, reason=reason))


def _unused_thresholds(run: GroupRun) -> Iterator[Fact]:
    for workload in (each for each in run.plan.workloads if not each.command):
        cases = [case for case in workload.cases if case.not_applicable is None]
        for threshold in workload.thresholds:
            if not any(is_for(threshold, case, run.roster.size) for case in cases):
                keys, bound = [(workload.index, None)], sized(threshold)
                yield fact("threshold-unused", keys, workload=workload.type, bound=bound)


def _under_tentative_floors(run: GroupRun, cases: list[_Judged]) -> Iterator[Fact]:
    by_caveat: dict[str, list[Fact]] = defaultdict(list)
    for caveat, found in (miss for case in cases for miss in case.tentative_misses):
        by_caveat[caveat].append(found)
    for caveat, missed in by_caveat.items():
        worst = min(missed, key=lambda each: each.figures.share).with_effects(*missed)
        slow = [each.planned for each in cases if each.planned.key in worst.cases]
        worst = worst.remark("other-cases", count=len(slow) - 1) if slow[1:] else worst
        worst = worst.remark("maybe-no-fault", caveat=caveat, bounds=_bounds_to_give(run, slow))
        yield replace(worst, role=Role.DOUBT, topic=caveat)


def _beyond_loose_bounds(run: GroupRun, cases: list[_Judged]) -> Iterator[Fact]:
    firm = [each for each in cases if each.is_large and each.applied and not each.shown.is_loose]
    copies = [each for each in firm if each.planned.workload.traits.pairwise]
    controls = {
        "pair-copies": [each for each in copies if not each.planned.case.own_kernel],
        "large-nccl": [e for e in firm if e.planned.uses_nccl and e.planned.case.collective],
    }
    fast = [
        phrase(name) for name, ran in controls.items() if ran and not any(e.missed for e in ran)
    ]
    for case in cases:
        if miss := case.loose_miss:
            said = {"fast": fast, "threshold": _to_accept(run, case), "why": _doubted(case)}
            what = Phrase(miss.what.name, {**miss.what.values, **said})
            yield replace(miss, what=what, role=Role.LOOSE_MISS)


def _to_accept(run: GroupRun, case: _Judged) -> str | None:
    """The threshold that replaces a loose bound, or None where a baseline must.

    A threshold holds for every case of its size, so at a large one it would also take the place
    of the floor on the copy engine or on NCCL.
    """
    planned, is_ceiling = case.planned, not case.shown.is_floor
    workload, library = planned.workload.type, planned.case.library
    if library:
        return _threshold(planned, f"{workload} with {library}", latency=is_ceiling)
    is_control = any(each.library and each.type is workload for each in run.plan.workloads)
    where = f"an entry for {workload} without a library" if is_control else workload
    return _threshold(planned, where, latency=True) if is_ceiling else None


def _doubted(case: _Judged) -> str:
    """The phrase for what else than the hardware may have slowed it."""
    if case.shown.host_throttled:
        return "throttled-host"
    if case.planned.case.library:
        return "library-varies"
    return "kernels-untimed" if case.planned.case.own_kernel else "call-unpublished"


def _nothing_to_judge_by(run: GroupRun, cases: list[_Judged]) -> Iterator[Fact]:
    large = [e for e in cases if e.is_large and not e.planned.workload.traits.needs_nics]
    if run.roster.size == 1:  # nothing crossed a link, which is a finding already
        return
    if not large or any(e.has_more_than_a_ceiling or e.has_unmet_threshold for e in large):
        return
    planned, model = [each.planned for each in large], run.roster.gpu_model
    unknown = "GPUs of no one known model" if run.roster.ranks else "GPUs that are not listed"
    largest = max(planned, key=lambda each: (each.case.headline, each.moved_bytes))
    yield fact(
        "shared-gpu" if run.plan.share_gpu else "no-bound",
        (each.key for each in planned),
        role=Role.DOUBT,
        title=largest.title,
        hardware=f"{run.roster.size} × {model}" if model else unknown,
        bounds=_bounds_to_give(run, [largest]),
    )


def _bounds_to_give(run: GroupRun, cases: list[PlannedCase]) -> str:
    """As the user would write them: flags for a file, and else thresholds in the spec."""

    def bound(planned: PlannedCase) -> str:
        collective, size = planned.case.collective, format_size(planned.case.size_bytes)
        if run.origin is Origin.FILE:
            return f"--min-bandwidth {f'{collective}:' if collective else ''}{size}=GBPS"
        return _threshold(
            planned, "the command" if run.origin is Origin.COMMAND else planned.workload.type
        )

    return ("" if run.origin is Origin.FILE else "the threshold ") + listed(map(bound, cases))


def _threshold(planned: PlannedCase, where: str, *, latency: bool = False) -> str:
    case = planned.case
    named = f"collective: {case.collective}, " if case.collective else ""
    limit = "maxLatencyUs: US" if latency else "minBusBandwidthGBps: GBPS"
    return f"{{size: {format_size(case.size_bytes)}, {named}{limit}}} on {where}"

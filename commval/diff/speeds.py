"""Finds the figures that moved beyond their noise: of a rack, of one GPU, and over the fleet."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from commval.diff.figures import Case, Rack
from commval.diff.model import Change, FleetChange, RackDiff, State
from commval.diff.noise import Kind, deviations, fleet_share


class Pair(NamedTuple):
    before: Rack
    after: Rack
    shown: RackDiff


class _Step(NamedTuple):
    change: float
    before: float
    after: float


def compare_speeds(pairs: Sequence[Pair], tolerance_percent: float) -> list[FleetChange]:
    """Adds each rack's changes to its `shown`, and returns every case over the fleet."""
    least = -math.log1p(-tolerance_percent / 100)
    by_case: dict[tuple[str, bool, Case], list[tuple[Pair, _Step]]] = defaultdict(list)
    for pair in pairs:
        # Midway through a rollout, the racks that it has not reached would outvote the others.
        cohort = pair.after.shape or "", pair.before.versions != pair.after.versions
        for case, after in pair.after.figures.items():
            if before := pair.before.figures.get(case):
                by_case[*cohort, case].append((pair, _step(case, before, after)))
    for_racks, for_fleet = deviations(sum(map(len, by_case.values()))), deviations(len(by_case))
    for_gpus = deviations(sum(len(each) for p in pairs for each in p.after.gpu_figures.values()))
    cases = []
    for (shape, new_versions, case), racks in by_case.items():
        noises = [_noise(case, pair) for pair, _ in racks]
        for (pair, step), noise in zip(racks, noises, strict=True):
            if abs(step.change) > (limit := max(least, for_racks * noise)):
                pair.shown.changes.append(_change(case, step, limit))
            gpu_limit = max(least, for_gpus * (noise if _regrouped(pair) else case.kind.noise))
            pair.shown.changes += _slower_gpus(case, pair, gpu_limit, step.change < -limit)
        usual = median(noises)
        rack_limit = max(least, for_racks * usual)
        limit = max(least, for_fleet * usual * fleet_share(len(racks)))
        middle = _change(case, _middle(racks), limit if racks[1:] else rack_limit)
        cases.append(
            FleetChange(
                **dict(middle),
                shape=shape,
                new_versions=new_versions,
                racks=len(racks),
                rack_limit_percent=_limit_percent(case, rack_limit),
            )
        )
    return cases


def _step(case: Case, before: float, after: float) -> _Step:
    rise = math.log(after) - math.log(before)
    return _Step(-rise if case.kind is Kind.LATENCY else rise, before, after)


def _noise(case: Case, pair: Pair) -> float:
    """Under load GPUs spread from 94% to 108%, which cancels only while they are the same GPUs."""
    return (Kind.MEDIUM if case.loaded and pair.before.gpus != pair.after.gpus else case.kind).noise


def _regrouped(pair: Pair) -> bool:
    """With other partners, a GPU has another speed under load."""
    return pair.before.nodes != pair.after.nodes or pair.before.shape != pair.after.shape


def _middle(racks: list[tuple[Pair, _Step]]) -> _Step:
    """The median. Of two it is the smaller change, so that one rack never speaks for both."""
    steps = sorted(step for _, step in racks)
    low, high = steps[(len(steps) - 1) // 2], steps[len(steps) // 2]
    smaller = min(low, high, key=lambda step: abs(step.change))
    return smaller._replace(change=0) if low.change < 0 < high.change else smaller


def _slower_gpus(case: Case, pair: Pair, limit: float, rack_is_slower: bool) -> Iterator[Change]:
    """In a rack that is slower as a whole, only those that lost more than the rest."""
    before, after = pair.before.gpu_figures.get(case), pair.after.gpu_figures.get(case)
    if not before or not after:
        return
    steps = {gpu: _step(case, before[gpu], after[gpu]) for gpu in after if gpu in before}
    usual = median(step.change for step in steps.values()) if steps and rack_is_slower else 0
    for gpu, step in steps.items():
        if step.change < min(0, usual) - limit:
            yield _change(case, step, limit, gpu.node, gpu.number)


def _change(
    case: Case, step: _Step, limit: float, node: str | None = None, gpu: int | None = None
) -> Change:
    moved = State.REGRESSED if step.change < 0 else State.IMPROVED
    return Change(
        case=case.title,
        kind=case.kind,
        state=moved if abs(step.change) > limit else State.UNCHANGED,
        before=step.before,
        after=step.after,
        unit="us" if case.kind is Kind.LATENCY else "GB/s",
        change_percent=round(100 * (step.after / step.before - 1), 2),
        limit_percent=_limit_percent(case, limit),
        node=node,
        gpu=gpu,
    )


def _limit_percent(case: Case, limit: float) -> float:
    return round(100 * abs(math.expm1(limit if case.kind is Kind.LATENCY else -limit)), 2)

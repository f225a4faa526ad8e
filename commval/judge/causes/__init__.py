"""Chooses one finding for each cause. It reads facts, and never words."""

from collections.abc import Iterable, Set

from commval.judge.causes.circumstances import beside_a_job, in_context, on_its_path
from commval.judge.causes.effects import without_effects
from commval.judge.causes.loose_misses import with_loose_misses
from commval.judge.causes.trials import narrowed_by_trials
from commval.judge.model.fact import CaseKey, Fact, Role
from commval.judge.model.run import GroupRun


def choose_causes(run: GroupRun, facts: Iterable[Fact], untested: Set[CaseKey]) -> list[Fact]:
    facts = beside_a_job(run, list(facts))
    misses = [each for each in facts if each.role is Role.LOOSE_MISS]
    facts = [each for each in facts if each.role is not Role.LOOSE_MISS]
    libraries = run.libraries.keys()
    placed = (on_its_path(run, each) for each in facts if each.role is not Role.DOUBT)
    causes = without_effects(placed, libraries)
    if run.evidence.isolation:
        causes = without_effects((narrowed_by_trials(run, each) for each in causes), libraries)
    causes, doubts = in_context(run, causes, untested), []
    for doubt in sorted((e for e in facts if e.role is Role.DOUBT), key=lambda e: repr(e.what)):
        place = next((at for at, each in enumerate(causes) if _answers(each, doubt)), None)
        if place is None:
            doubts.append(doubt)
        else:
            causes[place] = causes[place].with_effects(doubt)
    return with_loose_misses(run, causes + doubts, misses, untested)


def _answers(cause: Fact, doubt: Fact) -> bool:
    return all(
        cause.excuses_case(key) or (cause.fails and key in cause.cases) for key in doubt.cases
    )

"""What heat has to do with the other findings."""

from commval.evidence.model import Conditions
from commval.judge.model.candidate import SLOWNESS, CandidateFinding
from commval.judge.model.run import GroupRun
from commval.judge.words import listed
from commval.report.model import FindingKind

_THERMAL = {"sw-thermal", "hw-thermal"}
_BREAKAGES = (FindingKind.DATA_CORRUPTION, FindingKind.HANG)


def is_too_hot(conditions: Conditions | None) -> bool:
    return conditions is not None and not _THERMAL.isdisjoint(conditions.throttle_reasons or ())


def check_cooling(nodes: list[str]) -> str:
    return (
        f"Check the cooling of {listed(nodes)}: coolant flow and temperature, or fans and airflow, "
        "and then the cold plate or heat sink. Test it again once it is cool."
    )


def advise_on_heat(run: GroupRun, candidates: list[CandidateFinding]) -> None:
    # Just after heat a GPU may still be throttled, which it was not when its speed was judged.
    readings = (*run.evidence.health_before, *(() if run.plan.heat else run.evidence.health_after))
    hot = {each.rank for each in readings if is_too_hot(each.conditions)}
    hot_parts = run.roster.parts_named(hot)
    for candidate in candidates:
        found = candidate.finding
        if candidate.given or candidate.of_host:
            continue
        parts = {(each.node, each.gpu) for each in found.suspects}
        # A collective is as slow as its slowest GPU.
        if found.kind in SLOWNESS and hot_parts and parts <= hot_parts:
            nodes = sorted({node for node, _ in parts or hot_parts})
            found.message += f" NVML shows GPUs of {listed(nodes)} slowed down by heat."
            found.next_step = check_cooling(nodes)
        if found.kind in _BREAKAGES and _only_under_heat(run, candidate):
            found.message += " It showed only under heat."
            # So that no cold run can clear it.
            candidate.cases |= run.heat_keys


def _only_under_heat(run: GroupRun, candidate: CandidateFinding) -> bool:
    workloads = {index for index, _ in candidate.cases}
    troubled = {
        entry.heated
        for entry in run.evidence.workloads
        if entry.index in workloads and (entry.faults or any(c.mismatches for c in entry.cases))
    }
    return troubled == {True}

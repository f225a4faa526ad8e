"""Cuts down what is stored: a long burn-in's rounds, and a routine reading's counters.

It is done after judging. A launcher that wrote so few rounds would weaken the check for drift.
"""

from commval.bundle.judge_input import JudgeInput
from commval.evidence.model import GpuHealth, GpuInfo
from commval.judge import speed_summary
from commval.report.model import GroupReport, Verdict
from commval.units import KIB
from commval_operator.model.stored import StoredEvidence, binary_size, to_binary

_THINNED_BYTES = 640 * KIB
"""A rack's ConfigMap has room for about 800 KiB, and a round that fails may be a large one."""


def packed_evidence(given: JudgeInput, report: GroupReport) -> str:
    """Packs all of it, or evenly spaced rounds of it if those still give `report`'s findings."""
    whole = to_binary(StoredEvidence(input=given))
    rounds = sorted({each.round for each in given.evidence.workloads})
    count = max(2, len(rounds) * _THINNED_BYTES // binary_size(whole))
    if count >= len(rounds) or report.verdict is Verdict.PASSED:
        return whole
    kept = {rounds[step * (len(rounds) - 1) // (count - 1)] for step in range(count)}
    # Groups are compared by each headline case's worst round, which is the one that is shown.
    worst = {(m.case, m.time_us) for w in report.workloads for m in w.measurements if m.headline}
    workloads = []
    for each in given.evidence.workloads:
        results = {(case.name, case.time_us) for case in each.cases if not each.heated}
        if each.round in kept or results & worst:
            workloads.append(each)
            worst -= results
    note = f"The evidence holds {count} of {rounds[-1] + 1} rounds whole, so figures may differ."
    evidence = given.evidence.model_copy(update={"workloads": workloads})
    thinned = given.model_copy(update={"evidence": evidence, "notes": [*given.notes, note]})
    if _causes(thinned.judge()) != _causes(report):
        return whole
    return to_binary(StoredEvidence(input=thinned))


def without_detail(report: GroupReport) -> GroupReport:
    """A passive reading's report, with the links and counters of only the GPUs that it blames."""
    blamed = {(each.node, each.gpu) for finding in report.findings for each in finding.suspects}
    readings = [
        each
        if blamed & {(each.node, gpu.index), (each.node, None)}
        else GpuHealth(
            node=each.node, gpu=GpuInfo(index=gpu.index, name=gpu.name), error=each.error
        )
        for each in report.health_after
        if (gpu := each.gpu)
    ]
    return report.model_copy(update={"health_after": readings})


def _causes(report: GroupReport) -> object:
    causes = [(each.kind, each.suspects) for each in report.findings]
    return report.verdict, causes, speed_summary(report)

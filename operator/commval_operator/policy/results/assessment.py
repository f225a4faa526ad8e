"""A group's report, from its evidence and from what the operator saw happen to the run."""

from collections.abc import Sequence

from commval.catalogue.plan import Plan
from commval.evidence.model import Evidence
from commval.judge import judge_group
from commval.report.model import Finding, FindingKind, GroupReport
from commval_operator.model.stored import Run
from commval_operator.model.wording import counted


def broke_off(evidence: Evidence) -> bool:
    """Only such a run can have been ended by a lost node."""
    faults = evidence.faults or any(workload.faults for workload in evidence.workloads)
    return bool(faults) or not evidence.complete


def assess(plan: Plan, evidence: Evidence, causes: Sequence[Finding], run: Run) -> GroupReport:
    """`causes` say what ended the run from outside, such as an evicted worker."""
    report = judge_group(plan, evidence, findings=[*causes, *run.findings])
    if causes:
        # That the log is cut off is only the consequence.
        echoes = [fault.message for fault in evidence.faults[-1:] if not evidence.complete]
        report.findings = _without_echoes(report.findings, echoes)
    if run.spares_gpus:
        report.notes.append(
            f"Only {counted(run.ranks_per_node, 'GPU')} of each node ran, and some nodes have "
            "more, so a pass clears no earlier failure."
        )
    if run.busy_nodes:
        report.notes.append(f"Not tested, as in use: {counted(run.busy_nodes, 'node')}.")
    return report


def _without_echoes(findings: list[Finding], echoes: list[str]) -> list[Finding]:
    kept = [
        finding
        for finding in findings
        if finding.kind is not FindingKind.SETUP_ERROR
        or not any(echo in finding.message for echo in echoes)
    ]
    excerpts = [finding.log_excerpt for finding in findings if finding not in kept]
    for finding in kept:
        if finding.kind is FindingKind.SETUP_ERROR and excerpts:
            finding.log_excerpt = finding.log_excerpt or excerpts[0]
    return kept

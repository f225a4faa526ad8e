"""A group's report, from its evidence and from what the operator saw happen to the run."""

from collections.abc import Sequence

from commval.api.spec import ValidationSpec
from commval.catalogue.plan import Plan
from commval.evidence.framing import MARKER, read_evidence
from commval.evidence.model import Evidence, Fault
from commval.evidence.redaction import Redactor, hiding
from commval.judge import judge_group
from commval.judge.advice.signatures import signatures
from commval.judge.words import counted
from commval.report.model import Finding, FindingKind, GroupReport
from commval_operator.model.stored import Run


def evidence_in(log: bytes, plan: Plan, spec: ValidationSpec) -> Evidence:
    """Ranks hide the values of `env`. What ssh and mpirun say, nobody before us could."""
    values = {each.name: each.value for each in spec.env if each.value}
    # Hiding the words by which a failure is recognised would change the verdict.
    public = [*plan.nodes, *(each.pattern.pattern for each in signatures().values())]
    redact, marker = Redactor(values | hiding(values, public)), MARKER.encode()
    lines = (
        line if marker in line else redact(line.decode(errors="replace")).encode()
        for line in log.split(b"\n")
    )
    evidence = read_evidence(b"\n".join(lines) if values else log)
    for faults in (evidence.faults, *(workload.faults for workload in evidence.workloads)):
        faults[:] = [Fault(**redact.in_fields(each.model_dump())) for each in faults]
    return evidence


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

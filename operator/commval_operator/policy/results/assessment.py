"""What the judge is given: a group's evidence, and what the operator saw happen to the run."""

from commval.api.secrets import literal_values
from commval.api.spec import ValidationSpec
from commval.bundle.judge_input import JudgeInput
from commval.bundle.redacted import redacted
from commval.catalogue.plan import Plan
from commval.evidence.framing import read_evidence
from commval.evidence.model import Evidence
from commval.evidence.nccl_settings import REPORTED
from commval.evidence.redaction import Hidden, Redactor
from commval.report.model import Finding
from commval.words import counted
from commval_operator.model.stored import Run


def evidence_in(log: bytes, plan: Plan, spec: ValidationSpec) -> Evidence:
    """The launcher hides what its pods have. The spec's own values are hidden here once more:
    an older image hides none, and nobody else knows those of a sidecar or of a lost worker."""
    values = list(literal_values(spec))
    shown = {value for name, value in values if name in REPORTED}
    hidden = [Hidden(name, value) for name, value in values if value not in shown]
    evidence = read_evidence(log)
    return redacted(evidence, Redactor(hidden, plan.nodes)) if hidden else evidence


def broke_off(evidence: Evidence) -> bool:
    """Only such a run can have been ended by a lost node."""
    faults = evidence.faults or any(workload.faults for workload in evidence.workloads)
    return bool(faults) or not evidence.complete


def judge_input(plan: Plan, evidence: Evidence, causes: list[Finding], run: Run) -> JudgeInput:
    notes = []
    if run.spares_gpus:
        notes.append(
            f"Only {counted(run.ranks_per_node, 'GPU')} of each node ran, and some nodes have "
            "more, so a pass makes no node fit and clears no failure."
        )
    if run.topology.stray and not plan.is_passive:
        notes.append(
            "These trays are in a clique apart from the rest of their rack, so a pass makes none "
            "fit and clears no failure. If that is meant, set target.partitions."
        )
    if run.busy_nodes:
        notes.append(f"Not tested, as in use: {counted(run.busy_nodes, 'node')}.")
    plan = plan.model_copy(update={"part_of_clique": run.part_of_clique or None})
    return JudgeInput(
        plan=plan, evidence=evidence, causes=causes, findings=run.findings, notes=notes
    )

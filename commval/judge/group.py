"""From one group's plan and evidence to its report, and from groups to the whole."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from commval.api.model import Backend, WorkloadType
from commval.api.spec import ValidationSpec
from commval.baselines.gpus import lacks_nvls
from commval.catalogue import WORKLOADS
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import Aspect, Evidence
from commval.judge.advice.reproduce import perftest, reproduce
from commval.judge.baseline_use import unmatched_baselines
from commval.judge.causes.effects import order
from commval.judge.checks.coverage import untrustworthy
from commval.judge.checks.faults import last_moments
from commval.judge.checks.passive import without_shifted_numbers
from commval.judge.commands import Command
from commval.judge.examination import Examination, examine
from commval.judge.model.fact import CaseKey, Fact, Role, given
from commval.judge.model.roster import common_gpu_model
from commval.judge.model.run import GroupRun
from commval.judge.wording import worded
from commval.report.model import (
    Finding,
    FindingKind,
    GroupReport,
    Report,
    SkippedCase,
    Verdict,
    WorkloadReport,
    worst,
)
from commval.report.versions import driver_notes


def judge_group(plan: Plan, evidence: Evidence, *, findings: Iterable[Finding] = ()) -> GroupReport:
    """Judges one group. `findings` are those that the caller already has, and are all kept."""
    known = list(findings)
    mistakes = [each for each in known if each.kind is FindingKind.SETUP_ERROR]
    plan = _without_sums_in_the_switch(plan, evidence)
    if plan.is_passive:
        evidence = without_shifted_numbers(plan, evidence)
    run = GroupRun(plan, evidence, lost_to_set_up=bool(mistakes))
    if refusal := untrustworthy(run):
        nothing = Evidence(version=plan.evidence_version)
        return judge_group(plan, nothing, findings=[*known, worded(refusal)])
    facts = [given(each).excusing(last_moments(run) if each in mistakes else ()) for each in known]
    commands = [Command(run, each) for each in plan.workloads if each.command]
    found = examine(run, [*facts, *(e for command in commands for e in command.observations())])
    return group_report(found, [each.run for command in commands for each in command.outputs])


def _without_sums_in_the_switch(plan: Plan, evidence: Evidence) -> Plan:
    """A plan is made before the GPUs are known, and so asks even an A100 for NVLS."""
    if not lacks_nvls(model := common_gpu_model(evidence.ranks)):
        return plan
    excuse = {"not_applicable": f"{model} has no NVLS"}
    workloads = [
        each.model_copy(update={"cases": [case.model_copy(update=excuse) for case in each.cases]})
        if each.type is WorkloadType.NVLS_ALLREDUCE
        else each
        for each in plan.workloads
    ]
    return plan.model_copy(update={"workloads": workloads})


def untested_group(
    name: str, backend: Backend, nodes: Iterable[str], findings: Iterable[Finding]
) -> GroupReport:
    """The report of a group that never ran. It cannot pass."""
    reasons = sorted(findings, key=order) or [
        Finding(kind=FindingKind.NOT_TESTED, message="Nothing ran.", next_step="Run it again.")
    ]
    verdict = worst(finding.kind.verdict for finding in reasons)
    return GroupReport(
        name=name, verdict=verdict, backend=backend, nodes=list(nodes), findings=reasons
    )


def build_report(
    groups: Iterable[GroupReport],
    *,
    backend: Backend,
    spec: ValidationSpec | Mapping[str, Any] | None = None,
    name: str | None = None,
    namespace: str | None = None,
) -> Report:
    reports = list(groups)
    return Report(
        name=name,
        namespace=namespace,
        verdict=worst(group.verdict for group in reports),
        backend=backend,
        drill=any(group.drill for group in reports),
        spec=None if spec is None else _without_env_values(spec),
        groups=reports,
        notes=driver_notes(reports),
    )


def _without_env_values(spec: ValidationSpec | Mapping[str, Any]) -> dict[str, Any]:
    """Reports get attached to tickets, and a variable may hold a secret."""
    if isinstance(spec, ValidationSpec):
        spec = spec.model_dump(mode="json", exclude_none=True)
    return {name: _names_only(name, value) for name, value in spec.items()}


def _names_only(name: str, value: Any) -> Any:
    """Cuts every `env` list down to its names, also those of an overlay's containers."""
    if isinstance(value, Mapping):
        return {key: _names_only(key, each) for key, each in value.items()}
    if isinstance(value, list) and name == "env":
        return [{"name": each.get("name")} for each in value if isinstance(each, Mapping)]
    return [_names_only("", each) for each in value] if isinstance(value, list) else value


def group_report(found: Examination, of_commands: Sequence[GroupRun] = ()) -> GroupReport:
    """Gives the verdicts, and has the causes worded."""
    run, plan, evidence = found.run, found.run.plan, found.run.evidence
    drill = any(info.drill for info in evidence.ranks)
    verdicts = dict.fromkeys(found.untested, Verdict.INCONCLUSIVE)
    verdicts |= {k: e.verdict for k, e in found.measurements.items() if k not in found.untested}
    for cause in found.causes:
        for key in cause.cases:
            verdicts[key] = worst([verdicts.get(key, Verdict.PASSED), cause.kind.verdict])
    for key, measurement in found.measurements.items():
        measurement.verdict = verdicts.get(key, Verdict.PASSED)
    workloads = [_workload(found, each, verdicts) for each in plan.workloads]
    findings = sorted((_finding(found, cause, drill) for cause in found.causes), key=order)
    return GroupReport(
        name=plan.group,
        verdict=worst(
            [Verdict.PASSED]
            + [finding.kind.verdict for finding in findings]
            + [workload.verdict for workload in workloads if workload.applies]
        ),
        backend=plan.backend,
        drill=drill,
        one_clique=plan.one_clique,
        share_gpu=plan.share_gpu,
        passive=plan.is_passive or None,
        nodes=plan.nodes,
        workloads=workloads,
        findings=findings,
        notes=sorted(found.notes),
        unmatched_baselines=unmatched_baselines(run, of_commands),
        ranks=evidence.ranks,
        health_before=evidence.health_before,
        health_after=evidence.health_after,
        isolation=evidence.isolation,
        started_at=evidence.started_at,
        ended_at=evidence.ended_at,
    )


def _finding(found: Examination, cause: Fact, drill: bool) -> Finding:
    run, blames = found.run, cause.fails and cause.role is not Role.GIVEN
    if blames and (drill or not run.on_gpus):
        cause = cause.remark("drill" if drill else "rehearsal")
    finding, indexes = worded(cause, run.evidence.pods), cause.workloads
    showed = (workload for index, workload in run.types.items() if index in indexes)
    finding.workloads = list(dict.fromkeys([*finding.workloads, *showed]))
    if blames and run.on_gpus and run.shows(Aspect.HOST_NAMES) and not finding.reproduce:
        if finding.workloads and all(WORKLOADS[each].needs_nics for each in finding.workloads):
            finding.reproduce = perftest(finding.suspects, run.plan.nodes)
        else:
            shown = [each for key, each in found.measurements.items() if key in cause.cases]
            nodes = [cause.alone_on] if cause.alone_on else run.plan.nodes
            finding.reproduce = reproduce(finding, shown, nodes, run.plan.ranks_per_node)
    return finding


def _workload(
    found: Examination, plan: WorkloadPlan, verdicts: dict[CaseKey, Verdict]
) -> WorkloadReport:
    run, measurements = found.run, found.measurements
    entries = [entry for entry in run.evidence.workloads if entry.index == plan.index]
    own = [verdict for (index, _), verdict in verdicts.items() if index == plan.index]
    has_work = not plan.cases or any(case.not_applicable is None for case in plan.cases)
    return WorkloadReport(
        type=plan.type,
        name=plan.command.name if plan.command else None,
        library=plan.library,
        verdict=worst([Verdict.PASSED if has_work else Verdict.INCONCLUSIVE, *own]),
        measurements=[each for (index, _), each in measurements.items() if index == plan.index],
        not_applicable=[
            SkippedCase(case=case.name, reason=case.not_applicable)
            for case in plan.cases
            if case.not_applicable is not None
        ],
        not_tested=[
            SkippedCase(case=name or plan.type, reason="; ".join(sorted(reasons)))
            for name in [None, *(case.name for case in plan.cases)]
            if (reasons := found.untested.get((plan.index, name)))
        ],
        rounds=max((entry.round for entry in entries), default=0) + 1,
        started_at=next((entry.started_at for entry in entries if entry.started_at), None),
        ended_at=next((entry.ended_at for entry in reversed(entries) if entry.ended_at), None),
    )

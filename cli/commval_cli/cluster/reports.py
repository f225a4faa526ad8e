"""Loads a validation's whole report from the cluster, with the user's own credentials."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from commval.errors import InputError
from commval.judge import build_report, untested_group
from commval.loading.problems import did_you_mean
from commval.report.model import (
    EarlierFailure,
    Finding,
    FindingKind,
    GroupReport,
    Report,
    SkippedGroup,
    Verdict,
    worst,
)
from commval.words import counted, some
from commval_cli.cluster.installation import Operator, readable_records
from commval_cli.cluster.schedulable import add_schedulable
from commval_operator.kube.client import Client, Json, tolerating
from commval_operator.kube.kinds import CONFIG_MAPS, VALIDATIONS
from commval_operator.kube.parsing import parse_validation
from commval_operator.kube.storage import StoredGroup, StoredRoster, parse_config_map
from commval_operator.model import names, stored
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import Result, StoredReport, from_binary
from commval_operator.model.wording import unreadable
from commval_operator.policy.health.fleet import FleetHealth


def find_validation(client: Client, namespace: str, name: str) -> Validation:
    """The one of this name, or the newest run of the schedule of this name."""
    if name and (item := client.get(VALIDATIONS, namespace, name)):
        return parse_validation(item)
    if not client.serves(VALIDATIONS, namespace):
        raise InputError("the cluster has no CommValidation CRD; install commval's chart")
    others = list(client.items(VALIDATIONS, namespace))
    scheduled = [v for v in map(parse_validation, others) if v.schedule == name]
    if scheduled:
        return max(scheduled, key=lambda validation: validation.meta.created_at)
    hint = did_you_mean(name, (other["metadata"]["name"] for other in others))
    with tolerating(403):  # Where `kubectl apply` put it may not be where the operator looks.
        if name and client.get(VALIDATIONS, own := client.default_namespace, name):
            hint = f"; there is one in {own}, so pass -n {own}"
    raise InputError(f"no validation named {name} in namespace {namespace}{hint}")


def load_report(client: Client, operator: Operator, validation: Validation) -> Report:
    """A group that has not ended is Inconclusive, so an unfinished validation never passes."""
    return report_from(config_maps_of(client, validation), client, operator, validation)


def config_maps_of(client: Client, validation: Validation) -> Iterable[Json]:
    selector = f"{names.VALIDATION_UID_LABEL}={validation.meta.uid},{names.STORES_LABEL}"
    return client.items(CONFIG_MAPS, validation.meta.namespace, labels=selector)


def report_from(
    config_maps: Iterable[Json], client: Client, operator: Operator, validation: Validation
) -> Report:
    validation = replace(validation, spec=operator.with_defaults(validation.spec))
    members: dict[str, list[str]] = {}
    results: dict[str, Result] = {}
    reports: dict[str, GroupReport] = {}
    for item in config_maps:
        match parse_config_map(item):
            case StoredRoster(roster=roster):
                members = {group.name: group.nodes for group in roster.groups}
            case StoredGroup(name=name, result=Result() as result):
                results[name] = result
                if result.verdict:
                    reports[name] = _stored_report(item, result)
    report = _of_groups(validation, operator, members, results, reports)
    left_out = {
        node: name
        for name in sorted(members.keys() & results.keys())
        for node in members[name]
        if node not in results[name].nodes
    }
    # Until a result is committed, nobody knows which of its nodes it takes out.
    failed = [
        (result, members.get(name, []))
        for name, result in results.items()
        if result.verdict is Verdict.FAILED and result.settled
    ]
    if left_out or failed:  # A fleet's records are large.
        health = FleetHealth(readable_records(client, operator), {}, operator.namespaces)
        report.standing_failures = list(_standing_failures(validation, left_out, health))
        add_schedulable(report, client, operator, validation.meta, failed, health)
    return report


def _of_groups(
    validation: Validation,
    operator: Operator,
    members: Mapping[str, list[str]],
    results: Mapping[str, Result],
    reports: dict[str, GroupReport],
) -> Report:
    status, backend = validation.status, validation.spec.backend
    running = None if status.phase.is_final else True

    def absent(name: str, nodes: list[str], group: str | None) -> GroupReport:
        report = untested_group(name, backend, nodes, _why_absent(validation, operator, group))
        return report.model_copy(update={"running": running})

    for name in members.keys() - results.keys():
        reports[name] = absent(name, members[name], name)
    if not reports or not members:
        reports[""] = absent(validation.meta.name, [], None)
    report = build_report(
        sorted(reports.values(), key=lambda group: (-group.verdict.severity, group.name)),
        backend=backend,
        spec=None if validation.problem else validation.spec,
        name=validation.meta.name,
        namespace=validation.meta.namespace,
    )
    report.skipped = [
        _skipped(result, members.get(name, []))
        for name, result in sorted(results.items())
        if result.verdict is None
    ]
    if running:
        report.running, report.verdict = True, worst([report.verdict, Verdict.INCONCLUSIVE])
        if not operator.is_absent:
            report.notes.append("The validation has not ended. --wait waits for it.")
    if validation.spec.target.only_idle and (coverage := status.coverage) and coverage.busy_nodes:
        were = "was" if coverage.busy_nodes == 1 else "were"
        report.notes.append(
            f"Only idle nodes were tested: {coverage.tested_nodes} of {coverage.selected_nodes}. "
            f"The verdict says nothing about the {coverage.busy_nodes} that {were} in use."
        )
    return report


def _skipped(result: Result, nodes: list[str]) -> SkippedGroup:
    reason = f"Too few were idle, with {result.busy_nodes} of {counted(len(nodes), 'node')} in use."
    return SkippedGroup(name=result.group, nodes=nodes, reason=reason)


def _standing_failures(
    validation: Validation, left_out: Mapping[str, str], health: FleetHealth
) -> Iterable[EarlierFailure]:
    for node, group in left_out.items():
        for failure in health.failures_of(node):
            # What this run found is among its findings.
            if (failure.namespace, failure.validation) != (
                validation.meta.namespace,
                validation.meta.name,
            ):
                shown = failure.model_dump(include={"gpu", "nic", "kind", "found_at", "validation"})
                yield EarlierFailure(group=group, node=node, **shown)


def _stored_report(item: Json, result: Result) -> GroupReport:
    """The report as it was stored. Where the result knows more, the result has the last word."""
    known = [finding.as_finding() for finding in result.findings]
    try:
        report = from_binary(StoredReport, item["binaryData"][stored.REPORT_KEY]).report
    except (KeyError, ValueError):
        damaged = unreadable("report", item["metadata"]["name"])
        findings = known if damaged in known else [*known, damaged]
        report = untested_group(result.group, result.backend, result.nodes, findings)
        return report.model_copy(update={"drill": result.drill})
    if result.verdict is not report.verdict:
        report = report.model_copy(update={"verdict": result.verdict, "findings": known})
    report.notes += node_notes(result)
    return report


def node_notes(result: Result) -> list[str]:
    return [f"{note}." for note in result.node_actions]


def _why_absent(validation: Validation, operator: Operator, group: str | None) -> list[Finding]:
    status = validation.status
    if known := [finding for finding in status.findings if finding.group == group]:
        return [
            Finding(**finding.model_dump(by_alias=False, exclude={"group"})) for finding in known
        ]
    if not status.phase.is_final and operator.is_absent:
        message = f"No operator serves namespace {operator.namespace}, so it will not run."
        next_step = (
            f"Apply it in {some(operator.others, last=' or ')}, or add {operator.namespace} to the "
            "chart's watchNamespaces."
        )
    elif not status.phase.is_final:
        entry = next((each for each in status.groups if each.name == group), None)
        state = f"{entry.phase}: {entry.message}" if entry and entry.message else status.message
        message = f"It has not ended. {state or 'The operator has not picked it up.'}"
        next_step = "Wait with --wait. If nothing moves, run `commval doctor`."
    elif group is None and status.counts and status.counts.skipped:
        message, next_step = f"Nothing was tested. {status.message}", "Run it when nodes are idle."
    else:
        message, next_step = "Its stored report was deleted.", "Run it again."
    return [Finding(kind=FindingKind.NOT_TESTED, message=message, next_step=next_step)]

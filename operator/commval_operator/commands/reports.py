"""Loads a validation's whole report from the cluster, with the user's own credentials."""

import time
from collections.abc import Callable, Iterator

from commval.errors import InputError
from commval.judge import build_report, untested_group
from commval.loading.problems import did_you_mean
from commval.report.model import Finding, FindingKind, GroupReport, Report, Verdict, worst
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import CONFIG_MAPS, VALIDATIONS
from commval_operator.kube.parsing import parse_validation
from commval_operator.kube.storage import StoredGroup, StoredRoster, parse_config_map
from commval_operator.model import names, stored
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import Result, StoredReport, from_binary
from commval_operator.model.wording import unreadable

_POLL_SECONDS = 1
_OUTAGE_SECONDS = 120


def load_report(
    name: str,
    namespace: str | None = None,
    *,
    wait: bool = False,
    context: str | None = None,
    kubeconfig: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """A group that has not ended is Inconclusive, so an unfinished validation never passes."""
    client = Client.from_kubeconfig(kubeconfig, context)
    namespace = namespace or client.default_namespace
    try:
        validation = _find(client, namespace, name)
        if wait:
            validation = _await_end(client, validation, progress or (lambda _: None))
        selector = f"{names.VALIDATION_UID_LABEL}={validation.meta.uid},{names.STORES_LABEL}"
        return _assemble(validation, client.items(CONFIG_MAPS, namespace, labels=selector))
    except ApiError as error:
        raise InputError(str(error)) from None


def _find(client: Client, namespace: str, name: str) -> Validation:
    if name and (item := client.get(VALIDATIONS, namespace, name)):
        return parse_validation(item)
    if not client.serves(VALIDATIONS, namespace):
        raise InputError("the cluster has no CommValidation CRD; install commval's chart")
    others = list(client.items(VALIDATIONS, namespace))
    scheduled = [v for v in map(parse_validation, others) if v.schedule == name]
    if scheduled:
        return max(scheduled, key=lambda validation: validation.meta.created_at)
    hint = did_you_mean(name, (other["metadata"]["name"] for other in others))
    raise InputError(f"no validation named {name} in namespace {namespace}{hint}")


def _await_end(client: Client, validation: Validation, say: Callable[[str], None]) -> Validation:
    meta, said, heard_at = validation.meta, None, time.monotonic()
    while not validation.status.phase.is_final:
        line = validation.status.message or "Waiting for the operator to pick it up."
        if line != said:
            say(said := line)
        time.sleep(_POLL_SECONDS)
        try:
            item = client.get(VALIDATIONS, meta.namespace, meta.name)
        except ApiError:
            if time.monotonic() - heard_at > _OUTAGE_SECONDS:
                raise
            continue
        if item is None or item["metadata"]["uid"] != meta.uid:
            raise InputError(f"validation {meta} was deleted before its report was read")
        validation, heard_at = parse_validation(item), time.monotonic()
    return validation


def _assemble(validation: Validation, config_maps: Iterator[Json]) -> Report:
    status, backend = validation.status, validation.spec.backend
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
    for name in members.keys() - results.keys():
        reports[name] = untested_group(name, backend, members[name], _why_absent(validation, name))
    if not reports or not members:
        nodes = [node for nodes in members.values() for node in nodes]
        name = validation.meta.name
        reports[""] = untested_group(name, backend, nodes, _why_absent(validation, None))
    report = build_report(
        sorted(reports.values(), key=lambda group: (-group.verdict.severity, group.name)),
        backend=backend,
        spec=None if validation.problem else validation.spec,
        name=validation.meta.name,
        namespace=validation.meta.namespace,
    )
    if not status.phase.is_final:
        report.verdict = worst([report.verdict, Verdict.INCONCLUSIVE])
        report.notes.append("The validation has not ended. --wait waits for it.")
    if validation.spec.target.only_idle and (coverage := status.coverage):
        report.notes.append(
            f"Only idle nodes were tested: {coverage.tested_nodes} of {coverage.selected_nodes}. "
            f"The verdict says nothing about the {coverage.busy_nodes} that were in use."
        )
    return report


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
    report.notes += [f"{note}." for note in result.node_actions]
    return report


def _why_absent(validation: Validation, group: str | None) -> list[Finding]:
    status = validation.status
    if known := [finding for finding in status.findings if finding.group == group]:
        return [
            Finding(**finding.model_dump(by_alias=False, exclude={"group"})) for finding in known
        ]
    if not status.phase.is_final:
        entry = next((each for each in status.groups if each.name == group), None)
        state = f"{entry.phase}: {entry.message}" if entry and entry.message else status.message
        message = f"It has not ended. {state or 'The operator has not picked it up.'}"
        next_step = "Wait with --wait. If nothing moves, run `commval doctor`."
    elif group is None and status.counts and status.counts.skipped:
        message, next_step = f"Nothing was tested. {status.message}", "Run it when nodes are idle."
    else:
        message, next_step = "Its stored report was deleted.", "Run it again."
    return [Finding(kind=FindingKind.NOT_TESTED, message=message, next_step=next_step)]

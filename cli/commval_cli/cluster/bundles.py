"""Loads a validation's report together with the evidence of the groups that did not pass."""

from collections.abc import Collection

from commval.bundle.model import Bundle, BundledGroup
from commval.report.excerpt import excerpt
from commval.report.model import GroupReport, Verdict
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.reports import config_maps_of, node_notes, report_from
from commval_operator.kube.client import Client, Json
from commval_operator.kube.storage import StoredGroup, parse_config_map
from commval_operator.model import stored
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import Result, StoredEvidence


def load_bundle(
    client: Client,
    operator: Operator,
    validation: Validation,
    groups: Collection[str] = (),
    nodes: Collection[str] = (),
) -> Bundle:
    """Of these groups and those of these nodes, if any are named."""
    # One listing, so that the evidence is that of the verdicts which are shown.
    config_maps = list(config_maps_of(client, validation))
    whole = report_from(config_maps, client, operator, validation)
    shown = excerpt(whole, groups, nodes) if groups or nodes else whole
    ended: dict[str, tuple[Result, Json]] = {}
    for item in config_maps:
        if isinstance(entry := parse_config_map(item), StoredGroup) and entry.result:
            ended[entry.name] = entry.result, item
    wanted = {group.name for group in shown.groups if group.verdict is not Verdict.PASSED}
    bundled = [
        _with_evidence(group, *ended[group.name])
        if group.name in ended
        else BundledGroup.of(group, None)
        for group in whole.groups
        if group.name in wanted
    ]
    replayed = {group.name for group in bundled if group.input}
    peers = [r.speed for name, (r, _) in ended.items() if r.speed and name not in replayed]
    compared = any(result.compared for result, _ in ended.values())
    return Bundle(shown, bundled, peers if compared else None, len(whole.groups) - len(bundled))


def _with_evidence(report: GroupReport, result: Result, item: Json) -> BundledGroup:
    given, lost = None, None
    if packed := item.get("binaryData", {}).get(stored.EVIDENCE_KEY):
        try:
            # An unknown field is not ignored here: it may be the fact that failed the group.
            given = StoredEvidence.model_validate_json(stored.unpacked(packed)).input
            given.notes += node_notes(result)
        except ValueError:
            name = item["metadata"]["name"]
            lost = f"ConfigMap {name} is damaged, or a newer commval than this one wrote it"
    elif why := item["data"].get(stored.NO_EVIDENCE_KEY):
        lost = f"the operator could not keep it, as {why}"
    elif report.passive:
        lost = "a schedule's passive readings keep none; `commval start --profile passive` does"
    elif result.workloads:
        lost = "it was judged by an older release of the operator, which kept none"
    return BundledGroup.of(report, given, lost)

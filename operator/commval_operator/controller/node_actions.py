"""Puts quarantine marks on nodes and takes them off, leaving everybody else's as they are."""

import threading

from commval.api.spec import FailureAction
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import NODES
from commval_operator.kube.parsing import parse_node
from commval_operator.model import names
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import NodeRecord, Quarantine, Result, to_text
from commval_operator.model.taints import QUARANTINE_TAINT
from commval_operator.policy.results.quarantine import NodeChanges, named_suspects, node_changes
from commval_operator.settings import Settings

_FLEET_CAP = threading.Lock()
"""Counting and marking must be one step, or two groups could both take the last place."""


def act_on_nodes(
    client: Client,
    validation: Validation,
    result: Result,
    records: dict[str, NodeRecord],
    settings: Settings,
) -> NodeChanges:
    meta, on_failure = validation.meta, validation.spec.on_failure
    if not settings.node_actions:
        return node_changes(result, meta, on_failure, records, {}, settings)
    suspects = [] if on_failure.action is FailureAction.NONE else named_suspects(result, meta)
    # The API server goes through every node to answer, which each group of a fleet cannot ask.
    if not (suspects or result.topology.any_in_quarantine):
        return NodeChanges()
    members = validation.members_of(result.group)
    with _FLEET_CAP:
        held = client.items(NODES, labels=names.QUARANTINE_KEY)
        items = {item["metadata"]["name"]: item for item in held}
        for name in suspects:
            if name not in items and (item := client.get(NODES, None, name)):
                items[name] = item
        nodes = {name: parse_node(item) for name, item in items.items()}
        changes = node_changes(result, meta, on_failure, records, nodes, settings, members)
        for name, mark in changes.marks.items():
            client.patch(NODES, None, name, node_patch(items[name], nodes[name].quarantine, mark))
    return changes


def node_patch(node: Json, old: Quarantine | None, new: Quarantine | None) -> Json:
    """Taints are one list, so the patch holds only if the node is still as it was read."""
    spec: Json = {}
    was, now = old or Quarantine(), new or Quarantine()
    if was.tainted or now.tainted:
        taints = node.get("spec", {}).get("taints") or []
        spec["taints"] = [taint for taint in taints if taint["key"] != names.QUARANTINE_KEY]
        if now.tainted:
            spec["taints"].append(QUARANTINE_TAINT._asdict())
    if was.cordoned or now.cordoned:
        spec["unschedulable"] = now.cordoned or None
    return {
        "metadata": {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {names.QUARANTINE_KEY: "true" if new else None},
            "annotations": {names.QUARANTINE_ANNOTATION: to_text(new) if new else None},
        },
        "spec": spec,
    }

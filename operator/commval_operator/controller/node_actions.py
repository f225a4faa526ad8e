"""Changes nodes, each as the API server has it at that moment."""

import logging
import threading
from datetime import datetime

from commval.api.spec import FailureAction
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import NODES
from commval_operator.kube.marks import marks_patch, set_condition
from commval_operator.kube.parsing import parse_node
from commval_operator.model import names
from commval_operator.model.actions import MarkNode, SetNodeCondition
from commval_operator.model.snapshot import Node, Validation
from commval_operator.model.stored import NodeRecord, Result
from commval_operator.policy.results.quarantine import NodeChanges, named_suspects, node_changes
from commval_operator.settings import Settings

_log = logging.getLogger(__name__)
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
            patch = marks_patch(items[name], mark, nodes[name].hold, nodes[name].is_held)
            client.patch(NODES, None, name, patch)
    return changes


def update_node(
    client: Client, seen: Node, action: MarkNode | SetNodeCondition, now: datetime
) -> Json | None:
    """Returns the node as it is now. One that has changed gets no mark: the next pass decides."""
    if isinstance(action, SetNodeCondition):
        return set_condition(client, seen, action.condition, now)
    item = client.get(NODES, None, seen.name)
    if item is None or parse_node(item) != (seen.bare or seen):
        return item
    patch = marks_patch(item, action.quarantine, action.hold, action.held)
    item = client.patch(NODES, None, seen.name, patch)
    if action.quarantine != seen.quarantine:
        _log.info("node %s is new, and has its quarantine back", seen.name)
    if action.held != seen.is_held:
        _log.info("node %s is %s", seen.name, "held" if action.held else "no longer held")
    return item

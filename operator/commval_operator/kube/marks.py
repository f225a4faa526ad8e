"""Patches that put commval's marks on a node and take them off, and leave all others alone."""

from datetime import datetime

from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import NODES
from commval_operator.kube.parsing import parse_node
from commval_operator.model import names
from commval_operator.model.actions import MarkNode
from commval_operator.model.records import Quarantine
from commval_operator.model.snapshot import Node, NodeCondition
from commval_operator.model.stored import to_text
from commval_operator.model.taints import HOLD_TAINT, QUARANTINE_TAINT, Taint


def marks_patch(node: Json, marks: MarkNode) -> Json:
    """Taints are one list, so the patch holds only if the node is still as it was read."""
    old, taints = parse_node(node), node.get("spec", {}).get("taints") or []
    quarantine, labels = marks.quarantine, {}
    annotations = {names.HOLD_ANNOTATION: to_text(marks.hold) if marks.hold else None}
    spec: Json = {}
    if quarantine or old.quarantine:
        labels[names.QUARANTINE_KEY] = "true" if quarantine else None
        annotations[names.QUARANTINE_ANNOTATION] = to_text(quarantine) if quarantine else None
        was, now = old.quarantine or Quarantine(), quarantine or Quarantine()
        if was.tainted or now.tainted:
            taints = spec["taints"] = _with(taints, QUARANTINE_TAINT, now.tainted)
        if was.cordoned or now.cordoned:
            spec["unschedulable"] = now.cordoned or None
    if marks.held != old.is_held:
        spec["taints"] = _with(taints, HOLD_TAINT, marks.held)
    version = node["metadata"]["resourceVersion"]
    metadata = {"resourceVersion": version, "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def mark_node(client: Client, seen: Node, marks: MarkNode) -> None:
    """A node that has changed since it was seen gets no mark: the next pass decides."""

    def state(node: Node) -> object:
        return node.machine, node.quarantine, node.hold, node.is_held, node.cordoned

    item = client.get(NODES, None, seen.name)
    if item and state(parse_node(item)) == state(seen.bare or seen):
        client.patch(NODES, None, seen.name, marks_patch(item, marks))
    else:
        client.on_write(NODES, None, seen.name, item)


def _with(taints: list[Json], taint: Taint, wanted: bool) -> list[Json]:
    return [each for each in taints if each["key"] != taint.key] + [taint._asdict()] * wanted


def set_condition(client: Client, node: Node, condition: NodeCondition, now: datetime) -> None:
    """Conditions merge by type, so the kubelet's are safe. The next pass mends a late one."""
    stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    entry = {"type": names.VALIDATED_CONDITION, **condition._asdict(), "lastHeartbeatTime": stamp}
    if node.condition is None or node.condition.status != condition.status:
        entry["lastTransitionTime"] = stamp
    # With the UID, a new object of the same name is not told that it has passed.
    changes = {"metadata": {"uid": node.machine.uid}, "status": {"conditions": [entry]}}
    client.patch(NODES, None, node.name, changes, "status", strategic=True)


def remove_condition(client: Client, node: Node) -> None:
    entry = {"type": names.VALIDATED_CONDITION, "$patch": "delete"}
    client.patch(
        NODES, None, node.name, {"status": {"conditions": [entry]}}, "status", strategic=True
    )

"""Patches that put commval's marks on a node and take them off, and leave all others alone."""

from collections.abc import Mapping
from datetime import datetime

from commval.api.gate import is_hold_key
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import NODES
from commval_operator.kube.parsing import parse_node
from commval_operator.model import names
from commval_operator.model.actions import MarkNode
from commval_operator.model.records import Quarantine
from commval_operator.model.snapshot import Node, NodeCondition
from commval_operator.model.stored import to_text
from commval_operator.model.taints import HOLD_TAINT, QUARANTINE_TAINT, Taint
from commval_operator.settings import Settings


def marks_patch(node: Json, marks: MarkNode, settings: Settings | None = None) -> Json:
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
    value = HOLD_TAINT.value if marks.held else marks.reservation
    is_same = (marks.held, marks.reservation) == (old.is_held, old.reservation)
    if not is_same or (settings and old.is_marked_unlike(settings)):
        key = settings.hold_taint_key if settings else HOLD_TAINT.key
        ours = [Taint(key, value, HOLD_TAINT.effect)._asdict()] if value else []
        spec["taints"] = [each for each in taints if not is_hold_key(each["key"])] + ours
    if settings or not value:
        wanted = settings.hold_annotations if settings and value else {}
        annotations |= _for_autoscalers(node["metadata"].get("annotations", {}), wanted)
    version = node["metadata"]["resourceVersion"]
    metadata = {"resourceVersion": version, "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def _for_autoscalers(present: Json, wanted: Mapping[str, str]) -> dict[str, str | None]:
    """The changes that leave a node with these annotations. One that it had before stays."""
    added = present.get(names.ADDED_ANNOTATION, "").split()
    new = {key: value for key, value in wanted.items() if key in added or key not in present}
    return {
        **dict.fromkeys(added),
        **new,
        names.ADDED_ANNOTATION: " ".join(new) if wanted else None,
    }


def mark_node(
    client: Client, seen: Node, marks: MarkNode, settings: Settings | None = None
) -> None:
    """A node that has changed since it was seen gets no mark: the next pass decides."""

    def state(node: Node) -> object:
        return node.machine, MarkNode.of(node), node.cordoned

    item = client.get(NODES, None, seen.name)
    if item and state(parse_node(item)) == state(seen.bare or seen):
        client.patch(NODES, None, seen.name, marks_patch(item, marks, settings))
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

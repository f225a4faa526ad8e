"""Patches that put commval's marks on a node and take them off, and leave all others alone."""

from datetime import datetime

from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import NODES
from commval_operator.kube.parsing import parse_node
from commval_operator.model import names
from commval_operator.model.holds import Hold
from commval_operator.model.snapshot import NodeCondition
from commval_operator.model.stored import Quarantine, to_text
from commval_operator.model.taints import HOLD_TAINT, QUARANTINE_TAINT, Taint


def marks_patch(node: Json, quarantine: Quarantine | None, hold: Hold | None, held: bool) -> Json:
    """Taints are one list, so the patch holds only if the node is still as it was read."""
    old, taints = parse_node(node), node.get("spec", {}).get("taints") or []
    labels: Json = {}
    annotations: Json = {names.HOLD_ANNOTATION: to_text(hold) if hold else None}
    spec: Json = {}
    if quarantine != old.quarantine:
        labels[names.QUARANTINE_KEY] = "true" if quarantine else None
        annotations[names.QUARANTINE_ANNOTATION] = to_text(quarantine) if quarantine else None
        was, now = old.quarantine or Quarantine(), quarantine or Quarantine()
        if was.tainted or now.tainted:
            taints = spec["taints"] = _with(taints, QUARANTINE_TAINT, now.tainted)
        if was.cordoned or now.cordoned:
            spec["unschedulable"] = now.cordoned or None
    if held != old.is_held:
        spec["taints"] = _with(taints, HOLD_TAINT, held)
    version = node["metadata"]["resourceVersion"]
    metadata = {"resourceVersion": version, "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def _with(taints: list[Json], taint: Taint, wanted: bool) -> list[Json]:
    return [each for each in taints if each["key"] != taint.key] + [taint._asdict()] * wanted


def set_condition(client: Client, node: Json, condition: NodeCondition, now: datetime) -> None:
    old, stamp = parse_node(node).condition, now.strftime("%Y-%m-%dT%H:%M:%SZ")
    entry = {"type": names.VALIDATED_CONDITION, **condition._asdict(), "lastHeartbeatTime": stamp}
    if old is None or old.status != condition.status:
        entry["lastTransitionTime"] = stamp
    version = {"resourceVersion": node["metadata"]["resourceVersion"]}
    changes = {"metadata": version, "status": {"conditions": [entry]}}
    client.patch(NODES, None, node["metadata"]["name"], changes, "status", strategic=True)

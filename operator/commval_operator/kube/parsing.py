"""From the API's JSON to the snapshot's small objects. Only what a policy asks about is kept."""

import json
import re
import sys
from datetime import datetime
from typing import TypeVar

from commval.api.gate import GateStatus
from commval.api.spec import ValidationSpec
from commval.api.status import ScheduleStatus, ValidationStatus
from commval.errors import InputError
from commval.loading.loader import (
    GATE_KIND,
    SCHEDULE_KIND,
    parse_gate_spec,
    parse_schedule_spec,
    parse_spec,
)
from commval_operator.kube.client import Json
from commval_operator.model import names
from commval_operator.model.holds import Hold, Machine
from commval_operator.model.records import Quarantine
from commval_operator.model.snapshot import (
    NEVER,
    Domain,
    Gate,
    Job,
    Meta,
    Node,
    NodeCondition,
    Pod,
    Schedule,
    Validation,
    WarningEvent,
)
from commval_operator.model.stored import from_text
from commval_operator.model.taints import Taint

_PROVIDER_CHARACTERS = len("azure://")
_StatusT = TypeVar("_StatusT", ValidationStatus, ScheduleStatus, GateStatus)
_MarkT = TypeVar("_MarkT", Quarantine, Hold)
_QUOTE_A_CONTAINER = (
    "FailedPostStartHook",
    "FailedPreStopHook",
    "PostStartHookError",
    "ProbeWarning",
    "Unhealthy",
)
_ABOUT_A_VARIABLE = re.compile("(environment variable|setenv).*", re.DOTALL)
_EVENT_SUBJECT = re.compile(r"(.*?-[0-9a-f]{10})(?:-launcher.*|-worker-\d+|-reader-\w{10})?")


def _time(text: str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return time if time.tzinfo else None


def _conditions(item: Json) -> dict[str, Json]:
    return {entry["type"]: entry for entry in item.get("status", {}).get("conditions") or []}


def _holds(conditions: dict[str, Json], kind: str) -> bool:
    return conditions.get(kind, {}).get("status") == "True"


def _count(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def _status(model: type[_StatusT], item: Json) -> _StatusT:
    try:
        return model.model_validate(item.get("status") or {}, extra="ignore")
    except ValueError:
        return model()


def parse_meta(item: Json) -> Meta:
    metadata = item["metadata"]
    return Meta(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        created_at=datetime.fromisoformat(metadata["creationTimestamp"]),
        version=metadata["resourceVersion"],
        generation=metadata.get("generation", 1),
        deleting_since=_time(metadata.get("deletionTimestamp")),
        finalizers=tuple(metadata.get("finalizers") or ()),
    )


def parse_validation(item: Json) -> Validation:
    meta, metadata = parse_meta(item), item["metadata"]
    try:
        spec, problem = parse_spec(item.get("spec")), None
    except InputError as error:
        ttl = (item.get("spec") or {}).get("ttlSecondsAfterFinished")
        spec, problem = ValidationSpec(ttl_seconds_after_finished=ttl), str(error)
    status = _status(ValidationStatus, item)
    kept = _former_owners(metadata)
    owners = metadata.get("ownerReferences") or kept
    schedule: Json = next((owner for owner in owners if owner["kind"] == SCHEDULE_KIND), {})
    gate = metadata.get("labels", {}).get(names.GATE_LABEL)
    return Validation(
        meta=meta,
        spec=spec,
        status=status,
        problem=problem,
        schedule=schedule.get("name"),
        schedule_uid=schedule.get("uid"),
        gate=names.gate_key(meta.namespace, gate) if gate else None,
        gate_uid=next((owner["uid"] for owner in owners if owner["kind"] == GATE_KIND), None),
        owners=json.dumps(owners)
        if any(o["kind"] in (SCHEDULE_KIND, GATE_KIND) for o in owners)
        else None,
        disowned=owners is kept,
        scheduled_at=_time(metadata.get("annotations", {}).get(names.SCHEDULED_AT_ANNOTATION)),
    )


def _former_owners(metadata: Json) -> list[Json]:
    try:
        owners = json.loads(metadata["annotations"][names.OWNERS_ANNOTATION])
        return [owner for owner in owners if owner["kind"] and owner["name"] and owner["uid"]]
    except (LookupError, TypeError, ValueError):
        return []


def parse_schedule(item: Json) -> Schedule:
    status = _status(ScheduleStatus, item)
    try:
        return Schedule(parse_meta(item), parse_schedule_spec(item.get("spec")), status)
    except InputError as error:
        return Schedule(parse_meta(item), None, status, str(error))


def parse_gate(item: Json) -> Gate:
    status = _status(GateStatus, item)
    try:
        return Gate(parse_meta(item), parse_gate_spec(item.get("spec")), status)
    except InputError as error:
        return Gate(parse_meta(item), None, status, str(error))


def parse_node(item: Json) -> Node:
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    # A fleet's nodes have the same hundred labels, mostly with the same values.
    labels = {sys.intern(k): sys.intern(v) for k, v in metadata.get("labels", {}).items()}
    allocatable = _count(status.get("allocatable", {}).get(names.GPU_RESOURCE))
    capacity = _count(status.get("capacity", {}).get(names.GPU_RESOURCE))
    conditions = _conditions(item)
    ours = conditions.get(names.VALIDATED_CONDITION, {})
    words = (ours.get(field, "") for field in NodeCondition._fields)
    # A label without our annotation is not ours to remove.
    labelled = names.QUARANTINE_KEY in labels
    return Node(
        name=metadata["name"],
        labels=labels,
        ready=_holds(conditions, "Ready"),
        cordoned=bool(spec.get("unschedulable")),
        taints=tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in spec.get("taints") or []
        ),
        allocatable_gpus=allocatable,
        installed_gpus=_count(labels.get(names.GPU_COUNT_LABEL)) or capacity or allocatable,
        quarantine=_mark(Quarantine, metadata, names.QUARANTINE_ANNOTATION) if labelled else None,
        hold=_mark(Hold, metadata, names.HOLD_ANNOTATION),
        has_hold_annotations=names.ADDED_ANNOTATION in metadata.get("annotations", {}),
        machine=_machine(metadata, labels, status.get("nodeInfo", {})),
        created_at=_time(metadata.get("creationTimestamp")) or NEVER,
        condition=NodeCondition(*words) if ours else None,
        condition_at=_time(ours.get("lastHeartbeatTime")) or NEVER,
        provider=sys.intern(spec.get("providerID", "")[:_PROVIDER_CHARACTERS]),
        devices=_devices(status.get("allocatable", {})),
    )


def _devices(allocatable: Json) -> tuple[tuple[str, int], ...]:
    # The API server writes 1000 as 1k.
    counts = ((name, _count(n.replace("k", "000"))) for name, n in sorted(allocatable.items()))
    return tuple((sys.intern(name), count) for name, count in counts if count and "/" in name)


def _machine(metadata: Json, labels: dict[str, str], info: Json) -> Machine:
    product, count = labels.get(names.PRODUCT_LABEL), _count(labels.get(names.GPU_COUNT_LABEL))
    return Machine(
        uid=metadata.get("uid"),
        system_uuid=info.get("systemUUID") or None,
        gpus=f"{count} {product}" if product and count else None,
        driver=labels.get(names.DRIVER_LABEL) or None,
        boot_id=info.get("bootID") or None,
        clique=labels.get(names.CLIQUE_LABEL) or None,
    )


def _mark(model: type[_MarkT], metadata: Json, annotation: str) -> _MarkT | None:
    try:
        return from_text(model, metadata.get("annotations", {})[annotation])
    except (KeyError, ValueError):
        return None


def parse_pod(item: Json) -> Pod:
    metadata, status, conditions = item["metadata"], item.get("status", {}), _conditions(item)
    spec, role = item["spec"], metadata["labels"].get(names.ROLE_LABEL, "")
    # A webhook may have added sidecars.
    containers = status.get("containerStatuses") or []
    state: Json = next((c.get("state", {}) for c in containers if c["name"] == role), {})
    phase, exited = status.get("phase", "Pending"), state.get("terminated")
    cause: Json = {}
    if status.get("reason"):
        cause = status
    elif _holds(conditions, "DisruptionTarget"):
        cause = conditions["DisruptionTarget"]
    elif exited and exited.get("exitCode"):
        cause = {"reason": exited.get("reason"), "message": f"exit code {exited['exitCode']}"}
    elif "waiting" in state:
        cause = state["waiting"]
    elif not _holds(conditions, "PodScheduled"):
        cause = conditions.get("PodScheduled", {})
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        role=role,
        created_at=datetime.fromisoformat(metadata["creationTimestamp"]),
        node=spec.get("nodeName"),
        phase=phase,
        ready=_holds(conditions, "Ready"),
        deleting="deletionTimestamp" in metadata,
        started=bool(exited) or "running" in state,
        ended=bool(exited) or phase in ("Succeeded", "Failed"),
        ended_at=_time(exited.get("finishedAt")) if exited else None,
        reason=cause.get("reason") or "",
        message=_quotable(cause),
        node_selector=() if spec.get("nodeName") else tuple(spec.get("nodeSelector", {}).items()),
    )


def _quotable(cause: Json) -> str:
    """Its message, without what a container printed or has in its environment: maybe a Secret."""
    if cause.get("reason") in _QUOTE_A_CONTAINER:
        return "a hook or a probe failed"
    return _ABOUT_A_VARIABLE.sub(r"\1 (not shown)", cause.get("message") or "")


def parse_job(item: Json) -> Job:
    conditions = _conditions(item)
    failed = conditions["Failed"] if _holds(conditions, "Failed") else None
    return Job(
        deleting="deletionTimestamp" in item["metadata"],
        suspended=bool(item["spec"].get("runPolicy", {}).get("suspend")),
        noticed=bool(conditions),
        finished=bool(failed) or _holds(conditions, "Succeeded"),
        failure=f"{failed.get('reason')}: {failed.get('message')}" if failed else None,
        uid=item["metadata"]["uid"],
    )


def parse_domain(item: Json) -> Domain:
    metadata = item["metadata"]
    return Domain(
        uid=metadata["uid"],
        deleting="deletionTimestamp" in metadata,
        noticed=bool(metadata.get("finalizers") or item.get("status")),
    )


def parse_warning(event: Json) -> WarningEvent:
    times = (
        (event.get("series") or {}).get("lastObservedTime"),
        event.get("lastTimestamp"),
        event.get("eventTime"),
    )
    at = next(filter(None, map(_time, times)), NEVER)
    subject = _EVENT_SUBJECT.fullmatch(event["involvedObject"].get("name", ""))
    run = subject[1] if subject else ""
    return WarningEvent(at, event.get("reason", ""), _quotable(event), run)

"""The objects that the operator creates, as plain data."""

from datetime import datetime

from commval.api.schedule import ScheduleSpec, ValidationTemplate
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import Plan, build_plan
from commval.words import clipped
from commval_operator.kube import pods
from commval_operator.kube.client import Json
from commval_operator.kube.kinds import (
    CLAIM_TEMPLATES,
    DOMAINS,
    EVENTS,
    GATES,
    MPI_JOBS,
    PODS,
    SCHEDULES,
    VALIDATIONS,
    Kind,
)
from commval_operator.model import names
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import Meta
from commval_operator.model.stored import Run
from commval_operator.settings import Settings

_DEFAULT_SCHEDULER = "default-scheduler"
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


def plan_for(spec: ValidationSpec, group: str, run: Run) -> Plan:
    one_clique = run.reach is not Interconnect.NETWORK
    return build_plan(
        spec, group=group, nodes=run.nodes, ranks_per_node=run.ranks_per_node, one_clique=one_clique
    )


def owned_metadata(name: str, owner: Meta, kind: Kind) -> Json:
    reference = kind.body(name=owner.name, uid=owner.uid, controller=True, blockOwnerDeletion=True)
    return {"name": name, "namespace": owner.namespace, "ownerReferences": [reference]}


def child_metadata(validation: Meta, group: str) -> Json:
    name = names.run_name(validation.name, validation.uid, group)
    labels = {
        names.VALIDATION_LABEL: names.label_value(validation.name),
        names.VALIDATION_UID_LABEL: validation.uid,
        names.GROUP_LABEL: names.label_value(group),
        names.RUN_LABEL: name,
    }
    return owned_metadata(name, validation, VALIDATIONS) | {"labels": labels}


def compute_domain(validation: Meta, plan: Plan) -> Json:
    metadata = child_metadata(validation, plan.group)
    channel = {"resourceClaimTemplate": {"name": metadata["name"]}}
    # numNodes is deprecated, but older drivers need it to be right.
    return DOMAINS.body(metadata=metadata, spec={"numNodes": len(plan.nodes), "channel": channel})


def claim_template(validation: Meta, group: str, run: Run) -> Json | None:
    """For the devices that each worker gets through DRA, if any."""
    wanted: Json = {}
    if run.gpus_by_dra:
        wanted["gpus"] = {"deviceClassName": names.GPU_DRIVER, "count": run.ranks_per_node}
    if (nics := run.nics) and nics.device_class:
        wanted["nics"] = {"deviceClassName": nics.device_class, "count": nics.device_count}
        if nics.device_selector:
            wanted["nics"]["selectors"] = [{"cel": {"expression": nics.device_selector}}]
    if not wanted:
        return None
    metadata = child_metadata(validation, group)
    metadata["name"] = names.claim_template_name(metadata["name"], repr(wanted))
    requests = [{"name": name, "exactly": exactly} for name, exactly in wanted.items()]
    claim = {
        "metadata": {"labels": metadata["labels"]},
        "spec": {"devices": {"requests": requests}},
    }
    return CLAIM_TEMPLATES.body(metadata=metadata, spec=claim)


def mpi_job(
    validation: Meta, spec: ValidationSpec, run: Run, plan: Plan, settings: Settings
) -> Json:
    metadata = child_metadata(validation, plan.group)
    labels = spec.pod_labels | metadata["labels"]
    if spec.queue_name:
        metadata["labels"][names.QUEUE_LABEL] = spec.queue_name
    claims = claim_template(validation, plan.group, run)
    worker = pods.worker(
        labels, spec, run, settings, claims["metadata"]["name"] if claims else None
    )
    # Gang schedulers disagree on whether a launcher that is yet to be made counts.
    at_once = worker["spec"].get("schedulerName", _DEFAULT_SCHEDULER) != _DEFAULT_SCHEDULER
    # A job that was suspended starts its launcher at once, whatever its creation policy.
    early = at_once or bool(spec.queue_name)
    launcher = pods.launcher(labels, spec, run, settings, plan, early=early)
    gang: Json = {} if at_once else {"minAvailable": len(run.nodes)}
    if queue := worker["metadata"]["annotations"].get(_VOLCANO_QUEUE):
        gang["queue"] = queue
    job = {
        "slotsPerWorker": run.ranks_per_node,
        "mpiImplementation": "OpenMPI",
        "sshAuthMountPath": pods.SSH_KEYS_PATH,
        "launcherCreationPolicy": "AtStartup" if at_once else "WaitForWorkersReady",
        # No retry, TTL or deadline: each would delete the launcher's pod, and the evidence.
        "runPolicy": {
            "backoffLimit": 0,
            "cleanPodPolicy": "Running",
            "suspend": bool(spec.queue_name),
            "schedulingPolicy": gang,
        },
        "mpiReplicaSpecs": {
            "Launcher": {"replicas": 1, "restartPolicy": "Never", "template": launcher},
            "Worker": {"replicas": len(run.nodes), "restartPolicy": "Never", "template": worker},
        },
    }
    return MPI_JOBS.body(metadata=metadata, spec=job)


def reader_pod(
    validation: Meta, group: str, spec: ValidationSpec, run: Run, node: str, settings: Settings
) -> Json:
    metadata = child_metadata(validation, group)
    template = pods.reader(metadata["labels"], spec, run, node, settings)
    metadata |= template["metadata"] | {"name": names.reader_name(metadata["name"], node)}
    return PODS.body(metadata=metadata, spec=template["spec"])


def scheduled_spec(schedule: ScheduleSpec) -> ValidationSpec:
    spec = schedule.template.spec
    if not schedule.only_idle:
        return spec
    target = spec.target.model_copy(update={"only_idle": True, "min_nodes": schedule.min_nodes})
    return spec.model_copy(update={"target": target})


def scheduled_validation(schedule: Meta, spec: ScheduleSpec, due: datetime) -> Json:
    name = names.scheduled_name(schedule.name, int(due.timestamp()) // 60)
    metadata = owned_metadata(name, schedule, SCHEDULES) | {
        "labels": {names.SCHEDULE_LABEL: names.label_value(schedule.name)},
        "annotations": {names.SCHEDULED_AT_ANNOTATION: due.isoformat()},
    }
    return _from_template(spec.template, metadata, scheduled_spec(spec))


def gated_validation(
    gate: Meta, template: ValidationTemplate, name: str, spec: ValidationSpec
) -> Json:
    labels = {names.GATE_LABEL: names.label_value(gate.name)}
    return _from_template(template, owned_metadata(name, gate, GATES) | {"labels": labels}, spec)


def _from_template(template: ValidationTemplate, metadata: Json, spec: ValidationSpec) -> Json:
    given = pods.plain(template.metadata) if template.metadata else {}
    merged = {key: given.get(key, {}) | metadata.get(key, {}) for key in ("labels", "annotations")}
    as_given = spec.model_dump(mode="json", exclude_none=True, exclude_unset=True)
    return VALIDATIONS.body(metadata=metadata | merged, spec=as_given)


def event(about: Meta, kind: Kind, reason: str, message: str, warning: bool, now: datetime) -> Json:
    stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    return EVENTS.body(
        metadata={"generateName": "commval-", "namespace": about.namespace},
        involvedObject=kind.body(namespace=about.namespace, name=about.name, uid=about.uid),
        type="Warning" if warning else "Normal",
        reason=reason,
        message=clipped(message, 1000),
        source={"component": "commval"},
        firstTimestamp=stamp,
        lastTimestamp=stamp,
        count=1,
    )

"""The objects that the operator creates, as plain data."""

from datetime import datetime

from commval.api.model import Backend, Model
from commval.api.schedule import ScheduleSpec, ValidationTemplate
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import Plan, build_plan
from commval.evidence.framing import NODE_VARIABLE, plan_environment
from commval.judge.words import clipped
from commval_operator.kube.client import Json
from commval_operator.kube.kinds import DOMAINS, GATES, MPI_JOBS, SCHEDULES, VALIDATIONS, Kind
from commval_operator.model import names
from commval_operator.model.snapshot import Meta
from commval_operator.model.stored import Interconnect, Run
from commval_operator.model.taints import tolerations
from commval_operator.settings import Settings

_USER_ID = 1000
_SSH_PORT = 2222
_CLAIM = "compute-domain-channel"
_RANK_REQUESTS = {Backend.CUDA: (1000, 4096), Backend.CPU: (250, 768)}
"""Millicores and MiB. There is no CPU limit, as throttling would spoil the timings."""


def _plain(model: Model) -> Json:
    return model.model_dump(mode="json", exclude_none=True)


def plan_for(spec: ValidationSpec, group: str, run: Run) -> Plan:
    one_clique = run.reach is not Interconnect.NETWORK
    return build_plan(
        spec, group=group, nodes=run.nodes, ranks_per_node=run.ranks_per_node, one_clique=one_clique
    )


def owned_metadata(name: str, owner: Meta, kind: Kind) -> Json:
    reference = {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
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
    return {
        "apiVersion": DOMAINS.api_version,
        "kind": DOMAINS.name,
        "metadata": metadata,
        "spec": {
            # Deprecated, but older drivers need it to be right.
            "numNodes": len(plan.nodes),
            "channel": {"resourceClaimTemplate": {"name": metadata["name"]}},
        },
    }


def mpi_job(
    validation: Meta, spec: ValidationSpec, run: Run, plan: Plan, settings: Settings
) -> Json:
    metadata = child_metadata(validation, plan.group)
    labels = spec.pod_labels | metadata["labels"]
    if spec.queue_name:
        metadata["labels"][names.QUEUE_LABEL] = spec.queue_name
    launcher = _pod(names.LAUNCHER, labels, spec, run, settings)
    _equip_launcher(launcher["spec"], plan, spec)
    worker = _pod(names.WORKER, labels, spec, run, settings)
    worker["metadata"]["annotations"] = spec.pod_annotations
    _equip_worker(worker["spec"], metadata["name"], spec, run)
    return {
        "apiVersion": MPI_JOBS.api_version,
        "kind": MPI_JOBS.name,
        "metadata": metadata,
        "spec": {
            "slotsPerWorker": run.ranks_per_node,
            "mpiImplementation": "OpenMPI",
            "sshAuthMountPath": "/home/mpiuser/.ssh",
            "launcherCreationPolicy": "WaitForWorkersReady",
            # No retry, TTL or deadline: each would delete the launcher's pod, and the evidence.
            "runPolicy": {
                "backoffLimit": 0,
                "cleanPodPolicy": "Running",
                "suspend": bool(spec.queue_name),
            },
            "mpiReplicaSpecs": {
                "Launcher": {"replicas": 1, "restartPolicy": "Never", "template": launcher},
                "Worker": {
                    "replicas": len(run.nodes),
                    "restartPolicy": "Never",
                    "template": worker,
                },
            },
        },
    }


def _pod(role: str, labels: Json, spec: ValidationSpec, run: Run, settings: Settings) -> Json:
    """The launcher also stays on the group's nodes, which have the image and its architecture."""
    container = {
        "name": role,
        "image": spec.image or settings.workloads_image,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [],
    }
    if settings.image_pull_policy:
        container["imagePullPolicy"] = settings.image_pull_policy
    # A field selector takes one value, and terms are alternatives.
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for node in run.nodes
    ]
    secrets = [*settings.image_pull_secrets, *(secret.name for secret in spec.image_pull_secrets)]
    pod = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER_ID,
            "runAsGroup": _USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
        },
        "tolerations": [_plain(each) for each in tolerations(spec, cordoned=run.cordoned)],
        "imagePullSecrets": [{"name": name} for name in dict.fromkeys(secrets)],
        "containers": [container],
        "volumes": [],
    }
    if run.node_selector:
        # Kueue is blind to matchFields, and would pick another rack's flavor.
        pod["nodeSelector"] = dict(run.node_selector)
    # Whether a pod preempts is its priority class's to say, so onlyIdle has its own.
    priority = settings.idle_priority_class if spec.target.only_idle else spec.priority_class_name
    if priority:
        pod["priorityClassName"] = priority
    return {"metadata": {"labels": labels | {names.ROLE_LABEL: role}}, "spec": pod}


def _add_scratch(pod: Json, name: str, path: str, medium: Json) -> None:
    mounts = pod["containers"][0]["volumeMounts"]
    if all(mount.get("mountPath") != path for mount in mounts):
        mounts.append({"name": name, "mountPath": path})
        pod["volumes"].append({"name": name, "emptyDir": medium})


def _equip_launcher(pod: Json, plan: Plan, spec: ValidationSpec) -> None:
    pod["containers"][0] |= {
        "command": ["python3", "-m", "commval_workloads.supervisor"],
        "env": [{"name": name, "value": value} for name, value in plan_environment(plan).items()],
        "resources": {"requests": {"cpu": "100m", "memory": "512Mi"}},
    }
    if spec.queue_name:
        # A job that was suspended starts its launcher at once, whatever its creation policy.
        pod["containers"][0]["args"] = [f"--worker-wait={spec.timeouts.scheduling}"]
    _add_scratch(pod, "commval-tmp", "/tmp", {})


def _equip_worker(pod: Json, run_name: str, spec: ValidationSpec, run: Run) -> None:
    millicores, mebibytes = (run.ranks_per_node * each for each in _RANK_REQUESTS[spec.backend])
    ours = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
    given = _plain(spec.resources) if spec.resources else {"requests": {}, "limits": {}}
    resources = {
        # A request of ours could exceed a limit of the user's.
        "requests": {k: v for k, v in ours.items() if k not in given["limits"]} | given["requests"],
        "limits": given["limits"],
    }
    if spec.backend is Backend.CUDA:
        resources["limits"][names.GPU_RESOURCE] = run.ranks_per_node
    # Not for the launcher, which opens no GPU.
    if spec.runtime_class_name:
        pod["runtimeClassName"] = spec.runtime_class_name
    if run.compute_domain:
        resources["claims"] = [{"name": _CLAIM}]
        pod["resourceClaims"] = [{"name": _CLAIM, "resourceClaimTemplateName": run_name}]
    node_name = {"name": NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    pod["containers"][0] |= {
        "command": ["python3", "-m", "commval_workloads.worker"],
        "env": [*(_plain(each) for each in spec.env if each.name != NODE_VARIABLE), node_name],
        "resources": resources,
        "readinessProbe": {
            "tcpSocket": {"port": _SSH_PORT},
            "periodSeconds": 2,
            "failureThreshold": 10,
        },
        "volumeMounts": list(spec.volume_mounts),
    }
    pod["volumes"] += spec.volumes
    _add_scratch(pod, "commval-tmp", "/tmp", {})
    _add_scratch(pod, "commval-shm", "/dev/shm", {"medium": "Memory"})
    one_a_node = {
        "labelSelector": {
            "matchLabels": {names.RUN_LABEL: run_name, names.ROLE_LABEL: names.WORKER}
        },
        "topologyKey": "kubernetes.io/hostname",
    }
    pod["affinity"]["podAntiAffinity"] = {
        "requiredDuringSchedulingIgnoredDuringExecution": [one_a_node]
    }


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
    given = _plain(template.metadata) if template.metadata else {}
    merged = {key: given.get(key, {}) | metadata.get(key, {}) for key in ("labels", "annotations")}
    return {
        "apiVersion": VALIDATIONS.api_version,
        "kind": VALIDATIONS.name,
        "metadata": metadata | merged,
        "spec": spec.model_dump(mode="json", exclude_none=True, exclude_unset=True),
    }


def event(about: Meta, kind: Kind, reason: str, message: str, warning: bool, now: datetime) -> Json:
    stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "commval-", "namespace": about.namespace},
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": clipped(message, 1000),
        "source": {"component": "commval"},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }

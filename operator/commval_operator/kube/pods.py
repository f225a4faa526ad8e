"""The pod templates of a group's MPIJob, and of a passive reading."""

import json
import re

from commval.api.kubernetes import CHANNEL_CLAIM, DEVICES_CLAIM, EnvVar
from commval.api.model import Backend, Model, Profile
from commval.api.overlay import overlaid
from commval.api.secrets import (
    own_container,
    pod_as_given,
    secret_mounts,
    secret_sources,
    secret_variables,
)
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import Plan
from commval.evidence.framing import NODE_VARIABLE, plan_environment
from commval.evidence.redaction import SECRET_PATHS_VARIABLE, SECRET_PREFIX
from commval.evidence.variables import ADDRESS_VARIABLE, EXTEND_PREFIX
from commval_operator.kube.client import Json
from commval_operator.model import names
from commval_operator.model.stored import Nics, Run
from commval_operator.model.taints import tolerations
from commval_operator.settings import Passive, Settings

SSH_KEYS_PATH = "/home/mpiuser/.ssh"
# These are mounted after we have written the pod, by mpi-operator and by Vault's injector.
_OTHERS_SECRETS = (SSH_KEYS_PATH, "/vault/secrets")
_VAULT_PATH = "vault.hashicorp.com/secret-volume-path"
_USER_ID = 1000
_SSH_PORT = 2222
_READER_SECONDS = 180
"""The operator gives up on a reader before this. It holds when the operator is away."""
_NO_NICS = Nics(why="")
_MPI_INTERFACE = re.compile("OMPI_MCA_(btl|oob)_tcp_if_(in|ex)clude")
_RANK_REQUESTS = {Backend.CUDA: (1000, 4096), Backend.CPU: (250, 768)}
"""Millicores and MiB. There is no CPU limit, as throttling would spoil the timings."""


def plain(model: Model) -> Json:
    return model.model_dump(mode="json", exclude_none=True)


def worker(
    labels: Json, spec: ValidationSpec, run: Run, settings: Settings, devices: str | None
) -> Json:
    """`devices` names the run's ResourceClaimTemplate, if it has one."""
    template = _pod(names.WORKER, labels, spec, run, settings)
    nics = run.nics or _NO_NICS
    template["metadata"]["annotations"] = nics.annotations | spec.pod_annotations
    _equip_worker(template["spec"], labels[names.RUN_LABEL], spec, run, devices)
    template = overlaid(template, nics.overlay, names.WORKER)
    return _with_overlays(template, names.WORKER, spec)


def launcher(
    labels: Json, spec: ValidationSpec, run: Run, settings: Settings, plan: Plan, *, early: bool
) -> Json:
    """One that is `early` starts before the workers, and waits for them."""
    template = _pod(names.LAUNCHER, labels, spec, run, settings)
    hidden = [*(plan.env_names or ()), *_launcher_variables(spec)]
    _equip_launcher(template["spec"], plan.model_copy(update={"env_names": hidden}))
    template["spec"]["containers"][0]["env"] += _own_address(spec)
    if early:
        template["spec"]["containers"][0]["args"] = [f"--worker-wait={spec.timeouts.scheduling}"]
    return _with_overlays(template, names.LAUNCHER, spec)


def reader(labels: Json, spec: ValidationSpec, run: Run, node: str, settings: Settings) -> Json:
    """It sees other tenants' GPUs, so of the spec only the tolerations reach it."""
    blank = ValidationSpec(profile=Profile.PASSIVE).model_copy(
        update={"tolerations": spec.tolerations}
    )
    template = _pod(names.READER, labels, blank, run.model_copy(update={"nodes": [node]}), settings)
    pod, access = template["spec"], settings.passive or Passive()
    pod |= {"restartPolicy": "Never", "activeDeadlineSeconds": _READER_SECONDS}
    if access.runtime_class_name:
        pod["runtimeClassName"] = access.runtime_class_name
    pod["containers"][0] |= {
        "command": ["python3", "-m", "commval_workloads.reader"],
        "env": [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"},
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"},
        ],
        # It must fit on a node that a job has taken whole.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "512Mi"}},
    }
    return overlaid(template, access.pod_overlay, names.READER)


def _launcher_variables(spec: ValidationSpec) -> list[str]:
    container = own_container(pod_as_given(spec, names.LAUNCHER), names.LAUNCHER)
    return [variable["name"] for variable in container["env"]]


def _field(name: str, path: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _own_address(spec: ValidationSpec) -> list[Json]:
    """By this a pod finds its interface for MPI, unless the launcher is told which for all."""
    layers = spec.pod_overlay.layers(names.LAUNCHER) if spec.pod_overlay else []
    chosen = _MPI_INTERFACE.search(json.dumps(layers))
    return [] if chosen else [_field(ADDRESS_VARIABLE, "status.podIP")]


def _with_overlays(template: Json, role: str, spec: ValidationSpec) -> Json:
    for layer in spec.pod_overlay.layers(role) if spec.pod_overlay else ():
        template = overlaid(template, layer, role)
    _point_out_secrets(template, role)
    return template


def _point_out_secrets(template: Json, role: str) -> None:
    """The operator cannot read a Secret, so the pod gets each again under a name that marks it."""
    pod, annotations = template["spec"], template["metadata"].get("annotations") or {}
    container = own_container(pod, role)
    moved = [path for name, path in annotations.items() if name.startswith(_VAULT_PATH)]
    paths = ":".join([*_OTHERS_SECRETS, *moved, *secret_mounts(pod, container)])
    copies = [
        variable | {"name": f"{SECRET_PREFIX}{place}_{variable['name']}"}
        for place, variable in enumerate(secret_variables(container))
    ]
    container["env"] = [*container["env"], *copies, {"name": SECRET_PATHS_VARIABLE, "value": paths}]
    if sources := secret_sources(container):
        container["envFrom"] = container["envFrom"] + [
            source | {"prefix": f"{SECRET_PREFIX}{place}_{source.get('prefix') or ''}"}
            for place, source in enumerate(sources, start=len(copies))
        ]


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
    pod: Json = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
        },
        "tolerations": [plain(each) for each in tolerations(spec, cordoned=run.cordoned)],
        "imagePullSecrets": [{"name": name} for name in dict.fromkeys(secrets)],
        "containers": [container],
        "volumes": [],
    }
    if not settings.users_are_assigned:
        pod["securityContext"] |= {"runAsUser": _USER_ID, "runAsGroup": _USER_ID}
    if run.node_selector:
        # Kueue is blind to matchFields, and would pick another rack's flavor.
        pod["nodeSelector"] = dict(run.node_selector)
    # Whether a pod preempts is its priority class's to say, so the chart has one that does not.
    yields = spec.target.only_idle or spec.is_passive
    if priority := settings.idle_priority_class if yields else spec.priority_class_name:
        pod["priorityClassName"] = priority
    return {"metadata": {"labels": labels | {names.ROLE_LABEL: role}}, "spec": pod}


def _add_scratch(pod: Json, name: str, path: str, medium: Json) -> None:
    mounts = pod["containers"][0]["volumeMounts"]
    if all(mount.get("mountPath") != path for mount in mounts):
        mounts.append({"name": name, "mountPath": path})
        pod["volumes"].append({"name": name, "emptyDir": medium})


def _equip_launcher(pod: Json, plan: Plan) -> None:
    pod["containers"][0] |= {
        "command": ["python3", "-m", "commval_workloads.supervisor"],
        "env": [{"name": name, "value": value} for name, value in plan_environment(plan).items()],
        "resources": {"requests": {"cpu": "100m", "memory": "512Mi"}},
    }
    _add_scratch(pod, "commval-tmp", "/tmp", {})


def _equip_worker(
    pod: Json, run_name: str, spec: ValidationSpec, run: Run, devices: str | None
) -> None:
    millicores, mebibytes = (run.ranks_per_node * each for each in _RANK_REQUESTS[spec.backend])
    nics = run.nics or _NO_NICS
    ours = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
    given = plain(spec.resources) if spec.resources else {"requests": {}, "limits": {}}
    resources = {
        # A request of ours could exceed a limit of the user's.
        "requests": {k: v for k, v in ours.items() if k not in given["limits"]} | given["requests"],
        "limits": nics.resources | given["limits"],
    }
    if spec.backend is Backend.CUDA and not run.gpus_by_dra:
        resources["limits"][names.GPU_RESOURCE] = run.ranks_per_node
    # Not for the launcher, which opens no GPU.
    if spec.runtime_class_name:
        pod["runtimeClassName"] = spec.runtime_class_name
    templates = {CHANNEL_CLAIM: run_name if run.compute_domain else None, DEVICES_CLAIM: devices}
    claims = [{"name": k, "resourceClaimTemplateName": v} for k, v in templates.items() if v]
    if claims := claims + [plain(each) for each in spec.resource_claims]:
        resources["claims"] = [{"name": claim["name"]} for claim in claims]
        pod["resourceClaims"] = claims
    own = {each.name for each in spec.env}
    env = [*(EnvVar(name=k, value=v) for k, v in nics.env.items() if k not in own), *spec.env]
    given_env = [_variable(e) for e in env if e.name not in (NODE_VARIABLE, ADDRESS_VARIABLE)]
    pod["containers"][0] |= {
        "command": ["python3", "-m", "commval_workloads.worker"],
        "env": [*given_env, *_own_address(spec), _field(NODE_VARIABLE, "spec.nodeName")],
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


def _variable(variable: EnvVar) -> Json:
    """Kubernetes cannot see the image's variables, so the worker extends those as it starts."""
    extends = re.search(rf"(?<!\$)\$\({variable.name}\)", variable.value or "")
    return plain(variable) | ({"name": EXTEND_PREFIX + variable.name} if extends else {})

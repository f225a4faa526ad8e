"""Reads who uses each node's GPUs, from the cluster's pods and ResourceClaims."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import CLAIM_VERSIONS, PRIORITY_CLASSES
from commval_operator.kube.versions import of_any_version
from commval_operator.model import names
from commval_operator.model.usage import ALL_GPUS, Tenant

_JOB_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
    "training.kubeflow.org/job-name",
    "batch.kubernetes.io/job-name",
    "job-name",
)
"""The widest first. A job may restart with new owners for its pods, and keeps these."""


class GpuPod(NamedTuple):
    """A pod that asks for GPUs, or has claims that may be for some."""

    uid: str
    job: str | None
    """None for ours: taking turns sees to those."""
    node: str | None = None
    gpus: int = 0
    has_claims: bool = False
    priority: int = 0
    phase: str = "Pending"
    deleting: bool = False
    gated: bool = False

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_waiting(self) -> bool:
        return not (self.node or self.has_ended or self.deleting or self.gated)


class Claims(NamedTuple):
    gpus: Mapping[str, int]
    """By pod UID, how many its claims hold."""
    without_pod: Mapping[str, Tenant]
    """By node."""


def parse_gpu_pod(own_namespaces: Collection[str], item: Json) -> GpuPod | None:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    if _is_ours(item, own_namespaces):
        return GpuPod(metadata["uid"], None)
    gpus = sum(
        int(amount) if resource == names.GPU_RESOURCE and str(amount).isdecimal() else ALL_GPUS
        for container in spec["containers"] + spec.get("initContainers", [])
        for resource, amount in container.get("resources", {}).get("limits", {}).items()
        if resource.startswith(("nvidia.com/gpu", "nvidia.com/mig")) and amount != "0"
    )
    if not (gpus or spec.get("resourceClaims")):
        return None
    return GpuPod(
        uid=metadata["uid"],
        job=sys.intern(_job_of(metadata)),
        node=spec.get("nodeName") or status.get("nominatedNodeName"),
        gpus=gpus,
        has_claims=bool(spec.get("resourceClaims")),
        priority=spec.get("priority", 0),
        phase=sys.intern(status.get("phase", "Pending")),
        deleting="deletionTimestamp" in metadata,
        gated=bool(spec.get("schedulingGates")),
    )


def _job_of(metadata: Json) -> str:
    labelled = map(metadata.get("labels", {}).get, _JOB_LABELS)
    owners = (each["name"] for each in metadata.get("ownerReferences", ()))
    return f"{metadata['namespace']}/{next(filter(None, [*labelled, *owners]), metadata['name'])}"


def _is_ours(item: Json, own_namespaces: Collection[str]) -> bool:
    metadata = item["metadata"]
    return metadata["namespace"] in own_namespaces and names.RUN_LABEL in metadata.get("labels", {})


def read_claims(client: Client, pods: Iterable[GpuPod], own_namespaces: Collection[str]) -> Claims:
    known, gpus, without_pod = {pod.uid for pod in pods}, dict[str, int](), dict[str, Tenant]()
    for claim in of_any_version(client, CLAIM_VERSIONS):
        status = claim.get("status", {})
        users = {user["uid"] for user in status.get("reservedFor", [])}
        held = [] if _is_ours(claim, own_namespaces) else list(_held(status, bool(users)))
        for uid in users & known:
            gpus[uid] = gpus.get(uid, 0) + sum(count for _, count in held)
        if held and not users & known:
            without_pod |= {node: Tenant(_job_of(claim["metadata"])) for node, _ in held}
    return Claims(gpus, without_pod)


def _held(status: Json, is_in_use: bool) -> Iterator[tuple[str, int]]:
    """Each node, and how many of its GPUs a device takes. NVIDIA names a pool after its node."""
    for device in status.get("allocation", {}).get("devices", {}).get("results", []):
        if device.get("adminAccess"):
            continue  # A monitor, such as DCGM, sees the GPUs without taking them.
        if device["driver"] == names.GPU_DRIVER:
            yield device["pool"], 1
        elif device["driver"] == "compute-domain.nvidia.com" and "channel" in device["device"]:
            yield from [(device["pool"], ALL_GPUS)] * is_in_use


def placed(pods: Iterable[GpuPod], claims: Claims) -> Iterator[GpuPod]:
    """The tenants' pods that have GPUs now. Claims that have yet to be read may hold any."""
    for pod in pods:
        gpus = pod.gpus + claims.gpus.get(pod.uid, ALL_GPUS * pod.has_claims)
        if pod.job and pod.node and gpus and not pod.has_ended:
            yield pod if gpus == pod.gpus else pod._replace(gpus=gpus)


def tenant_of(pod: GpuPod) -> Tenant:
    return Tenant(str(pod.job), priority=pod.priority, gpus=pod.gpus)


def usage_of(
    pods: Iterable[GpuPod], claims: Claims, absent: Iterable[tuple[str, Tenant]] = ()
) -> dict[str, Tenant]:
    """By node, all its tenants as one. `pods` are placed ones."""
    usage = dict(claims.without_pod)
    for node, tenant in (*((str(pod.node), tenant_of(pod)) for pod in pods), *absent):
        if other := usage.get(node):
            first = max(tenant, other, key=lambda each: (each.tenancy, each.job))
            priority = max(tenant.priority, other.priority)
            tenant = first._replace(priority=priority, gpus=tenant.gpus + other.gpus)
        usage[node] = tenant
    return usage


def read_priorities(client: Client) -> dict[str, int]:
    """The value of each PriorityClass that preempts."""
    classes = (e for e in client.items(PRIORITY_CLASSES) if e.get("preemptionPolicy") != "Never")
    return {each["metadata"]["name"]: each["value"] for each in classes}

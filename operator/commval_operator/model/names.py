"""The keys that commval puts on objects or reads from them, and the names of what it makes."""

import hashlib
import re

from commval.api.gate import HOLD_KEY as HOLD_KEY
from commval.api.spec import API_GROUP

RECORD_PREFIX = "commval-record"
FINALIZER = f"{API_GROUP}/teardown"

VALIDATION_LABEL = f"{API_GROUP}/validation"
VALIDATION_UID_LABEL = f"{API_GROUP}/validation-uid"
SCHEDULE_LABEL = f"{API_GROUP}/schedule"
GATE_LABEL = f"{API_GROUP}/gate"
GROUP_LABEL = f"{API_GROUP}/group"
RUN_LABEL = f"{API_GROUP}/run"
ROLE_LABEL = f"{API_GROUP}/role"
STORES_LABEL = f"{API_GROUP}/stores"
SCHEDULED_AT_ANNOTATION = f"{API_GROUP}/scheduled-at"

OWNERS_ANNOTATION = f"{API_GROUP}/owners"
"""The ownerReferences of a validation that must outlive its gate or schedule for now."""
QUARANTINE_KEY = f"{API_GROUP}/quarantined"
"""A node's label under every action, and its taint under Taint."""
QUARANTINE_ANNOTATION = f"{API_GROUP}/quarantine"
HOLD_ANNOTATION = f"{API_GROUP}/hold"
ADDED_ANNOTATION = f"{API_GROUP}/hold-annotations"
"""Which of the chart's holdAnnotations commval has put on a node, and so may take off."""
VALIDATED_CONDITION = "CommvalValidated"

GPU_RESOURCE = "nvidia.com/gpu"
GPU_DRIVER = "gpu.nvidia.com"
"""The DRA driver of GPUs, and its DeviceClass."""
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
CLIQUE_LABEL = "nvidia.com/gpu.clique"
PRODUCT_LABEL = "nvidia.com/gpu.product"
FABRIC_LABEL = "backend.coreweave.cloud/flavor"
GPU_PRESENT_LABEL = "nvidia.com/gpu.present"
GPU_COUNT_LABEL = "nvidia.com/gpu.count"
DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"
UPGRADE_STATE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
UPGRADE_SKIP_LABEL = "nvidia.com/gpu-driver-upgrade.skip"
CLIENT_LABEL = "nvidia.com/gpu.deploy.client"
"""GPU Operator changes it from true to get programs that hold NVML open off a node."""
DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MULTUS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
GKE_NETWORKS_ANNOTATION = "networking.gke.io/interfaces"
NETWORK_ANNOTATIONS = (MULTUS_ANNOTATION, GKE_NETWORKS_ANNOTATION)

NO_CLIQUE_GROUP = "no-clique"
TARGET_GROUP = "target"
"""Stands in for the groups of a validation that has none."""

LAUNCHER = "launcher"
WORKER = "worker"
READER = "reader"

_MAX_LABEL = 63
_MAX_NAME = 253
_SHARDS = 16
"""ConfigMaps over which entries for a whole fleet are spread."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:10]


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:length].rstrip("-")


def _join(*parts: str) -> str:
    name = "-".join(filter(None, parts))
    return name if name[0].isalpha() else f"v{name}"


def run_name(validation: str, uid: str, group: str) -> str:
    """Names a group's MPIJob. `NAME-worker-4095` must still be a DNS-1035 label."""
    # Racks differ at the end of their names.
    return _join(_slug(validation, 20), _slug(group[-18:], 18), digest(uid, group))


def reader_name(run: str, node: str) -> str:
    return f"{run}-{READER}-{digest(node)}"


def claim_template_name(run: str, requests: str) -> str:
    """A template cannot change, and a group that starts over may ask for other devices."""
    return _join(run, digest(requests))


def roster_name(validation: str, uid: str) -> str:
    return _join(_slug(validation, 40), digest(uid), "roster")


def record_name(group: str) -> str:
    return _join(RECORD_PREFIX, _slug(group, 40), digest(group))


def shard_of(node: str) -> int:
    return int(digest(node), 16) % _SHARDS


def ledger_name(gate: str, uid: str, node: str) -> str:
    return _join(_slug(gate, 40), digest(uid), f"gate-{shard_of(node)}")


def prefix(text: str) -> str:
    """For generateName."""
    return f"{_join(_slug(text, 40) or 'commval')}-"


def gate_key(namespace: str, gate: str) -> str:
    return f"{namespace}/{label_value(gate)}"


def gated_name(gate: str, first_node: str, *attempt: str) -> str:
    """The same attempt gets the same name, so that it cannot be made twice."""
    return _join(_slug(gate, 30), _slug(first_node[-20:], 20), digest(gate, *attempt))


def scheduled_name(schedule: str, minute: int) -> str:
    suffix = f"-{minute}"
    if len(schedule) + len(suffix) <= _MAX_NAME:
        return schedule + suffix
    return _join(_slug(schedule, 200), digest(schedule)) + suffix


def label_value(text: str) -> str:
    """The text itself where a label can hold it."""
    if len(text) <= _MAX_LABEL and re.fullmatch(r"[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?", text, re.A):
        return text
    return _join(_slug(text, 50), digest(text))

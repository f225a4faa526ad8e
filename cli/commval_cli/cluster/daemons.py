"""Tells the cluster's DaemonSets and Deployments apart, for `doctor`."""

import re

from commval_operator.kube.client import Json
from commval_operator.model.snapshot import Node

_NVIDIAS = "nvidia|nvcr|gpu-feature-discovery|dcgm"
_NODE_SET_UP = "node-feature-discovery|nfd-worker|mofed|rdma|sriov|multus|efa-"
_GPU_OPERATORS_KINDS = ("ClusterPolicy", "NVIDIADriver", "GPUCluster")


def pod_of(workload: Json) -> Json:
    pod: Json = workload["spec"]["template"]["spec"]
    return pod


def full_name(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def describes(workload: Json, pattern: str) -> bool:
    """Whether the pattern is in its name or in one of its images."""
    images = [container["image"] for container in pod_of(workload)["containers"]]
    return bool(re.search(pattern, " ".join([workload["metadata"]["name"], *images])))


def is_nvidias(daemon: Json) -> bool:
    return is_operand(daemon) or describes(daemon, _NVIDIAS)


def is_operand(daemon: Json) -> bool:
    """Whether GPU Operator made it."""
    owners = daemon["metadata"].get("ownerReferences", ())
    return any(owner["kind"] in _GPU_OPERATORS_KINDS for owner in owners)


def is_driver(daemon: Json) -> bool:
    """Whether it is one whose pods GPU Operator's upgrade controller counts."""
    component = daemon["metadata"].get("labels", {}).get("app.kubernetes.io/component")
    return is_operand(daemon) and component == "nvidia-driver"


def sets_up_any(daemon: Json, nodes: list[Node]) -> bool:
    """Whether one of these nodes is likely to need it before it can run anything."""
    pod = pod_of(daemon)
    # Network and storage plugins and kube-proxy have this priority, whatever their names.
    is_critical = pod.get("priorityClassName") == "system-node-critical"
    has_pods = daemon.get("status", {}).get("desiredNumberScheduled", 1)
    wanted = pod.get("nodeSelector", {}).items()
    runs_on_any = bool(has_pods) and any(wanted <= node.labels.items() for node in nodes)
    return (is_critical or describes(daemon, _NODE_SET_UP)) and runs_on_any

"""What no watch covers: the nodes, and which of them other people are using."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import CLAIM_VERSIONS, NODES, PODS, SLICES
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.slices import SliceMerger, parse_slice
from commval_operator.kube.versions import of_any_version
from commval_operator.model import names
from commval_operator.model.snapshot import Fleet, Node

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def read_all_nodes(client: Client) -> dict[str, Node]:
    nodes = {node.name: node for node in map(parse_node, client.items(NODES))}
    try:
        return SliceMerger().merged(nodes, map(parse_slice, of_any_version(client, [SLICES])))
    except ApiError as error:
        # Where the device plugin gives the GPUs, a user needs no right to read slices.
        if error.code != 403 or not any(node.allocatable_gpus for node in nodes.values()):
            raise
        return nodes


def with_usage(client: Client, fleet: Fleet, own_namespaces: Collection[str] = ()) -> Fleet:
    """Our pods in `own_namespaces` make no node busy: taking turns sees to those."""
    return replace(fleet, busy=_busy_nodes(client, own_namespaces))


def read_nodes(client: Client, wanted: Iterable[str]) -> dict[str, Node]:
    return {name: parse_node(item) for name in wanted if (item := client.get(NODES, None, name))}


def _busy_nodes(client: Client, own_namespaces: Collection[str]) -> frozenset[str]:
    busy, our_pods = set(), set()
    for pod in client.items(PODS, fields=_UNFINISHED):
        if _is_ours(pod, own_namespaces):
            our_pods.add(pod["metadata"]["uid"])
        elif _asks_for_gpus(pod["spec"]):
            busy.add(pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName", ""))
    for claim in of_any_version(client, CLAIM_VERSIONS):
        if not _is_ours(claim, own_namespaces):
            busy.update(_claimed_nodes(claim.get("status", {}), our_pods))
    return frozenset(busy)


def _is_ours(item: Json, own_namespaces: Collection[str]) -> bool:
    metadata = item["metadata"]
    return metadata["namespace"] in own_namespaces and names.RUN_LABEL in metadata.get("labels", {})


def _asks_for_gpus(spec: Json) -> bool:
    return any(
        resource.startswith(("nvidia.com/gpu", "nvidia.com/mig")) and amount != "0"
        for container in spec["containers"] + spec.get("initContainers", [])
        for resource, amount in container.get("resources", {}).get("limits", {}).items()
    )


def _claimed_nodes(status: Json, our_pods: set[str]) -> Iterator[str]:
    users = {user["uid"] for user in status.get("reservedFor", [])}
    for device in status.get("allocation", {}).get("devices", {}).get("results", []):
        if device.get("adminAccess"):
            continue  # A monitor, such as DCGM, sees the GPUs without taking them.
        channel = device["driver"] == "compute-domain.nvidia.com" and "channel" in device["device"]
        if device["driver"] == names.GPU_DRIVER or (channel and users - our_pods):
            # NVIDIA's drivers name each pool after its node.
            yield device["pool"]

"""Reads the nodes, and which of them other people are using, once and with no cache."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import NODES, PODS, SLICES
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.slices import SliceMerger, parse_slice
from commval_operator.kube.tenants import parse_gpu_pod, placed, read_claims, usage_of
from commval_operator.kube.versions import of_any_version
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
    items = client.items(PODS, fields=_UNFINISHED)
    pods = [pod for item in items if (pod := parse_gpu_pod(own_namespaces, item))]
    claims = read_claims(client, pods, own_namespaces)
    return replace(fleet, busy=usage_of(placed(pods, claims), claims))


def read_nodes(client: Client, wanted: Iterable[str]) -> dict[str, Node]:
    return {name: parse_node(item) for name in wanted if (item := client.get(NODES, None, name))}

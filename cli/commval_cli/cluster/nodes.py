"""Finds the nodes that a user means: by name, rack or label, or by the pods on them."""

from collections.abc import Callable, Collection, Iterable

from commval.errors import InputError
from commval.hosts import natural
from commval.loading.problems import did_you_mean
from commval.words import some
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import PODS
from commval_operator.policy.health.fleet import NO_RACK, FleetHealth


def require_known(what: str, asked: Iterable[str], known: Collection[str], hint: str = "") -> None:
    for name in asked:
        if name not in known:
            guess = did_you_mean(name, known)
            raise InputError(f"the cluster has no {what} named {name}{guess}{hint}")


def nodes_of_racks(health: FleetHealth, racks: Collection[str]) -> list[str]:
    """The cluster's nodes in these racks, which are named as `commval status` names them."""
    if NO_RACK in racks:
        raise InputError(f"{NO_RACK} is not a rack, but the nodes that have none; name those nodes")
    rack_of = {name: health.rack_of(name) for name in health.nodes} if racks else {}
    require_known("rack", racks, set(rack_of.values()) - {NO_RACK})
    return sorted((name for name, rack in rack_of.items() if rack in racks), key=natural)


def chosen_nodes(
    health: FleetHealth, nodes: list[str], racks: Collection[str] | None, known: Collection[str]
) -> list[str]:
    """The named nodes, which must be `known`, and then those of the racks."""
    require_known("node", nodes, known)
    return list(dict.fromkeys([*nodes, *nodes_of_racks(health, racks or ())]))


def named_and_trays(
    health: FleetHealth, nodes: list[str], racks: Collection[str] | None, known: Collection[str]
) -> tuple[list[str], list[str]]:
    """The same, with the racks' other nodes apart."""
    named = list(dict.fromkeys(nodes))
    return named, chosen_nodes(health, named, racks, known)[len(named) :]


def grouped(nodes: Iterable[str], said_of: Callable[[str], str]) -> dict[str, list[str]]:
    """The nodes by what is said of them, so that a rack takes one line."""
    alike: dict[str, list[str]] = {}
    for name in nodes:
        alike.setdefault(said_of(name), []).append(name)
    return alike


def matching_pods(client: Client, selector: str, namespace: str | None) -> list[Json]:
    """One job's. Pods that have ended count too, as a troubled job's often have."""
    if not selector.strip():
        raise InputError("--pods needs a label selector, such as job-name=train")
    try:
        pods = list(client.items(PODS, namespace, labels=selector))
    except ApiError as error:
        if error.code == 403 and namespace is None:
            raise InputError(f"{error}; name the job's namespace with --pods-namespace") from None
        if error.code == 400:
            raise InputError(f"--pods: {error}") from None
        raise
    if not pods:
        raise InputError(f"no pod in {namespace or 'any namespace'} matches {selector}")
    if len(namespaces := sorted({pod["metadata"]["namespace"] for pod in pods})) > 1:
        raise InputError(
            f"{selector} matches pods in {some(namespaces)}; choose one with --pods-namespace"
        )
    return pods


def nodes_of_pods(
    client: Client, selector: str, namespace: str | None, gpu_nodes: Collection[str]
) -> list[str]:
    nodes = {pod["spec"].get("nodeName") for pod in matching_pods(client, selector, namespace)}
    if not (found := sorted(nodes.intersection(gpu_nodes), key=natural)):
        raise InputError(f"none of the pods that match {selector} is on a GPU node")
    return found

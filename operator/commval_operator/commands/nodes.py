"""Finds the nodes that a user means: by name, rack or label, or by the pods on them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from commval.errors import InputError
from commval.loading.problems import did_you_mean
from commval_operator.commands.fleet_view import FleetView
from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import NODES, PODS
from commval_operator.model.wording import some


@dataclass(frozen=True)
class Filters:
    """A node must meet each that is given."""

    names: list[str]
    racks: list[str]
    selector: str | None
    pods: str | None
    pods_namespace: str | None

    def apply(self, client: Client, view: FleetView) -> set[str]:
        """Of the GPU nodes and those on record. One that registers held has no GPU labels yet."""
        chosen = {name for name, node in view.nodes.items() if node.has_gpus or node.is_held}
        chosen |= view.health.newest.keys()
        if self.racks:
            require_known("rack", self.racks, set(map(view.rack_of, chosen)))
        if self.pods is not None:
            chosen = set(nodes_of_pods(client, self.pods, self.pods_namespace, chosen))
        if self.names:
            require_known("node", self.names, chosen | view.nodes.keys())
            chosen = set(self.names) if self.pods is None else chosen.intersection(self.names)
        if self.selector is not None:
            pages = client.pages(NODES, None, metadata_only=True, labels=self.selector)
            chosen &= {item["metadata"]["name"] for page in pages for item in page["items"] or []}
        return {name for name in chosen if not self.racks or view.rack_of(name) in self.racks}


def require_known(what: str, asked: Iterable[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise InputError(f"the cluster has no {what} named {name}{did_you_mean(name, known)}")


def nodes_of_pods(
    client: Client, selector: str, namespace: str | None, gpu_nodes: Collection[str]
) -> list[str]:
    """Pods that have ended count too, as a troubled job's often have."""
    if not selector.strip():
        raise InputError("--pods needs a label selector, such as job-name=train")
    try:
        pods = [
            (pod["metadata"]["namespace"], pod["spec"].get("nodeName"))
            for pod in client.items(PODS, namespace, labels=selector)
        ]
    except ApiError as error:
        if error.code == 403 and namespace is None:
            raise InputError(f"{error}; name the job's namespace with --pods-namespace") from None
        if error.code == 400:
            raise InputError(f"--pods: {error}") from None
        raise
    if not pods:
        raise InputError(f"no pod in {namespace or 'any namespace'} matches {selector}")
    if len(namespaces := sorted({each for each, _ in pods})) > 1:
        raise InputError(
            f"{selector} matches pods in {some(namespaces)}; choose one with --pods-namespace"
        )
    if not (found := sorted({node for _, node in pods if node in gpu_nodes})):
        raise InputError(f"none of the pods that match {selector} is on a GPU node")
    return found

"""Checks a cluster's prerequisites, and says how to mend each. It changes nothing."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial

from commval.api.kubernetes import Toleration
from commval.judge.words import counted
from commval_operator.commands.installation import Installation, find_installations
from commval_operator.kube import kinds
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.permissions import Permission, needed_permissions
from commval_operator.model import names
from commval_operator.model.snapshot import Node
from commval_operator.model.taints import QUARANTINE_TAINT, is_tolerated
from commval_operator.model.wording import some
from commval_operator.policy.placement.racks import TRAYS_IN_RACK, is_tray

_INSTALL_MPI = "Install Kubeflow's mpi-operator, 0.8 or later."
_INSTALL_DRIVER = "Install NVIDIA's DRA driver for GPUs, with ComputeDomains on."


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Answer:
    health: Health
    message: str
    remedy: str | None = None


def examine(client: Client, namespace: str) -> Iterator[tuple[str, Answer]]:
    """Raises ApiError if the cluster cannot be reached or does not know the user."""
    doctor = _Doctor(client, namespace)
    checks: dict[str, Callable[[], Answer]] = {
        "commval CRDs": doctor.own_crds,
        "operator": doctor.operator,
        "operator's rights": doctor.rights,
        "MPIJob CRD": doctor.mpi_job_crd,
        "mpi-operator": doctor.mpi_operator,
        "ComputeDomain CRD": doctor.domain_crd,
        "DRA driver": doctor.dra_driver,
        "GPU nodes": doctor.gpu_nodes,
        "clique labels": doctor.cliques,
        "quarantine taint": doctor.taint,
    }
    for name, check in checks.items():
        try:
            yield name, check()
        except ApiError as error:
            if error.code in (0, 401):
                raise
            yield name, Answer(Health.UNKNOWN, str(error), "Ask a cluster admin to run this.")


def _describes(workload: Json, pattern: str) -> bool:
    images = [
        container["image"] for container in workload["spec"]["template"]["spec"]["containers"]
    ]
    return bool(re.search(pattern, " ".join([workload["metadata"]["name"], *images])))


def _full_name(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


class _Doctor:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._serves = partial(client.serves, namespace=namespace)

    @cached_property
    def _installations(self) -> list[Installation]:
        return find_installations(self._client, self._namespace)

    @cached_property
    def _serving(self) -> list[Installation]:
        return [i for i in self._installations if self._namespace in i.settings.namespaces]

    @cached_property
    def _nodes(self) -> list[Node]:
        return [node for node in map(parse_node, self._client.items(kinds.NODES)) if node.has_gpus]

    @cached_property
    def _deployments(self) -> list[Json]:
        return list(self._client.items(kinds.DEPLOYMENTS))

    def own_crds(self) -> Answer:
        if absent := [k.name for k in (kinds.VALIDATIONS, kinds.SCHEDULES) if not self._serves(k)]:
            return Answer(Health.FAILED, f"missing: {some(absent)}", "Install commval's chart.")
        return Answer(Health.OK, "installed")

    def operator(self) -> Answer:
        if not self._installations:
            return Answer(Health.FAILED, "not installed", "Install commval's chart.")
        if not self._serving:
            served = [name for each in self._installations for name in each.settings.namespaces]
            return Answer(
                Health.FAILED,
                f"serves {some(served)}, and not {self._namespace}",
                "Add the namespace to the chart's watchNamespaces, or pass --namespace.",
            )
        first, *others = self._serving
        if others:
            return Answer(
                Health.FAILED,
                f"{len(self._serving)} operators serve {self._namespace}",
                "Take the namespace out of all but one release's watchNamespaces.",
            )
        if not first.available:
            return Answer(
                Health.FAILED,
                f"{first.namespace}/{first.name} has no ready pod",
                f"See `kubectl -n {first.namespace} describe deployment {first.name}` and its log.",
            )
        return Answer(Health.OK, f"{first.namespace}/{first.name} serves {self._namespace}")

    def rights(self) -> Answer:
        if not self._serving:
            return Answer(Health.UNKNOWN, "there is no operator to ask about")
        operator = self._serving[0]
        needed = list(needed_permissions(operator.settings))
        if denied := [str(each) for each in needed if not self._may(operator, each)]:
            return Answer(
                Health.FAILED,
                f"{operator.service_account} may not {some(denied)}",
                "Run `helm upgrade`, which restores the chart's roles.",
            )
        return Answer(Health.OK, f"{operator.service_account} has all {len(needed)}")

    def _may(self, operator: Installation, permission: Permission) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
        review = {
            "apiVersion": kinds.ACCESS_REVIEWS.api_version,
            "kind": kinds.ACCESS_REVIEWS.name,
            "spec": {
                "user": f"system:serviceaccount:{operator.namespace}:{operator.service_account}",
                "groups": [
                    "system:serviceaccounts",
                    f"system:serviceaccounts:{operator.namespace}",
                ],
                "resourceAttributes": attributes,
            },
        }
        return bool(self._client.create(kinds.ACCESS_REVIEWS, review)["status"]["allowed"])

    def mpi_job_crd(self) -> Answer:
        if self._serves(kinds.MPI_JOBS):
            return Answer(Health.OK, "installed")
        return Answer(Health.FAILED, f"{kinds.MPI_JOBS.api_version} is missing", _INSTALL_MPI)

    def mpi_operator(self) -> Answer:
        return self._controller("mpi-operator", _INSTALL_MPI)

    def domain_crd(self) -> Answer:
        if self._serves(kinds.DOMAINS):
            return Answer(Health.OK, "installed")
        if not any(node.clique for node in self._nodes):
            return Answer(Health.OK, "missing, and not needed without cliques")
        return Answer(
            Health.WARNING,
            "missing, so multi-node NVLink works only if IMEX runs on the hosts",
            _INSTALL_DRIVER,
        )

    def dra_driver(self) -> Answer:
        if not self._serves(kinds.DOMAINS):
            return Answer(Health.OK, "not used")
        return self._controller("dra-driver|compute-domain-controller", _INSTALL_DRIVER)

    def _controller(self, pattern: str, install: str) -> Answer:
        found = [each for each in self._deployments if _describes(each, pattern)]
        if not found:
            # It may be managed from outside the cluster.
            return Answer(Health.WARNING, "no Deployment of it was found", install)
        if ready := [each for each in found if each.get("status", {}).get("availableReplicas")]:
            return Answer(Health.OK, f"{_full_name(ready[0])} is ready")
        return Answer(
            Health.FAILED,
            f"{_full_name(found[0])} has no ready pod",
            "See the Deployment's events and its log.",
        )

    def gpu_nodes(self) -> Answer:
        remedy = "Check the nodes, and NVIDIA's device plugin on them."
        usable = [node for node in self._nodes if node.ready and node.allocatable_gpus]
        if not usable:
            return Answer(Health.FAILED, f"no ready node offers {names.GPU_RESOURCE}", remedy)
        ailing = [
            f"{node.name} offers {node.allocatable_gpus} of {counted(node.installed_gpus, 'GPU')}"
            if node.ready
            else f"{node.name} is NotReady"
            for node in self._nodes
            if not node.ready or node.allocatable_gpus < max(node.installed_gpus, 1)
        ]
        if ailing:
            return Answer(Health.WARNING, some(ailing), remedy)
        gpus = sum(node.allocatable_gpus for node in usable)
        return Answer(Health.OK, f"{counted(len(usable), 'node')}, {counted(gpus, 'GPU')}")

    def cliques(self) -> Answer:
        sizes = Counter(node.clique for node in self._nodes if node.clique)
        if not sizes:
            return Answer(
                Health.FAILED if any(map(is_tray, self._nodes)) else Health.WARNING,
                f"no node has {names.CLIQUE_LABEL}",
                "NVL72 racks need NVIDIA's GPU feature discovery and a working fabric manager. "
                "For HGX nodes, set target.groupBy to node or all.",
            )
        racks = {node.clique for node in self._nodes if node.clique and is_tray(node)}
        troubles = [f"{node.name} has no clique" for node in self._nodes if not node.clique] + [
            f"{clique} has {sizes[clique]} of {TRAYS_IN_RACK} trays"
            for clique in sorted(racks)
            if sizes[clique] < TRAYS_IN_RACK
        ]
        if troubles:
            return Answer(
                Health.WARNING,
                some(troubles),
                "They will be reported as MissingNodes. See Fabric in `nvidia-smi -q` on those "
                "trays, or set target.expectedNodes.",
            )
        return Answer(Health.OK, counted(len(sizes), "clique"))

    def taint(self) -> Answer:
        nvidias = [
            each
            for each in self._client.items(kinds.DAEMON_SETS)
            if _describes(each, "nvidia|nvcr|gpu-feature-discovery|dcgm")
        ]
        if not nvidias:
            return Answer(Health.UNKNOWN, "none of NVIDIA's DaemonSets was found")
        shut_out = [
            _full_name(each)
            for each in nvidias
            if not is_tolerated(QUARANTINE_TAINT, _tolerations(each["spec"]["template"]["spec"]))
        ]
        if not shut_out:
            return Answer(Health.OK, f"tolerated by {counted(len(nvidias), 'NVIDIA DaemonSet')}")
        acts = any(each.settings.node_actions for each in self._serving)
        return Answer(
            Health.FAILED if acts else Health.WARNING,
            f"{some(shut_out)} would not come back on a tray that onFailure has tainted",
            f"Give them the toleration {{key: {names.QUARANTINE_KEY}, operator: Exists}}, "
            "or use Cordon.",
        )


def _tolerations(pod: Json) -> list[Toleration]:
    return [Toleration.model_validate(each, extra="ignore") for each in pod.get("tolerations", [])]

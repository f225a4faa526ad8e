"""Checks a cluster's prerequisites, and says how to mend each. It changes nothing."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from commval.api.spec import ValidationSpec
from commval.hosts import fold_hosts
from commval.words import counted, some
from commval_cli.cluster.answers import Answer, Health
from commval_cli.cluster.daemons import describes, full_name
from commval_cli.cluster.driver_upgrades import upgrade_policy, upgrade_state
from commval_cli.cluster.installation import Installation, find_installations
from commval_cli.cluster.passive import passive_access
from commval_cli.cluster.pools import network, pool_taints
from commval_cli.cluster.tolerations import Tolerations
from commval_operator.kube import kinds
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.fleet import read_all_nodes
from commval_operator.kube.permissions import Permission, needed_permissions
from commval_operator.model import names
from commval_operator.model.snapshot import Node
from commval_operator.policy.placement.labels import SET_UP_CLIQUES, SET_UP_PRODUCTS, CliqueLabels
from commval_operator.policy.racks import bucketed, full_size, in_order, is_tray

_INSTALL_MPI = "Install Kubeflow's mpi-operator, 0.8 or later."
_INSTALL_DRIVER = "Install NVIDIA's DRA driver for GPUs, with ComputeDomains on."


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
        "product labels": doctor.products,
        "pool taints": doctor.pool_taints,
        "network": doctor.network,
        "quarantine taint": doctor.quarantine_taint,
        "hold taint": doctor.hold_taint,
        "passive reading": doctor.passive,
        "upgrade policy": partial(upgrade_policy, client),
        "upgrade state": doctor.upgrade_state,
    }
    for name, check in checks.items():
        try:
            yield name, check()
        except ApiError as error:
            if error.code in (0, 401):
                raise
            yield name, Answer(Health.UNKNOWN, str(error), "Ask a cluster admin to run this.")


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
        return [node for node in in_order(read_all_nodes(self._client)) if node.has_gpus]

    @cached_property
    def _deployments(self) -> list[Json]:
        return list(self._client.items(kinds.DEPLOYMENTS))

    @cached_property
    def _tolerations(self) -> Tolerations:
        settings = self._serving[0].settings if self._serving else None
        return Tolerations(list(self._client.items(kinds.DAEMON_SETS)), self._nodes, settings)

    def own_crds(self) -> Answer:
        if absent := [k.name for k in (kinds.VALIDATIONS, kinds.SCHEDULES) if not self._serves(k)]:
            return Answer(Health.FAILED, f"missing: {some(absent)}", "Install commval's chart.")
        if not self._serves(kinds.GATES):
            return Answer(
                Health.FAILED,
                f"they are an older release's, without {kinds.GATES.name}",
                "Helm does not upgrade CRDs. Run "
                "`kubectl apply --server-side --force-conflicts -f charts/commval/crds/`.",
            )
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
        review = kinds.ACCESS_REVIEWS.body(
            spec={
                "user": f"system:serviceaccount:{operator.namespace}:{operator.service_account}",
                "groups": [
                    "system:serviceaccounts",
                    f"system:serviceaccounts:{operator.namespace}",
                ],
                "resourceAttributes": attributes,
            }
        )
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
        found = [each for each in self._deployments if describes(each, pattern)]
        if not found:
            # It may be managed from outside the cluster.
            return Answer(Health.WARNING, "no Deployment of it was found", install)
        if ready := [each for each in found if each.get("status", {}).get("availableReplicas")]:
            return Answer(Health.OK, f"{full_name(ready[0])} is ready")
        return Answer(
            Health.FAILED,
            f"{full_name(found[0])} has no ready pod",
            "See the Deployment's events and its log.",
        )

    def gpu_nodes(self) -> Answer:
        remedy = "Check the nodes, and NVIDIA's device plugin or DRA driver on them."
        usable = [node for node in self._nodes if node.ready and node.allocatable_gpus]
        if not usable:
            return Answer(Health.FAILED, "no ready node offers a GPU", remedy)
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
        labels = CliqueLabels(self._nodes, self._default_spec.target.rack_label)
        # Those that differ from their rack-mates come first, as the list is cut short.
        unlabelled = [node for node in self._nodes if not node.clique]
        unlabelled.sort(key=labels.has_labelled_mates, reverse=True)
        remedies = list(dict.fromkeys(map(labels.remedy, unlabelled)))
        if not sizes:
            return Answer(
                Health.FAILED if any(map(is_tray, self._nodes)) else Health.WARNING,
                f"no node has {names.CLIQUE_LABEL}",
                SET_UP_CLIQUES,
            )
        racks = bucketed(lambda node: node.clique, filter(is_tray, self._nodes))
        given = self._serving[0].settings.defaults.expected_nodes if self._serving else None
        short = [
            f"{clique} has {sizes[clique]} of {due} trays"
            for clique in sorted(filter(None, racks))
            if sizes[clique] < (due := given or full_size(racks[clique]))
        ]
        if short:
            remedies.append("Find a short rack's other trays, or set target.expectedNodes.")
        if troubles := [*(f"{node.name} has no clique" for node in unlabelled), *short]:
            remedy = " ".join(["They will be reported as MissingNodes.", *remedies])
            return Answer(Health.WARNING, some(troubles), remedy)
        return Answer(Health.OK, counted(len(sizes), "clique"))

    def products(self) -> Answer:
        if unknown := [node.name for node in self._nodes if not node.product]:
            return Answer(
                Health.WARNING,
                f"{names.PRODUCT_LABEL} is missing on {fold_hosts(unknown)}",
                SET_UP_PRODUCTS,
            )
        return Answer(Health.OK, counted(len({node.product for node in self._nodes}), "product"))

    @cached_property
    def _default_spec(self) -> ValidationSpec:
        empty = ValidationSpec()
        return self._serving[0].settings.with_defaults(empty) if self._serving else empty

    def pool_taints(self) -> Answer:
        return pool_taints(self._nodes, self._default_spec)

    def network(self) -> Answer:
        return network(self._client, self._namespace, self._nodes, self._default_spec)

    def quarantine_taint(self) -> Answer:
        return self._tolerations.quarantine()

    def hold_taint(self) -> Answer:
        return self._tolerations.hold(self._has_gate)

    def _has_gate(self) -> bool:
        return self._serves(kinds.GATES) and any(self._client.items(kinds.GATES, self._namespace))

    def passive(self) -> Answer:
        if not self._serving:
            return Answer(Health.UNKNOWN, "there is no operator to ask about")
        return passive_access(self._client, self._namespace, self._nodes, self._serving[0].settings)

    def upgrade_state(self) -> Answer:
        return upgrade_state(self._nodes)

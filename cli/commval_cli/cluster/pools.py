"""`doctor`'s checks of what the GPU pools need from a validation: tolerations and NICs."""

from collections import Counter

from commval.api.spec import ValidationSpec
from commval.words import counted, some
from commval_cli.cluster.answers import Answer, Health
from commval_operator.kube.client import Client
from commval_operator.kube.networks import with_networks
from commval_operator.model import names
from commval_operator.model.snapshot import ClusterCapabilities, Node
from commval_operator.model.taints import is_tolerated, tolerations
from commval_operator.policy.placement.nics import choose_nics
from commval_operator.policy.racks import bucketed


def pool_taints(nodes: list[Node], spec: ValidationSpec) -> Answer:
    tolerated = tolerations(spec, cordoned=True)
    barred = Counter(
        taint
        for node in nodes
        for taint in node.taints
        # Kubernetes' own come and go with a node's health.
        if not (is_tolerated(taint, tolerated) or taint.key.startswith("node.kubernetes.io/"))
    )
    if not barred:
        return Answer(Health.OK, "none keeps a validation off a GPU node")
    found = [
        f"{t.key}={t.value}:{t.effect} on {counted(n, 'node')}" for t, n in barred.most_common()
    ]
    ((commonest, _),) = barred.most_common(1)
    return Answer(
        Health.WARNING,
        f"not tolerated: {some(found)}",
        f"They will be reported as MissingNodes. Add {{key: {commonest.key}, operator: Exists}} to "
        "the chart's defaults.tolerations, or to a spec's tolerations.",
    )


def _pool_of(node: Node) -> str:
    keys = names.INSTANCE_TYPE_LABEL, names.FABRIC_LABEL
    return " on ".join(node.labels[key] for key in keys if key in node.labels)


def network(client: Client, namespace: str, nodes: list[Node], spec: ValidationSpec) -> Answer:
    capabilities = with_networks(client, namespace, ClusterCapabilities())
    ready = (node for node in nodes if node.ready)
    pools = bucketed(_pool_of, ready)
    served: list[str] = []
    troubles, remedies = [], []
    for kind, members in pools.items():
        choice, pool = choose_nics(spec, members, capabilities), f"{kind}: " if kind else ""
        if choice.obstacle:
            troubles.append(pool + choice.obstacle.message)
        elif choice.nics:
            (served if choice.nics.preset else troubles).append(pool + choice.nics.summary)
        troubles += [f"{name} {why.reason}" for name, why in choice.lacking.items()]
        remedies += [why.remedy for why in choice.lacking.values()]
    if not troubles:
        return Answer(Health.OK, some(served, 3, "; ") or "there is no ready GPU node to ask about")
    if not remedies and len({node.clique or node.name for node in nodes}) == 1:
        return Answer(Health.OK, f"{troubles[0]}. In one rack, only network-bandwidth needs NICs")
    remedy = (
        "Only runs over the network need NICs. Install the platform's RDMA device plugin or DRA "
        "driver, or ask for the NICs in the spec: see docs/tasks/network.md."
    )
    return Answer(Health.WARNING, some(troubles, 3, "; "), next(iter(remedies), remedy))

"""Groups under Kueue. The messages are Kueue's own."""

from types import SimpleNamespace

import pytest

from commval.loading.loader import parse_spec
from commval_operator.kube.kueue import read_reasons
from commval_operator.kube.manifests import mpi_job, plan_for
from commval_operator.model import actions as do
from commval_operator.model.snapshot import (
    Children,
    ClusterCapabilities,
    Fleet,
    Group,
    Job,
    Pod,
    QueueReason,
)
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    by_name,
    followed,
    meta,
    rack,
    run,
    snapshot,
    validation,
    with_group,
    worker,
)

FULL = QueueReason(
    "Pending",
    "couldn't assign flavors to pod set worker: flavor b doesn't match node affinity, "
    "insufficient unused quota for nvidia.com/gpu in flavor a, 8 more needed",
)
NO_MEMORY = QueueReason(
    "Pending",
    "couldn't assign flavors to pod set launcher: resource memory unavailable in ClusterQueue",
)
INACTIVE = QueueReason("Inadmissible", "ClusterQueue gpus is inactive")
QUEUED = run(["a-00", "a-01"], launched=True, queued_since=NOW)
KUEUE = {"ns": ClusterCapabilities(queues=frozenset("q"), flavor_labels=frozenset({"rack", "os"}))}


def started(seen):
    steps = reconcile(seen).steps
    return {s.owner.meta.name: a.run for s in steps for a in s.actions if type(a) is do.BeginRun}


@pytest.mark.parametrize(
    ("group_by", "selector"), [("clique", {"rack": "a", "os": "x"}), ("all", {"os": "x"})]
)
def test_both_pods_select_what_the_nodes_share_of_the_flavors_labels(group_by, selector):
    labels = {"os": "x", "passing-fancy": "1"}
    nodes = rack("a", labels=labels) + rack("b", labels=labels)
    asked = validation(nodes, queueName="q", maxParallelGroups=1, target={"groupBy": group_by})
    state = started(snapshot(nodes, asked, capabilities=KUEUE))["v"]
    job = mpi_job(meta(), asked.spec, state, plan_for(asked.spec, "g", state), SETTINGS)
    pods = [each["template"]["spec"] for each in job["spec"]["mpiReplicaSpecs"].values()]
    assert [pod["nodeSelector"] for pod in pods] == [selector, selector]


@pytest.mark.parametrize(
    ("reason", "limit", "told"),
    [
        (FULL, 86400, "8 more needed"),
        (NO_MEMORY, 1800, "memory unavailable"),
        (INACTIVE, 1800, "is inactive"),
        (None, 86400, "has not picked up"),
    ],
)
def test_a_group_that_is_never_admitted_ends_with_kueues_reason(reason, limit, told):
    def at(seconds):
        children = Children(after(seconds), Job(suspended=True), queue_reason=reason)
        return followed(parse_spec({"queueName": "q"}), Group("g", "g", children), QUEUED)

    assert at(limit).actions == ()
    assert reason is None or reason.message in at(limit).message
    (abort,) = at(limit + 1).actions
    assert (abort.findings[0].kind, told in abort.findings[0].message) == ("SetupError", True)


@pytest.mark.parametrize(
    ("seconds", "suspended", "other", "makes_way"),
    [
        (121, True, {}, True),
        (120, True, {}, False),
        (121, False, {}, False),
        (121, True, {"queueName": "q"}, False),
    ],
)
def test_a_queued_group_makes_way_for_a_later_validation(seconds, suspended, other, makes_way):
    nodes = rack("a")
    first, later = validation(nodes, "first", 9, queueName="q"), validation(nodes, "later", **other)
    children = Children(after(seconds), Job(suspended=suspended))
    queued = with_group(first, "a.1", run=QUEUED, children=children)
    steps = reconcile(snapshot(nodes, queued, later, capabilities=KUEUE)).steps
    assert (do.DeleteJob() in [action for step in steps for action in step.actions]) == makes_way
    assert list(started(snapshot(nodes, first, later, capabilities=KUEUE))) == [
        "first" if other else "later"
    ]


@pytest.mark.parametrize(
    ("selector", "astray"),
    [({"rack": "b"}, True), ({"rack": "a"}, False), ({"host": "0"}, True), ({"host": "1"}, False)],
)
def test_pods_that_kueue_sent_elsewhere_end_the_group_at_once(selector, astray):
    nodes = rack("a", 2)
    for number, each in enumerate(nodes):
        each.labels["host"] = str(number)
    waiting = Pod("w", "u", "worker", NOW, node_selector=tuple(selector.items()))
    group = Group("g", "g", Children(after(9), Job(), pods=(worker("a-00"), waiting)))
    state, fleet = run(["a-00", "a-01"], launched=True), Fleet(by_name(nodes), after(5))
    actions = followed(parse_spec({"queueName": "q"}), group, state, fleet).actions
    assert ["Kueue sent a worker" in a.findings[0].message for a in actions] == [True] * astray


def test_the_reason_is_the_quotas_or_else_the_admission_checks():
    def workload(uid, holds, **status):
        quota = {"type": "QuotaReserved", "status": holds, "reason": "Pending", "message": "full"}
        labels = {"kueue.x-k8s.io/job-uid": uid}
        return {"metadata": {"labels": labels}, "status": {"conditions": [quota], **status}}

    checks = [{"name": "nodes", "state": "Pending"}, {"name": "budget", "state": "Ready"}]
    items = [workload("a", "False"), workload("b", "True", admissionChecks=checks)]
    reasons = read_reasons(SimpleNamespace(items=lambda *_, **__: items), "ns", "ab")
    assert {uid: each.message for uid, each in reasons.items()} == {
        "a": "full",
        "b": "admission check nodes is Pending",
    }

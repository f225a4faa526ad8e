"""Validations through the real Kueue, scheduler and mpi-operator. Nodes and ranks are the lab's."""

import pytest

from lab.cluster import Lab
from lab.nodes import GPU, RACK_LABEL
from lab.systems import kueue
from lab.tidy import describe
from tests.operator.stage import Stage, held, until

pytestmark = pytest.mark.systems

QUOTA = {"cpu": 1000, "memory": "10Ti", GPU: 100}


@pytest.fixture(scope="module")
def queueing_lab():
    with Lab() as lab:
        lab.serve_mpijobs_with("mpi-operator")
        controller = kueue.start(lab)
        try:
            lab.operator.install()
            yield Stage(lab)
        finally:
            controller.kill()


@pytest.fixture
def stage(queueing_lab):
    yield queueing_lab
    print(describe(queueing_lab.lab))


def add(stage, kind, name, **spec):
    head = {"apiVersion": kueue.API_VERSION, "kind": kind, "metadata": {"name": name}}
    stage.lab.api.apply(head | {"spec": spec})


def add_queue(stage, name, flavors, quota=QUOTA):
    resources = [{"name": each, "nominalQuota": amount} for each, amount in quota.items()]
    group = {
        "coveredResources": list(quota),
        "flavors": [{"name": flavor, "resources": resources} for flavor in flavors],
    }
    add(stage, "ClusterQueue", name, namespaceSelector={}, resourceGroups=[group])
    add(stage, "LocalQueue", name, clusterQueue=name)
    stage.lab.kubectl("wait", "--for=condition=Active", "--timeout=5m", f"localqueue/{name}")


def assignments(validation):
    """What Kueue gave the launcher and the workers of a running validation's one group."""
    [job] = validation.running().children("MPIJob")
    selector = f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}"
    [workload] = validation.api.list("Workload", labels=selector)
    return {each["name"]: each for each in workload["status"]["admission"]["podSetAssignments"]}


def test_a_rack_gets_its_own_flavor_though_another_comes_first(stage):
    for rack in ("first", "second"):
        stage.rack(rack)
        add(stage, "ResourceFlavor", rack, nodeLabels={RACK_LABEL: rack})
    add_queue(stage, "by-rack", ["first", "second"])

    validation = stage.start("flavored", "second", script=held, queueName="by-rack")

    given = assignments(validation).values()
    assert {flavor for each in given for flavor in each["flavors"].values()} == {"second"}
    validation.release()
    validation.ends("Passed")


def add_pool(stage, pool, *levels):
    """A small rack, which Kueue would fill first, and a large one. Returns the latter's nodes."""
    small, large = stage.rack(f"{pool}-small", 2), stage.rack(f"{pool}-large", 3)
    for node in small + large:
        stage.lab.nodes.set_label(node, "pool", pool)
    add(stage, "Topology", pool, levels=[{"nodeLabel": level} for level in levels])
    return large


def passes_by_topology(stage, pool, nodes):
    validation = stage.start(pool, f"{pool}-large", script=held, queueName=pool)
    assert assignments(validation)["worker"]["topologyAssignment"]
    assert sorted(stage.lab.worker_nodes(validation.pod("launcher"))) == nodes
    validation.release()
    validation.ends("Passed")


def test_a_topology_of_hosts_places_the_pods_on_their_rack(stage):
    nodes = add_pool(stage, "hosts", RACK_LABEL, "kubernetes.io/hostname")
    add(stage, "ResourceFlavor", "hosts", nodeLabels={"pool": "hosts"}, topologyName="hosts")
    add_queue(stage, "hosts", ["hosts"])

    passes_by_topology(stage, "hosts", nodes)


def test_a_topology_of_racks_does_so_with_a_flavor_for_each(stage):
    nodes = add_pool(stage, "racks", RACK_LABEL)
    for rack in (flavors := ["racks-small", "racks-large"]):
        add(stage, "ResourceFlavor", rack, nodeLabels={RACK_LABEL: rack}, topologyName="racks")
    add_queue(stage, "racks", flavors)

    passes_by_topology(stage, "racks", nodes)


def test_with_one_flavor_it_picks_another_rack_and_no_hardware_is_blamed(stage):
    """Above the host, Kueue looks at no selector."""
    add_pool(stage, "blind", RACK_LABEL)
    add(stage, "ResourceFlavor", "blind", nodeLabels={"pool": "blind"}, topologyName="blind")
    add_queue(stage, "blind", ["blind"])
    # Any flavor with this key makes the pods name their rack, so Kueue cannot move them.
    add(stage, "ResourceFlavor", "unused", nodeLabels={RACK_LABEL: "unused"})

    validation = stage.start("blind", "blind-large", script=held, queueName="blind")
    validation.says("3 of 3 workers are ready; a launcher is held by a scheduling gate")
    validation.age()

    validation.ends("Inconclusive", "SetupError", "Topology at kubernetes.io/hostname")


def test_a_queue_without_quota_says_so_and_does_not_block_the_rack(stage):
    stage.rack("poor")
    add(stage, "ResourceFlavor", "any")
    add_queue(stage, "no-memory", ["any"], {"cpu": 1000, GPU: 100})

    queued = stage.start("starved", "poor", queueName="no-memory")
    queued.says("resource memory unavailable in ClusterQueue")
    until(lambda: queued.children("MPIJob"), "its MPIJob")
    unqueued = stage.start("unqueued", "poor")
    queued.age("queuedSince")

    queued.ends("Inconclusive", "SetupError", "did not admit", "resource memory unavailable")
    assert queued.launches == []
    unqueued.ends("Passed")


def test_a_group_runs_once_its_queue_is_given_quota(stage):
    stage.rack("patient")
    add(stage, "ResourceFlavor", "any")
    add_queue(stage, "no-gpus", ["any"], QUOTA | {GPU: 0})

    validation = stage.start("patient", "patient", script=held, queueName="no-gpus")
    validation.says(f"insufficient quota for {GPU}")
    add_queue(stage, "no-gpus", ["any"])

    # Under Kueue the launcher starts first, and a real one waits for its workers.
    validation.release()
    validation.ends("Passed")

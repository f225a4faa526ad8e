"""What a fleet team does: whole racks, turns, queues, and the commands that only look."""

import json

import pytest
import yaml

from commval_operator.kube.permissions import Permission, needed_permissions
from commval_operator.settings import Settings
from lab.nodes import CLIQUE_LABEL, RACK_LABEL
from lab.release import CHART, NAME
from lab.simulated_rack import Corrupts
from lab.standins.behaviours import Script
from tests.operator import stage as staging
from tests.operator.stage import Stage, add_gpu_pod, held, log_of, plan_of, side_by_side, until

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES


def no_tray_vanishes(stage, name):
    nodes, trays = stage.lab.nodes, stage.rack(name, nodes=6, gpus=4, product="NVIDIA-GB200")
    nodes.set_label(trays[0], CLIQUE_LABEL, None)
    nodes.set_ready(trays[1], False)
    nodes.set_gpus(trays[2], 3)
    stage.lab.api.patch("Node", trays[3], {"spec": {"unschedulable": True}})
    report = stage.start(name, name).ends(
        "Inconclusive",
        "MissingNodes",
        "16 of 18 nodes",
        f"{trays[0]} has no {CLIQUE_LABEL} label",
        f"{trays[1]} is NotReady",
        f"{trays[2]} offers 3 of 4 GPUs",
        f"{trays[3]} is cordoned",
        "12 did not appear",
    )
    (group,) = report.groups
    assert group.nodes == trays[4:]
    assert {workload.verdict for workload in group.workloads} == {"Passed"}


def split_rack(stage, name):
    trays = stage.rack(name, nodes=4)
    for tray in trays[2:]:
        stage.lab.nodes.set_label(tray, CLIQUE_LABEL, "split.2")
    stage.start(name, name).ends("Failed", "FabricUnhealthy", "split into 2 NVLink cliques")
    meant = stage.start(f"{name}-meant", name, target={"partitions": 2}).ends("Passed")
    assert sorted(group.nodes for group in meant.groups) == [trays[:2], trays[2:]]


def matches_nothing(stage, name):
    validation = stage.start(name, target={"nodeSelector": {"matchLabels": {"no": "such"}}})
    validation.ends("Inconclusive", "SetupError", "selects none")


def each_node_alone(stage, name):
    trays = stage.rack(name, nodes=3)
    validation = stage.start(
        name, name, target={"groupBy": "node"}, maxParallelGroups=1, script=held
    )
    for tray in trays:
        until(lambda tray=tray: validation.launches[-1:] == [tray], f"the turn of {tray}")
        assert len(validation.children("MPIJob")) == 1
        assert validation.children("ComputeDomain") == []
        validation.release()
    assert [group.name for group in validation.ends("Passed").groups] == trays


def across_racks(stage, name):
    trays = stage.rack(f"{name}-a", nodes=1) + stage.rack(f"{name}-b", nodes=1)
    validation = stage.start(
        name, f"{name}-a", f"{name}-b", target={"groupBy": "all"}, workloads=[{"type": "allreduce"}]
    )
    (group,) = validation.ends("Passed").groups
    assert (group.name, group.nodes, group.one_clique) == ("all", trays, False)


def slower_than_its_peers(stage, name):
    racks = [f"{name}-{letter}" for letter in "ab"]
    for rack in racks:
        stage.rack(rack, gpus=3)  # no baseline ships for six ranks

    def script(plan):
        return Script(log_of(plan, speed=0.75 if plan.group == racks[1] else 1))

    validation = stage.start(name, *racks, script=script, workloads=[{"type": "allreduce"}])
    validation.ends("Failed", "LowBandwidth", "groups of this shape")
    passed = {
        labels["node"]: value
        for labels, value in stage.series("commval_node_passed")
        if labels["group"] in racks
    }
    assert passed == {f"{rack}-tray-{n}": rack == racks[0] for rack in racks for n in (1, 2)}

    def failing():
        return {labels["group"] for labels, _ in stage.series("commval_failure_info")} & {*racks}

    stage.start(f"{name}-unjudged", racks[1], workloads=[{"type": "allreduce"}]).ends("Passed")
    assert failing() == {racks[1]}
    stage.start(f"{name}-mended", *racks, workloads=[{"type": "allreduce"}]).ends("Passed")
    assert failing() == set()


def take_turns(stage, name):
    trays = stage.rack(name, nodes=3)
    first = stage.start(f"{name}-1", target={"nodeNames": trays[:2]}, script=held).running()
    second = stage.start(f"{name}-2", name)
    second.says(f"commval/{first.name} is ahead on node {trays[0]}")
    # Its node is free, but the second is waiting for that one too.
    third = stage.start(f"{name}-3", target={"nodeNames": trays[2:]})
    third.says(f"commval/{second.name} is ahead on node {trays[2]}")
    assert second.children("MPIJob") == third.children("MPIJob") == []
    first.release()
    line = [first, second, third]
    for validation in line:
        validation.ends("Passed")
    uids = [validation.uid for validation in line]
    assert [uid for uid, _ in list(stage.launches.values()) if uid in uids] == uids


def suspend_and_resume(stage, name):
    validation = stage.alone(name, script=held).running()
    validation.patch(suspend=True)
    until(lambda: "finalizers" not in validation.get()["metadata"], "the GPUs to be given back")
    validation.leaves_nothing()
    validation.says("Suspended")
    assert validation.report().verdict == "Inconclusive"
    validation.patch(suspend=False)
    validation.release()
    validation.ends("Passed")


def expires(stage, name):
    validation = stage.alone(name, ttlSecondsAfterFinished=1)
    until(lambda: not validation.get() and not validation.children("ConfigMap"), "its TTL")
    lasting = [labels["group"] for labels, _ in stage.series("commval_node_passed")]
    assert lasting.count(name) == 2


def tainted_for_their_architecture(stage, name):
    """As GKE taints its Arm nodes. The launcher runs on them too."""
    trays = stage.rack(name)
    taint = {"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"}
    for tray in trays:
        taints = stage.lab.api.get("Node", tray)["spec"]["taints"]
        stage.lab.api.patch("Node", tray, {"spec": {"taints": [*taints, taint]}})
    (group,) = stage.start(name, name).ends("Passed").groups
    assert group.nodes == trays


def pod_overrides(stage, name):
    api, taint = stage.lab.api, {"key": "team", "value": "ml", "effect": "NoSchedule"}
    metadata = {"name": "validation"}
    api.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": metadata,
            "value": 7,
        }
    )
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    api.apply({**runtime, "metadata": {"name": "nvidia"}})
    trays = stage.rack(name)
    api.patch("Node", trays[0], {"spec": {"taints": [taint], "unschedulable": True}})
    validation = stage.start(
        name,
        name,
        script=held,
        target={"includeCordoned": True},
        priorityClassName="validation",
        runtimeClassName="nvidia",
        tolerations=[taint],
        image="mine:1",
        imagePullSecrets=[{"name": "pull"}],
        env=[{"name": "NCCL_DEBUG", "value": "WARN"}],
        resources={"limits": {"memory": "1Gi"}},
        volumes=[{"name": "extra", "emptyDir": {}}],
        volumeMounts=[{"name": "extra", "mountPath": "/extra"}],
        podLabels={"team": "ml"},
        podAnnotations={"networks": "rdma"},
    ).running()
    worker = validation.pod("worker")
    (container,) = worker["spec"]["containers"]
    assert (worker["spec"]["priority"], container["image"]) == (7, "mine:1")
    assert worker["spec"]["runtimeClassName"] == "nvidia"
    assert "runtimeClassName" not in validation.pod("launcher")["spec"]
    assert worker["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert {"name": "NCCL_DEBUG", "value": "WARN"} in container["env"]
    assert container["resources"]["limits"] == {"memory": "1Gi", "nvidia.com/gpu": "2"}
    assert {"/extra", "/dev/shm"} <= {mount["mountPath"] for mount in container["volumeMounts"]}
    assert worker["metadata"]["labels"]["team"] == "ml"
    assert worker["metadata"]["annotations"]["networks"] == "rdma"
    assert plan_of(validation.pod("launcher")).nodes == trays
    validation.release()
    validation.ends("Passed")


def test_ways_to_choose_and_run_groups(lab):
    side_by_side(
        Stage(lab),
        [
            no_tray_vanishes,
            split_rack,
            matches_nothing,
            each_node_alone,
            across_racks,
            slower_than_its_peers,
            take_turns,
            suspend_and_resume,
            expires,
            tainted_for_their_architecture,
            pod_overrides,
        ],
    )


def add_local_queue(lab, name):
    schema = {"openAPIV3Schema": {"type": "object"}}
    lab.api.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "localqueues.kueue.x-k8s.io"},
            "spec": {
                "group": "kueue.x-k8s.io",
                "scope": "Namespaced",
                "names": {"kind": "LocalQueue", "plural": "localqueues"},
                "versions": [
                    {"name": "v1beta2", "served": True, "storage": True, "schema": schema}
                ],
            },
        }
    )
    queue = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "LocalQueue",
        "metadata": {"name": name},
    }
    until(
        lambda: not lab.run("kubectl", "apply", "-f", "-", stdin=json.dumps(queue)).returncode,
        "a queue",
    )


def test_time_in_a_queue_counts_against_no_other_timeout(lab, mpi_controller):
    """The test plays Kueue, which admits and preempts by flipping the MPIJob's `suspend`."""
    stage = Stage(lab)
    add_local_queue(lab, "gpus")
    astray = stage.alone("astray", queueName="typo")
    queued = stage.alone("queued", queueName="gpus", timeouts={"queue": "48h"}, script=held)

    def suspend(value):
        lab.api.patch(
            "MPIJob", job["metadata"]["name"], {"spec": {"runPolicy": {"suspend": value}}}
        )

    queued.says("Waiting for Kueue")
    (job,) = queued.children("MPIJob")
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "gpus"
    queued.age("startedAt")
    queued.age("queuedSince")
    assert queued.children("Pod") == []
    suspend(False)
    queued.running()
    suspend(True)
    queued.back_in_queue()
    until(lambda: not queued.children("Pod"), "the preempted pods to go")
    suspend(False)
    queued.release()

    queued.ends("Passed")
    assert queued.status["groups"][0]["queuedSeconds"] >= 86400
    astray.ends("Inconclusive", "SetupError", "no Kueue LocalQueue named typo")


def test_plan_shows_groups_reasons_and_manifests_and_changes_nothing(lab, tmp_path):
    stage = Stage(lab)
    trays = stage.rack("rack", nodes=4)
    stage.rack("other", nodes=1)
    lab.nodes.set_ready(trays[0], False)
    add_gpu_pod(lab, "job", trays[1])
    target = {"rackLabel": RACK_LABEL, "groups": [{"name": "rack"}]}
    template = {"spec": {"target": target, "volumes": [staging.HOST_VOLUME]}}
    file = tmp_path / "nightly.yaml"
    resource = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidationSchedule"}
    spec = {"schedule": "@daily", "onlyIdle": True, "template": template}
    file.write_text(json.dumps({**resource, "metadata": {"name": "nightly"}, "spec": spec}))

    shown = lab.run("commval", "plan", file, "-o", "yaml")

    assert shown.returncode == 0, shown.stderr
    for line in (
        "rack: 2 nodes, 4 ranks",
        f"left out: {trays[0]} is NotReady",
        f"left out: {trays[1]} is in use",
        "not selected: other-tray-1",
        "would refuse the workers",
    ):
        assert line in shown.stderr
    domain, job = yaml.safe_load_all(shown.stdout)
    assert (domain["kind"], domain["spec"]["numNodes"]) == ("ComputeDomain", 2)
    worker = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]
    assert worker["containers"][0]["image"] == "commval-workloads:lab"
    lab.kubectl("create", "--dry-run=server", "-f", "-", stdin=shown.stdout)
    assert lab.api.list("MPIJob") == lab.api.list("ComputeDomain") == []
    assert lab.api.list("Pod", labels="commval.dev/run") == []
    (group,) = json.loads(lab.run("commval", "plan", file, "-o", "json").stdout)["validations"][0][
        "groups"
    ]
    assert (group["nodes"], sorted(group["leftOut"])) == (trays[2:], trays[:2])


def test_doctor_names_each_missing_prerequisite(lab):
    def examine(*arguments):
        shown = lab.run("commval", "doctor", "-o", "json", *arguments)
        return shown.returncode, {c["name"]: c for c in json.loads(shown.stdout)["checks"]}

    def workload(kind, name, **pod):
        template = {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "image": name}], **pod},
        }
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        spec |= {"replicas": 0} if kind == "Deployment" else {}
        lab.api.apply(
            {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        )

    trays = Stage(lab).rack("rack", nodes=2)
    workload("DaemonSet", "nvidia-device-plugin", tolerations=[{"operator": "Exists"}])
    (role,) = lab.api.list("ClusterRole", labels="app.kubernetes.io/name=commval")
    try:
        code, checks = examine()
        assert code == 0
        assert {name for name, check in checks.items() if check["health"] != "ok"} == {
            "mpi-operator",
            "DRA driver",
        }
        assert (
            examine("-n", "default")[1]["operator"]["message"] == "serves commval, and not default"
        )

        workload("DaemonSet", "nvidia-device-plugin")
        workload("Deployment", "mpi-operator")
        lab.nodes.set_label(trays[0], CLIQUE_LABEL, None)
        lab.nodes.set_gpus(trays[1], 1)
        rules = [rule for rule in role["rules"] if "resourceclaims" not in rule["resources"]]
        lab.api.patch("ClusterRole", role["metadata"]["name"], {"rules": rules})
        code, checks = examine()
    finally:
        # Patched back, its rules would stay ours, and Helm would refuse the next upgrade.
        lab.api.delete("ClusterRole", role["metadata"]["name"])
        lab.helm("upgrade", NAME, CHART, "--reuse-values")
        lab.api.delete("DaemonSet", "nvidia-device-plugin")
        lab.api.delete("Deployment", "mpi-operator")
    assert code == 1
    for name, health, text in [
        ("operator's rights", "failed", "may not list resourceclaims"),
        ("mpi-operator", "failed", "has no ready pod"),
        ("GPU nodes", "warning", f"{trays[1]} offers 1 of 2 GPUs"),
        ("clique labels", "warning", f"{trays[0]} has no clique"),
        ("network", "warning", "offer no RDMA resource"),
        ("quarantine taint", "failed", "nvidia-device-plugin would not come back"),
        ("hold taint", "warning", "nvidia-device-plugin would not start"),
    ]:
        assert (checks[name]["health"], text in checks[name]["message"]) == (health, True), checks
        assert checks[name]["remedy"]


def test_the_chart_grants_exactly_what_the_operator_needs(lab):
    ours = "app.kubernetes.io/name=commval"
    granted = {
        Permission(role["metadata"].get("namespace", ""), group, resource, verb)
        for role in lab.api.list("ClusterRole", labels=ours) + lab.api.list("Role", labels=ours)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert granted == set(needed_permissions(Settings((lab.namespace,), "", node_actions=True)))


@pytest.mark.exhaustive
def test_turns_and_records_span_the_served_namespaces_and_no_other(cluster):
    for namespace in ("team-a", "team-b"):
        cluster.add_namespace(namespace)
    cluster.operator.install(CHART_VALUES | {"watchNamespaces": ["team-a", "team-b"]})
    stage = Stage(cluster)
    stage.rack("rack")
    unserved = stage.start("unserved", "rack")
    night = stage.start("night", "rack", namespace="team-a", script=held).running()
    repair = stage.start("repair", "rack", namespace="team-b")
    repair.says("team-a/night is ahead")
    night.release(Corrupts(0))

    night.ends("Failed", "DataCorruption")
    repair.ends("Passed")
    assert [value for _, value in stage.series("commval_node_passed")] == [1, 1]
    records = "commval.dev/stores=record"
    until(lambda: not cluster.api.list("ConfigMap", "team-a", records), "the old record to go")
    assert unserved.status["note"].startswith("No operator has seen it")
    assert "note" not in night.status
    said = cluster.run("commval", "report", "unserved", "-n", unserved.namespace, "--wait")
    assert (said.returncode, "No operator serves namespace" in said.stdout) == (3, True)

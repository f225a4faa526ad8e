"""Which DaemonSets must tolerate commval's taints, and what would halt a driver's rollout."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import yaml
from typer.testing import CliRunner

from commval_cli import build_app
from commval_cli.cluster.doctor import examine
from commval_cli.cluster.driver_upgrades import CLUSTER_POLICIES, DRIVERS
from commval_operator.kube import kinds
from commval_operator.kube.client import Client
from commval_operator.model import names

NODE = {"metadata": {"name": "a", "labels": {names.GPU_PRESENT_LABEL: "true", "os": "linux"}}}
TOLERATES = {"tolerations": [{"key": names.HOLD_KEY, "operator": "Exists"}]}
CRITICAL = {"priorityClassName": "system-node-critical"}


def workload(name, args=(), **pod):
    template = {"spec": {"containers": [{"image": name, "args": list(args)}], **pod}}
    return {"metadata": {"namespace": "ns", "name": name}, "spec": {"template": template}}


PLUGIN, SHUT_OUT = workload("nvidia-plugin", **TOLERATES), workload("nvidia-plugin")


@pytest.mark.parametrize(
    ("daemons", "gates", "health", "says"),
    [
        ([], 1, "unknown", "none of NVIDIA's"),
        ([PLUGIN, workload("logs"), workload("cni", **CRITICAL, **TOLERATES)], 1, "ok", "2 Daemon"),
        ([SHUT_OUT], 1, "failed", "ns/nvidia-plugin would not start"),
        ([SHUT_OUT], 0, "warning", "ns/nvidia-plugin would not start"),
        ([PLUGIN, workload("cni", **CRITICAL)], 1, "warning", "ns/cni would not"),
        ([PLUGIN, workload("node-feature-discovery")], 1, "warning", "ns/node-feature-discovery"),
        (
            [PLUGIN, workload("cni", **CRITICAL, nodeSelector={"os": "windows"})],
            1,
            "ok",
            "1 Daemon",
        ),
    ],
)
def test_what_a_node_needs_in_order_to_pass_must_tolerate_its_hold(daemons, gates, health, says):
    answer = examined({kinds.DAEMON_SETS: daemons, kinds.GATES: [{"metadata": {}}] * gates})
    assert (answer["hold taint"].health, says in answer["hold taint"].message) == (health, True)


def client_of(objects, flags=("--node-actions",)):
    operator = workload("commval", ["run", "--workloads-image=i", *flags])
    objects = {kinds.NODES: [NODE], kinds.DEPLOYMENTS: [operator]} | objects
    return SimpleNamespace(
        items=lambda kind, *_, **__: iter(objects.get(kind, [])),
        serves=lambda *_, **__: True,
        create=lambda *_: {"status": {"allowed": True}},
    )


def examined(objects, **options):
    return dict(examine(client_of(objects, **options), "ns"))


def operand(name, *tolerations):
    daemon = workload(name, tolerations=[GPU, *tolerations])
    labels = {"app.kubernetes.io/component": name.removesuffix("-daemonset")}
    daemon["metadata"] |= {"labels": labels, "ownerReferences": [{"kind": "ClusterPolicy"}]}
    return daemon


GPU = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "operator": "Equal", "value": ""}
HOLD, QUARANTINE = (
    {"key": k, "operator": "Exists"} for k in (names.HOLD_KEY, names.QUARANTINE_KEY)
)
DRIVER = "nvidia-driver-daemonset"
DISCOVERY = workload(
    "gpu-operator-node-feature-discovery-worker",
    tolerations=[CONTROL_PLANE | {"effect": "NoSchedule"}, GPU],
)
AS_INSTALLED = [
    operand(DRIVER),
    operand("nvidia-device-plugin-daemonset"),
    DISCOVERY,
    workload("dra-driver-nvidia-gpu-kubelet-plugin", tolerations=[GPU]),
]


def test_the_values_for_the_charts_defaults_are_the_manual_s_and_are_printed_once():
    page = (Path(__file__).parents[3] / "docs/tasks/tolerations.md").read_text()
    documented = re.search(r"```yaml\n(.*?)```", page, re.S)[1]
    with patch.object(
        Client, "from_kubeconfig", lambda *_: client_of({kinds.DAEMON_SETS: AS_INSTALLED})
    ):
        said = CliRunner().invoke(build_app(), ["doctor", "-n", "ns"]).output
    assert said.count(documented) == 1
    assert said.count("restarts the driver on every node, and before GPU Operator 26.7") == 1


@pytest.mark.parametrize("check", ["hold taint", "quarantine taint"])
@pytest.mark.parametrize(("flags", "health"), [(["--node-actions"], "failed"), ([], "warning")])
def test_a_driver_that_is_shut_out_stops_upgrades_even_without_a_gate(check, flags, health):
    answer = examined({kinds.DAEMON_SETS: AS_INSTALLED}, flags=flags)[check]
    assert answer.health == health
    assert answer.message.endswith("stops GPU Operator's driver upgrades on every node")


def test_the_values_keep_the_site_s_tolerations_and_use_the_chart_s_key():
    own = {"key": "pool", "operator": "Equal", "value": "true"}
    key = "startup-taint.cluster-autoscaler.kubernetes.io/commval-unvalidated"
    daemons = [operand(DRIVER, own, QUARANTINE)]
    answers = examined({kinds.DAEMON_SETS: daemons}, flags=[f"--hold-taint-key={key}"])
    wanted = [GPU, own, QUARANTINE, {"key": key, "operator": "Exists"}]
    assert yaml.safe_load(answers["hold taint"].values) == {"daemonsets": {"tolerations": wanted}}
    assert answers["quarantine taint"].health == "ok"


def test_a_driver_that_tolerates_both_is_left_alone():
    apart = DISCOVERY | {"metadata": DISCOVERY["metadata"] | {"namespace": "nfd"}}
    daemons = [operand(DRIVER, HOLD, QUARANTINE), apart]
    answer = examined({kinds.DAEMON_SETS: daemons})["hold taint"]
    assert (answer.health, list(yaml.safe_load(answer.values))) == ("warning", ["worker"])
    assert "driver" not in answer.message + answer.remedy


AUTO, EVICTS = {"autoUpgrade": True}, {"deleteEmptyDir": True}
BY_CRD = {"useNvidiaDriverCRD": True}


@pytest.mark.parametrize(
    ("driver", "own", "blamed"),
    [
        (None, None, None),
        ({"upgradePolicy": AUTO}, None, "ClusterPolicy x"),
        ({"upgradePolicy": AUTO, "enabled": False}, None, None),
        ({"upgradePolicy": {"autoUpgrade": False}}, None, None),
        ({"upgradePolicy": AUTO | {"podDeletion": EVICTS}}, None, None),
        ({"upgradePolicy": AUTO | {"drain": EVICTS}}, None, "ClusterPolicy x"),
        ({"upgradePolicy": AUTO | {"drain": EVICTS | {"enable": True}}}, None, None),
        (BY_CRD | {"upgradePolicy": AUTO | {"podDeletion": EVICTS}}, {}, None),
        (BY_CRD, {"upgradePolicy": AUTO}, "NVIDIADriver x"),
        (None, {}, "NVIDIADriver x"),
    ],
)
def test_an_upgrade_must_be_able_to_evict_a_worker(driver, own, blamed):
    specs = {CLUSTER_POLICIES: driver and {"driver": driver}, DRIVERS: own}
    objects = {
        k: [{"metadata": {"name": "x"}, "spec": s}] for k, s in specs.items() if s is not None
    }
    answer = examined(objects)["upgrade policy"]
    assert answer.health == ("warning" if blamed else "ok")
    if blamed:
        assert answer.message.startswith(f"{blamed} evicts no pod that has an emptyDir")
        assert yaml.safe_load(answer.values)["driver"]["upgradePolicy"]["gpuPodDeletion"] == EVICTS


@pytest.mark.parametrize(
    ("state", "says"), [("upgrade-failed", "upgrade-failed on a."), ("upgrade-done", "no node's")]
)
def test_a_failed_upgrade_is_named(state, says):
    labels = NODE["metadata"]["labels"] | {names.UPGRADE_STATE_LABEL: state}
    answers = examined({kinds.NODES: [{"metadata": {"name": "a", "labels": labels}}]})
    assert answers["upgrade state"].message.startswith(says)

"""Which DaemonSets must tolerate a gate's hold."""

from types import SimpleNamespace

import pytest

from commval_cli.cluster.doctor import examine
from commval_operator.kube import kinds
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
    objects = {
        kinds.NODES: [NODE],
        kinds.DAEMON_SETS: daemons,
        kinds.DEPLOYMENTS: [workload("commval", ["run", "--workloads-image=i", "--node-actions"])],
        kinds.GATES: [{"metadata": {}}] * gates,
    }
    client = SimpleNamespace(
        items=lambda kind, *_, **__: iter(objects.get(kind, [])),
        serves=lambda *_, **__: True,
        create=lambda *_: {"status": {"allowed": True}},
    )
    answer = dict(examine(client, "ns"))["hold taint"]
    assert (answer.health, says in answer.message) == (health, True)

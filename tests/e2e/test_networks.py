"""Each preset against the real API server, and DRA against the real scheduler. No NIC is real."""

import json

import pytest

from commval.loading.loader import Resource, parse_spec
from commval_cli.cluster.preview import preview
from commval_operator.kube.client import Client
from commval_operator.kube.kinds import PODS
from commval_operator.model.names import HOLD_KEY
from lab.api import owner_reference
from tests.operator import stage as staging
from tests.operator.networks import ATTACHMENTS, CLASSES, PLATFORMS, ROCE_CLASS, nic_limits
from tests.operator.stage import Stage, held, taints_of, until

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES
DRA = "resource.k8s.io/v1"
GPU = {"type": {"string": "gpu"}, "productName": {"string": "Lab CPU"}}


def add_class(lab, name, driver):
    spec = {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]}
    lab.api.apply(
        {"apiVersion": DRA, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}
    )


def add_slice(lab, node, driver, attributes):
    name = node["metadata"]["name"]
    metadata = {
        "name": f"{name}-{driver}",
        "ownerReferences": [owner_reference(node, "v1", "Node")],
    }
    spec = {
        "driver": driver,
        "nodeName": name,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"d{n}", "attributes": each} for n, each in enumerate(attributes)],
    }
    lab.api.create({"apiVersion": DRA, "kind": "ResourceSlice", "metadata": metadata, "spec": spec})


def add_pool(lab, pool, platform):
    """Two nodes. Those with NICs by DRA have their GPUs by DRA too, and none of NVIDIA's labels."""
    names = [f"{pool}-{number}" for number in (1, 2)]
    for name in names:
        lab.nodes.add(name, 0 if platform.dra_nics else 2, platform.labels)
        lab.api.patch("Node", name, {"spec": {"providerID": platform.provider}})
        offers = dict.fromkeys(("capacity", "allocatable"), platform.offers)
        node = lab.api.patch("Node", name, {"status": offers}, subresource="status")
        if platform.dra_nics:
            add_slice(lab, node, "gpu.nvidia.com", [GPU, GPU])
            nics = [{"dra.net/rdma": {"bool": True}}] * platform.dra_nics
            # Only Azure's class also matches devices that are no RDMA NICs.
            others = [{}, {"dra.net/rdma": {"bool": False}}] * (pool == "azure-dra")
            add_slice(lab, node, "dra.net", others + nics)
    return {"nodeNames": names, "groupBy": "all"}


def add_multus(lab):
    group, plural = "k8s.cni.cncf.io", "network-attachment-definitions"
    schema = {"openAPIV3Schema": {"type": "object"}}
    lab.api.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "NetworkAttachmentDefinition", "plural": plural},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
    )
    lab.add_namespace("cw-multus")
    items = [
        {
            "apiVersion": f"{group}/v1",
            "kind": "NetworkAttachmentDefinition",
            "metadata": dict(zip(("namespace", "name"), name.split("/"), strict=True))
            | {"annotations": {"k8s.v1.cni.cncf.io/resourceName": resource}},
        }
        for name, resource in ATTACHMENTS.items()
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    until(lambda: not lab.run("kubectl", "apply", "-f", "-", stdin=listed).returncode, "networks")


def test_each_presets_pods_are_admitted_and_those_with_claims_are_placed(lab):
    """Nodes whose GPUs only DRA offers also count as busy, are in the metrics, and are gated."""
    stage, client = Stage(lab), Client.from_kubeconfig(str(lab.kubeconfig))
    add_multus(lab)
    add_class(lab, "gpu.nvidia.com", "gpu.nvidia.com")
    for name in CLASSES:
        add_class(lab, name, "dra.net")
    targets = {name: add_pool(lab, name, platform) for name, platform in PLATFORMS.items()}

    def planned(name, **spec):
        given = parse_spec({"profile": "quick", "target": targets[name], **spec})
        return preview(client, Resource(name, None, given), lab.namespace)

    placed = {}
    # AWS's class for RoCE comes last, as it would be preferred to the one for EFA.
    for name in sorted(PLATFORMS, key=lambda name: name == "aws-roce"):
        platform = PLATFORMS[name]
        if name == "aws-roce":
            placed["aws-efa-dra"].running()
            add_class(lab, ROCE_CLASS, "dra.net")
        plan = planned(name, network={"privileged": platform.privileged})
        (group,) = plan.groups
        assert group.network.preset == name
        # The namespace is at the level `restricted`.
        assert ["violates PodSecurity" in each for each in plan.warnings] == [
            True
        ] * platform.privileged
        asked = planned(name, network={"privileged": True}).groups[0].manifests[-1]
        worker = asked["spec"]["mpiReplicaSpecs"]["Worker"]["template"]
        metadata = worker["metadata"] | {"name": name, "namespace": "default"}
        pod = {"apiVersion": "v1", "kind": "Pod", **worker, "metadata": metadata}
        admitted = client.create(PODS, pod, dry_run=True)
        assert nic_limits(admitted) == platform.limits
        assert admitted["metadata"].get("annotations", {}) == platform.annotations
        if platform.device_class:
            workloads = [{"type": "allreduce"}]
            placed[name] = stage.start(name, target=targets[name], workloads=workloads, script=held)

    for name, validation in placed.items():
        claims = validation.running().children("ResourceClaim")
        given = [claim["status"]["allocation"]["devices"]["results"] for claim in claims]
        assert sorted(devices[0]["pool"] for devices in given) == targets[name]["nodeNames"]
        for devices in given:
            kinds = sorted(device["request"] for device in devices)
            assert kinds == ["gpus"] * 2 + ["nics"] * PLATFORMS[name].dra_nics
    busy = planned("gke-dra", target=targets["gke-dra"] | {"onlyIdle": True}).groups[0]
    assert set(busy.left_out.values()) == {"is in use"}

    gate = {
        "nodeSelector": {"matchLabels": {"nvidia.com/gpu.product": "Lab-CPU"}},
        "template": {"spec": {"profile": "quick", "workloads": staging.WORKLOADS}},
        "batchWindow": "1s",
    }
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidationGate"}
    lab.api.create(head | {"metadata": {"name": "gate"}, "spec": gate})

    def guarded():
        return lab.api.get(head["kind"], "gate").get("status", {}).get("guardedNodes")

    until(lambda: guarded() == 2 * len(PLATFORMS), "the gate to see every node's GPUs")
    known = {labels["node"] for labels, _ in stage.series("commval_node_state")}
    assert known >= set(targets["gke-dra"]["nodeNames"])
    lab.nodes.reboot("gke-dra-1")
    until(lambda: HOLD_KEY in taints_of(lab, "gke-dra-1"), "the rebooted node to be held")

    lab.api.delete(head["kind"], "gate")
    placed["gke-dra"].release()
    placed["gke-dra"].ends("Passed")
    assert placed["gke-dra"].children("ResourceClaimTemplate") == []

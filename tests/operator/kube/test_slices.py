"""GPUs that DRA gives. The slices are shaped as NVIDIA's driver writes them."""

from types import SimpleNamespace

from commval_operator.kube.fleet import with_usage
from commval_operator.kube.marks import mark_node
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.slices import SliceMerger, parse_slice
from commval_operator.model import names
from commval_operator.model.actions import MarkNode
from commval_operator.model.snapshot import Fleet, Node
from tests.operator.builders import NOW
from tests.operator.memory_api import MemoryApi, MemoryClient


def gpu_slice(count=4, generation=1, tainted=0):
    attributes = {
        "type": {"string": "gpu"},
        "productName": {"string": "NVIDIA GB200"},
        "driverVersion": {"version": "580.82.7"},
    }
    devices = [
        {"attributes": attributes, "taints": [{"effect": "NoSchedule" if n < tainted else "None"}]}
        for n in range(count)
    ]
    devices.append({"attributes": {"type": {"string": "vfio"}}})
    pool = {"name": "a", "generation": generation}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "a", "pool": pool, "devices": devices}
    return parse_slice({"spec": spec})


def merged(node, *slices):
    return SliceMerger().merged({"a": node}, slices)["a"]


def test_a_node_has_the_gpus_of_its_newest_slices_less_the_tainted():
    node = merged(Node("a"), gpu_slice(generation=2, tainted=1), gpu_slice(8))
    assert (node.has_gpus, node.gpus_by_dra, node.product) == (True, True, "NVIDIA-GB200")
    assert (node.installed_gpus, node.allocatable_gpus, node.bare) == (4, 3, Node("a"))


def test_slices_tell_of_the_same_machine_as_labels_and_yield_to_the_device_plugin():
    labels = {
        names.PRODUCT_LABEL: "NVIDIA-GB200",
        names.GPU_COUNT_LABEL: "4",
        names.DRIVER_LABEL: "580.82.07",
    }
    status = {"allocatable": {names.GPU_RESOURCE: "4"}}
    labelled = parse_node({"metadata": {"name": "a", "labels": labels}, "status": status})
    assert merged(Node("a"), gpu_slice()).machine == labelled.machine
    assert merged(labelled, gpu_slice()) == labelled


def test_a_node_whose_gpus_come_through_dra_can_be_marked():
    api = MemoryApi(lambda: NOW)
    seen = merged(parse_node(api.create("nodes", {"metadata": {"name": "a"}})), gpu_slice())
    mark_node(MemoryClient(api), seen, MarkNode(None, None, held=True))
    assert parse_node(api.get("nodes", "a")).is_held


def test_the_merger_follows_each_change():
    merger, nodes = SliceMerger(), {"a": Node("a")}
    assert merger.merged(nodes, [gpu_slice()])["a"].allocatable_gpus == 4
    assert merger.merged(nodes, [gpu_slice(3)])["a"].allocatable_gpus == 3
    assert merger.merged({"a": Node("a", cordoned=True)}, [gpu_slice(3)])["a"].cordoned
    assert not merger.merged(nodes, [])["a"].has_gpus


def test_others_claims_make_a_node_busy_and_ours_do_not():
    def claim(node, labels):
        results = [{"driver": "gpu.nvidia.com", "pool": node, "device": "gpu-0"}]
        status = {"allocation": {"devices": {"results": results}}}
        return {"metadata": {"namespace": "ns", "name": node, "labels": labels}, "status": status}

    claims = [claim("theirs", {}), claim("ours", {names.RUN_LABEL: "run"})]
    client = SimpleNamespace(items=lambda kind, *_, **__: claims * (kind.name == "ResourceClaim"))
    assert with_usage(client, Fleet({}, NOW), ["ns"]).busy.keys() == {"theirs"}

"""From what nodes offer to what a worker asks for."""

import json
from dataclasses import replace

import pytest

from commval.api.network import NetworkPreset
from commval.evidence.variables import ADDRESS_VARIABLE, EXTEND_PREFIX, SCRIPT_VARIABLE
from commval.loading.loader import parse_spec
from commval_cli.cluster.pools import pool_taints
from commval_operator.kube import manifests
from commval_operator.kube.parsing import parse_node
from commval_operator.model.snapshot import ClusterCapabilities, Fleet
from commval_operator.model.taints import Taint
from commval_operator.network.presets import presets
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.placement.node_selection import select_nodes
from tests.operator.builders import NOW, SETTINGS, by_name, health_of, meta, node
from tests.operator.networks import (
    ATTACHMENTS,
    CLASSES,
    COREWEAVE,
    MULTUS,
    PLATFORMS,
    Platform,
    nic_limits,
)

ALL = {"target": {"groupBy": "all"}}


def tray(name, platform):
    item = {
        "metadata": {"name": name},
        "spec": {"providerID": platform.provider},
        "status": {"allocatable": platform.offers},
    }
    seen = parse_node(item)
    fields = {"provider": seen.provider, "devices": seen.devices, "dra_nics": platform.dra_nics}
    return node(name, product="X", labels=platform.labels, **fields)


def select(platform, *others, attachments=ATTACHMENTS, **given):
    spec = parse_spec(given)
    nodes = by_name([tray("a", platform), tray("b", platform), *others])
    classes = frozenset([*CLASSES, platform.device_class])
    offered = ClusterCapabilities(device_classes=classes, attachments=tuple(attachments.items()))
    (group,) = form_groups(spec, nodes)
    return spec, select_nodes(spec, group, Fleet(nodes, NOW), offered, health_of(), (), NOW)


def pods(platform, **given):
    spec, selection = select(platform, **given)
    run = selection.run
    job = manifests.mpi_job(meta(), spec, run, manifests.plan_for(spec, "g", run), SETTINGS)
    return run, *(each["template"] for each in job["spec"]["mpiReplicaSpecs"].values())


def env(template):
    variables = template["spec"]["containers"][0]["env"]
    values = {each["name"]: each.get("value") for each in variables}
    assert len(values) == len(variables)
    return values


def test_the_spec_the_data_and_the_tests_know_the_same_presets():
    assert [each.name for each in presets()] == list(PLATFORMS) == list(NetworkPreset)[2:]


@pytest.mark.parametrize("name", PLATFORMS)
def test_each_platform_gets_its_preset(name):
    platform = PLATFORMS[name]
    run, launcher, worker = pods(platform, **ALL, network={"privileged": platform.privileged})
    assert run.nics.preset == name
    assert nic_limits(worker) == platform.limits
    assert worker["metadata"]["annotations"] == platform.annotations
    assert (run.nics.device_class, run.nics.device_count) == platform[6:7] + platform[3:4]
    assert worker["spec"].get("hostNetwork", False) == platform.privileged
    assert ADDRESS_VARIABLE in env(launcher).keys() & env(worker).keys()


@pytest.mark.parametrize("name", PLATFORMS)
def test_nothing_privileged_is_added_unasked(name):
    run, *templates = pods(PLATFORMS[name], **ALL)
    for word in ("hostPath", "hostNetwork", '"privileged"', '"add"'):
        assert word not in json.dumps(templates)
    assert ("network.privileged" in run.nics.why) == PLATFORMS[name].privileged


@pytest.mark.parametrize(
    "own",
    [
        {"resources": {"limits": {"rdma/other": 1}}},
        {"podAnnotations": {MULTUS: "mine"}},
        {"resourceClaims": [{"name": "nics", "resourceClaimTemplateName": "mine"}]},
        {"volumes": [{"name": "ib", "hostPath": {"path": "/dev/infiniband"}}]},
        {"podOverlay": {"all": {"spec": {"hostNetwork": True}}}},
        {"env": [{"name": "NCCL_IB_DISABLE", "value": "1"}]},
        {"backend": "cpu"},
    ],
)
def test_a_spec_that_sets_the_network_up_gets_the_pods_that_it_wrote(own):
    for platform in PLATFORMS.values():
        by_hand = pods(platform, **ALL, **own, network={"preset": "none"})
        assert pods(platform, **ALL, **own)[1:] == by_hand[1:]


def coreweave(kind, fabric):
    labels = {COREWEAVE: kind, "backend.coreweave.cloud/flavor": fabric}
    return PLATFORMS["coreweave"]._replace(labels=labels)


@pytest.mark.parametrize(
    ("kind", "fabric", "attachments", "preset"),
    [
        ("gb300-4x", None, ATTACHMENTS, "coreweave-roce"),
        ("gb300-4x-e", None, ATTACHMENTS, "coreweave-roce"),
        ("b300-8x", "roce", ATTACHMENTS, "coreweave-roce"),
        ("gb300-4x", None, {}, "coreweave"),
        ("gb300-4x", "infiniband", ATTACHMENTS, "coreweave"),
        ("gb200-4x", None, ATTACHMENTS, "coreweave"),
    ],
)
def test_coreweaves_fabric_is_not_told_by_a_suffix(kind, fabric, attachments, preset):
    nics = select(coreweave(kind, fabric), attachments=attachments, **ALL)[1].run.nics
    assert (nics.preset, MULTUS in nics.annotations) == (preset, preset == "coreweave-roce")


@pytest.mark.parametrize(
    ("other", "attachments", "told"),
    [
        (("gb300-4x", "infiniband"), ATTACHMENTS, "all but c are on roce"),
        (("gb200-4x", None), ATTACHMENTS, "all but c are on roce"),
        (("gb300-4x", "roce"), {}, "no network like cw-multus/"),
    ],
)
def test_roce_that_cannot_work_is_a_setup_error(other, attachments, told):
    roce, third = coreweave("gb300-4x", "roce"), tray("c", coreweave(*other))
    _, selection = select(roce, third, attachments=attachments, **ALL)
    (finding,) = selection.findings
    assert (selection.run, finding.kind, told in finding.message) == (None, "SetupError", True)


def test_gib_is_set_up_by_googles_script_or_not_at_all():
    gke = PLATFORMS["gke-multi-network"]
    plain = env(pods(gke, **ALL)[2])
    assert plain["NCCL_IB_TC"] == "52"
    assert not plain.keys() & {"NCCL_NET", SCRIPT_VARIABLE}
    whole = env(pods(gke, **ALL, network={"privileged": True})[2])
    assert whole[SCRIPT_VARIABLE] == "/usr/local/gib/scripts/set_nccl_env.sh"
    assert whole[EXTEND_PREFIX + "LD_LIBRARY_PATH"] == "/usr/local/gib/lib64:$(LD_LIBRARY_PATH)"
    assert (whole["NCCL_NET"], whole["NCCL_SHIMNET_SHIM_LAYERS"]) == ("gIB", "UNUSED")
    assert "NCCL_IB_TC" not in whole  # It would outrank the script's.


def test_the_spec_outranks_a_preset_that_it_names():
    own = {"env": [{"name": "NCCL_IB_HCA", "value": "mlx5"}], "network": {"preset": "coreweave"}}
    _, _, worker = pods(PLATFORMS["azure"], **ALL, **own)
    assert (env(worker)["NCCL_IB_HCA"], nic_limits(worker)) == ("mlx5", {"rdma/ib": "1"})
    _, _, worker = pods(PLATFORMS["azure"], **ALL, **own, resources={"limits": {"rdma/x": 2}})
    assert (env(worker)["NCCL_NET_PLUGIN"], nic_limits(worker)) == ("none", {"rdma/x": "2"})


@pytest.mark.parametrize(
    ("preset", "told"),
    [("aws-efa", "no node offers vpc.amazonaws.com/efa"), ("oci-roce", "the host's network")],
)
def test_a_named_preset_that_cannot_work_is_a_setup_error(preset, told):
    _, selection = select(PLATFORMS["azure"], **ALL, network={"preset": preset})
    (finding,) = selection.findings
    assert (selection.run, finding.kind, told in finding.message) == (None, "SetupError", True)


def test_a_rack_gets_nics_only_for_a_workload_that_tests_them():
    assert nic_limits(pods(PLATFORMS["azure"])[2]) == {}
    tested = pods(PLATFORMS["azure"], workloads=[{"type": "network-bandwidth"}])
    assert nic_limits(tested[2]) == {"rdma/ib": "4"}


def test_a_device_class_alone_is_no_sign_of_nics():
    run, *_ = pods(Platform("gce://p"), **ALL)
    assert (run.nics.preset, run.nics.device_class) == (None, None)


def test_a_node_that_lost_a_nic_is_missing_and_stalls_nobody():
    azure = PLATFORMS["azure"]
    _, selection = select(azure, tray("c", azure._replace(offers={"rdma/ib": "3"})), **ALL)
    assert selection.run.nodes == ["a", "b"]
    assert "c offers 3 of 4 rdma/ib" in selection.findings[0].message


def test_doctor_names_a_pools_taint_until_it_is_tolerated():
    taints = (
        Taint("dedicated", "ml", "NoSchedule"),
        Taint("node.kubernetes.io/x", "", "NoExecute"),
    )
    nodes = [replace(node("a"), taints=taints)]
    told = pool_taints(nodes, parse_spec({})).message
    assert told == "not tolerated: dedicated=ml:NoSchedule on 1 node"
    tolerant = parse_spec({"tolerations": [{"key": "dedicated", "operator": "Exists"}]})
    assert pool_taints(nodes, tolerant).health == "ok"

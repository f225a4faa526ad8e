"""A missing clique label is put down to the set-up, unless the tray's rack-mates have theirs."""

from types import SimpleNamespace

import pytest

from commval.api.gate import GateSpec
from commval.loading.loader import Resource
from commval_cli.cluster.doctor import examine
from commval_cli.cluster.fleet_status import node_status
from commval_cli.cluster.preview import preview
from commval_operator.kube import kinds
from commval_operator.model import names
from commval_operator.policy.racks import is_tray
from tests.operator.builders import health_of, node, rack
from tests.operator.policy.test_grouping import outline, selections

SETTING = "gpuCliqueLabelEnabled"
A4X = {"product": "", "labels": {names.INSTANCE_TYPE_LABEL: "a4x-highgpu-4g"}}
ONE = rack("x", 1, clique=None, rack="a")
CLUSTERS = {
    "no labels at all": (rack("x", clique=None, product=""), False),
    "GKE without feature discovery": (rack("x", clique=None, **A4X), False),
    "no clique anywhere": (rack("x", clique=None), False),
    "one rack without": (rack("a") + rack("x", clique=None), False),
    "one rack without, one short": (rack("a", 17) + rack("x", clique=None), False),
    "one tray without": (rack("a", 17) + ONE, True),
    "one tray without, and no products": (
        rack("a", 17, product="") + rack("x", 1, clique=None, rack="a", product=""),
        True,
    ),
}
each_cluster = pytest.mark.parametrize(("nodes", "stands_out"), CLUSTERS.values(), ids=CLUSTERS)


def client_of(nodes):
    ready = {"type": "Ready", "status": "True"}
    offer = {"allocatable": {names.GPU_RESOURCE: "4"}, "conditions": [ready]}
    items = [{"metadata": {"name": n.name, "labels": n.labels}, "status": offer} for n in nodes]
    return SimpleNamespace(
        items=lambda kind, *_, **__: iter(items if kind == kinds.NODES else []),
        serves=lambda *_, **__: True,
    )


@each_cluster
@pytest.mark.parametrize("target", [{}, {"rackLabel": "rack"}])
def test_the_finding_suspects_only_a_tray_that_stands_out(nodes, stands_out, target):
    (selection,) = (each for each in selections(nodes, target).values() if each.ineligible)
    (finding,) = selection.findings
    assert finding.kind == "MissingNodes"
    assert "x-00" not in (selection.run.nodes if selection.run else [])
    assert [each.node for each in finding.suspects] == (["x-00"] if stands_out else [])
    assert (SETTING in finding.next_step) != stands_out


@each_cluster
def test_doctor_says_the_same_and_status_points_to_it(nodes, stands_out):
    answers = dict(examine(client_of(nodes), "ns"))
    assert answers["clique labels"].health != "ok"
    assert (SETTING in answers["clique labels"].remedy) != stands_out
    assert (answers["product labels"].health == "ok") == bool(nodes[-1].product)
    (need,) = node_status(health_of(nodes=nodes), "x-00").needs
    if nodes[-1].product == "H100":
        assert "commval start --node x-00" in need
    else:
        assert names.CLIQUE_LABEL in need
        assert "commval doctor" in need


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("a4x-maxgpu-4g-metal", True),
        ("p6e-gb200.36xlarge", True),
        ("Standard_ND128isr_NDR_GB200_v6", True),
        ("BM.GPU.GB300.4", True),
        ("a4-highgpu-8g", False),
        ("p6-b200.48xlarge", False),
    ],
)
def test_a_tray_without_a_product_is_known_by_its_instance_type(kind, expected):
    assert is_tray(node("a", product="", labels={names.INSTANCE_TYPE_LABEL: kind})) == expected


def test_a_short_rack_with_only_the_dra_drivers_label_does_not_pass():
    assert outline(rack("a", 17, **A4X), {}) == {"a.1": (17, "MissingNodes")}


def test_the_plan_of_a_gate_names_both_labels():
    gate = GateSpec.model_validate({"template": {"spec": {}}})
    resource = Resource("gate", None, gate.template.spec, gate=gate)
    plan = preview(client_of(rack("x", clique=None, **A4X)), resource, "ns")
    ((finding,),) = (group.findings for group in plan.groups)
    assert SETTING in finding.next_step
    assert any(names.PRODUCT_LABEL in each and "x-[00-17]" in each for each in plan.warnings)

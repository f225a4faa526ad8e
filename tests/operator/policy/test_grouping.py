"""From a target and the nodes to the groups, and who is missing from them."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commval.hosts import expand_all
from commval.loading.loader import parse_spec
from commval_operator.model.records import Quarantine
from commval_operator.model.snapshot import ClusterCapabilities, Fleet
from commval_operator.model.taints import Taint
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.placement.node_selection import select_nodes
from tests.operator.builders import (
    NOW,
    by_name,
    finding,
    health_of,
    node,
    rack,
    records_after,
    result,
    usage,
)

RACKS = {"rackLabel": "rack"}


def selections(nodes, target=None, *, busy=(), taken=(), records=(), later=None, **spec):
    parsed = parse_spec({"target": target or {}, **spec})
    fleet = Fleet(by_name(later or nodes), NOW, usage(busy))
    return {
        group.name: select_nodes(
            parsed,
            group,
            fleet,
            ClusterCapabilities(),
            health_of(records, fleet.nodes.values()),
            taken,
            NOW,
        )
        for group in form_groups(parsed, by_name(nodes))
    }


def outline(*arguments, **options):
    """By group: how many nodes run, and the kinds of its findings."""
    return {
        name: (len(each.run.nodes) if each.run else 0, *(str(f.kind) for f in each.findings))
        for name, each in selections(*arguments, **options).items()
    }


def record_of(outcome):
    (record,) = records_after(outcome)
    return record


LOST = node("lost", clique=None, rack="a")
HGX = [node(f"hgx-{n}", clique=None, product="NVIDIA-H100", gpus=8) for n in range(3)]
CPU = node("cpu", clique=None, product=None, gpus=0)
DEAD = node("dead", None, "a", None, 0, labels={"nvidia.com/gpu.present": "true"})
UNLABELLED = node("unlabelled", clique=None, rack="a", product=None)
GB200, H100 = (
    {"nodeSelector": {"matchLabels": {"nvidia.com/gpu.product": f"NVIDIA-{product}"}}}
    for product in ("GB200", "H100")
)
P6E = {"node.kubernetes.io/instance-type": "p6e-gb200.36xlarge"}
HALVES = rack("a", 9) + rack("b", 9, rack="a", clique="a.2")


@pytest.mark.parametrize(
    ("nodes", "target", "expected"),
    [
        ([*rack("a"), *rack("b"), CPU], {}, {"a.1": (18,), "b.1": (18,)}),
        (rack("a"), RACKS, {"a": (18,)}),
        (rack("a", 9, labels=P6E), {}, {"a.1": (9,)}),
        (rack("a", 9, labels=P6E), RACKS, {"a": (9,)}),
        (rack("a", 8, labels=P6E), {}, {"a.1": (8, "MissingNodes")}),
        (rack("a", 10, labels=P6E), RACKS, {"a": (10, "MissingNodes")}),
        (rack("a", 9, labels=P6E), {"expectedNodes": 18}, {"a.1": (9, "MissingNodes")}),
        ([*rack("a", 17), node("odd", "a.1", gpus_by_dra=True)], {}, {"a.1": (17, "MissingNodes")}),
        (rack("a", 17), {}, {"a.1": (17, "MissingNodes")}),
        (rack("a", 17, product="NVIDIA-GB300-SHARED"), {}, {"a.1": (17, "MissingNodes")}),
        (rack("a", 16), {"expectedNodes": 16}, {"a.1": (16,)}),
        (rack("a", 2, product="NVIDIA-GH200"), {}, {"a.1": (2,)}),
        (
            [*rack("a", 17), LOST],
            {},
            {"a.1": (17, "MissingNodes"), "no-clique": (0, "MissingNodes")},
        ),
        ([*rack("a", 17), LOST], RACKS, {"a": (17, "MissingNodes")}),
        ([*rack("a", 17), node("swapped", clique="a.1")], RACKS, {"a": (18,)}),
        ([*rack("a", 17), UNLABELLED], RACKS | GB200, {"a": (17, "MissingNodes")}),
        ([*rack("a", 17), DEAD], RACKS | GB200, {"a": (17, "MissingNodes")}),
        ([*rack("b"), DEAD], {}, {"b.1": (18,), "no-clique": (0, "MissingNodes")}),
        ([HGX[0], DEAD], {"groupBy": "node"}, {"hgx-0": (1,), "dead": (0, "MissingNodes")}),
        ([*HGX, DEAD, CPU], H100 | {"groupBy": "all"}, {"all": (3, "MissingNodes")}),
        ([*HGX, DEAD, *rack("b")], H100 | {"groupBy": "all"}, {"all": (3,)}),
        ([*HGX, UNLABELLED], H100 | {"groupBy": "all"}, {"all": (3,)}),
        (
            [*rack("a", 2), node("half", "a.1", gpus=2)],
            {"nodeNames": ["half"]},
            {"a.1": (0, "MissingNodes")},
        ),
        (rack("a", rack="zone") + rack("b", rack="zone"), RACKS, {"zone": (18, "SetupError")}),
        (
            [*rack("a"), *rack("b", 17), node("moved", "b.1", rack="a")],
            RACKS,
            {"a": (18,), "b": (18,)},
        ),
        (rack("a", clique="same") + rack("b", clique="same"), RACKS, {"a": (18,), "b": (18,)}),
        (rack("a", clique=None), RACKS, {"a": (0, "MissingNodes")}),
        (HALVES, RACKS, {"a": (9, "FabricUnhealthy")}),
        (HALVES, RACKS | {"expectedNodes": 18}, {"a": (9, "FabricUnhealthy")}),
        (HALVES, RACKS | {"partitions": 2}, {"a.1": (9,), "a.2": (9,)}),
        (HALVES[:-1], RACKS | {"partitions": 2}, {"a.1": (9,), "a.2": (8, "MissingNodes")}),
        (HALVES, {"partitions": 2}, {"a.1": (9,), "a.2": (9,)}),
        (HGX, {}, {"hgx-0": (1,), "hgx-1": (1,), "hgx-2": (1,)}),
        (HGX, {"groupBy": "node"}, {"hgx-0": (1,), "hgx-1": (1,), "hgx-2": (1,)}),
        (HGX, {"groupBy": "all"}, {"all": (3,)}),
        (rack("a"), {"nodeNames": ["a-00", "a-01"]}, {"a.1": (2,)}),
        (rack("a"), {"nodeNames": ["typo"]}, {"no-clique": (0, "MissingNodes")}),
        (rack("a"), {"nodeSelector": {"matchLabels": {"x": "y"}}}, {"target": (0, "SetupError")}),
        ([CPU], {}, {"target": (0, "SetupError")}),
        (
            [*rack("a", 2, labels={"x": "y"}), *rack("b", 16, clique="a.1")],
            {"nodeSelector": {"matchLabels": {"x": "y"}}},
            {"a.1": (2,)},
        ),
        (rack("a") + rack("b"), RACKS | {"groups": [{"name": "b"}]}, {"b": (18,)}),
        (rack("a"), RACKS | {"groups": [{"name": "z"}]}, {"z": (0, "MissingNodes")}),
        (rack("a"), {"groups": [{"name": "two", "nodeNames": ["a-00", "a-05"]}]}, {"two": (2,)}),
    ],
)
def test_groups(nodes, target, expected):
    assert outline(nodes, target) == expected


def partitioned(*sizes, **options):
    trays = (
        rack(f"p{n}", size, rack="a", clique=f"a.{n}", **options) for n, size in enumerate(sizes, 1)
    )
    return [tray for part in trays for tray in part]


@pytest.mark.parametrize("label", [{}, RACKS])
@pytest.mark.parametrize(
    ("sizes", "target", "passes"),
    [
        ((9, 9), {"partitions": 2}, True),
        ((18,), {"partitions": 2}, True),
        ((9, 9), {"partitions": 3}, True),
        ((5, 5, 4, 4), {"partitions": 4}, True),
        ((16, 2), {"partitions": 2, "expectedNodes": 2}, True),
        ((17, 1), {"partitions": 2}, False),
        ((17,), {"partitions": 2}, False),
        ((10, 8), {"partitions": 2}, False),
        ((9, 3), {"partitions": 2}, False),
        ((9, 8, 1), {"partitions": 2}, False),
        ((5, 4, 4, 4), {"partitions": 4}, False),
        ((16, 1), {"partitions": 2, "expectedNodes": 2}, False),
    ],
)
def test_each_partition_needs_its_share_of_the_rack(sizes, target, passes, label):
    kinds = {
        kind
        for _, *found in outline(partitioned(*sizes), target | label).values()
        for kind in found
    }
    too_many = label and len(sizes) > target["partitions"]
    assert kinds == (set() if passes else {"FabricUnhealthy" if too_many else "MissingNodes"})


@pytest.mark.parametrize("product", ["NVIDIA-GB200", "Lab"])
@pytest.mark.parametrize(("sizes", "kinds"), [((9, 9), ()), ((17, 1), ("MissingNodes",))])
def test_naming_nodes_hides_no_stray_and_misses_no_unnamed_mate(sizes, kinds, product):
    target = RACKS | {"partitions": 2, "nodeNames": ["p1-00", "p2-00"]}
    assert outline(partitioned(*sizes, product=product), target) == {
        "a.1": (1,),
        "a.2": (1, *kinds),
    }


def test_a_cluster_may_hold_only_one_partition_of_a_rack():
    assert outline(partitioned(9), {"partitions": 2}) == {"a.1": (9,)}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ready": False}, "a-00 is NotReady"),
        ({"allocatable_gpus": 3}, "a-00 offers 3 of 4 GPUs"),
        ({"allocatable_gpus": 2, "installed_gpus": 2}, "a-00 offers 2 of 4 GPUs"),
        ({"cordoned": True}, "a-00 is cordoned"),
        ({"taints": (Taint("x", "", "NoExecute"),)}, "a-00 has the taint x:NoExecute"),
        ({"labels": {"nvidia.com/gpu.clique": "z.9"}}, "a-00 has moved to clique z.9"),
        (None, "a-00 is not in the cluster"),
    ],
)
def test_a_tray_that_breaks_before_its_turn_is_named_and_the_rest_is_tested(changes, reason):
    first, *rest = trays = rack("a")
    (selection,) = selections(
        trays, later=[replace(first, **changes), *rest] if changes else rest
    ).values()
    (missing,) = selection.findings
    assert missing.message == f"1 of 18 nodes could not be tested: {reason}."
    assert selection.run.nodes == [tray.name for tray in rest]


def test_our_own_marks_keep_no_tray_out():
    marked = node(
        "a-17",
        clique="a.1",
        cordoned=True,
        taints=(
            Taint("commval.dev/quarantined", "true", "NoSchedule"),
            Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"),
            Taint("kubernetes.io/arch", "arm64", "NoSchedule"),
        ),
        quarantine=Quarantine(tainted=True, cordoned=True),
    )
    (selection,) = selections([*rack("a", 17), marked]).values()
    assert (len(selection.run.nodes), selection.run.cordoned, selection.findings) == (18, True, [])


@pytest.mark.parametrize(("gpus", "expected"), [(7, (0, "MissingNodes")), (4, (1,))])
def test_a_node_alone_is_measured_against_its_likes(gpus, expected):
    odd = node("odd", clique=None, product="NVIDIA-H100", gpus=gpus)
    assert outline([*HGX, odd], {"groupBy": "node"})["odd"] == expected


def test_a_tray_that_left_the_cluster_is_named_from_the_record():
    record = record_of(result(nodes=[tray.name for tray in rack("a")], group="a"))
    (missing,) = selections(rack("a", 17), RACKS, records=[record])["a"].findings
    assert "last tested here: a-17" in missing.message


@pytest.mark.parametrize(
    ("strays", "suspects", "said"), [(1, ["b-00"], "b-00"), (8, [], "b-[00-07]")]
)
def test_a_split_rack_names_only_a_clear_minority(strays, suspects, said):
    nodes = rack("a", 18 - strays) + rack("b", strays, rack="a")
    (split,) = selections(nodes, RACKS)["a"].findings
    assert [suspect.node for suspect in split.suspects] == suspects
    assert said in split.message


@pytest.mark.parametrize(("busy", "expected"), [(0, (18,)), (16, (2,)), (17, (0,)), (18, (0,))])
def test_a_busy_tray_is_not_a_missing_one(busy, expected):
    names = [tray.name for tray in rack("a")][:busy]
    assert outline(rack("a"), {"onlyIdle": True}, busy=names[::2], taken=names[1::2]) == {
        "a.1": expected
    }


def test_a_missing_tray_is_reported_although_its_rack_is_busy():
    busy = [tray.name for tray in rack("a", 17)]
    assert outline(rack("a", 17), {"onlyIdle": True}, busy=busy) == {"a.1": (0, "MissingNodes")}


def test_peers_are_idle_fit_and_above_suspicion():
    trays = rack("a", 7)
    trays[2] = replace(trays[2], ready=False)
    trays[3] = replace(trays[3], quarantine=Quarantine())
    failing = record_of(result(finding("a-04"), nodes=["a-04"]))
    options = {"busy": ["a-01"], "records": [failing]}
    (two,) = selections(trays, {"nodeNames": ["a-00"], "withPeers": 2}, **options).values()
    assert (two.run.nodes, two.findings) == (["a-00", "a-05", "a-06"], [])
    three = outline(trays, {"nodeNames": ["a-00"], "withPeers": 3}, **options)
    assert three == {"a.1": (3, "MissingNodes")}


@pytest.mark.parametrize(
    ("nodes", "group_by", "expected"),
    [
        (rack("a"), "clique", True),
        (rack("a") + rack("b"), "all", True),
        (rack("a"), "node", False),
        (HGX, "all", False),
    ],
)
def test_trays_that_run_together_get_a_compute_domain(nodes, group_by, expected):
    groups = selections(nodes, {"groupBy": group_by}).values()
    assert {group.run.compute_domain for group in groups} == {expected}


def test_a_rehearsal_needs_no_gpus():
    nodes = [CPU, replace(CPU, name="cpu-2")]
    assert outline(nodes, {"groupBy": "all"}, backend="cpu", gpusPerNode=2) == {"all": (2,)}


def test_too_many_groups_are_refused_by_the_limit():
    (selection,) = selections(rack("a", 5001), {"groupBy": "node"}).values()
    assert "over the limit of 5000" in selection.findings[0].message


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([None, "x.1", "y.1", "y.2"]),
            st.sampled_from([None, "r", "s", "x.1", "no-clique"]),
            st.booleans(),
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from([{}, RACKS, RACKS | {"partitions": 2}, {"groupBy": "all"}]),
)
def test_every_selected_node_runs_once_or_is_accounted_for(traits, target):
    nodes = [node(f"n{i:02}", c, r, ready=ready) for i, (c, r, ready) in enumerate(traits)]
    groups = selections(nodes, target).values()
    running = [name for group in groups if group.run for name in group.run.nodes]
    said = " ".join(f"{f.message} {f.suspects}" for group in groups for f in group.findings)
    assert len(running) == len(set(running))
    named = expand_all(re.findall(r"\bn(?:\d+|\[.*?\])", said))
    assert {each.name for each in nodes} <= {*running, *named}

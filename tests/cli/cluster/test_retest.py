"""The validation that a retest chooses releases the node, by the operator's own rules."""

from dataclasses import replace

import pytest

from commval.errors import InputError
from commval_cli.cluster.installation import Operator, read_health
from commval_cli.cluster.retest.rounds import Rounds
from lab.simulated_rack import Corrupts, DeadLinks, SlowGpu, SlowPair
from tests.operator.builders import node, rack
from tests.operator.cluster import Cluster

PAIRS, SUMS = {"type": "mnnvl-bandwidth"}, {"type": "allreduce", "sizes": ["1Gi"]}
A, B = (rack(name, 6, product="Lab") for name in "ab")


def planned(cluster, name, *, busy=(), cited=True):
    operator = Operator("ns", cluster.settings)
    if not cited and cluster.api.get("commvalidations", "night"):
        cluster.api.delete("commvalidations", "night")
    for each in busy:
        cluster.occupy(each)
    try:
        health = read_health(cluster.person, operator)
        return Rounds(cluster.person, operator, [name]).first(health)["spec"]
    finally:
        for each in busy:
            cluster.api.delete("pods", f"job-{each}", "team")


def retest(cluster, name, **options):
    spec = planned(cluster, name, **options)
    status = cluster.validate("retest", **{"workloads": None} | spec)
    assert (status.phase, status.findings) == ("Passed", [])
    assert (cluster.failing, cluster.quarantined) == ([], [])
    return spec


def types(spec):
    return [each["type"] for each in spec["workloads"]]


@pytest.mark.parametrize("cited", [True, False])
def test_only_what_failed_runs_again_with_three_peers(cited):
    cluster = Cluster(A)
    night = {"target": {"onlyIdle": True, "expectedNodes": 6}, "ttlSecondsAfterFinished": 10**6}
    cluster.validate("night", PAIRS, {"type": "tp-cycle"}, fault=SlowGpu(3, 0.5), **night)
    spec = retest(cluster, "a-00", cited=cited)
    assert types(spec) == ["mnnvl-bandwidth"]
    assert spec["target"] == {"nodeNames": ["a-00"], "withPeers": 3}
    assert "ttlSecondsAfterFinished" not in spec


def test_cases_that_need_a_larger_group_get_more_peers_or_a_refusal():
    cluster = Cluster(A)
    packets = {"type": "custom-allreduce", "sizes": ["1Ki"]}
    cluster.validate("night", PAIRS, packets, fault=Corrupts(3))
    with pytest.raises(InputError, match=r"custom-allreduce \(.*in groups of .*Free more nodes"):
        planned(cluster, "a-00", busy=["a-01", "a-02"])
    assert retest(cluster, "a-00")["target"]["withPeers"] == 4


def test_a_rack_s_bounds_neither_fail_a_few_healthy_trays_nor_leave_them_inconclusive():
    cluster = Cluster(rack("a", 6, product="NVIDIA-GB200"))
    bounded = SUMS | {"thresholds": [{"size": "1Gi", "minBusBandwidthGBps": 100}]}
    own = {"gpu": "GB200", "workload": "allreduce", "size": "1Gi", "busBandwidthGBps": 100}
    spec = {"baselines": [own | {"ranks": 24, "source": "ours"}], "requireBaseline": True}
    cluster.validate(
        "night", bounded, PAIRS, fault=Corrupts(3), target={"expectedNodes": 6}, **spec
    )
    spec = retest(cluster, "a-00")
    assert spec["workloads"][0] == {"type": "allreduce", "sizes": [1 << 30]}
    assert spec.keys().isdisjoint({"baselines", "requireBaseline"})


def test_a_burn_in_s_failure_gets_the_whole_burn_in():
    cluster = Cluster(A)
    cluster.validate("night", PAIRS, SUMS, fault=DeadLinks(3), profile="burn-in", duration="2h")
    spec = planned(cluster, "a-00")
    assert (spec["duration"], types(spec)) == ("2h", ["mnnvl-bandwidth", "allreduce"])
    assert planned(cluster, "a-00", cited=False)["duration"] == "2h"


def test_a_pair_needs_its_other_end_and_a_drained_tray_takes_part():
    cluster = Cluster(A)
    cluster.validate("night", PAIRS, fault=SlowPair(1, 22, 0.5))
    cluster.put(replace(A[0], cordoned=True))
    with pytest.raises(InputError, match="together with a-05"):
        planned(cluster, "a-00", busy=["a-05"])
    retest(cluster, "a-00")


def test_a_rack_that_others_showed_slow_runs_whole_beside_a_sound_one():
    cluster = Cluster(A + B)
    cluster.start("night", SUMS)
    cluster.end("night", "a.1")
    cluster.end("night", "b.1", speed=1.5)
    assert retest(cluster, "a-03")["target"]["nodeNames"][0] == "a-03"
    assert cluster.validation("retest").status.coverage.tested_nodes == 12


def test_a_stray_is_retested_once_it_is_back_in_its_clique():
    cluster = Cluster([node("a-00", "a.2", "a", "Lab"), *A[1:]])
    cluster.validate("night", PAIRS, target={"rackLabel": "rack"})
    with pytest.raises(InputError, match="cannot be retested now"):
        planned(cluster, "a-00")
    cluster.put(*A)
    retest(cluster, "a-00")


@pytest.mark.parametrize(("group_by", "nodes"), [("node", 1), ("all", 4)])
def test_a_node_without_a_clique_is_retested_on_the_path_that_failed(group_by, nodes):
    cluster = Cluster(rack("h", 6, clique=None, product="Lab"))
    target = {"groupBy": group_by, "nodeNames": [f"h-{n:02}" for n in range(nodes)]}
    cluster.validate("night", SUMS, fault=Corrupts(1), target=target)
    found = retest(cluster, "h-00")["target"]
    assert (found["groupBy"], len(found["nodeNames"])) == (group_by, nodes)


@pytest.mark.parametrize(
    ("changes", "busy", "words"),
    [({"ready": False}, [], "a-00 is NotReady"), ({}, [n.name for n in A], "0 of 5 clique-mates")],
)
def test_what_would_be_inconclusive_is_refused_before_it_starts(changes, busy, words):
    cluster = Cluster(A)
    cluster.validate("night", PAIRS, fault=Corrupts(3))
    cluster.put(replace(A[0], **changes))
    with pytest.raises(InputError, match=words):
        planned(cluster, "a-00", busy=busy)


def test_cases_that_only_a_deleted_spec_had_are_named():
    cluster = Cluster(A)
    cluster.validate("night", PAIRS | {"sizes": ["3Mi"]}, fault=Corrupts(3))
    with pytest.raises(InputError, match=r"copy-engine 3Mi.*commval release a-00"):
        planned(cluster, "a-00", cited=False)

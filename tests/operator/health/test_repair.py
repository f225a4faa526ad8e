"""What clears a failure and what does not, over several validations of several racks."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from commval_operator.model.actions import CommitResult
from commval_operator.model.names import record_name
from lab.simulated_rack import Corrupts, SlowGpu, SlowPair
from tests.operator.builders import node, rack
from tests.operator.cluster import Cluster
from tests.operator.stage import log_of

PAIRS, SUMS = {"type": "mnnvl-bandwidth"}, {"type": "allreduce", "sizes": ["1Gi"]}
A, B, C = (rack(name, 5, product="Lab") for name in "abc")


def names_of(*racks):
    return [tray.name for trays in racks for tray in trays]


def only(*racks):
    return {"groups": [{"name": f"{name}.1"} for name in racks]}


def retest(*trays, peers=2):
    return {"nodeNames": list(trays), "withPeers": peers}


def at_speeds(cluster, name, **speeds):
    cluster.start(name, SUMS, target=only(*speeds))
    for each, speed in speeds.items():
        cluster.end(name, f"{each}.1", speed=speed)
    return cluster.validation(name).status.phase


@pytest.mark.parametrize(("speed", "held"), [(1, []), (1.5, ["a-00"])])
def test_a_pass_releases_nothing_until_the_other_racks_have_had_their_say(speed, held):
    cluster = Cluster(A + B)
    cluster.validate("night", PAIRS, fault=Corrupts(3), target=only("a"))
    cluster.start("again", PAIRS, SUMS)
    cluster.end("again", "a.1")
    assert cluster.quarantined == cluster.failing == ["a-00"]
    cluster.end("again", "b.1", speed=speed)
    assert cluster.quarantined == held
    assert cluster.failing == (names_of(A) if held else [])


def test_comparison_does_not_make_some_gpus_stand_for_all():
    cluster = Cluster(A + B)
    cluster.validate("night", PAIRS, fault=Corrupts(3), target=only("a"))
    assert cluster.validate("half", PAIRS, SUMS, gpusPerNode=2).phase == "Passed"
    assert cluster.quarantined == cluster.failing == ["a-00"]


def test_a_rack_found_slow_late_fails_although_another_run_passed_it_meanwhile():
    cluster = Cluster(A + B)
    cluster.start("night", SUMS)
    cluster.end("night", "a.1", speed=0.75)
    assert cluster.validate("between", PAIRS, target=only("a")).phase == "Passed"
    cluster.end("night", "b.1")
    assert cluster.failing == names_of(A)


@pytest.mark.parametrize("by_hand", [False, True])
def test_comparison_does_not_quarantine_a_released_tray_again(by_hand):
    cluster = Cluster(A + B)
    cluster.start("night", PAIRS, SUMS)
    cluster.end("night", "a.1", SlowGpu(3, 0.5))
    assert cluster.quarantined == ["a-00"]
    if by_hand:
        cluster.commval("release", "a-00", "--reason", "a test")
    else:
        cluster.validate("repair", PAIRS, SUMS, target=retest("a-00"))
    cluster.end("night", "b.1")
    assert cluster.quarantined == cluster.failing == []


def test_the_last_rack_to_end_is_quarantined_although_it_is_compared_first():
    cluster = Cluster(A + B)
    cluster.start("night", PAIRS, SUMS)
    cluster.end("night", "b.1")
    cluster.end("night", "a.1", SlowGpu(3, 0.5))
    assert cluster.quarantined == ["a-00"]


def test_slow_racks_are_cleared_by_a_sound_one_and_not_by_each_other():
    cluster = Cluster(A + B + C)
    assert at_speeds(cluster, "night", a=0.75, b=0.75, c=1) == "Failed"
    assert at_speeds(cluster, "both", a=0.75, b=0.75) == "Passed"
    assert cluster.failing == names_of(A, B)
    assert at_speeds(cluster, "mended", a=1, c=1) == "Passed"
    assert cluster.failing == names_of(B)


@pytest.mark.parametrize("strays", [1, 2, 4])
@pytest.mark.parametrize("label", [{}, {"rackLabel": "rack"}])
def test_a_split_stands_until_the_rack_is_seen_whole(strays, label):
    whole = rack("a", 8, product="Lab")
    split = [node(tray.name, "a.2", "a", "Lab") for tray in whole[:strays]] + whole[strays:]
    cluster = Cluster(split)
    cluster.validate("night", PAIRS, target={"rackLabel": "rack"})
    failing = cluster.failing
    assert len(failing) == strays
    assert cluster.validate("own", PAIRS, target={"nodeNames": failing} | label).phase == "Passed"
    assert cluster.failing == failing
    cluster.put(*whole)
    cluster.validate("mended", PAIRS, target=retest(*failing) | {"rackLabel": "rack"})
    assert cluster.failing == []


def test_a_split_that_is_meant_is_cleared_by_declaring_it():
    cluster = Cluster(A + [node(tray.name, "a.2", "a", "Lab") for tray in B])
    cluster.validate("night", PAIRS, target={"rackLabel": "rack"})
    assert cluster.failing == names_of(A)
    cluster.validate("declared", PAIRS, target={"rackLabel": "rack", "partitions": 2})
    assert cluster.failing == []


@pytest.fixture
def slow_pair():
    cluster = Cluster(A)
    cluster.validate("night", PAIRS, fault=SlowPair(1, 18, 0.5))
    assert cluster.quarantined == ["a-00", "a-04"]
    return cluster


def test_a_retest_takes_the_other_end_of_a_pair_as_its_first_peer(slow_pair):
    slow_pair.validate("repair", PAIRS, target=retest("a-00", peers=1))
    assert slow_pair.quarantined == slow_pair.failing == []


def test_a_pair_is_not_cleared_without_its_other_end_unless_that_has_left(slow_pair):
    slow_pair.put(replace(A[4], ready=False))
    (note,) = slow_pair.validate("apart", PAIRS, target=retest("a-00")).node_actions
    assert "together with a-04" in note
    assert slow_pair.quarantined == ["a-00", "a-04"]
    slow_pair.remove("a-04")
    slow_pair.validate("swapped", PAIRS, target=retest("a-00"))
    assert (slow_pair.quarantined, slow_pair.failing) == ([], ["a-04"])


def test_trays_that_are_off_for_repair_count_against_the_group_s_cap(slow_pair):
    slow_pair.put(*[replace(tray, ready=tray.name not in ("a-00", "a-04")) for tray in A])
    status = slow_pair.validate("next", PAIRS, fault=Corrupts(0))
    assert status.node_actions == ["a-01: not quarantined, as the group is at its cap of 2"]


def test_a_healthy_racks_result_does_not_make_the_api_server_go_through_all_nodes(monkeypatch):
    cluster = Cluster(A + B)
    cluster.start("night", PAIRS, SUMS)
    with monkeypatch.context() as patch:
        patch.setattr(cluster.api, "request", requests := Mock(wraps=cluster.api.request))
        assert cluster.finish("night").phase == "Passed"
    assert [call for call in requests.call_args_list if "/nodes?" in call.args[1]] == []


def test_a_rack_that_fails_vouches_for_no_other():
    cluster = Cluster(A + B)
    assert at_speeds(cluster, "night", a=1, b=1.5) == "Failed"
    cluster.start("again", PAIRS, SUMS)
    cluster.end("again", "a.1")
    cluster.end("again", "b.1", SlowGpu(3, 0.5), speed=1.5)
    assert cluster.failing == [*names_of(A), "b-00"]


@pytest.mark.parametrize(("fault", "held"), [(None, []), (Corrupts(3), ["a-00"])])
def test_a_pass_that_awaits_comparison_clears_what_was_found_before_it(fault, held):
    cluster = Cluster(A + B)
    cluster.validate("night", PAIRS, fault=Corrupts(3), target=only("a"))
    cluster.start("again", PAIRS, SUMS)
    cluster.end("again", "a.1")
    cluster.validate("between", PAIRS, fault=fault, target={"nodeNames": ["a-00"]})
    cluster.end("again", "b.1")
    assert cluster.quarantined == cluster.failing == held


def test_an_older_pass_lifts_no_newer_quarantine_although_the_record_is_lost():
    cluster = Cluster(A + B)
    cluster.validate("night", PAIRS, fault=Corrupts(3), target=only("a"))
    cluster.start("again", PAIRS, SUMS)
    cluster.end("again", "a.1")
    cluster.validate("between", PAIRS, fault=Corrupts(3), target=only("a"))
    cluster.api.delete("configmaps", record_name("a.1"))
    cluster.end("again", "b.1")
    assert cluster.quarantined == ["a-00"]


def test_a_split_is_not_mended_by_the_rest_of_the_rack_losing_its_clique():
    strays = [node(tray.name, "a.2", "a", "Lab") for tray in A[:2]]
    rest, by_rack = rack("r", 6, rack="a", product="Lab"), {"rackLabel": "rack"}
    cluster = Cluster(strays + rest)
    cluster.validate("night", PAIRS, target=by_rack)
    cluster.put(*strays, *[node(tray.name, None, "a", "Lab") for tray in rest])
    cluster.validate("own", PAIRS, target=by_rack | {"nodeNames": names_of(strays)})
    assert cluster.failing == names_of(strays)

    cluster.put(*[node(tray.name, "r.1", "a", "Lab") for tray in strays], *rest)
    listed = [{"name": "mine", "nodeNames": names_of(strays, rest)}]
    cluster.validate("mended", PAIRS, target=by_rack | {"groups": listed})
    assert cluster.failing == []


def test_a_pair_is_cleared_once_its_ends_pass_in_different_racks(slow_pair):
    slow_pair.put(*[node(tray.name, "b.1", "b", "Lab") for tray in A[3:]])
    slow_pair.validate("moved", PAIRS, target={"rackLabel": "rack"})
    assert slow_pair.quarantined == slow_pair.failing == []


@pytest.mark.parametrize("rack_label", [{}, {"rackLabel": "rack"}])
@pytest.mark.parametrize("strays_rack", ["a", ""])
@pytest.mark.parametrize("while_waiting", [False, True])
def test_a_pair_is_not_cleared_when_its_other_end_falls_out_of_the_clique(
    slow_pair, rack_label, strays_rack, while_waiting
):
    stray = node("a-04", "a.2", strays_rack, "Lab")
    slow_pair.put(A[4] if while_waiting else stray)
    slow_pair.submit("apart", PAIRS, target=retest("a-00") | rack_label)
    slow_pair.put(stray)
    assert slow_pair.finish("apart").phase == "Passed"
    assert slow_pair.quarantined == slow_pair.failing == ["a-00", "a-04"]


@pytest.mark.parametrize(("label", "strays"), [("b", [4]), ("b", [3, 4]), ("retired", [4])])
def test_a_pair_is_not_cleared_by_a_stray_that_has_another_racks_label(label, strays):
    cluster = Cluster(A + B)
    cluster.validate("night", PAIRS, fault=SlowPair(1, 18, 0.5), target=only("a"))
    for place in strays:
        cluster.put(node(A[place].name, "a.2", label, "Lab"))
    target = retest("a-00") | {"rackLabel": "rack"}
    assert cluster.validate("apart", PAIRS, target=target).phase == "Passed"
    assert cluster.quarantined == cluster.failing == ["a-00", "a-04"]


def test_a_pair_is_cleared_in_a_full_clique_that_no_longer_has_its_other_end():
    cluster = Cluster(rack("a", 19, product="Lab"))
    cluster.validate("night", PAIRS, fault=SlowPair(1, 18, 0.5), target={"nodeNames": names_of(A)})
    cluster.put(node("a-04", "z.1", product="Lab"))
    cluster.validate("refilled", PAIRS, target=retest("a-00"))
    assert cluster.quarantined == cluster.failing == ["a-04"]


def test_a_split_is_not_mended_if_it_comes_back_while_the_retest_waits():
    whole, by_rack = rack("a", 7, product="Lab"), {"rackLabel": "rack"}
    split = [node(tray.name, "a.2", "a", "Lab") for tray in whole[:2]] + whole[2:]
    cluster = Cluster(split)
    cluster.validate("night", PAIRS, target=by_rack)
    cluster.put(*whole)
    cluster.submit("own", PAIRS, target=by_rack | {"nodeNames": ["a-00", "a-01"]})
    cluster.put(*split)
    assert cluster.finish("own").phase == "Passed"
    assert cluster.failing == ["a-00", "a-01"]


@pytest.mark.parametrize("recurs", [False, True])
def test_a_split_found_during_a_run_is_not_mended_by_that_run(recurs):
    whole, by_rack = rack("a", 7, product="Lab"), {"rackLabel": "rack"}
    split = [node(tray.name, "a.2", "a", "Lab") for tray in whole[:2]] + whole[2:]
    cluster = Cluster(split if recurs else whole)
    cluster.validate("before", PAIRS, target=by_rack)
    cluster.put(*whole)
    cluster.start("own", PAIRS, target=by_rack | {"nodeNames": ["a-00", "a-01"]})
    cluster.put(*split)
    cluster.validate("night", PAIRS, target=by_rack)
    assert cluster.failing == ["a-00", "a-01"]
    assert cluster.finish("own").phase == "Passed"
    assert cluster.failing == ["a-00", "a-01"]


@pytest.mark.parametrize("workload", [SUMS, PAIRS])
def test_a_floor_does_not_clear_what_the_other_racks_found_slow(workload):
    """A baseline judges pairs alone, but only a floor judges them under load."""
    cluster = Cluster(A + B)
    cluster.start("night", workload)
    cluster.end("night", "a.1")
    cluster.end("night", "b.1", speed=1.5)
    assert cluster.failing == names_of(A)
    assert cluster.validate("alone", workload, target=only("a")).phase == "Passed"
    assert cluster.failing == names_of(A)
    assert cluster.validate("together", workload).phase == "Passed"
    assert cluster.failing == []


def test_a_floor_clears_what_a_floor_found_and_a_size_without_one_does_not():
    cluster = Cluster(A)
    assert at_speeds(cluster, "night", a=0.5) == "Failed"
    assert cluster.validate("small", SUMS | {"sizes": ["1Ki"]}).phase == "Passed"
    assert cluster.failing == names_of(A)
    assert at_speeds(cluster, "mended", a=1) == "Passed"
    assert cluster.failing == []


def test_a_floor_does_not_clear_what_a_baseline_found_slow():
    trays = rack("a", product="Lab")
    cluster = Cluster(trays)
    assert at_speeds(cluster, "night", a=0.8) == "Failed"
    assert cluster.validate("few", SUMS, target={"nodeNames": names_of(A)}).phase == "Passed"
    assert cluster.failing == names_of(trays)
    assert at_speeds(cluster, "mended", a=1) == "Passed"
    assert cluster.failing == []


def test_two_results_for_one_record_at_once_both_count():
    cluster = Cluster(A)
    for name, trays in (("bad", A[:3]), ("good", A[3:])):
        cluster.start(name, PAIRS, target={"nodeNames": names_of(trays)})
    for name, faults in (("bad", [Corrupts(3)]), ("good", [])):
        cluster.exit(name, "a.1", log_of(cluster.plan(name, "a.1"), *faults))
    cluster.carry_out(cluster.decide()[0])
    steps, _ = cluster.decide()
    assert sum(isinstance(step.actions[0], CommitResult) for step in steps) == 2
    assert len(cluster.carry_out(steps)) == 1
    cluster.operate()
    assert (cluster.failing, sorted(cluster.passed)) == (["a-00"], names_of(A[1:]))

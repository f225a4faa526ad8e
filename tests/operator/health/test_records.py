"""What results do to the lasting record, and which nodes they take out."""

from dataclasses import replace

import pytest

from commval.report.model import FindingKind
from commval_operator.model.records import Quarantine
from commval_operator.model.requirement import Interconnect
from commval_operator.model.taints import QUARANTINE_TAINT
from commval_operator.policy.health.fleet import FleetHealth
from tests.operator.builders import (
    ALLREDUCE,
    BANDWIDTH,
    SETTINGS,
    after,
    committed,
    entries_after,
    failing,
    finding,
    health_of,
    node,
    records_after,
    result,
    written,
)

SETUP = finding(kind=FindingKind.SETUP_ERROR, workloads=())
MISSING = finding("c", kind=FindingKind.MISSING_NODES, workloads=())


def only(workload, **fields):
    return result(cases={workload: {"large": 3}}, **fields)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (result(at=1), []),
        (result(at=1, nodes=["a", "z"], group="elsewhere"), []),
        (result(at=1, nodes=["a"]), ["a"]),
        (result(at=1, reach=Interconnect.NETWORK), ["a"]),
        (only(ALLREDUCE, at=1), ["a"]),
        (result(at=1, all_gpus=False), ["a"]),
        (result(at=1, nodes=["b", "z"]), ["a"]),
        (result(SETUP, at=1, large=False), ["a"]),
        (result(MISSING, at=1), ["a"]),
        (result(finding("b", workloads=[ALLREDUCE]), at=1), ["a", "b"]),
        (result(at=-1), ["a"]),
        (result(at=1, provisional=True), ["a"]),
    ],
)
def test_only_a_pass_of_the_failed_workload_over_the_same_path_clears(later, expected):
    assert failing(result(finding("a")), later) == expected


def test_a_fault_inside_a_tray_is_cleared_by_the_tray_alone():
    assert failing(result(finding("a"), nodes=["a"]), result(at=1, nodes=["a"])) == []


def test_two_failed_workloads_may_pass_in_two_runs():
    both = result(finding("a", workloads=[BANDWIDTH, ALLREDUCE]))
    first, second = only(ALLREDUCE, at=1), only(BANDWIDTH, at=2)
    assert (failing(both, first), failing(both, first, second)) == (["a"], [])


@pytest.mark.parametrize(("large", "expected"), [(True, after(0)), (False, None)])
def test_a_bystander_passes_only_if_everything_ran(large, expected):
    assert entries_after(result(finding("a"), large=large))["b"].last_pass == expected


def test_a_pass_that_comparison_takes_back_is_not_the_last_pass():
    compared = result(finding(), at=5, compared=True)
    entry = entries_after(result(), result(at=5, provisional=True), compared)["a"]
    assert (entry.last_pass, len(entry.failures)) == (after(0), 1)


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        (Interconnect.CLIQUE, Interconnect.NETWORK, True),
        (Interconnect.CLIQUE, Interconnect.NODE, True),
        (Interconnect.CLIQUE, Interconnect.CLIQUE, False),
        (Interconnect.NETWORK, Interconnect.CLIQUE, False),
        (Interconnect.NODE, Interconnect.CLIQUE, False),
    ],
)
def test_a_test_of_less_nvlink_leaves_a_tray_in_its_rack_and_no_fresher(first, second, kept):
    record = entries_after(result(reach=first), result(at=1, reach=second, group="other"))["a"]
    assert (record.group, record.last_pass) == (("rack", after(0)) if kept else ("other", after(1)))


def test_a_pass_over_the_network_leaves_a_node_without_a_clique_under_its_own_name():
    entry = entries_after(result(nodes=["a"]), result(at=1, reach="network", group="all"))["a"]
    assert (entry.group, entry.reach) == ("rack", Interconnect.NODE)


def test_a_failure_across_racks_is_recorded_and_cleared_under_the_tray_s_own_rack():
    across = {"reach": Interconnect.NETWORK, "group": "all"}
    results = [result(), result(finding("a"), at=1, **across), result(at=2, **across)]
    failed = entries_after(*results[:2])["a"]
    assert (failed.group, [failure.group for failure in failed.failures]) == ("rack", ["all"])
    assert failing(*results) == []


def test_settling_twice_changes_nothing():
    results = [result(), result(finding("a"), at=1)]
    assert records_after(*results, results[1]) == records_after(*results)


def changes(outcome, nodes, action="Taint", settings=SETTINGS, records=()):
    health = health_of(records, nodes)
    return committed(outcome, health, settings=settings, onFailure={"action": action})


def marks(*arguments, **options):
    """By node, its new quarantine. None releases it."""
    return {each.name: mark.quarantine for each, mark in changes(*arguments, **options).marks}


def in_quarantine(outcome):
    quarantine = marks(outcome, NODES)["a"]
    return node("a", quarantine=quarantine, taints=(QUARANTINE_TAINT,))


NODES = [node(name) for name in "abcd"]


@pytest.mark.parametrize(
    ("outcome", "options", "marked"),
    [
        (result(finding("a")), {}, ["a"]),
        (result(finding("a")), {"action": "None"}, []),
        (result(finding("a")), {"settings": replace(SETTINGS, node_actions=False)}, []),
        (result(finding("a")), {"settings": replace(SETTINGS, max_quarantined_nodes=0)}, []),
        (result(finding()), {}, []),
        (result(finding("d")), {}, []),
        (result(finding("a", kind=FindingKind.CRASH)), {}, []),
        (result(finding("a", "b", "c"), nodes="abcd"), {}, ["a", "b"]),
    ],
)
def test_only_named_suspects_inside_the_group_are_touched(outcome, options, marked):
    assert list(marks(outcome, NODES, **options)) == marked


def test_nodes_already_in_quarantine_count_against_the_caps():
    nodes = [node(name, quarantine=Quarantine()) for name in "xyz"] + NODES
    capped = changes(result(finding("a")), nodes)
    assert (capped.marks, capped.notes) == (
        (),
        ("a: not quarantined, as the fleet is at its cap of 3",),
    )


def test_a_node_stays_in_quarantine_when_its_record_is_lost():
    nodes = [in_quarantine(result(finding("a")))]
    assert marks(result(at=1, nodes=["a"]), nodes) == {}
    assert marks(result(at=1), nodes) == {"a": None}


def test_a_later_failure_that_touched_no_node_also_holds_the_release():
    first, second = result(finding("a")), result(finding(workloads=[ALLREDUCE]), at=1)
    nodes = [in_quarantine(first)]
    records = records_after(second, records=written([], changes(first, NODES).writes), nodes=nodes)
    left = marks(only(BANDWIDTH, at=2), nodes, records=records)["a"]
    assert left.tainted
    assert [list(each.requirement.cases) for each in left.failures] == [[ALLREDUCE]]


def test_a_tray_tested_alone_under_its_rack_s_name_is_no_fresher():
    assert entries_after(result(), result(at=1, nodes=["a"]))["a"].last_pass == after(0)


def test_a_failure_in_a_namespace_that_could_not_be_read_is_not_overwritten():
    served = ("ns", "other")
    records = [replace(each, namespace="other") for each in records_after(result(finding("a")))]
    blind = FleetHealth([], {}, served, unread=["other"])
    records = written(records, committed(only(ALLREDUCE, at=1), blind).writes)
    health = FleetHealth(records, {}, served)
    assert (len(records), len(health.failures_of("a"))) == (2, 1)

    records = written(records, committed(result(at=2), health).writes)
    assert FleetHealth(records, {}, served).failures_of("a") == []

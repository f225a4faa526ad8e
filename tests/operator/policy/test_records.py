"""The lasting record, and what it does to nodes."""

from dataclasses import replace

import pytest

from commval.api.spec import OnFailure
from commval.report.model import FindingKind
from commval_operator.model.snapshot import Record
from commval_operator.model.stored import Interconnect, Quarantine
from commval_operator.policy.results.quarantine import node_changes
from commval_operator.policy.results.records import NodeHealthIndex, updated_records
from tests.operator.builders import (
    ALLREDUCE,
    BANDWIDTH,
    SETTINGS,
    after,
    by_name,
    finding,
    meta,
    node,
    result,
)

SETUP = finding(kind=FindingKind.SETUP_ERROR, workloads=())
MISSING = finding("c", kind=FindingKind.MISSING_NODES, workloads=())


def history(*results):
    """The records after these results, each under a group of its own."""
    records = []
    for place, each in enumerate(results):
        changed = updated_records(each, meta(f"v{place}"), NodeHealthIndex(records))
        records.append(Record("ns", f"record-{place}", "1", changed))
    return records


def failing(*results):
    health = NodeHealthIndex(history(*results))
    return sorted(name for name in health.newest if bool(health.failures_of(name)))


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (result(at=1), []),
        (result(at=1, nodes=["a", "z"], group="elsewhere"), []),
        (result(at=1, nodes=["a"]), ["a"]),
        (result(at=1, reach=Interconnect.NETWORK), ["a"]),
        (result(at=1, proven=[ALLREDUCE]), ["a"]),
        (result(at=1, proven=[]), ["a"]),
        (result(at=1, nodes=["b", "z"]), ["a"]),
        (result(SETUP, at=1, thorough=False), ["a"]),
        (result(MISSING, at=1), ["a"]),
        (result(finding("b", workloads=[ALLREDUCE]), at=1), ["a", "b"]),
        (result(at=-1), ["a"]),
    ],
)
def test_only_a_pass_of_the_failed_workload_over_the_same_path_clears(later, expected):
    assert failing(result(finding("a")), later) == expected


def test_a_fault_inside_a_tray_is_cleared_by_the_tray_alone():
    assert failing(result(finding("a"), nodes=["a"]), result(at=1, nodes=["a"])) == []


def test_two_failed_workloads_may_pass_in_two_runs():
    both = result(finding("a", workloads=[BANDWIDTH, ALLREDUCE]))
    first, second = result(at=1, proven=[ALLREDUCE]), result(at=2, proven=[BANDWIDTH])
    assert (failing(both, first), failing(both, first, second)) == (["a"], [])


@pytest.mark.parametrize(("thorough", "expected"), [(True, after(0)), (False, None)])
def test_a_bystander_passes_only_if_everything_ran(thorough, expected):
    record = NodeHealthIndex(history(result(finding("a"), thorough=thorough))).newest.get("b")
    assert (record and record.last_pass) == expected


def test_a_pass_that_comparison_takes_back_is_not_the_last_pass():
    records = history(result(), result(at=5))
    (record,) = updated_records(
        result(finding(), at=5, nodes=["a"]), meta(), NodeHealthIndex(records)
    ).values()
    assert (record.last_pass, len(record.failures)) == (after(0), 1)


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        (Interconnect.CLIQUE, Interconnect.NETWORK, True),
        (Interconnect.CLIQUE, Interconnect.NODE, True),
        (Interconnect.NODE, Interconnect.NETWORK, True),
        (Interconnect.CLIQUE, Interconnect.CLIQUE, False),
        (Interconnect.NETWORK, Interconnect.CLIQUE, False),
        (Interconnect.NODE, Interconnect.CLIQUE, False),
    ],
)
def test_a_test_of_less_nvlink_leaves_a_tray_in_its_rack_and_no_fresher(first, second, kept):
    records = history(result(reach=first), result(at=1, reach=second, group="other"))
    record = NodeHealthIndex(records).newest.get("a")
    assert (record.group, record.last_pass) == (("rack", after(0)) if kept else ("other", after(1)))


def test_a_failure_across_racks_is_recorded_and_cleared_under_the_tray_s_own_rack():
    across = {"reach": Interconnect.NETWORK, "group": "all"}
    results = [result(), result(finding("a"), at=1, **across), result(at=2, **across)]
    failed = NodeHealthIndex(history(*results[:2])).newest.get("a")
    assert (failed.group, [failure.group for failure in failed.failures]) == ("rack", ["all"])
    assert failing(*results) == []


def test_settling_twice_changes_nothing():
    results = [result(), result(finding("a"), at=1)]
    records = history(*results)
    assert updated_records(results[1], meta("v1"), NodeHealthIndex(records)) == records[1].nodes


def changes(outcome, nodes, action="Taint", settings=SETTINGS, earlier=()):
    records = updated_records(outcome, meta(), NodeHealthIndex(history(*earlier)))
    return node_changes(
        outcome, meta(), OnFailure(action=action), records, by_name(nodes), settings
    )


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
    assert list(changes(outcome, NODES, **options).marks) == marked


def test_nodes_already_in_quarantine_count_against_the_caps():
    nodes = [node(name, quarantine=Quarantine()) for name in "xyz"] + NODES
    capped = changes(result(finding("a")), nodes)
    assert (capped.marks, capped.notes) == (
        {},
        ["a: not quarantined, as the fleet is at its cap of 3"],
    )


def test_a_node_stays_in_quarantine_when_its_record_is_lost():
    mark = changes(result(finding("a")), NODES).marks["a"]
    nodes = [node("a", quarantine=mark)]
    assert changes(result(at=1, nodes=["a"]), nodes).marks == {}
    assert changes(result(at=1), nodes).marks == {"a": None}


def test_a_later_failure_that_touched_no_node_also_holds_the_release():
    first, second = result(finding("a")), result(finding(workloads=[ALLREDUCE]), at=1)
    nodes = [node("a", quarantine=changes(first, NODES).marks["a"])]
    marks = changes(result(at=2, proven=[BANDWIDTH]), nodes, earlier=[first, second]).marks
    assert [failure.workloads for failure in marks["a"].failures] == [[ALLREDUCE]]


def test_a_tray_tested_alone_under_its_rack_s_name_is_no_fresher():
    assert NodeHealthIndex(history(result(), result(at=1, nodes=["a"]))).newest.get(
        "a"
    ).last_pass == after(0)


def test_a_failure_in_a_namespace_that_could_not_be_read_is_not_overwritten():
    (failed,) = history(result(finding("a")))
    blind = NodeHealthIndex([], unread=["ns"])
    other_workload = result(at=1, proven=[ALLREDUCE])
    newer = Record("other", "record", "1", updated_records(other_workload, meta(), blind))
    health = NodeHealthIndex([failed, newer])
    assert (bool(health.failures_of("a")), health.superseded(failed)) == (True, ())

    passed = replace(newer, nodes=updated_records(result(at=2), meta(), health))
    health = NodeHealthIndex([failed, passed])
    assert (bool(health.failures_of("a")), health.superseded(failed)) == (False, ("a", "b"))

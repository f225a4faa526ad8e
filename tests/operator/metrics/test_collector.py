"""What Prometheus sees of results and records."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import urllib3

from commval.api.status import ValidationStatus
from commval.judge import judge_group
from commval_operator.controller.loop import Controller
from commval_operator.metrics.collector import serve_metrics
from commval_operator.policy.results.summary import summarise
from lab.simulated_rack import PAIR_GBPS, Noise, SlowGpu, rack_evidence, rack_plan
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    by_name,
    finding,
    node,
    rack,
    records_after,
    result,
    run,
    scrape,
    snapshot,
    validation,
    with_group,
)

NODES = by_name([node("a"), node("b")])


def judged(*faults):
    plan = rack_plan(nodes=2)
    return judge_group(plan, rack_evidence(plan, *faults, noise=Noise(0, 0, 0)))


def verdicts(*validations):
    samples = scrape(snapshot([], *validations))["commval_group_verdict"]
    return {labels["group"]: labels["verdict"] for labels, value in samples if value}


def test_metrics_are_in_base_units_and_from_a_schedules_newest_run():
    runs = [
        with_group(
            replace(validation(rack("a"), name), schedule="nightly"),
            "a.1",
            result=summarise(report, run(), after(at)),
        )
        for name, at, report in (("new", 9, judged(SlowGpu(5, 0.5))), ("old", 0, judged()))
    ]
    series = scrape(snapshot([], *runs))
    shown = [(s["validation"], s["verdict"]) for s, on in series["commval_group_verdict"] if on]
    assert shown == [("nightly", "Failed")]
    assert [labels["report"] for labels, _ in series["commval_group_info"]] == ["new"]
    by_node = {s["node"]: value for s, value in series["commval_node_bandwidth_bytes_per_second"]}
    assert by_node == {"tray-00": 717e9, "tray-01": 717e9 / 2}  # the simulator's slowest engine
    pair_copy, seconds = series["commval_latency_seconds"][0]
    assert seconds == pytest.approx(int(pair_copy["size_bytes"]) / (PAIR_GBPS * 1e9), rel=1e-3)


@pytest.mark.parametrize(
    ("later_phase", "exported"), [("Running", {"a.1", "b.1"}), ("Passed", {"a.1"})]
)
def test_a_group_that_a_schedule_no_longer_has_leaves_the_metrics(later_phase, exported):
    def nightly(name, nodes, at, phase):
        made = validation(nodes, name)
        roster = made.roster.model_copy(update={"created_at": after(at)})
        for group in made.groups:
            made = with_group(made, group, result=result(group=group, at=at))
        return replace(
            made, schedule="nightly", roster=roster, status=ValidationStatus(phase=phase)
        )

    runs = (
        nightly("new", rack("a"), 9, later_phase),
        nightly("old", rack("a") + rack("b"), 0, "Passed"),
    )
    assert verdicts(*runs).keys() == exported


@pytest.mark.parametrize(("has_roster", "group"), [(True, "a.1"), (False, "target")])
def test_a_run_that_could_store_nothing_is_exported_as_inconclusive(has_roster, group):
    passed = with_group(validation(rack("a"), "old"), "a.1", result=result(group="a.1"))
    refused = validation(rack("a"), "new", age=-9)
    if not has_roster:
        refused = replace(refused, roster=None, groups={})
    ended = [
        replace(each, schedule="n", status=ValidationStatus(phase=phase, completion_time=after(at)))
        for each, phase, at in ((passed, "Passed", 1), (refused, "Inconclusive", 99))
    ]
    assert verdicts(*ended)[group] == "Inconclusive"


def record_of(outcome, *earlier, name="r"):
    (record,) = records_after(outcome, records=earlier, nodes=NODES.values())
    return replace(record, name=name)


@pytest.mark.parametrize("moved", [False, True])
def test_a_repair_replaces_what_the_record_showed(moved):
    failed = record_of(result(finding("a")))
    mended = record_of(result(at=9), failed, name="moved" if moved else "r")
    assert len(scrape(snapshot([], nodes=NODES, records=[failed]))["commval_suspect"]) == 1
    series = scrape(snapshot([], nodes=NODES, records=[failed, mended] if moved else [mended]))
    assert series["commval_suspect"] == []
    assert [value for _, value in series["commval_node_passed"]] == [1, 1]


def test_a_failure_of_the_whole_rack_is_one_alert_and_no_suspect():
    twice = [record_of(result(finding()), name=name) for name in ("first", "second")]
    series = scrape(snapshot([], nodes=NODES, records=twice))
    assert [value for _, value in series["commval_node_passed"]] == [0, 0]
    assert series["commval_suspect"] == []
    ((labels, _),) = series["commval_failure_info"]
    assert (labels["group"], labels["node"], labels["report"]) == ("rack", "", "v0")


@pytest.mark.parametrize("fields", [{"provisional": True}, {"compared": True, "large": False}])
def test_a_pass_that_awaits_comparison_or_is_taken_back_by_it_is_not_shown(fields):
    series = scrape(snapshot([], nodes=NODES, records=[record_of(result(**fields))]))
    assert series["commval_node_passed"] == series["commval_node_last_pass_timestamp_seconds"] == []


@pytest.mark.parametrize("nodes", [None, by_name([node("b")])], ids=["unread", "departed"])
def test_a_failed_node_that_is_not_known_to_be_in_the_cluster_has_no_series(nodes):
    series = scrape(snapshot([], nodes=nodes, records=[record_of(result(finding("a")))]))
    named = {labels.get("node") for samples in series.values() for labels, _ in samples}
    assert named - {None} == set(nodes or ())


def test_every_gpu_node_has_a_state_under_the_name_of_its_rack():
    nodes = by_name([*NODES.values(), node("new", "c.2"), node("cpu", None, None, "", 0)])
    series = scrape(snapshot([], nodes=nodes, records=[record_of(result(finding("a")))]))
    assert [
        tuple(labels[key] for key in ("node", "group", "state"))
        for labels, _ in series["commval_node_state"]
    ] == [
        ("a", "rack", "failed"),
        ("b", "rack", "fit"),
        ("new", "c.2", "never-tested"),
    ]


@pytest.mark.parametrize(("accepted", "used"), [("gzip", "gzip"), ("identity", None)])
def test_it_is_served_before_anything_is_read_and_compressed_on_request(accepted, used):
    controller = Controller(SimpleNamespace(request_counts=dict), SETTINGS, lambda: NOW)
    with serve_metrics(controller, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.server_port}/metrics"
        reply = urllib3.request("GET", url, headers={"Accept-Encoding": accepted}, retries=False)
        server.shutdown()
    assert reply.headers.get("Content-Encoding") == used
    assert b"\ncommval_operator_build_info{" in reply.data

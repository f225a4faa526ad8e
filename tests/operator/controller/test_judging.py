"""What the operator cannot read or judge never hides a fault and blames no tray."""

import pytest

from commval.evidence.framing import encode_evidence
from commval.evidence.model import Evidence, Fault, XidEvent
from commval.judge import Peers
from commval_operator.controller import judging
from commval_operator.model import stored
from lab.simulated_rack import Corrupts, SlowGpu
from tests.operator.builders import rack, scrape
from tests.operator.cluster import Cluster
from tests.operator.stage import evidence_of, log_of

PAIRS = {"type": "mnnvl-bandwidth"}
SUMS = {"type": "allreduce", "sizes": ["1Gi"]}
NVLS = {"type": "nvls-allreduce", "sizes": ["1Gi"]}
H100_BASELINE = {
    "gpu": "H100",
    "source": "another fleet",
    "ranks": 8,
    "workload": "allreduce",
    "size": "1Gi",
    "busBandwidthGBps": 400,
}


def holding(cluster, key):
    """The ConfigMaps that have this key."""
    items = cluster.api.list("configmaps")
    return [each for each in items if key in each.get("binaryData", {}) | each.get("data", {})]


def damage(cluster, key, place=0):
    name = holding(cluster, key)[place]["metadata"]["name"]
    cluster.api.patch("configmaps", name, {"binaryData": {key: "AAAA"}})


def with_ended_launcher(cluster, fault):
    cluster.start("v", PAIRS)
    cluster.exit("v", "a.1", log_of(cluster.plan("v", "a.1"), fault))


def test_a_damaged_plan_is_a_setup_error():
    cluster = Cluster(rack("a"))
    with_ended_launcher(cluster, SlowGpu(5))
    damage(cluster, stored.PLAN_KEY)
    cluster.operate()
    status = cluster.validation("v").status
    assert (status.phase, cluster.quarantined) == ("Inconclusive", [])
    assert "The plan in ConfigMap" in status.message


def test_a_fault_of_ours_stores_nothing_and_the_log_is_judged_at_the_next_try(monkeypatch):
    cluster = Cluster(rack("a"))
    with_ended_launcher(cluster, SlowGpu(5))
    with monkeypatch.context() as patch:
        patch.setattr(judging, "judge_input", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cluster.operate()
    assert holding(cluster, stored.REPORT_KEY) == []
    cluster.operate()
    assert (cluster.validation("v").status.phase, cluster.quarantined) == ("Failed", ["a-01"])


def reported(cluster, group):
    return next(each for each in cluster.report("v").groups if each.name == group)


def result_of(cluster, group):
    return cluster.validation("v").groups[group].result


def two_racks():
    return Cluster(rack("a", 5, product="Lab") + rack("b", 5, product="Lab"))


@pytest.mark.parametrize("trouble", ["damage", "a fault of ours"])
@pytest.mark.parametrize(
    ("speed", "faults", "phase", "failing"),
    [
        (1, [], "Inconclusive", []),
        (0.75, [], "Inconclusive", []),
        (1, [SlowGpu(3, 0.5)], "Failed", ["a-00"]),
    ],
)
def test_a_rack_that_cannot_be_compared_keeps_its_failures_and_loses_its_pass(
    monkeypatch, trouble, speed, faults, phase, failing
):
    cluster = two_racks()
    cluster.start("v", *([PAIRS] if faults else []), SUMS, NVLS)
    cluster.end("v", "a.1", *faults, speed=speed)
    if trouble == "damage":
        damage(cluster, stored.REPORT_KEY)
    else:
        monkeypatch.setattr(Peers, "judge", lambda *_: 1 / 0)
    cluster.end("v", "b.1")
    shown = reported(cluster, "a.1")
    assert (cluster.validation("v").status.phase, shown.verdict) == (phase, phase)
    assert cluster.failing == cluster.quarantined == failing
    assert [node for node in cluster.passed if node.startswith("a-")] == []
    if trouble == "damage":
        assert sum("is damaged" in finding.message for finding in shown.findings) == 1


def test_a_rack_that_keeps_up_has_the_others_figure_in_its_stored_report():
    cluster = two_racks()
    assert cluster.validate("v", SUMS).phase == "Passed"
    for item in holding(cluster, stored.REPORT_KEY):
        packed = item["binaryData"][stored.REPORT_KEY]
        report = stored.from_binary(stored.StoredReport, packed).report
        assert "the fastest of 2 groups" in report.workloads[-1].measurements[-1].judged_by
    assert len(cluster.passed) == 10


def test_a_lone_pass_whose_baseline_matched_nothing_clears_and_records_nothing():
    cluster = Cluster(rack("a", 5, product="Lab"))
    cluster.validate("night", PAIRS, fault=Corrupts(3))
    passed = cluster.passed
    status = cluster.validate("v", PAIRS, baselines=[H100_BASELINE])
    assert status.phase == reported(cluster, "a.1").verdict == "Inconclusive"
    assert "baseline" in status.message
    assert cluster.quarantined == cluster.failing == ["a-00"]
    assert cluster.passed == passed


def test_a_drill_whose_report_is_damaged_is_still_shown_as_a_drill():
    cluster = Cluster(rack("a"))
    cluster.start("v", PAIRS)
    cluster.end("v", "a.1", SlowGpu(5))
    group = cluster.validation("v").groups["a.1"]
    drill = stored.to_text(group.result.model_copy(update={"drill": True}))
    cluster.api.patch("configmaps", group.object_name, {"data": {stored.RESULT_KEY: drill}})
    damage(cluster, stored.REPORT_KEY)
    shown = reported(cluster, "a.1")
    assert (shown.verdict, shown.drill) == ("Failed", True)


def test_a_failure_that_gains_a_workload_by_comparison_is_news_and_is_shown():
    cluster = two_racks()
    cluster.start("v", SUMS | {"thresholds": [{"size": "1Gi", "minBusBandwidthGBps": 600}]}, NVLS)
    cluster.end("v", "a.1", speed=0.75)
    assert [each.workloads for each in reported(cluster, "a.1").findings] == [["allreduce"]]
    cluster.end("v", "b.1")
    (finding,) = reported(cluster, "a.1").findings
    assert finding.workloads == ["allreduce", "nvls-allreduce"]
    assert [each.acted_on for each in result_of(cluster, "a.1").findings] == [False]


def test_a_slow_part_that_gains_a_workload_by_comparison_is_no_news_and_is_shown():
    cluster = two_racks()
    cluster.start("v", PAIRS, NVLS)
    cluster.end("v", "a.1", SlowGpu(3, 0.5))
    cluster.end("v", "b.1")
    (finding,) = reported(cluster, "a.1").findings
    assert finding.workloads == ["mnnvl-bandwidth", "nvls-allreduce"]
    assert [each.acted_on for each in result_of(cluster, "a.1").findings] == [True]


def test_a_slow_workload_with_an_untested_case_fails_by_comparison():
    cluster = two_racks()
    cluster.start("v", SUMS | {"sizes": ["512Mi", "1Gi"]})
    evidence = evidence_of(cluster.plan("v", "a.1"), speed=0.75)
    (sums,) = (each for each in evidence.workloads if each.type == "allreduce")
    del sums.cases[0]
    cluster.exit("v", "a.1", encode_evidence(evidence))
    cluster.operate()

    def verdicts():
        shown = reported(cluster, "a.1").workloads
        return [each.verdict for each in shown if each.type == "allreduce"]

    assert verdicts() == ["Inconclusive"]
    cluster.end("v", "b.1")
    assert verdicts() == ["Failed"]


SECRET = "s3cr3t-registry-token"
SAID = f"ERROR: ld.so: object '{SECRET}' cannot be preloaded"


@pytest.mark.parametrize(
    "log",
    [
        SAID.encode(),
        f"{SECRET}{'.' * 1970} cannot be preloaded".encode(),
        encode_evidence(
            Evidence(complete=True, faults=[Fault(kind="setup", message=SAID, log_excerpt=SAID)])
        ),
    ],
    ids=["in the log", "where the excerpt is cut", "in what mpirun said"],
)
def test_a_value_of_env_reaches_neither_the_report_nor_the_status(log):
    cluster = Cluster(rack("a"))
    cluster.start("v", PAIRS, env=[{"name": "TOKEN", "value": SECRET}])
    cluster.exit("v", "a.1", log)
    cluster.operate()
    report, status = reported(cluster, "a.1"), cluster.validation("v").status
    assert status.phase == "Inconclusive"
    assert "${TOKEN}" in report.findings[0].log_excerpt
    for shown in (report, status, result_of(cluster, "a.1")):
        assert SECRET[-8:] not in shown.model_dump_json()


@pytest.mark.parametrize("value", ["a-01", "commval", "1/1", "allreduce"])
def test_hiding_a_value_of_env_changes_no_verdict(value):
    cluster = Cluster(rack("a", 2))
    cluster.validate("v", PAIRS, fault=Corrupts(5), env=[{"name": "NAME", "value": value}])
    assert cluster.quarantined == ["a-01"]


def test_a_gpu_fault_quarantines_its_node_until_a_retest_passes():
    cluster = Cluster(rack("a"))
    cluster.start("v", PAIRS)
    evidence = evidence_of(cluster.plan("v", "a.1"))
    evidence.health_after[5].xids.append(XidEvent(xid=48))
    cluster.exit("v", "a.1", encode_evidence(evidence))
    cluster.operate()
    status = cluster.validation("v").status
    assert (status.phase, status.suspects) == ("Failed", "a-01 GPU 1")
    assert cluster.failing == cluster.quarantined == ["a-01"]
    ((labels, _),) = scrape(cluster.snapshot())["commval_suspect"]
    assert (labels["node"], labels["kind"]) == ("a-01", "GpuFault")
    cluster.validate("retest", PAIRS)
    assert cluster.failing == cluster.quarantined == []


@pytest.mark.parametrize(
    ("workloads", "phase", "passed"),
    [([PAIRS, SUMS], "Passed", ["fabric-health", "allreduce"]), ([PAIRS], "Inconclusive", None)],
)
def test_a_workload_with_no_applicable_case_is_never_shown_as_passed(workloads, phase, passed):
    cluster = Cluster(rack("a", 1) + rack("b", 1))
    status = cluster.validate("v", *workloads, target={"groupBy": "all"})
    samples = scrape(cluster.snapshot())["commval_workload_passed"]
    shown = [labels["workload"] for labels, value in samples if value]
    assert status.phase == phase
    assert "mnnvl-bandwidth" not in shown
    assert passed in (shown, None)
    assert cluster.passed == {}  # Neither tray ran across its clique.

"""What the helper process cannot read or judge never hides a fault and blames no tray."""

import os
from dataclasses import replace

import pytest

from commval.catalogue.plan import Plan
from commval.evidence.framing import encode_evidence
from commval_operator import judging, reports, stored
from commval_operator.actions import Compare
from commval_operator.helper import HelperError
from commval_operator.world import Setback
from lab.simulated_rack import Corrupts, SlowGpu
from tests.operator.builders import after, rack
from tests.operator.cluster import Cluster
from tests.operator.stage import evidence_of, log_of

PAIRS = {"type": "mnnvl-bandwidth"}
SUMS = {"type": "allreduce", "sizes": ["1Gi"]}
NVLS = {"type": "nvls-allreduce", "sizes": ["1Gi"]}


def binaries(cluster, key):
    return [
        item["binaryData"]
        for item in cluster.config_maps.values()
        if key in item.get("binaryData", {})
    ]


def with_ended_launcher(cluster, fault):
    cluster.start("v", PAIRS)
    (binary,) = binaries(cluster, stored.PLAN_KEY)
    plan = stored.from_binary(Plan, binary[stored.PLAN_KEY])
    cluster.logs["v-a.1"] = log_of(plan, fault)
    return binary


def test_a_damaged_plan_is_a_setup_error():
    cluster = Cluster(rack("a"))
    with_ended_launcher(cluster, SlowGpu(5))[stored.PLAN_KEY] = "AAAA"
    cluster.operate()
    status = cluster.validations["v"].status
    assert (status.phase, cluster.quarantined) == ("Inconclusive", [])
    assert "The plan in ConfigMap" in status.message


def test_a_log_that_ends_the_helper_stores_nothing_and_is_judged_at_the_next_try(monkeypatch):
    cluster = Cluster(rack("a"))
    with_ended_launcher(cluster, SlowGpu(5))
    with monkeypatch.context() as patch:
        patch.setattr(judging, "assess_log", Fatal())
        with pytest.raises(HelperError, match="status 7"):
            cluster.operate()
    assert binaries(cluster, stored.REPORT_KEY) == []
    cluster.operate()
    assert (cluster.validations["v"].status.phase, cluster.quarantined) == ("Failed", ["a-01"])


class Fatal:
    """Ends the process that unpickles it."""

    def __call__(self):
        raise AssertionError("called in the operator's own process")

    def __reduce__(self):
        return os._exit, (7,)


def reported(cluster, group):
    """As `commval report` shows it."""
    report = reports._assemble(cluster.validations["v"], iter(cluster.config_maps.values()))
    return next(each for each in report.groups if each.name == group)


def result_of(cluster, group):
    texts = (item["data"].get(stored.RESULT_KEY) for item in cluster.config_maps.values())
    results = (stored.from_text(stored.Result, text) for text in texts if text)
    return next(each for each in results if each.group == group)


def two_racks():
    return Cluster(rack("a", 5, product="Lab") + rack("b", 5, product="Lab"))


def compared(speed, *faults, damaged):
    cluster = two_racks()
    cluster.start("v", PAIRS, SUMS, NVLS)
    cluster.end("v", "a.1", *faults, speed=speed)
    if damaged:
        binaries(cluster, stored.REPORT_KEY)[0][stored.REPORT_KEY] = "AAAA"
    cluster.end("v", "b.1")
    status = cluster.validations["v"].status
    causes = {(finding.kind, finding.group) for finding in status.findings}
    shown = reported(cluster, "a.1")
    found = [each for each in shown.findings if each.kind.verdict == "Failed"]
    assert shown.verdict == ("Inconclusive" if damaged and not found else status.phase)
    blamed = [(each.kind, each.suspects, sorted(each.workloads)) for each in found]
    return status.phase, causes, cluster.failing, cluster.quarantined, blamed


@pytest.mark.parametrize(
    ("speed", "faults", "phase", "failing"),
    [
        (1, [], "Passed", 0),
        (0.6, [], "Failed", 5),
        (1, [SlowGpu(3, 0.5)], "Failed", 1),
        (0.6, [Corrupts(3)], "Failed", 5),
        (0.4, [SlowGpu(3, 0.2)], "Failed", 5),
    ],
)
def test_a_rack_whose_report_is_damaged_is_compared_by_its_summary(speed, faults, phase, failing):
    outcome = compared(speed, *faults, damaged=True)
    assert outcome == compared(speed, *faults, damaged=False)
    assert (outcome[0], len(outcome[2])) == (phase, failing)


def test_a_drill_whose_report_is_damaged_is_still_shown_as_a_drill():
    cluster = Cluster(rack("a"))
    cluster.start("v", PAIRS)
    cluster.end("v", "a.1", SlowGpu(5))
    (item,) = (each for each in cluster.config_maps.values() if stored.RESULT_KEY in each["data"])
    result = stored.from_text(stored.Result, item["data"][stored.RESULT_KEY])
    item["data"][stored.RESULT_KEY] = stored.to_text(result.model_copy(update={"drill": True}))
    item["binaryData"][stored.REPORT_KEY] = "AAAA"
    shown = reported(cluster, "a.1")
    assert (shown.verdict, shown.drill) == ("Failed", True)


def end_while_comparing_fails(cluster, monkeypatch):
    monkeypatch.setattr(judging, "assess_against_peers", Fatal())
    with pytest.raises(HelperError):
        cluster.end("v", "b.1")
    stuck = cluster.validations["v"]
    setback = Setback(Compare, "failed", None, after(-61))
    groups = {name: replace(group, setback=setback) for name, group in stuck.groups.items()}
    cluster.validations["v"] = replace(stuck, groups=groups)
    cluster.operate()


@pytest.fixture(params=["with the report", "without the helper"])
def compare(request, monkeypatch):
    """Ends the last group, which sets off the comparison."""
    if request.param == "with the report":
        return lambda cluster: cluster.end("v", "b.1")
    return lambda cluster: end_while_comparing_fails(cluster, monkeypatch)


def test_a_comparison_that_keeps_failing_is_made_without_the_helper(monkeypatch):
    cluster = two_racks()
    cluster.start("v", SUMS)
    cluster.end("v", "a.1", speed=0.6)
    end_while_comparing_fails(cluster, monkeypatch)
    assert (cluster.validations["v"].status.phase, len(cluster.failing)) == ("Failed", 5)
    shown = reported(cluster, "a.1")
    (allreduce,) = (each for each in shown.workloads if each.type == "allreduce")
    assert (shown.verdict, allreduce.verdict) == ("Failed", "Failed")
    assert [finding.kind for finding in shown.findings] == ["LowBandwidth"]
    assert allreduce.measurements


def test_a_failure_that_gains_a_workload_by_comparison_is_news_and_is_shown(compare):
    cluster = two_racks()
    cluster.start("v", SUMS | {"thresholds": [{"size": "1Gi", "minBusBandwidthGBps": 600}]}, NVLS)
    cluster.end("v", "a.1", speed=0.6)
    assert [each.workloads for each in reported(cluster, "a.1").findings] == [["allreduce"]]
    compare(cluster)
    (finding,) = reported(cluster, "a.1").findings
    assert finding.workloads == ["allreduce", "nvls-allreduce"]
    assert [each.acted_on for each in result_of(cluster, "a.1").findings] == [False]


def test_a_slow_part_that_gains_a_workload_by_comparison_is_no_news_and_is_shown(compare):
    cluster = two_racks()
    cluster.start("v", PAIRS, NVLS)
    cluster.end("v", "a.1", SlowGpu(3, 0.5))
    compare(cluster)
    (finding,) = reported(cluster, "a.1").findings
    assert finding.workloads == ["mnnvl-bandwidth", "nvls-allreduce"]
    assert [each.acted_on for each in result_of(cluster, "a.1").findings] == [True]


def test_a_slow_workload_with_an_untested_case_fails_by_comparison(compare):
    cluster = two_racks()
    cluster.start("v", SUMS | {"sizes": ["512Mi", "1Gi"]})
    plan = stored.from_binary(Plan, binaries(cluster, stored.PLAN_KEY)[0][stored.PLAN_KEY])
    evidence = evidence_of(plan, speed=0.6)
    (sums,) = (each for each in evidence.workloads if each.type == "allreduce")
    del sums.cases[0]
    cluster.logs["v-a.1"] = encode_evidence(evidence)
    cluster.operate()

    def verdicts():
        shown = reported(cluster, "a.1").workloads
        return [each.verdict for each in shown if each.type == "allreduce"]

    assert verdicts() == ["Inconclusive"]
    compare(cluster)
    assert verdicts() == ["Failed"]

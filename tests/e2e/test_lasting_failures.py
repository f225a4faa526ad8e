"""What must not release a broken tray, and what must outlast a run or a Node object."""

import json

import pytest

from commval.evidence.framing import encode_evidence
from commval_operator.model.names import QUARANTINE_KEY, record_name
from lab.nodes import CLIQUE_LABEL, RACK_LABEL, clique_of
from lab.simulated_rack import Corrupts, SlowGpu
from lab.standins.behaviours import Script
from tests.operator import stage as staging
from tests.operator.stage import (
    WORKLOADS,
    Stage,
    evidence_of,
    faulty,
    gets_on,
    healthy,
    side_by_side,
    stays_off,
    taints_of,
    until,
    validated,
)

pytestmark = pytest.mark.lab
CHART_VALUES = staging.GATE_CHART_VALUES
TAINT = {"action": "Taint"}


def is_tainted(stage, node):
    return QUARANTINE_KEY in taints_of(stage.lab, node)


def record_of(stage, rack, node):
    return json.loads(stage.lab.api.get("ConfigMap", record_name(rack))["data"][node])


def broken_rack(stage, name, action=TAINT, **spec):
    """Returns the tray that has failed."""
    _, bad = stage.rack(name)
    night = stage.start(name, name, script=faulty(Corrupts(2)), onFailure=action, **spec)
    night.ends("Failed", "DataCorruption")
    return bad


def note_of_pass(validation):
    validation.ends("Passed")
    (note,) = validation.status["nodeActions"]
    return note


def nightly(stage, name, rack, script=healthy, **fields):
    stage.rack_scripts[rack] = script
    spec = {"profile": "quick", "workloads": WORKLOADS, "target": {"groups": [{"name": rack}]}}
    return stage.start_by_schedule(name, spec | {"onFailure": TAINT}, **fields)


def quick_after_standard(stage, name):
    case, (_, bad) = "write kernel 512Mi", stage.rack(name)

    def one_case_corrupts(plan):
        evidence, damaged = evidence_of(plan), evidence_of(plan, Corrupts(2))
        for workload, other in zip(evidence.workloads, damaged.workloads, strict=True):
            pairs = zip(workload.cases, other.cases, strict=True)
            workload.cases = [wrong if wrong.name == case else right for right, wrong in pairs]
        return Script(encode_evidence(evidence))

    night = stage.start(name, name, profile="standard", script=one_case_corrupts, onFailure=TAINT)
    night.ends("Failed", "DataCorruption")
    assert f"until mnnvl-bandwidth ({case}) passes" in note_of_pass(stage.start(f"{name}-1", name))
    assert is_tainted(stage, bad)
    assert note_of_pass(stage.start(f"{name}-2", name, profile="standard")) == f"{bad}: released"
    assert not is_tainted(stage, bad)


def small_after_slow(stage, name):
    _, bad, _ = stage.rack(name, 3)
    night = stage.start(name, name, script=faulty(SlowGpu(2, 0.3)), onFailure=TAINT)
    night.ends("Failed", "LowBandwidth")
    small = stage.start(f"{name}-1", name, workloads=[WORKLOADS[0] | {"sizes": ["1Mi"]}])
    assert "512Mi" in note_of_pass(small)
    assert is_tainted(stage, bad)


def one_pass_after_burn_in(stage, name):
    bad = broken_rack(stage, name, profile="burn-in", duration="2h")
    once = stage.start(f"{name}-1", name, profile="standard")
    assert "in a burn-in of 2:00:00" in note_of_pass(once)
    assert is_tainted(stage, bad)


def comes_and_goes(stage, name):
    bad = broken_rack(stage, name)
    assert "after a reboot or swap" in note_of_pass(nightly(stage, f"{name}-1", name))
    assert is_tainted(stage, bad)
    stage.lab.nodes.reboot(bad)
    assert note_of_pass(nightly(stage, f"{name}-2", name)) == f"{bad}: released"
    assert [each["what"] for each in record_of(stage, name, bad)["events"]] == ["Failed", "Cleared"]
    until(lambda: validated(stage.lab, bad) == ("True", "Passed"), "the condition")


def cordon(stage, name):
    bad = broken_rack(stage, name, {"action": "Cordon"})
    stage.lab.nodes.reboot(bad)
    assert "passed, and stays cordoned" in note_of_pass(nightly(stage, f"{name}-1", name))
    assert stage.lab.api.get("Node", bad)["spec"]["unschedulable"]


def twice(stage, name):
    def new_gpu(plan):
        evidence = evidence_of(plan)
        evidence.ranks[2].gpu.uuid = "GPU-spare"
        return Script(encode_evidence(evidence))

    bad = broken_rack(stage, name)
    stage.start(f"{name}-1", name, script=faulty(Corrupts(2))).ends("Failed", "DataCorruption")
    stage.lab.nodes.reboot(bad)
    assert "GPU 0, which has failed twice" in note_of_pass(stage.start(f"{name}-2", name))
    assert [v for labels, v in stage.series("commval_gpu_failures") if labels["node"] == bad] == [2]
    assert note_of_pass(stage.start(f"{name}-3", name, script=new_gpu)) == f"{bad}: released"
    former = [part for part in record_of(stage, name, bad)["parts"] if part["removed"]]
    assert [len(part["failedAt"]) for part in former] == [2]


def leaves_and_returns(stage, name):
    def series():
        return {line.split("{")[0] for line in lab.operator.metrics().splitlines() if bad in line}

    lab, bad = stage.lab, broken_rack(stage, name)
    until(lambda: "marks" in record_of(stage, name, bad), "the copy of its marks")
    assert {"commval_failure_info", "commval_suspect", "commval_node_state"} <= series()
    lab.nodes.remove(bad)
    # The validation's own results stay, and raise no alert about the tray.
    until(lambda: series() <= {"commval_node_bandwidth_bytes_per_second"}, "its series to go")

    lab.nodes.add(bad, 2, {CLIQUE_LABEL: clique_of(name), RACK_LABEL: name})
    until(lambda: validated(lab, bad) == ("False", "Failed"), "the new object to be marked")
    stays_off(lab, f"{name}-job", bad, QUARANTINE_KEY)
    assert "commval_failure_info" in series()

    lab.kubectl("taint", "node", bad, f"{QUARANTINE_KEY}-")
    lab.kubectl("label", "node", bad, f"{QUARANTINE_KEY}-")
    until(lambda: "marks" not in record_of(stage, name, bad), "the release by hand to be noted")
    gets_on(lab, f"{name}-job")


def report_is_kept(stage, name):
    stage.rack(name)
    stage.rack(f"{name}-ttl")
    limits, script = {"failedHistoryLimit": 0}, faulty(Corrupts(2))
    runs = [
        nightly(stage, name, name, script, **limits),
        stage.start(f"{name}-ttl", f"{name}-ttl", script=script, ttlSecondsAfterFinished=0),
    ]
    for each in runs:
        each.ends("Failed", "DataCorruption")
    # It has the same TTL, and ends later. So the operator has had its chance to delete the others.
    untested = stage.start(f"{name}-1", target={"nodeNames": ["absent"]}, ttlSecondsAfterFinished=0)
    until(lambda: untested.get() is None, "a validation that nothing cites to go")
    assert [each.report().verdict for each in runs] == ["Failed", "Failed"]
    stage.start(f"{name}-2", name, f"{name}-ttl").ends("Passed")
    until(lambda: not any(each.get() for each in runs), "the reports to go with their failures")


def test_only_a_repair_releases_a_tray(lab):
    weaker = [quick_after_standard, small_after_slow, one_pass_after_burn_in]
    unattended = [comes_and_goes, cordon, twice]
    side_by_side(Stage(lab), [*weaker, *unattended, leaves_and_returns, report_is_kept])

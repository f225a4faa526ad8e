"""What must outlast a run or a Node object. What clears a failure is in tests/operator."""

import pytest

from commval_operator.model.names import QUARANTINE_KEY
from lab.nodes import CLIQUE_LABEL, RACK_LABEL, clique_of
from lab.simulated_rack import Corrupts
from tests.operator import stage as staging
from tests.operator.stage import (
    WORKLOADS,
    Stage,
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


def broken_rack(stage, name, action=TAINT):
    """Returns the tray that has failed."""
    _, bad = stage.rack(name)
    night = stage.start(name, name, script=faulty(Corrupts(2)), onFailure=action)
    night.ends("Failed", "DataCorruption")
    return bad


def nightly(stage, name, rack, script=healthy, **fields):
    stage.rack_scripts[rack] = script
    spec = {"profile": "quick", "workloads": WORKLOADS, "target": {"groups": [{"name": rack}]}}
    return stage.start_by_schedule(name, spec | {"onFailure": TAINT}, **fields)


def cordon(stage, name):
    bad = broken_rack(stage, name, {"action": "Cordon"})
    stage.lab.nodes.reboot(bad)
    night = nightly(stage, f"{name}-1", name)
    night.ends("Passed")
    note = f"{bad}: passed, and stays out until `commval release {bad}`"
    assert night.status["nodeActions"] == [note]
    assert stage.lab.api.get("Node", bad)["spec"]["unschedulable"]


def leaves_and_returns(stage, name):
    def series():
        return {line.split("{")[0] for line in lab.operator.metrics().splitlines() if bad in line}

    lab, bad = stage.lab, broken_rack(stage, name)
    assert {"commval_failure_info", "commval_suspect", "commval_node_state"} <= series()
    lab.kubectl("taint", "node", bad, f"{QUARANTINE_KEY}-")
    until(lambda: QUARANTINE_KEY in taints_of(lab, bad), "the taint to come back")
    lab.nodes.remove(bad)
    # The validation's own results stay, and raise no alert about the tray.
    until(lambda: series() <= {"commval_node_bandwidth_bytes_per_second"}, "its series to go")

    lab.nodes.add(bad, 2, {CLIQUE_LABEL: clique_of(name), RACK_LABEL: name})
    until(lambda: validated(lab, bad) == ("False", "Failed"), "the new object to be marked")
    stays_off(lab, f"{name}-job", bad, QUARANTINE_KEY)
    assert "commval_failure_info" in series()

    released = lab.run("commval", "release", bad, "--reason=a test")
    assert released.returncode == 0, released.stderr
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


def test_a_failure_outlasts_a_reboot_its_node_and_its_reports_time(lab):
    side_by_side(Stage(lab), [cordon, leaves_and_returns, report_is_kept])

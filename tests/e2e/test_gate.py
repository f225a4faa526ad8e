"""Gates on real Node objects. Each scenario has a rack and a gate of its own."""

import json

import pytest
import yaml

from commval_operator.model.names import (
    DRIVER_LABEL,
    GATE_LABEL,
    HOLD_ANNOTATION,
    HOLD_KEY,
    UPGRADE_STATE_LABEL,
)
from lab import tools
from lab.api import ApiError
from lab.nodes import CLIQUE_LABEL, RACK_LABEL, clique_of
from lab.simulated_rack import Corrupts
from lab.standins.behaviours import Script
from tests.operator import stage as staging
from tests.operator.stage import (
    WORKLOADS,
    Stage,
    Validation,
    add_gpu_pod,
    age_nodes,
    faulty,
    gets_on,
    healthy,
    held,
    side_by_side,
    stays_off,
    taints_of,
    until,
    validated,
)

pytestmark = pytest.mark.lab
CHART_VALUES = staging.GATE_CHART_VALUES
KIND = "CommValidationGate"
HEAD = {"apiVersion": "commval.dev/v1alpha1", "kind": KIND}


class Gate:
    def __init__(self, stage, name, nodes=2, *, script=held, labels=(), **spec):
        self.stage, self.lab, self.name = stage, stage.lab, name
        self.labels = {CLIQUE_LABEL: clique_of(name), RACK_LABEL: name, **dict(labels)}
        self.trays = [f"{name}-{number}" for number in range(nodes)]
        for tray in self.trays:
            self.lab.nodes.add(tray, 2, self.labels)
        stage.rack_scripts[name] = script
        spec = {
            "nodeSelector": {"matchLabels": {RACK_LABEL: name}},
            "template": {"spec": {"profile": "quick", "workloads": WORKLOADS}},
            "batchWindow": "1s",
        } | spec
        age_nodes()
        self.lab.api.create(HEAD | {"metadata": {"name": name}, "spec": spec})
        until(lambda: self.status.get("guardedNodes") == nodes, f"gate {name} to see its nodes")

    @property
    def status(self):
        return self.lab.api.get(KIND, self.name).get("status", {})

    @property
    def validations(self):
        items = self.lab.api.list("CommValidation", labels=f"{GATE_LABEL}={self.name}")
        items.sort(key=lambda item: item["metadata"]["creationTimestamp"])
        return [Validation(self.stage, item) for item in items]

    def validation(self, number=1):
        return until(lambda: self.validations[number - 1 :], f"run {number} of {self.name}")[0]

    def holds(self, *nodes):
        """Waits until these are the held nodes, and returns what triggered each hold."""

        def is_so():
            items = self.lab.api.list("Node", labels=f"{RACK_LABEL}={self.name}")
            names = (item["metadata"]["name"] for item in items)
            tainted = {name for name in names if HOLD_KEY in taints_of(self.lab, name)}
            status = self.status
            shown = {each["name"] for each in status.get("nodes", []) if each["held"]}
            return tainted == shown == set(nodes) and status["heldNodes"] == len(nodes)

        until(is_so, f"gate {self.name} to hold {nodes}")
        return [each["trigger"] for each in self.status["nodes"] if each["held"]]

    def says(self, text):
        until(lambda: text in str(self.status), f"gate {self.name} to say {text!r}")


def hold_of(lab, node):
    annotations = lab.api.get("Node", node)["metadata"].get("annotations", {})
    hold = json.loads(annotations.get(HOLD_ANNOTATION, "{}"))
    return {key: value for key, value in hold.items() if value}


def joins(stage, name):
    """Its taint of the team's is tolerated, and its rack named, by the chart's defaults."""
    lab, gate, new = stage.lab, Gate(stage, name), f"{name}-new"
    assert (gate.holds(), gate.status["waitingNodes"]) == ([], 0)
    assert validated(lab, gate.trays[0]) is None
    lab.nodes.add(new, 2, gate.labels, taints=[{"key": "team", "effect": "NoSchedule"}])
    assert gate.holds(new) == ["Join"]
    until(lambda: validated(lab, new) == ("False", "Held"), "the condition")
    stays_off(lab, f"{name}-job", new, HOLD_KEY)
    gate.validation().release()
    (group,) = gate.validation().ends("Passed").groups
    assert (group.name, group.nodes) == (name, [new, *gate.trays])
    gets_on(lab, f"{name}-job")
    until(lambda: validated(lab, new) == ("True", "Passed"), "the condition")
    node = lab.api.get("Node", new)
    assert HOLD_ANNOTATION not in node["metadata"].get("annotations", {})
    assert "Ready" in [each["type"] for each in node["status"]["conditions"]]


def changes(stage, name):
    """Three trays change in three ways within the window, and make one validation."""
    gate = Gate(stage, name, 4, labels={DRIVER_LABEL: "580.1"}, batchWindow="4s")
    nodes, (rebooted, updated, refitted, same) = stage.lab.nodes, gate.trays
    nodes.set_label(updated, UPGRADE_STATE_LABEL, "validation-required")
    gate.holds(updated)
    nodes.set_label(updated, UPGRADE_STATE_LABEL, "upgrade-done")
    nodes.reboot(rebooted)
    nodes.set_label(refitted, "nvidia.com/gpu.product", "Lab-CPU-2")
    nodes.set_label(same, DRIVER_LABEL, None)
    assert sorted(gate.holds(rebooted, updated, refitted)) == [
        "DriverChange",
        "GPUChange",
        "Reboot",
    ]
    gate.validation().release()
    assert gate.validation().ends("Passed").groups[0].nodes == [rebooted, updated, refitted]
    gate.holds()
    assert len(gate.validations) == 1


def kubelets_taint(stage, name):
    """It counts although Join is no trigger, and before the node has any GPU label."""
    lab, gate, new = stage.lab, Gate(stage, name, script=healthy, triggers=[]), f"{name}-new"
    taint = {"key": HOLD_KEY, "value": "true", "effect": "NoSchedule"}
    lab.nodes.add(new, 0, {RACK_LABEL: name}, taints=[taint])
    assert gate.holds(new) == ["Join"]
    gate.says("offers no nvidia.com/gpu")
    assert gate.validations == []
    lab.nodes.remove(new)
    lab.nodes.add(new, 2, gate.labels, taints=[taint])
    gate.validation().ends("Passed")
    gate.holds()


def idle_peers(stage, name):
    lab, gate = stage.lab, Gate(stage, name, 3, script=healthy)
    rebooted, busy, freed = gate.trays
    for tray in (busy, freed):
        add_gpu_pod(lab, f"{tray}-job", tray)
    lab.nodes.reboot(rebooted)
    gate.says(f"{busy}-job on {busy}")
    until(lambda: HOLD_KEY in taints_of(lab, freed), "the reservation")
    assert gate.validations == []
    lab.api.delete("Pod", f"{freed}-job", gracePeriodSeconds=0)
    assert gate.validation().ends("Passed").groups[0].nodes == [rebooted, freed]
    gate.holds()


def inconclusive(stage, name):
    gate = Gate(stage, name, script=lambda plan: Script(b""))
    stage.lab.nodes.reboot(tray := gate.trays[0])
    first = gate.validation()
    until(lambda: first.launches, "the first launch")
    stage.rack_scripts[name] = held
    first.ends("Inconclusive", "SetupError")
    gate.says(f"{first.name} was Inconclusive")
    second = gate.validation(2)
    assert gate.holds(tray) == ["Reboot"]
    assert [v for labels, v in stage.series("commval_gate_attempts") if labels["node"] == tray] == [
        1
    ]
    second.release()
    gate.holds()


def fails(stage, name):
    """The others pass without the broken tray. Its hold and its report outlast the gate."""
    lab, gate = stage.lab, Gate(stage, name, 3, script=faulty(Corrupts(0)), batchWindow="3s")
    for tray in gate.trays:
        lab.nodes.reboot(tray)
    bad, *sound = gate.trays
    cited = gate.validation()
    until(lambda: cited.launches, "the first launch")
    stage.rack_scripts[name] = healthy
    cited.ends("Failed", "DataCorruption")
    passed = gate.validation(2)
    assert passed.ends("Passed").groups[0].nodes == sound
    gate.holds(bad)
    gate.says(f"DataCorruption stands. After the repair, run `commval retest {bad}`")
    until(lambda: validated(lab, bad) == ("False", "Failed"), "the condition")

    lab.api.delete(KIND, name)
    until(lambda: passed.get() is None, "the report that nothing cites to be collected")
    until(lambda: hold_of(lab, bad).get("forFailure"), "the failure to take over the gate's hold")
    assert cited.report().verdict == "Failed"
    stays_off(lab, f"{name}-job", bad, HOLD_KEY)
    released = lab.run("commval", "release", bad, "--reason=a test")
    assert released.returncode == 0, released.stderr
    until(lambda: cited.get() is None, "the report to be collected after its failure")
    gets_on(lab, f"{name}-job")


def refusals(stage, name):
    chosen = [{"nodeNames": ["a"]}, {"onlyIdle": True}, {"groupBy": "all"}, {"nodeSelector": {}}]
    for target in [*chosen, {"groups": [{"name": "a"}]}]:
        spec = {"template": {"spec": {"target": target}}}
        with pytest.raises(ApiError, match="the gate chooses the nodes"):
            stage.lab.api.create(HEAD | {"metadata": {"name": name}, "spec": spec})
    with pytest.raises(ApiError, match="Unsupported value"):
        stage.lab.api.create(HEAD | {"metadata": {"name": name}, "spec": {"triggers": ["Rain"]}})
    example = (tools.REPOSITORY / "examples/gate.yaml").read_text()
    for text in (example, yaml.safe_dump(HEAD | {"metadata": {"name": name}, "spec": {}})):
        stage.lab.kubectl("create", "--dry-run=server", "--validate=strict", "-f-", stdin=text)


def test_a_node_that_joins_or_changes_is_held_until_it_passes(lab):
    scenarios = [joins, changes, kubelets_taint, idle_peers, inconclusive, fails, refusals]
    side_by_side(Stage(lab), scenarios)


def test_holds_keep_to_their_cap_outlast_a_restart_and_go_with_their_gate(lab):
    gate = Gate(Stage(lab), "many", 24, batchWindow="1h")
    lifted, *others = capped = gate.trays[:20]
    late = gate.trays[20]
    for tray in capped:
        lab.nodes.reboot(tray)
    gate.holds(*capped)
    lab.operator.kill()
    lab.nodes.reboot(late)
    lab.operator.start()
    gate.says(f"maxHeldNodes is 20 nodes. Not held: {late}")
    gate.holds(*capped)

    lab.kubectl("taint", "node", lifted, f"{HOLD_KEY}-")
    gate.holds(*others, late)
    gate.says("Guarding")
    until(
        lambda: all(validated(lab, tray) == ("False", "Held") for tray in (*others, late)),
        "the held nodes' conditions",
    )
    until(lambda: validated(lab, lifted) == ("Unknown", "NeverTested"), "its condition")
    until(lambda: not hold_of(lab, lifted), "the lifted hold's annotation to go")
    gate.stage.falls_silent(lifted)
    gate.holds(*others, late)

    lab.api.delete(KIND, gate.name)
    until(lambda: not any(HOLD_KEY in taints_of(lab, t) for t in gate.trays), "the holds to go")
    until(lambda: validated(lab, late) == ("Unknown", "NeverTested"), "the condition to follow")

"""Fail, quarantine, retest and release, on real Node objects."""

import pytest

from commval.evidence.framing import encode_evidence
from lab.simulated_rack import Corrupts
from lab.standins.behaviours import Script
from tests.operator import stage as staging
from tests.operator.stage import Stage, add_gpu_pod, evidence_of, faulty, side_by_side, until

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES
KEY = "commval.dev/quarantined"


def marks(lab, name):
    node = lab.api.get("Node", name)
    found = {
        "label": KEY in node["metadata"]["labels"],
        "taint": KEY in [taint["key"] for taint in node["spec"].get("taints", [])],
        "cordon": node["spec"].get("unschedulable"),
    }
    return {mark for mark, present in found.items() if present}


def by_node(stage, metric, rack):
    return {labels["node"]: v for labels, v in stage.series(metric) if labels["group"] == rack}


def repair_loop(stage, name):
    lab, (busy, bad, *others) = stage.lab, stage.rack(name, nodes=4)
    theirs = {"key": "other.example/health", "effect": "PreferNoSchedule"}
    before = lab.api.get("Node", bad)["spec"]["taints"]

    def another_controller_gets_in_first(request):
        if request.writes and request.path.endswith(f"/nodes/{bad}") and theirs not in before:
            before.append(theirs)
            lab.api.patch("Node", bad, {"spec": {"taints": before}})

    lab.proxy.before.append(another_controller_gets_in_first)
    night = stage.start(name, name, script=faulty(Corrupts(3)), onFailure={"action": "Taint"})
    night.ends("Failed", "DataCorruption")
    assert [marks(lab, node) for node in (busy, bad, *others)] == [
        set(),
        {"label", "taint"},
        set(),
        set(),
    ]
    assert lab.api.get("Node", bad)["spec"]["taints"][:-1] == before
    assert theirs in before
    assert night.status["nodeActions"] == [f"{bad}: quarantined (Taint) for DataCorruption"]
    lab.api.delete("CommValidation", name)
    add_gpu_pod(lab, f"{name}-job", busy)

    tray, with_peers = {"nodeNames": [bad]}, {"nodeNames": [bad], "withPeers": 1}
    alone = stage.start(f"{name}-alone", target=tray)
    other = stage.start(f"{name}-other", target=with_peers, workloads=[{"type": "allreduce"}])
    broken = stage.start(f"{name}-broken", target=with_peers, script=lambda plan: Script(b""))
    alone.ends("Passed")
    other.ends("Passed")
    broken.ends("Inconclusive", "SetupError")
    (note,) = alone.status["nodeActions"]
    assert "stays in quarantine until mnnvl-bandwidth (" in note
    assert "passes on all its GPUs across its clique" in note
    assert marks(lab, bad) == {"label", "taint"}
    assert by_node(stage, "commval_node_passed", name) == {busy: 1, bad: 0} | dict.fromkeys(
        others, 1
    )
    ((failure, _),) = [s for s in stage.series("commval_failure_info") if s[0]["group"] == name]
    assert [failure[key] for key in ("node", "gpu", "kind", "report")] == [
        bad,
        "1",
        "DataCorruption",
        name,
    ]

    repair = stage.start(f"{name}-repaired", target=with_peers)
    assert repair.ends("Passed").groups[0].nodes == [bad, others[0]]
    assert repair.status["nodeActions"] == [f"{bad}: released"]
    assert marks(lab, bad) == set()
    assert lab.api.get("Node", bad)["spec"]["taints"] == before
    assert set(by_node(stage, "commval_node_passed", name).values()) == {1}
    assert by_node(stage, "commval_suspect", name) == {}


def cordons(stage, name):
    """Only the cordon that commval made is lifted."""
    lab, (ours, theirs, _) = stage.lab, stage.rack(name, nodes=3)
    lab.api.patch("Node", theirs, {"spec": {"unschedulable": True}})
    target = {"includeCordoned": True}
    script = faulty(Corrupts(0), Corrupts(2))
    failing = stage.start(name, name, target=target, script=script, onFailure={"action": "Cordon"})
    failing.says('"completionTime"')
    assert marks(lab, ours) == marks(lab, theirs) == {"label", "cordon"}
    stage.start(f"{name}-again", name, target=target).ends("Passed")
    assert (marks(lab, ours), marks(lab, theirs)) == (set(), {"cordon"})


def rehearsals(stage, name):
    def drill(plan):
        evidence = evidence_of(plan, Corrupts(0))
        for rank in evidence.ranks:
            rank.drill = True
        return Script(encode_evidence(evidence))

    trays, taint = stage.rack(name), {"action": "Taint"}
    on_cpu = stage.start(name, name, backend="cpu", script=faulty(Corrupts(0)), onFailure=taint)
    drilled = stage.start(f"{name}-drill", name, script=drill, onFailure=taint)
    on_cpu.ends("Failed", "DataCorruption")
    drilled.ends("Failed", "DataCorruption")
    assert [marks(stage.lab, tray) for tray in trays] == [set(), set()]
    assert by_node(stage, "commval_node_passed", name) == {}
    flags = [
        value
        for labels, value in stage.series("commval_group_rehearsal")
        if labels["group"] == name
    ]
    assert flags == [1, 1]


def test_the_repair_loop(lab):
    side_by_side(Stage(lab), [repair_loop, cordons, rehearsals])


def test_caps_hold_for_each_group_and_across_the_fleet(lab):
    stage, racks = Stage(lab), ["a", "b", "c", "d"]
    for rack in racks:
        stage.rack(rack, nodes=3)
    on_failure = {"action": "Label", "maxNodesPerGroup": 1}
    script = faulty(Corrupts(0), Corrupts(2))
    validation = stage.start("storm", *racks, script=script, onFailure=on_failure)
    until(lambda: "completionTime" in validation.status, "the validation to end")

    marked = [node["metadata"]["name"] for node in lab.api.list("Node", labels=KEY)]
    assert len(marked) == len({name[0] for name in marked}) == 3
    assert all(marks(lab, name) == {"label"} for name in marked)
    notes = " ".join(validation.status["nodeActions"])
    assert notes.count("the group is at its cap of 1") == 3
    assert notes.count("the fleet is at its cap of 3") == 2
    assert len(stage.series("commval_suspect")) == 8

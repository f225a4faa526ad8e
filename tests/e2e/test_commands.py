"""The daily commands, as an SRE on call uses them."""

import json
import sys

import pytest
import yaml

import commval_cli as cli
from commval.evidence.framing import encode_evidence
from lab.nodes import RACK_LABEL
from lab.simulated_rack import Corrupts
from lab.standins.behaviours import Script
from tests.operator import stage as staging
from tests.operator.stage import (
    WORKLOADS,
    Stage,
    Validation,
    add_gpu_pod,
    age_nodes,
    evidence_of,
    faulty,
    until,
)

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES
VALIDATIONS = "/apis/commval.dev/v1alpha1/namespaces/commval/commvalidations"
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def commval(lab, monkeypatch, capsys):
    """In this process, which saves a second each time. Gives stdout and stderr, unwrapped."""

    def run(code, *arguments, kubeconfig=lab.kubeconfig):
        command = ["commval", *map(str, arguments), f"--kubeconfig={kubeconfig}"]
        monkeypatch.setattr(sys, "argv", command)
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == code, out + err
        return out if code != 2 and {"json", "--dry-run"} & {*arguments} else flat(out + err)

    return run


def flat(text):
    return " ".join(text.split())


def add_schedule(lab, name, **spec):
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidationSchedule"}
    lab.api.create(head | {"metadata": {"name": name}, "spec": {"schedule": "@yearly", **spec}})


def test_starting_following_and_cutting_a_report(lab, commval, tmp_path):
    stage = Stage(lab)
    good, bad = stage.rack("good", nodes=3), stage.rack("bad")
    lab.nodes.add("hgx", gpus=2)
    racks = {"rackLabel": RACK_LABEL, "groups": [{"name": "good"}, {"name": "bad"}]}
    spec = {"profile": "quick", "workloads": WORKLOADS, "target": racks}
    add_schedule(lab, "nightly", onlyIdle=True, template={"spec": spec})

    stage.scripts["first"] = faulty(Corrupts(3))
    shown = commval(1, "start", "--from=nightly", "--rack=bad", "--name=first")
    assert f"Pull {bad[1]}" in shown
    assert "] bad Failed DataCorruption" in shown
    lab.kubectl("wait", "cv/first", "--for=condition=Failed", "--timeout=0")
    assert "ownerReferences" not in lab.api.get("CommValidation", "first")["metadata"]

    add_gpu_pod(lab, "train", bad[0])
    lab.api.patch("Pod", "train", {"metadata": {"labels": {"job": "train"}}})
    so_far = {"workload": "mnnvl-bandwidth", "round": 2, "findings": [{"kind": "LinkErrors"}]}
    stage.scripts["night"] = lambda plan: Script(f"[progress] {json.dumps(so_far)}\n", None)
    assert commval(0, "start", "--from=nightly", "--name=night", "--detach").startswith("night ")
    night = Validation(stage, lab.api.get("CommValidation", "night")).running()
    night.says("So far")
    assert night.status["groups"][0]["progress"]["round"] == 2
    shown = commval(3, "report", "night", "--timeout=1s")
    assert "] good Running round 2, mnnvl-bandwidth. So far: LinkErrors" in shown
    assert shown.startswith("RUNNING night: 2 groups: 1 running, 1 skipped")
    assert "night did not end in 1s" in shown
    night.release()
    shown = commval(0, "report", "night", "--wait")
    assert "Skipped bad: Too few were idle, with 1 of 2 nodes in use" in shown
    assert f"{bad[1]} GPU 1 in bad was not tested, and still has the DataCorruption" in shown
    saved = tmp_path / "night.json"
    saved.write_text(commval(0, "report", "night", "-o", "json"))
    assert "DataCorruption" in commval(3, "report", saved, f"--node={bad[1]}", "-o", "html")
    cut = json.loads(commval(0, "report", "night", "--group=good", "-o", "json"))
    assert ([group["nodes"] for group in cut["groups"]], cut["skipped"]) == ([good], [])

    def target(*arguments):
        manifest = commval(0, "start", *arguments, "--dry-run")
        lab.api.request("POST", f"{VALIDATIONS}?dryRun=All", yaml.safe_load(manifest), JSON)
        return yaml.safe_load(manifest)["spec"].get("target", {})

    assert target("--all") == {}
    assert target("--pods=job=train") == {"nodeNames": bad[:1], "withPeers": 1}
    assert target(f"--node={good[0]}", "--peers=0") == {"nodeNames": good[:1]}
    assert target(*(f"--node={name}" for name in good[:2])) == {"nodeNames": good[:2]}
    assert target("--node=hgx") == {"nodeNames": ["hgx"], "groupBy": "node"}
    assert target("--from=nightly", "--wait-for-busy") == racks
    for words, *arguments in (
        ("give one of",),
        ("give one of", "--all", "--rack=good"),
        ("no rack named god; did you mean good", "--from=nightly", "--rack=god"),
        ("no node named tray-99", "--node=tray-99"),
        ("no pod in any namespace matches job=x", "--pods=job=x"),
        ("--pods: ", "--pods=a b"),
        ("did you mean nightly", "--from=nigtly"),
        ("did you mean quick", "--all", "--profile=quik"),
        ("not a duration", "--all", "--timeout=soon"),
        ("no operator serves namespace default", "--all", "-n", "default"),
        ("already exists", "--all", "--name=night"),
    ):
        assert words in commval(2, "start", *arguments)
    assert len(lab.api.list("CommValidation")) == 2

    file = tmp_path / "busy.yaml"
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidation"}
    busy = {"target": {"nodeNames": bad, "onlyIdle": True}}
    file.write_text(json.dumps(head | {"metadata": {"name": "busy"}, "spec": busy}))
    assert "nothing to run" in commval(3, "plan", file)


def states(commval, code, *arguments):
    shown = json.loads(commval(code, "status", *arguments, "-o", "json"))
    return {node["name"]: node["state"] for node in shown["nodes"]}


def taints(lab, name):
    keys = [taint["key"] for taint in lab.api.get("Node", name)["spec"].get("taints", [])]
    return [key.removeprefix("commval.dev/") for key in keys if key.startswith("commval.dev/")]


def test_a_tray_s_story_from_its_failure_to_its_gpu_s_next_slot(lab, commval):
    stage = Stage(lab)
    first, bad, third, fourth = trays = stage.rack("one", nodes=4)
    other = stage.rack("two")
    moved = {}

    def launcher(*faults):
        def script(plan):
            evidence = evidence_of(plan, *faults)
            for info in evidence.ranks:
                for key, value in moved.get((info.node, info.gpu.index), {}).items():
                    setattr(info.gpu, key, value)
            return Script(encode_evidence(evidence))

        return script

    assert set(states(commval, 3).values()) == {"never-tested"}
    assert "Nothing is on record" in commval(0, "history", bad)
    taint = {"onFailure": {"action": "Taint"}}
    stage.start("night", "one", script=launcher(Corrupts(3)), **taint).ends(
        "Failed", "DataCorruption"
    )
    shown = commval(1, "status")
    assert "one failed 1 failed, 3 fit" in shown
    assert f"{bad} in one: failed, in quarantine DataCorruption on GPU 1, found by night" in shown
    assert "It stands until mnnvl-bandwidth" in shown
    assert states(commval, 1, "--state=never-tested") == dict.fromkeys(other, "never-tested")
    assert states(commval, 3, "-l", f"{RACK_LABEL}=two") == dict.fromkeys(other, "never-tested")
    add_gpu_pod(lab, "train", first)
    lab.api.patch("Pod", "train", {"metadata": {"labels": {"job": "train"}}})
    assert states(commval, 0, "--pods=job=train") == {first: "fit"}
    assert "No node matches" in commval(3, "status", "--rack=one", "-l", "no=such")

    # The first repair changes nothing. The second does not last, so only a new GPU will do.
    stage.rack_scripts["one"] = launcher(Corrupts(1))
    assert f"{bad} is not released" in commval(1, "retest", bad)
    stage.rack_scripts["one"] = launcher()
    assert f"{bad} is released" in commval(0, "retest", bad)
    idle = {"nodeNames": trays[1:]}
    again = stage.start("again", target=idle, script=launcher(Corrupts(1)), **taint)
    again.ends("Failed", "DataCorruption")
    shown = commval(1, "retest", bad)
    assert shown.startswith("PASSED")
    assert "GPU 1, which failed again after it was cleared, is replaced" in shown
    assert taints(lab, bad) == ["quarantined"]
    (gpu,) = json.loads(commval(0, "history", "--repeats", "-o", "json"))["gpus"]
    moved[bad, 1] = {"uuid": "GPU-new", "serial": "NEW"}
    moved[other[0], 0] = {"uuid": gpu["id"], "serial": gpu["serial"]}
    retested = json.loads(commval(0, "retest", bad, "-o", "json"))
    assert retested["groups"][0]["nodes"] == [bad, third, fourth]
    assert taints(lab, bad) == []
    assert states(commval, 0, "--rack=one") == dict.fromkeys(trays, "fit")

    stage.start("next", "two", script=launcher(Corrupts(0)), **taint).ends(
        "Failed", "DataCorruption"
    )
    assert "DataCorruption failure and quarantine" in commval(
        0, "release", other[0], "--reason=RMA 7"
    )
    assert (taints(lab, other[0]), states(commval, 3, other[0])) == ([], {other[0]: "stale"})
    assert "has no failure" in commval(0, "release", other[0], "--reason=again")
    story = json.loads(commval(0, "history", "--serial", gpu["serial"], "-o", "json"))
    assert [(event["node"], event["what"]) for event in story["events"]] == [
        (bad, "Failed"),
        (bad, "Cleared"),
        (bad, "Failed"),
        (bad, "Replaced"),
        (bad, "Cleared"),
        (other[0], "Failed"),
        (other[0], "Released"),
    ]
    assert [reading["node"] for reading in story["gpus"][0]["readings"]][-1] == other[0]
    shown = commval(0, "history", other[0])
    # In its next slot it showed a fault that had never cleared, which is not a third.
    for words in (f"{gpu['id']} 2 {bad} GPU 1", "2 runs since", "Released RMA 7 (", "GB/s"):
        assert words in shown

    # What is known of a node is joined with the node as it is now.
    lab.nodes.reboot(first)
    lab.nodes.set_ready(third, False)
    lab.nodes.set_gpus(fourth, 1)
    shown = commval(3, "status", "--rack=one")
    for words in ("1 fit", "It rebooted", "It is NotReady", "It offers 1 of 2 GPUs"):
        assert words in shown
    assert "is NotReady" in commval(2, "retest", third)
    for command in (
        ["status"],
        ["history"],
        ["retest"],
        ["hold", "--reason=x"],
        ["release", "--reason=x"],
    ):
        assert "no node named one-tray-9; did you mean" in commval(2, *command, "one-tray-9")
    assert "no GPU on record" in commval(2, "history", "--serial=none")
    assert "1 to 200 characters" in commval(2, "hold", bad, f"--reason={'x' * 201}")


def test_holds_by_hand_and_by_a_gate(lab, commval):
    stage = Stage(lab)
    first, second, third = stage.rack("one", nodes=3, gpus=4, product="NVIDIA-GB200")
    template = {"spec": {"profile": "quick", "workloads": WORKLOADS}}
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidationGate"}
    spec = {"template": template, "batchWindow": "1h"}
    gate = head | {"metadata": {"name": "gate"}, "spec": spec}
    age_nodes()
    lab.api.create(gate)
    until(lambda: "conditions" in lab.api.get("CommValidationGate", "gate")["status"], "the gate")
    planned = lab.run("commval", "plan", "-", stdin=json.dumps(gate))
    assert (planned.returncode, "This is if all did" in planned.stdout) == (0, True)
    lab.nodes.reboot(first)
    lab.nodes.reboot(second)
    until(lambda: taints(lab, first) and taints(lab, second), "the gate's holds")
    waits = f"Wait for the gate to test it, or run `commval retest {first}`."
    assert waits in commval(3, "status", first)
    assert f"{first} is released" in commval(0, "retest", first)
    assert taints(lab, first) == []

    lab.kubectl("create", "serviceaccount", "reader")
    kinds = "nodes,configmaps,commvalidationgates"
    lab.kubectl("create", "clusterrole", "reader", "--verb=get,list", f"--resource={kinds}")
    reader = lab.service_account_kubeconfig("reader")
    try:
        assert "forbidden" in commval(2, "status", kubeconfig=reader)
        account = "--serviceaccount=commval:reader"
        lab.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", account)
        assert "fit" in commval(0, "status", first, kubeconfig=reader)
        refusal = commval(2, "hold", first, "--reason=x", kubeconfig=reader)
        assert "reader may not patch nodes; nothing was changed" in refusal
    finally:
        lab.kubectl(
            "delete",
            "serviceaccount,clusterrole,clusterrolebinding",
            "reader",
            "--ignore-not-found",
        )

    commval(0, "hold", third, "--reason=smells of smoke")
    assert "held by hand: smells of smoke" in commval(3, "status", third)
    assert f"`commval release --hold {third} " in commval(3, "retest", third)
    lab.nodes.reboot(first)
    lab.nodes.reboot(second)
    until(lambda: taints(lab, first) and taints(lab, second), "the gate's next holds")
    assert f"Lifted 1 hold: {second}." in commval(0, "release", "--hold", second, "--reason=x")
    assert [bool(taints(lab, name)) for name in (first, second, third)] == [True, False, True]

    lab.operator.stop()
    assert f"2 holds: {first}, {third}." in commval(0, "release", "--all-holds", "--reason=outage")
    lab.operator.start()
    until(lambda: lab.api.get("CommValidationGate", "gate")["status"]["heldNodes"] == 0, "the gate")
    assert [taints(lab, name) for name in (first, second, third)] == [[], [], []]
    assert waits in commval(3, "status", first)
    events = json.loads(commval(0, "history", third, "-o", "json"))["events"]
    assert [(event["what"], event["reason"][:6]) for event in events] == [
        ("Held", "smells"),
        ("Released", "outage"),
    ]

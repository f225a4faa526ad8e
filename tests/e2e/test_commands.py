"""The daily commands, as an SRE on call uses them."""

import json
import sys

import pytest
import yaml

from commval import cli
from lab.nodes import RACK_LABEL
from lab.simulated_rack import Corrupts
from tests.operator import stage as staging
from tests.operator.stage import WORKLOADS, Stage, Validation, add_gpu_pod, faulty, held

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
    stage.scripts["night"] = held
    assert commval(0, "start", "--from=nightly", "--name=night", "--detach").startswith("night ")
    night = Validation(stage, lab.api.get("CommValidation", "night")).running()
    shown = commval(3, "report", "night", "--timeout=1s")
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

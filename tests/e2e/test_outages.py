"""Things that go wrong with the operator itself, the API server or the cluster's controllers."""

import itertools
import json
import random
import re
import signal
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from kubernetes.config import incluster_config

from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import NODES, SLICES, WATCHED
from lab import crds
from lab.cluster import SYSTEM_NODE
from lab.nodes import RACK_LABEL
from lab.processes import LOOPBACK
from lab.release import NAME
from lab.simulated_rack import Corrupts
from tests.operator import stage as staging
from tests.operator.stage import Stage, faulty, held, until

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES
STEP_MARKS = (
    r'stores":"\w+|run.json":null|result.json|runningSince|stoppingSince|teardown'
    r'|launched\\":true|settled\\":true'
)


def creations(lab, plural):
    return [r for r, status in lab.proxy.history if r.path.endswith(plural) and status == 201]


def taints(lab, node):
    return [taint["key"] for taint in lab.api.get("Node", node)["spec"]["taints"]]


def step_of(request):
    """Which of the operator's steps a write is, whatever its times and versions."""
    text, kind = request.body.decode(), request.path.split("/")[-2:]
    body = json.loads(text)
    if request.path.endswith("/status"):
        return "status", "completionTime" in body[1]["value"]
    marks = re.findall(STEP_MARKS, text)
    return request.method, *kind, *marks


def test_a_sigkill_after_each_write_loses_nothing_and_repeats_nothing(lab):
    stage, killed_at = Stage(lab), []

    def kill_before_it_hears_back(request):
        if request.writes and not request.path.endswith("/events"):
            step = step_of(request)
            if step not in killed_at:
                killed_at.append(step)
                lab.operator.pod().signal(signal.SIGKILL)

    lab.proxy.after.append(kill_before_it_hears_back)
    validation = stage.alone("killed", script=held, onFailure={"action": "Taint"})
    validation.release(Corrupts(3))
    validation.ends("Failed", "DataCorruption")

    written = " ".join(map(str, killed_at))
    for part in ("roster", "record", "mpijobs", "result.json", "nodes", "settled", "DELETE"):
        assert part in written
    assert len(killed_at) >= 15
    assert validation.launches == ["killed"]
    assert len(creations(lab, "mpijobs")) == len(creations(lab, "computedomains")) == 1
    assert taints(lab, "killed-tray-2") == ["nvidia.com/gpu", "commval.dev/quarantined"]
    lab.proxy.after.clear()
    lab.operator.start()
    suspects = until(lambda: stage.series("commval_suspect"), "the record's metrics")
    assert [(labels["node"], labels["gpu"]) for labels, _ in suspects] == [("killed-tray-2", "1")]


def test_a_sigkill_in_a_schedule_a_comparison_or_a_release_loses_nothing(lab):
    stage = Stage(lab)
    stage.rack("sound")
    taint = {"action": "Taint"}
    stage.alone("mended", script=faulty(Corrupts(3)), onFailure=taint).ends(
        "Failed", "DataCorruption"
    )
    lab.nodes.reboot("mended-tray-2")
    ahead = [b"scheduled-at", b'compared\\":true', b'quarantined":null']

    def kill_before_it_hears_back(request):
        if request.writes and ahead and ahead[0] in request.body:
            ahead.pop(0)
            lab.operator.pod().signal(signal.SIGKILL)

    lab.proxy.after.append(kill_before_it_hears_back)
    target = {"rackLabel": RACK_LABEL, "groups": [{"name": "mended"}, {"name": "sound"}]}
    spec = {"workloads": [*staging.WORKLOADS, {"type": "allreduce"}], "target": target}
    again = stage.start_by_schedule("again", {"profile": "quick", **spec})
    again.ends("Passed")

    assert ahead == []
    assert sorted(again.launches) == ["mended", "sound"]
    assert len(creations(lab, "commvalidations")) == 1
    assert taints(lab, "mended-tray-2") == ["nvidia.com/gpu"]
    assert stage.series("commval_suspect") == []


def test_the_api_server_restarts_in_the_middle_of_a_run(lab):
    stage = Stage(lab)
    earlier, running = stage.alone("earlier"), stage.alone("running", script=held).running()
    earlier.ends("Passed")
    restarts = lab.operator.pod().restarts

    lab.restart_api_server()

    running.release()
    running.ends("Passed")
    earlier.ends("Passed")
    assert running.launches == ["running"]
    assert lab.operator.pod().restarts == restarts


def test_a_spell_of_401_replies_only_costs_time(lab):
    def watched():
        return {r.path for r, status in list(lab.proxy.history) if r.watches and status == 200}

    stage = Stage(lab)
    options = {"script": held, "onFailure": {"action": "Taint"}}
    good, bad = stage.alone("good", **options), stage.alone("bad", **options)
    good.running()
    bad.running()
    restarts, earlier = lab.operator.pod().restarts, len(lab.operator.log())

    lab.proxy.before.append(lambda request: 401)
    lab.proxy.end_watches()
    good.release()
    bad.release(Corrupts(0))
    for text in ("cannot read namespace commval: Unauthorized", "the watches stopped"):
        until(lambda text=text: text in lab.operator.log()[earlier:], f"the log to say {text!r}")
    lab.proxy.reset()

    good.ends("Passed")
    bad.ends("Failed", "DataCorruption")
    assert (good.launches, bad.launches) == (["good"], ["bad"])
    quarantined = lab.api.list("Node", labels="commval.dev/quarantined")
    assert [node["metadata"]["name"] for node in quarantined] == ["bad-tray-1"]
    until(
        lambda: len(watched()) == len([*WATCHED, NODES, SLICES, "all pods"]),
        "every kind to be watched again",
    )
    assert lab.operator.pod().restarts == restarts


def test_a_rotated_token_is_picked_up(lab, tmp_path, monkeypatch):
    """The lab's pods get a kubeconfig, so a client here is given a real pod's files."""
    token = tmp_path / "token"
    token.write_text("expired")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", LOOPBACK)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(lab.plane.port))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(lab.plane.certificate))
    # The library reads the file again after a minute; here, after no time.
    impatient = SimpleNamespace(datetime=datetime, timedelta=lambda **_: timedelta())
    monkeypatch.setattr(incluster_config, "datetime", impatient)
    client = Client.in_cluster()
    with pytest.raises(ApiError, match="Unauthorized"):
        client.get(NODES, None, SYSTEM_NODE)

    token.write_text(lab.api.token(NAME))

    assert client.get(NODES, None, SYSTEM_NODE)


def test_refused_requests_and_silent_watches_only_cost_time(lab):
    stage, chance, codes = Stage(lab), random.Random(1), itertools.cycle([409, 429, 500])
    refused_once = set()

    def refuse(request):
        if request.writes and step_of(request) not in refused_once:
            refused_once.add(step_of(request))
            return next(codes)
        return chance.choice([429, 500]) if chance.random() < 0.1 and not request.watches else None

    lab.proxy.silent_watches = True
    lab.proxy.before.append(refuse)
    good = stage.alone("good")
    bad = stage.alone("bad", script=faulty(Corrupts(0)), onFailure={"action": "Taint"})

    good.ends("Passed")
    bad.ends("Failed", "DataCorruption")
    assert {409, 429, 500} <= {status for _, status in lab.proxy.history}
    assert (good.launches, bad.launches) == (["good"], ["bad"])
    assert "commval.dev/quarantined" in taints(lab, "bad-tray-1")


def test_a_group_that_cannot_be_stored_ends_and_holds_up_nobody(lab):
    stage = Stage(lab)
    stage.rack("rack")
    lab.proxy.before.append(
        lambda request: 403 if b'"name":"refused-rack' in request.body else None
    )
    refused = stage.start("refused", "rack", timeouts={"scheduling": "3s"})
    later = stage.start("then", "rack")

    refused.ends("Inconclusive", "SetupError", "cannot start", "Forbidden")
    later.ends("Passed")


@pytest.mark.exhaustive
def test_a_record_or_a_node_patch_that_is_always_refused_holds_up_nobody(lab):
    stage, taint = Stage(lab), {"action": "Taint"}
    lab.proxy.before.append(
        lambda request: (
            403
            if b"commval-record-no-record" in request.body
            or (request.writes and "/nodes/no-patch" in request.path)
            else None
        )
    )
    options = {"script": faulty(Corrupts(0)), "onFailure": taint, "timeouts": {"scheduling": "60s"}}
    no_record, no_patch = stage.alone("no-record", **options), stage.alone("no-patch", **options)
    later = stage.start("then", "no-patch")

    no_record.ends("Failed", "DataCorruption")
    no_patch.ends("Failed", "DataCorruption")
    later.ends("Passed")
    assert "the record was not updated" in no_record.status["nodeActions"][0]
    assert "commval.dev/quarantined" in taints(lab, "no-record-tray-1")
    assert "not every node was quarantined" in no_patch.status["nodeActions"][0]


def test_controllers_that_are_down(lab):
    stage = Stage(lab)
    lab.serve_mpijobs_with(None)
    no_mpi = stage.alone("no-mpi")
    no_mpi.says("mpi-operator has not picked up")
    no_mpi.age()
    no_mpi.ends("Inconclusive", "SetupError", "mpi-operator has not picked up")

    lab.serve_mpijobs_with("stand-in")
    driver_dies = stage.alone("driver-dies", script=held).running()
    lab.compute_domains.controller.pause()
    no_driver = stage.alone("no-driver")
    no_driver.says("DRA driver has not picked up")
    no_driver.age()
    no_driver.ends("Inconclusive", "SetupError", "DRA driver has not picked up")

    driver_dies.release()
    until(
        lambda: "deletionTimestamp" in driver_dies.children("ComputeDomain")[0]["metadata"],
        "the domain's deletion",
    )
    driver_dies.age("stoppingSince")
    driver_dies.says('"completionTime"')
    until(lambda: "TeardownSlow" in [e["reason"] for e in lab.api.list("Event")], "a warning")
    lab.compute_domains.controller.resume()
    until(lambda: not driver_dies.children("ComputeDomain"), "the domain to go")
    driver_dies.ends("Passed")


def test_crds_that_are_missing(lab):
    def remove(name):
        lab.api.delete(crds.KIND, name)
        until(lambda: not lab.api.find(crds.KIND, name), f"{name} to go")

    stage = Stage(lab)
    remove("computedomains.resource.nvidia.com")
    asked, unasked = stage.alone("asked", computeDomain=True), stage.alone("unasked")
    asked.ends("Inconclusive", "SetupError", "no ComputeDomain CRD", "DRA driver")
    unasked.ends("Passed")
    remove("mpijobs.kubeflow.org")
    stage.alone("no-jobs").ends("Inconclusive", "SetupError", "no MPIJob CRD", "mpi-operator")
    doctor = lab.run("commval", "doctor")
    assert doctor.returncode == 1
    assert re.search(
        r"failed +MPIJob CRD.*\n(.*mpi-operator:.*\n)? +Install Kubeflow's mpi-operator",
        doctor.stdout,
    )
    assert re.search(r"warning +ComputeDomain CRD", doctor.stdout)

    crds.install(lab.api)
    stage.alone("back").ends("Passed")


def test_sigterm_stops_it_cleanly_and_its_logs_are_json(lab):
    stage = Stage(lab)
    validation = stage.alone("paused", script=held).running()
    assert lab.operator.passes("livenessProbe")
    pod = lab.operator.pod()
    restarts, log = pod.restarts, pod.log_file()

    pod.signal(signal.SIGTERM)
    until(lambda: pod.restarts > restarts, "the operator to end")

    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert entries[-1]["message"] == "stopped"
    assert any(entry.get("object") == "commval/paused" for entry in entries)
    validation.release()
    validation.ends("Passed")
    assert validation.launches == ["paused"]

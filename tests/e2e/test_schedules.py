"""Schedules on the real API server. The calendar's cases are in tests/operator."""

from datetime import UTC, datetime, timedelta

import pytest

from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.fleet import read_all_nodes, with_usage
from commval_operator.model import names
from commval_operator.model.snapshot import Fleet
from lab.api import condition
from lab.nodes import RACK_LABEL
from lab.release import NAME
from lab.standins.behaviours import role
from tests.operator import stage as staging
from tests.operator.stage import WORKLOADS, Stage, Validation, add_gpu_pod, held, until

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES
KIND = "CommValidationSchedule"


def add_schedule(lab, name, **spec):
    lab.api.create(
        {
            "apiVersion": "commval.dev/v1alpha1",
            "kind": KIND,
            "metadata": {"name": name},
            "spec": spec,
        }
    )


def claim_gpu(lab, node):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    claim = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": "job"},
    }
    lab.api.create({**claim, "spec": {"devices": {"requests": [request]}}})
    device = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": node, "device": "gpu-0"}
    status = {"allocation": {"devices": {"results": [device]}}}
    lab.api.patch("ResourceClaim", "job", {"status": status}, subresource="status")


def test_a_claimed_tray_is_busy_whichever_version_of_dra_is_served(lab, tmp_path):
    claimed, _ = lab.nodes.add_rack("rack")
    claim_gpu(lab, claimed)
    path = lab.plane.write_kubeconfig(
        tmp_path / "kubeconfig", lab.api.token(NAME), lab.namespace, lab.proxy.url
    )
    client = Client.from_kubeconfig(str(path))
    fleet, refusals = Fleet(read_all_nodes(client), datetime.now(UTC)), {}
    lab.proxy.before.append(lambda request: refusals.get(request.path))

    for version in ("v1", "v1beta2", "v1beta1"):
        assert with_usage(client, fleet).busy.keys() == {claimed}, version
        claims = f"/apis/resource.k8s.io/{version}/resourceclaims"
        refusals[claims] = 403
        with pytest.raises(ApiError, match="Forbidden"):  # unknown is not idle
            with_usage(client, fleet)
        refusals[claims] = 404
    assert with_usage(client, fleet).busy.keys() == set()


@pytest.mark.parametrize("run", ["missed", pytest.param("next", marks=pytest.mark.exhaustive)])
def test_a_schedule_tests_the_idle_trays_and_then_writes_nothing(lab, run):
    stage = Stage(lab)
    partly, wholly = stage.rack("partly-busy", nodes=4), stage.rack("wholly-busy")
    add_gpu_pod(lab, "job-1", partly[0])
    add_gpu_pod(lab, "job-2", wholly[0])
    claim_gpu(lab, partly[1])
    priorities = []

    def note_priority(pod):
        if role(pod):
            priorities.append(pod["spec"]["preemptionPolicy"])

    lab.kubelet.rules.append(note_priority)

    template = {"spec": {"workloads": WORKLOADS, "target": {"rackLabel": RACK_LABEL}}}
    due = datetime.now(UTC) + timedelta(seconds=63 if run == "next" else -120)
    # Kathmandu is 5:45 ahead.
    minute = (due.minute + 45) % 60
    common = {"schedule": f"{minute} * * * *", "timeZone": "Asia/Kathmandu"}
    add_schedule(lab, "nightly", **common, onlyIdle=True, template=template)
    nowhere = {"spec": {"target": {"nodeNames": ["absent"]}}}
    add_schedule(lab, "forgetful", **common, failedHistoryLimit=0, template=nowhere)
    add_schedule(lab, "suspended", **common, suspend=True)
    add_schedule(lab, "lost", schedule="@daily", timeZone="Mars/Olympus")

    def status(name):
        return lab.api.get(KIND, name).get("status", {})

    for name in ("nightly", "forgetful") if run == "missed" else ():
        until(lambda name=name: "conditions" in status(name), "the schedule's first status")
        last_week = {"lastScheduleTime": (due - timedelta(days=7)).strftime("%Y-%m-%dT%H:%M:00Z")}
        lab.api.patch(KIND, name, {"status": last_week}, subresource="status")
    until(lambda: status("nightly").get("lastVerdict"), "the schedule's first run")
    until(lambda: status("forgetful").get("lastVerdict") == "Inconclusive", "the other's")
    until(lambda: len(lab.api.list("CommValidation")) == 1, "the history to be trimmed")

    created = Validation(stage, lab.api.list("CommValidation")[0])
    report = created.ends("Passed")
    assert [(group.name, group.nodes) for group in report.groups] == [("partly-busy", partly[2:])]
    assert "2 of 6" in report.notes[0]
    assert [group["phase"] for group in created.status["groups"]] == ["Skipped", "Passed"]
    assert set(priorities) == {"Never"}
    nightly = status("nightly")
    assert nightly["lastCoverage"] == {"selectedNodes": 6, "testedNodes": 2, "busyNodes": 3}
    assert nightly["lastScheduleTime"] == f"{due:%Y-%m-%dT%H:%M}:00Z"

    def verdicts():
        series = stage.series("commval_group_verdict")
        return {(labels["validation"], labels["verdict"]) for labels, value in series if value}

    until(lambda: verdicts() == {("nightly", "Passed")}, "the trimmed run to leave the metrics")
    assert "lastScheduleTime" not in status("suspended")
    assert not condition(lab.api.get(KIND, "lost"), "Ready")
    assert "not an IANA time zone" in status("lost")["conditions"][0]["message"]
    assert lab.run("commval", "report", "nightly").returncode == 0
    stage.falls_silent(partly[2])


def test_runs_never_overlap_and_one_past_its_deadline_is_skipped(lab):
    """Moving an hourly schedule's minute makes a run due, with no wait for the clock."""
    stage = Stage(lab)
    stage.rack("rack")
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    first, overtaken, latest = (now - timedelta(minutes=ago) for ago in (15, 10, 5))
    template = {"spec": {"workloads": WORKLOADS, "target": {"rackLabel": RACK_LABEL}}}

    def status(name):
        return lab.api.get(KIND, name).get("status", {})

    def run_at(due):
        return names.scheduled_name("hourly", int(due.timestamp()) // 60)

    def runs():
        return {item["metadata"]["name"]: item for item in lab.api.list("CommValidation")}

    def started(due):
        return Validation(stage, until(lambda: runs().get(run_at(due)), f"the run due at {due}"))

    def change(**spec):
        generation = lab.api.patch(KIND, "hourly", {"spec": spec})["metadata"]["generation"]
        until(lambda: status("hourly")["observedGeneration"] == generation, "the change to be seen")

    def missed():
        return [event for event in lab.api.list("Event") if event["reason"] == "MissedRun"]

    stage.scripts[run_at(first)] = held
    for name, deadline in (("hourly", "50m"), ("late", "1m")):
        schedule = f"{first.minute} * * * *"
        add_schedule(lab, name, schedule=schedule, startingDeadline=deadline, template=template)
        until(lambda name=name: "conditions" in status(name), "the schedule's first status")
        before = {"lastScheduleTime": f"{first - timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"}
        lab.api.patch(KIND, name, {"status": before}, subresource="status")
    running = started(first).running()

    change(schedule=f"{overtaken.minute} * * * *")
    change(schedule=f"{latest.minute} * * * *")
    # A step writes the status before it creates a run, so only the next shows that it has ended.
    change(successfulHistoryLimit=5)
    assert (list(runs()), status("hourly")["active"]) == ([running.name], running.name)
    running.release()
    running.ends("Passed")
    started(latest).ends("Passed")

    (event,) = until(missed, "the skipped run's event")
    assert (event["involvedObject"]["name"], event["type"]) == ("late", "Warning")
    assert f"{first:%H:%M} UTC is past its startingDeadline" in event["message"]
    assert status("late")["lastMissedTime"] == f"{first:%Y-%m-%dT%H:%M:%SZ}"
    assert set(runs()) == {run_at(first), run_at(latest)}

"""Passive readings under a tenant's job: the chart's operator, the real reader and Prometheus."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from commval_operator.model import names
from lab.nodes import GPU, clique_of
from lab.rack import nvml
from lab.standins.behaviours import IDLE
from lab.standins.nvidia_runtime import RUNTIME_CLASS
from lab.waiting import wait_for
from tests.ship.scraping import catch_up, start_prometheus

pytestmark = pytest.mark.lab

CHART_VALUES = {"passive": {"enabled": True}, "defaults": {"expectedNodes": 2}}
LINK_STATE, RECOVERIES = "field.165", "field.215"


def busy_trays(lab):
    """Two GB200 trays, of which a tenant's pods hold every GPU and every core."""
    trays = lab.nodes.add_rack("rack", nodes=2, gpus=4, product="NVIDIA-GB200")
    lab.add_namespace("team", "baseline")
    lab.kubelet.rules.append(lambda pod: IDLE if pod["metadata"]["namespace"] == "team" else None)
    for number, tray in enumerate(trays):
        lab.kubelet.nvidia.fit(tray, nvml.healthy_gpus("gb200", number))
        container = {
            "name": "train",
            "image": "train",
            "resources": {"limits": {GPU: 4, "cpu": 144}},
        }
        spec = {"nodeName": tray, "containers": [container]}
        metadata = {"name": tray, "namespace": "team"}
        lab.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return trays


def set_gpu(lab, tray, changes):
    """Of the second tray's third GPU."""
    gpus = nvml.healthy_gpus("gb200", 1)
    gpus[2] |= changes
    lab.kubelet.nvidia.fit(tray, gpus)


def passive_check(lab):
    checks = json.loads(lab.run("commval", "doctor", "-o", "json").stdout)["checks"]
    return {
        each["name"]: each for each in checks if each["name"].startswith(("passive", "operator's"))
    }


def test_a_reading_finds_a_dead_link_under_a_job(lab):
    trays = busy_trays(lab)
    start = ("commval", "start", "--profile", "passive", "--all")
    refused = lab.run(*start)
    assert (refused.returncode, 'RuntimeClass "nvidia"' in refused.stdout) == (3, True), refused
    assert 'RuntimeClass "nvidia"' in json.dumps(passive_check(lab)).replace("\\", "")

    lab.api.apply(RUNTIME_CLASS)
    assert {each["health"] for each in passive_check(lab).values()} == {"ok"}
    set_gpu(lab, trays[1], {f"{LINK_STATE}.7": 0})
    found = lab.run(*start)
    print(found.stdout)
    assert (found.returncode, f"LinkDown: {trays[1]} GPU 2" in found.stdout) == (1, True), found
    assert "Down: link 7" in found.stdout
    assert [pod["status"]["phase"] for pod in lab.api.list("Pod", "team")] == ["Running"] * 2
    assert lab.api.list("Pod", labels="commval.dev/role=reader") == lab.api.list("MPIJob") == []


def test_a_schedule_alerts_on_a_link_that_decays(lab):
    lab.api.apply(RUNTIME_CLASS)
    start_prometheus(lab)
    trays = busy_trays(lab)
    (schedule,) = yaml.safe_load_all(Path("examples/passive.yaml").read_text())
    schedule["metadata"]["namespace"] = lab.namespace
    first = datetime.now(UTC) - timedelta(minutes=10)

    def alerts_after(number, recoveries):
        """Moving an hourly schedule's minute makes a run due, with no wait for the clock."""
        set_gpu(lab, trays[1], {f"{RECOVERIES}.7": recoveries})
        due = first + timedelta(minutes=number)
        schedule["spec"]["schedule"] = f"{due.minute} * * * *"
        lab.api.apply(schedule)
        name = names.scheduled_name("passive", int(due.timestamp()) // 60)
        earlier = {"lastScheduleTime": f"{due - timedelta(minutes=1):%Y-%m-%dT%H:%M:00Z}"}

        def passed():
            if not (run := lab.api.find("CommValidation", name)):
                lab.api.patch(
                    schedule["kind"], "passive", {"status": earlier}, subresource="status"
                )
            return run and run["status"]["phase"] == "Passed"

        wait_for(passed, f"reading {number} to pass", interval=0.2)
        if number < 2:
            return None
        catch_up(lab)
        return [
            (e["labels"]["alertname"], e["labels"].get("group")) for e in lab.prometheus.alerts()
        ]

    alerts = [alerts_after(*each) for each in enumerate([0, 2, 5, 9])]
    assert alerts[2:] == [[], [("CommvalLinkErrorsGrowing", clique_of("rack"))]]
    status = lab.run("commval", "status").stdout
    print(status)
    assert "NVLink errors keep growing on GPU 2 link 7 (3 of 6 readings)" in status

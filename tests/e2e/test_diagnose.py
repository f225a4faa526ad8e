"""`commval diagnose --pods` on a job that holds every GPU, with the chart's operator."""

import pytest

from lab.nodes import GPU
from lab.rack import nvml
from lab.standins.behaviours import Script
from lab.standins.nvidia_runtime import RUNTIME_CLASS
from lab.waiting import wait_for
from tests.diagnosis.lines import waiting

pytestmark = pytest.mark.lab

CHART_VALUES = {"passive": {"enabled": True}, "defaults": {"expectedNodes": 2}}


def test_a_late_rank_is_put_down_to_the_dead_link_of_its_node(lab):
    lab.api.apply(RUNTIME_CLASS)
    trays = lab.nodes.add_rack("rack", nodes=2, gpus=4, product="NVIDIA-GB200")
    lab.add_namespace("tenant", "baseline")
    logs = {"train-0": waiting(range(4)), "train-1": waiting([4, 5, 7])}
    scripts = {name: Script(log, exit_code=None) for name, log in logs.items()}
    lab.kubelet.rules.append(lambda pod: scripts.get(pod["metadata"]["name"]))
    for number, (name, tray) in enumerate(zip(logs, trays, strict=True)):
        gpus = nvml.healthy_gpus("gb200", number)
        gpus[2] |= {"field.165.7": 0} if number else {}
        lab.kubelet.nvidia.fit(tray, gpus)
        container = {"name": "main", "image": "train", "resources": {"limits": {GPU: 4}}}
        metadata = {"name": name, "namespace": "tenant", "labels": {"job": "train"}}
        spec = {"nodeName": tray, "containers": [container]}
        lab.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def running():
        pods = lab.api.list("Pod", "tenant")
        return all(pod["status"]["phase"] == "Running" for pod in pods) and pods

    wait_for(running, "the job")
    done = lab.run("commval", "diagnose", "--pods", "job=train")
    print(done.stdout)
    assert (done.returncode, done.stdout[:32]) == (1, "HARDWARE  Rank 6 held the job up"), done
    assert f"{trays[1]} GPU 2" in done.stdout
    assert f"--node {trays[1]} " in done.stdout.splitlines()[-1]
    assert running()

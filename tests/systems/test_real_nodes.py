"""The chart and the Dockerfile's images on two real kubelets, under `restricted`."""

import json
from pathlib import Path

import pytest

from lab.release import CHART, NAME
from lab.standins.behaviours import ROLE_LABEL
from lab.systems import images
from lab.systems.cluster import RealCluster
from lab.tidy import describe
from lab.waiting import wait_for

pytestmark = [pytest.mark.systems, pytest.mark.timeout(1200)]

OPENSHIFT_USER = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}
AS_NCCL_DOES = """
import ctypes
ctypes.CDLL("libibverbs.so.1").ibv_get_device_list(None)
ctypes.CDLL("libmlx5.so").mlx5dv_get_data_direct_sysfs_path
files = {line.split()[-1] for line in open("/proc/self/maps")}
print(*(file for file in files if "libibverbs.so" in file or "libmlx5" in file))
"""


@pytest.fixture(scope="module")
def installed():
    with RealCluster() as cluster:
        chosen = f"--set=operator.image={images.OPERATOR},workloads.image={images.WORKLOADS}"
        try:
            cluster.helm("install", NAME, CHART, chosen, "--wait", "--timeout=5m")
        finally:
            print(describe(cluster))
        yield cluster


@pytest.fixture
def cluster(installed):
    yield installed
    print(describe(installed))


def start(cluster, name, **fields):
    # Peer memory on cpu needs all ranks in one pod.
    spec = {"backend": "cpu", "profile": "quick", "workloads": [{"type": "allreduce"}], **fields}
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidation"}
    cluster.api.create(head | {"metadata": {"name": name}, "spec": spec})


def result(cluster, name):
    shown = cluster.run("commval", "report", name, "--wait", "--timeout=5m", "--output=json")
    print(cluster.run("commval", "report", name).stdout, shown.stderr)
    [group] = json.loads(shown.stdout)["groups"]
    return shown.returncode, group


def test_two_workers_pass_over_sshd(cluster):
    start(cluster, "healthy")

    status, group = result(cluster, "healthy")

    assert (status, group["verdict"], group["findings"]) == (0, "Passed", [])
    assert [rank["node"] for rank in group["ranks"]] == ["tray-1", "tray-1", "tray-2", "tray-2"]
    wait_for(lambda: not cluster.api.list("Pod", labels=ROLE_LABEL), "the pods to go")


def test_a_drill_is_traced_to_its_node_under_a_uid_that_the_image_lacks(cluster):
    # Only one worker is to get the drill, so both are held until that one is annotated.
    drill = {"fieldRef": {"fieldPath": "metadata.annotations['drill']"}}
    overlay = {
        "all": {"spec": {"securityContext": OPENSHIFT_USER}},
        "worker": {"spec": {"schedulingGates": [{"name": "lab.commval.dev/drill"}]}},
    }
    env = [{"name": "COMMVAL_INJECT", "valueFrom": drill}]
    start(cluster, "drill", env=env, podOverlay=overlay)
    selector = f"commval.dev/validation=drill,{ROLE_LABEL}=worker"
    wait_for(lambda: len(cluster.api.list("Pod", labels=selector)) == 2, "the workers", 180)
    faulty, healthy = (pod["metadata"]["name"] for pod in cluster.api.list("Pod", labels=selector))
    released = {"spec": {"schedulingGates": None}}
    annotated = {"metadata": {"annotations": {"drill": "bitflip:rank=1"}}}
    cluster.api.patch("Pod", faulty, annotated | released)
    cluster.kubectl("wait", "--for=condition=Ready", "--timeout=5m", "pod", faulty)
    inside = cluster.kubectl("exec", faulty, "--", "sh", "-c", "id -u; printenv COMMVAL_INJECT")
    assert inside.split() == ["1000680000", "bitflip:rank=1"]
    node = cluster.api.get("Pod", faulty)["spec"]["nodeName"]
    cluster.api.patch("Pod", healthy, released)

    status, group = result(cluster, "drill")

    blamed = [
        (finding["kind"], suspect["node"], suspect["gpu"])
        for finding in group["findings"]
        for suspect in finding.get("suspects", [])
    ]
    assert (status, set(blamed)) == (1, {("DataCorruption", node, 1)})


def test_nccl_would_load_the_current_rdma_core(cluster):
    confined = {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    container = {
        "name": "check",
        "image": images.WORKLOADS,
        "imagePullPolicy": "Never",
        "command": ["python3", "-c", AS_NCCL_DOES],
        "securityContext": confined,
    }
    spec = {"restartPolicy": "Never", "containers": [container]}
    cluster.api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "rdma"}, "spec": spec}
    )
    ended = ("Succeeded", "Failed")
    wait_for(lambda: cluster.api.get("Pod", "rdma")["status"]["phase"] in ended, "the pod", 180)

    loaded = cluster.api.log("rdma").decode().split()
    assert [Path(each).parent for each in loaded] == [Path("/opt/rdma-core/lib")] * 2, loaded

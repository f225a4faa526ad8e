"""kubectl apply → MPIJob → real ranks → verdict, with nothing scripted on the way."""

import json

import pytest

from lab.api import condition
from lab.nodes import RACK_LABEL
from lab.standins.behaviours import JOB_NAME_LABEL, ROLE_LABEL, role
from lab.standins.compute_domains import DOMAIN_LABEL
from lab.waiting import wait_for
from tests.lab.jobs import launcher_log

pytestmark = [pytest.mark.lab, pytest.mark.mpi]

WORKLOADS = ["mnnvl-memory", "mnnvl-bandwidth", "nvls-allreduce", "allreduce"]
CHILDREN = ("MPIJob", "Pod", "ComputeDomain")
REAL_CONTROLLER = pytest.mark.parametrize(
    "mpi_controller",
    ["mpi-operator", pytest.param("stand-in", marks=pytest.mark.exhaustive)],
    indirect=True,
)


def apply(lab, name, workloads, **fields):
    spec = {
        "profile": "quick",
        "backend": "cpu",
        "target": {"rackLabel": RACK_LABEL},
        "workloads": [{"type": workload} for workload in workloads],
        "timeouts": {"stall": "3m"},
        **fields,
    }
    manifest = {
        "apiVersion": "commval.dev/v1alpha1",
        "kind": "CommValidation",
        "metadata": {"name": name},
        "spec": spec,
    }
    lab.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))


def outcome(lab, name):
    """Waits as a user would, and returns the validation and its report."""
    lab.kubectl("wait", "--for=condition=Complete", f"cv/{name}", "--timeout=480s")
    shown = lab.run("commval", "report", name, "-o", "json")
    report = json.loads(shown.stdout)
    assert shown.returncode == {"Passed": 0, "Failed": 1, "Inconclusive": 3}[report["verdict"]]
    return lab.api.get("CommValidation", name), report


def history(lab, kind, since):
    """Each change to a kind, with etcd's revision, which orders changes across kinds."""
    changes = lab.api.watch(kind, since, seconds=1)
    return [(int(item["metadata"]["resourceVersion"]), change, item) for change, item in changes]


def check_children(lab, since, racks, reports):
    jobs, pods, domains, maps = (history(lab, kind, since) for kind in (*CHILDREN, "ConfigMap"))
    placed = {}
    for _, _, pod in pods:
        if role(pod) == "worker" and "nodeName" in pod["spec"]:
            placed.setdefault(pod["metadata"]["labels"][JOB_NAME_LABEL], {})[
                pod["metadata"]["uid"]
            ] = pod
    nodes_of = {job: sorted(p["spec"]["nodeName"] for p in w.values()) for job, w in placed.items()}
    assert sorted(nodes_of.values()) == sorted(racks.values()), "one worker a node, a job a rack"

    for rack, nodes in racks.items():
        job = next(job for job in nodes_of if nodes_of[job] == nodes)
        (template,) = {
            claim["resourceClaimTemplateName"]
            for pod in placed[job].values()
            for claim in pod["spec"]["resourceClaims"]
        }
        stored = min(at for at, _, item in maps if item["metadata"]["name"] == reports[rack])
        job_deleted = min(
            at
            for at, change, item in jobs
            if item["metadata"]["name"] == job and change == "DELETED"
        )
        pods_gone = max(
            at for at, _, pod in pods if pod["metadata"]["labels"].get(JOB_NAME_LABEL) == job
        )
        domain_deleted = min(
            at
            for at, _, item in domains
            if item["spec"]["channel"]["resourceClaimTemplate"]["name"] == template
            and "deletionTimestamp" in item["metadata"]
        )
        assert stored < job_deleted < pods_gone < domain_deleted

    assert lab.compute_domains.deleted_under_pods == []
    assert lab.api.list("MPIJob") == lab.api.list("ComputeDomain") == []
    assert lab.api.list("Pod", labels=JOB_NAME_LABEL) == []
    assert lab.api.list("Node", labels=DOMAIN_LABEL) == []


def test_one_rack_passes_and_the_other_names_its_faulty_gpu(lab, mpi_controller, tmp_path):
    racks = {rack: lab.nodes.add_rack(rack) for rack in ("good", "bad")}
    lab.nodes.set_fault("bad-tray-2", "bitflip:rank=1")
    lab.prometheus.start({"commval": lab.operator.metrics_address})
    since = lab.api.snapshot("Pod")[1]

    apply(lab, "acceptance", WORKLOADS)
    validation, report = outcome(lab, "acceptance")

    status = validation["status"]
    assert status["phase"] == report["verdict"] == "Failed"
    assert [(g["name"], g["phase"]) for g in status["groups"]] == [
        ("bad", "Failed"),
        ("good", "Passed"),
    ]
    assert not condition(validation, "Passed")
    assert "finalizers" not in validation["metadata"]
    row = lab.kubectl("get", "cv", "--no-headers")
    assert row.split()[:3] == ["acceptance", "Failed", "1/2"]
    assert "bad-tray-2 GPU 1" in row

    groups = {group["name"]: group for group in report["groups"]}
    assert groups["good"]["findings"] == []
    assert [rank["node"] for rank in groups["good"]["ranks"]].count("good-tray-1") == 2
    ran = {w["type"]: (w["verdict"], bool(w["measurements"])) for w in groups["good"]["workloads"]}
    assert ran == dict.fromkeys(WORKLOADS, ("Passed", True))
    (finding,) = groups["bad"]["findings"]
    assert (finding["kind"], finding["scope"]) == ("DataCorruption", "gpu")
    assert [(s["node"], s["gpu"]) for s in finding["suspects"]] == [("bad-tray-2", 1)]

    bundle = str(tmp_path / "bundle.zip")
    assert lab.run("commval", "report", "acceptance", "--wait", "--bundle", bundle).returncode == 1
    again = lab.run("commval", "analyze", bundle, "-o", "json")
    assert (again.returncode, json.loads(again.stdout)) == (1, report | {"groups": [groups["bad"]]})

    events = [e for e in lab.api.list("Event") if e["involvedObject"]["kind"] == "CommValidation"]
    assert any(e["type"] == "Warning" and "bad" in e["message"] for e in events)
    assert any(e["type"] == "Normal" and "good" in e["message"] for e in events)

    def verdicts():
        series = lab.prometheus.query('commval_group_verdict{validation="acceptance"} == 1')
        return {labels["group"]: labels["verdict"] for labels, _ in series}

    wait_for(lambda: len(verdicts()) == 2, "Prometheus to scrape both verdicts")
    assert verdicts() == {"good": "Passed", "bad": "Failed"}
    assert lab.prometheus.query('commval_bus_bandwidth_bytes_per_second{group="good"} > 0')

    check_children(lab, since, racks, {g["name"]: g["report"] for g in status["groups"]})


@REAL_CONTROLLER
def test_isolation_rounds_find_the_node_behind_a_wrong_sum(lab, mpi_controller):
    """A wrong sum reaches every rank alike, so only reruns on fewer nodes can place it."""
    lab.nodes.add_rack("rack", nodes=4, gpus=1)
    lab.nodes.set_fault("rack-tray-3", "wrong-sums")
    since = lab.api.snapshot("MPIJob")[1]

    apply(lab, "sums", ["allreduce"])
    _, report = outcome(lab, "sums")

    (group,) = report["groups"]
    (finding,) = group["findings"]
    assert (finding["kind"], finding["scope"]) == ("DataCorruption", "node")
    assert finding["suspects"] == [{"node": "rack-tray-3"}]
    assert {trial["round"] for trial in group["isolation"]} in ({1}, {1, 2})
    assert len({job["metadata"]["uid"] for _, _, job in history(lab, "MPIJob", since)}) == 1


@REAL_CONTROLLER
def test_a_worker_evicted_under_running_ranks_blames_no_hardware(lab, mpi_controller):
    lab.nodes.add_rack("rack", nodes=2, gpus=1)
    apply(lab, "evicted", ["mnnvl-memory", "allreduce"], profile="burn-in", duration="10m")
    wait_for(lambda: "[commval] mnnvl-memory" in launcher_log(lab), "traffic", timeout=300)
    worker = lab.api.list("Pod", labels=f"{ROLE_LABEL}=worker")[0]

    lab.kubelet.pod(worker["metadata"]["name"]).evict()
    _, report = outcome(lab, "evicted")

    assert report["verdict"] == "Inconclusive"
    (finding,) = report["groups"][0]["findings"]
    assert finding["kind"] == "SetupError"
    assert worker["spec"]["nodeName"] in finding["message"]
    assert lab.compute_domains.deleted_under_pods == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "kind"),
    [("slow:rank=1,factor=10", "LowBandwidth"), ("hang:rank=1", "Hang"), ("crash:rank=1", "Crash")],
)
def test_each_other_fault_is_traced_to_its_gpu(lab, mpi_controller, fault, kind):
    lab.nodes.add_rack("rack")
    lab.nodes.set_fault("rack-tray-2", fault)

    apply(lab, "drill", ["mnnvl-bandwidth"], timeouts={"stall": "30s"})
    _, report = outcome(lab, "drill")

    (finding,) = report["groups"][0]["findings"]
    assert finding["kind"] == kind
    assert [(s["node"], s["gpu"]) for s in finding["suspects"]] == [("rack-tray-2", 1)]

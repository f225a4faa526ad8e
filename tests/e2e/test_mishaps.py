"""Things that go wrong with one validation. They all happen at once, each on its own rack."""

import os

import pytest

from commval.evidence.framing import encode_evidence, frame
from commval.evidence.model import Evidence, Fault, FaultKind
from lab.api import now
from lab.simulated_rack import Corrupts
from lab.standins.behaviours import Script, Stuck, role
from tests.operator import stage as staging
from tests.operator.stage import Stage, evidence_of, held, log_of, plan_of, side_by_side, until

pytestmark = pytest.mark.lab
CHART_VALUES = staging.CHART_VALUES
TAINT = {"action": "Taint"}


def hang(plan):
    """What the ranks report when one of them goes away: they blame it."""
    stall = Fault(kind=FaultKind.STALL, message="No progress.", ranks=[0], transfer_began=True)
    evidence = evidence_of(plan)
    workload = evidence.workloads[0].model_copy(update={"cases": [], "faults": [stall]})
    return evidence.model_copy(update={"workloads": [workload]})


def hanging(plan):
    return Script(encode_evidence(hang(plan)), exit_code=None)


def a_hang_with_no_excuse_fails(stage, name):
    validation = stage.alone(name, script=lambda plan: Script(encode_evidence(hang(plan))))
    validation.ends("Failed", "Hang")


def unschedulable(stage, name):
    validation = stage.alone(name, resources={"requests": {"cpu": "9000"}})
    validation.says("Insufficient cpu")
    validation.age()
    validation.ends("Inconclusive", "SetupError", "did not start within 30m", "Insufficient cpu")


def scheduling_deadline_by_the_real_clock(stage, name):
    """Teardown too waits only 2 s, so pods may outlast the validation, and would their domain."""
    too_much = {"requests": {"cpu": "9000"}}
    validation = stage.alone(
        name, resources=too_much, timeouts={"scheduling": "2s"}, computeDomain=False
    )
    validation.says('"completionTime"')
    until(lambda: not (validation.children("MPIJob") or validation.children("Pod")), "the teardown")
    # How far the pods got in 2 s depends on the machine, so the cause is not checked.
    validation.ends("Inconclusive", "SetupError", "did not start within 2s")


def half_taken_by_a_job(stage, name):
    _, taken = stage.rack(name)
    staging.add_gpu_pod(stage.lab, name, taken)
    validation = stage.start(name, name)
    validation.says(waits := f"Waiting for job commval/{name} on {taken}")
    validation.age()
    validation.ends("Inconclusive", "SetupError", waits)
    assert not validation.launches


def refused_by_pod_security(stage, name):
    validation = stage.alone(name, volumes=[staging.HOST_VOLUME])
    validation.ends("Inconclusive", "SetupError", "Pod Security", "hostPath")


def over_quota(stage, name):
    hard = {"requests.example.com/rdma": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
    stage.lab.api.create({**quota, "spec": {"hard": hard}})
    until(lambda: stage.lab.api.get("ResourceQuota", name)["status"].get("used"), "the quota")
    validation = stage.alone(name, resources={"limits": {"example.com/rdma": 2}})
    validation.says("exceeded quota")
    validation.age()
    validation.ends("Inconclusive", "SetupError", "exceeded quota", "ResourceQuota")


def image_pull_back_off(stage, name):
    def cannot_pull(pod):
        image = pod["spec"]["containers"][0]["image"]
        return Stuck(message=f'Back-off pulling image "{image}"') if image == "no:such" else None

    stage.lab.kubelet.rules.append(cannot_pull)
    validation = stage.alone(name, image="no:such")
    validation.says("ImagePullBackOff")
    validation.age()
    validation.ends("Inconclusive", "SetupError", "ImagePullBackOff", "no:such", "imagePullSecrets")


def channel_cannot_be_prepared(stage, name):
    """As when the driver's plugin has crashed. A kubelet tells why in an event, and only there."""

    def never_prepared(pod):
        ours = pod["metadata"].get("labels", {}).get("commval.dev/validation") == name
        return Stuck("ContainerCreating", message="") if ours else None

    stage.lab.kubelet.rules.append(never_prepared)
    validation = stage.alone(name)
    validation.says("ContainerCreating")
    worker = validation.pod("worker")["metadata"]
    stage.lab.api.create(
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": {"kind": "Pod", **{k: worker[k] for k in ("name", "namespace")}},
            "type": "Warning",
            "reason": "FailedPrepareDynamicResources",
            "message": "driver compute-domain.nvidia.com is not registered",
            "lastTimestamp": now(),
        }
    )

    def is_told():
        # A kubelet repeats it. Told once, it can tie with an earlier warning of the same second.
        stage.lab.api.patch("Event", name, {"lastTimestamp": now()})
        return "is not registered" in str(validation.status)

    until(is_told, "the kubelet's warning to reach the status")
    validation.age()
    validation.ends("Inconclusive", "SetupError", "is not registered", "DRA driver")


def channel_held_by_another_domain(stage, name):
    _, taken = stage.rack(name)
    staging.add_channel_pod(stage.lab, name, taken)
    validation = stage.start(name, name)
    validation.says(waits := f"Waiting for job commval/{name} on {taken}")
    validation.age()
    validation.ends("Inconclusive", "SetupError", waits)
    assert stage.lab.api.get("Pod", name)["status"]["phase"] == "Running"
    stage.lab.api.delete("Pod", name)
    until(lambda: not stage.lab.api.find("Pod", name), "the other job to go")


def unknown_priority_class(stage, name):
    validation = stage.alone(name, priorityClassName="no-such-class")
    validation.says("no PriorityClass with name no-such-class")
    validation.age()
    validation.ends("Inconclusive", "SetupError", "no-such-class")


def unknown_runtime_class(stage, name):
    validation = stage.alone(name, runtimeClassName="no-such-runtime", onFailure=TAINT)
    validation.ends("Inconclusive", "SetupError", '"no-such-runtime"', "spec.runtimeClassName")


def worker_evicted(stage, name):
    validation = stage.alone(name, script=hanging, onFailure=TAINT).running()
    validation.on_node("worker").evict()
    validation.ends("Inconclusive", "SetupError", f"{name}-tray-", "Evicted")


def worker_out_of_memory(stage, name):
    validation = stage.alone(name, script=hanging, onFailure=TAINT).running()
    validation.on_node("worker").oom_kill()
    validation.ends("Inconclusive", "SetupError", "OOMKilled", "spec.resources")


def worker_recreated(stage, name):
    validation = stage.alone(name, script=hanging, onFailure=TAINT).running()
    stage.lab.api.delete("Pod", validation.pod("worker")["metadata"]["name"], gracePeriodSeconds=0)
    validation.ends("Inconclusive", "SetupError", "A worker was lost", "deleted")


def node_deleted(stage, name):
    validation = stage.alone(name, script=hanging, onFailure=TAINT).running()
    stage.lab.api.delete("Node", f"{name}-tray-2")
    validation.on_node("launcher").finish()
    validation.ends("Inconclusive", "SetupError", f"{name}-tray-2 was deleted")


def node_not_ready(stage, name):
    validation = stage.alone(name, script=hanging, onFailure=TAINT).running()
    stage.lab.nodes.set_ready(f"{name}-tray-2", False)
    validation.ends("Inconclusive", "SetupError", f"{name}-tray-2 went NotReady")


def corruption_outlives_a_lost_worker(stage, name):
    def corrupt_then_wait(plan):
        found = evidence_of(plan, Corrupts(1)).model_copy(
            update={"complete": False, "ended_at": None}
        )
        return Script(encode_evidence(found), exit_code=None)

    validation = stage.alone(name, script=corrupt_then_wait).running()
    validation.on_node("worker").evict()
    validation.says('"completionTime"')
    (group,) = validation.report().groups
    assert [finding.kind for finding in group.findings] == ["DataCorruption", "SetupError"]


def launcher_deleted(stage, name):
    validation = stage.alone(name, script=held).running()
    stage.lab.api.delete("Pod", validation.pod("launcher")["metadata"]["name"])
    validation.ends("Inconclusive", "SetupError", "launcher")


def launcher_crashes(stage, name):
    validation = stage.alone(name, script=lambda plan: Script("python3: not found\n", 127))
    report = validation.ends("Inconclusive", "SetupError", "exit code 127")
    assert report.groups[0].findings[0].log_excerpt == "python3: not found"


def launcher_never_ends(stage, name):
    validation = stage.alone(name, script=held)
    validation.age("runningSince")
    validation.ends("Inconclusive", "SetupError", "did not end within its 15m")


def log_missing(stage, name):
    validation = stage.alone(name, script=lambda plan: Script(None), timeouts={"stall": "2s"})
    validation.ends("Inconclusive", "SetupError", "log cannot be read")


def log_cut(stage, name):
    validation = stage.alone(name, script=lambda plan: Script(log_of(plan)[:-100]))
    validation.ends("Inconclusive", "SetupError", "log")


def log_interleaved_and_not_utf8(stage, name):
    def noisy(plan):
        evidence = evidence_of(plan)
        first = evidence.model_copy(update={"complete": False})
        lines = encode_evidence(first, Evidence(complete=True)).splitlines(keepends=True)
        return Script(b"".join(b"NCCL INFO \xff\xfe\x00 half a line" + line for line in lines))

    stage.alone(name, script=noisy).ends("Passed")


def log_oversized(stage, name):
    chatter = (b"x" * 1023 + b"\n") * 14 * 1024
    stage.alone(name, script=lambda plan: Script(chatter + log_of(plan))).ends("Passed")


def evidence_oversized(stage, name):
    validation = stage.alone(name, script=lambda plan: Script(frame(0, os.urandom(4 << 20))))
    validation.ends("Inconclusive", "SetupError", "over the limit of 4Mi")


def evidence_names_an_outsider(stage, name):
    def forged(plan):
        elsewhere = plan.model_copy(update={"nodes": ["system", plan.nodes[1]]})
        return Script(log_of(elsewhere, Corrupts(0)))

    stage.alone(name, script=forged, onFailure=TAINT).ends("Inconclusive", "SetupError", "system")


def job_deleted(stage, name):
    validation = stage.alone(name, script=held).running()
    stage.lab.api.delete("MPIJob", validation.children("MPIJob")[0]["metadata"]["name"])
    validation.ends("Inconclusive", "SetupError", "MPIJob", "was deleted")
    assert validation.launches == [name]


def run_config_map_deleted(stage, name):
    validation = stage.alone(name, script=held).running()
    stage.lab.api.delete("ConfigMap", validation.children("MPIJob")[0]["metadata"]["name"])
    validation.says('"completionTime"')
    assert "ConfigMap" in validation.status["findings"][0]["message"]
    until(lambda: not validation.children("ComputeDomain"), "the domain to go")
    assert validation.launches == [name]


def validation_deleted(stage, name):
    validation = stage.alone(name, script=held).running()
    stage.lab.api.delete("CommValidation", name)
    until(lambda: not validation.get(), "the validation to go")
    validation.leaves_nothing()


def longest_names(stage, name):
    rack = "R_" + "x" * 61
    for number in (1, 2):
        labels = {"nvidia.com/gpu.clique": "long.1", "lab.commval.dev/rack": rack}
        stage.lab.nodes.add(f"{number}." + "n" * 61, 2, labels)
    stage.start("9." + "a" * 251, rack).ends("Passed")


def invalid_spec(stage, name):
    threshold = {"size": "3Mi", "minBusBandwidthGBps": 1}
    validation = stage.alone(name, workloads=[{"type": "allreduce", "thresholds": [threshold]}])
    validation.ends("Inconclusive", "SetupError", "spec.workloads[0].thresholds[0].size")


def a_single_rank(stage, name):
    stage.rack(name, nodes=1, gpus=1)
    stage.start(name, name).ends("Inconclusive", "SetupError", "needs 2 to 4096 ranks")


def healthy(stage, name):
    validation = stage.alone(name, script=held).running()
    launcher = validation.pod("launcher")
    assert role(launcher) == "launcher"
    assert plan_of(launcher).nodes == [f"{name}-tray-1", f"{name}-tray-2"]
    validation.release()
    validation.ends("Passed")


POD_MISHAPS = [
    unschedulable,
    half_taken_by_a_job,
    refused_by_pod_security,
    over_quota,
    image_pull_back_off,
    unknown_priority_class,
    unknown_runtime_class,
    worker_evicted,
    worker_out_of_memory,
    worker_recreated,
    launcher_deleted,
    launcher_crashes,
    job_deleted,
    validation_deleted,
    healthy,
]
OTHER_MISHAPS = [
    a_hang_with_no_excuse_fails,
    scheduling_deadline_by_the_real_clock,
    channel_cannot_be_prepared,
    channel_held_by_another_domain,
    node_deleted,
    node_not_ready,
    corruption_outlives_a_lost_worker,
    launcher_never_ends,
    log_missing,
    log_cut,
    log_interleaved_and_not_utf8,
    log_oversized,
    evidence_oversized,
    evidence_names_an_outsider,
    run_config_map_deleted,
    longest_names,
    invalid_spec,
    a_single_rank,
]


def test_mishaps_of_pods_and_jobs(lab, mpi_controller):
    side_by_side(Stage(lab), POD_MISHAPS)
    assert lab.api.list("Node", labels="commval.dev/quarantined") == []


def test_an_invalid_job_gets_no_status_and_still_ends(lab, mpi_controller):
    """Spoilt before its controller sees it, as by an admission webhook."""
    lab.serve_mpijobs_with(None)
    validation = Stage(lab).alone("spoilt")
    [job] = until(lambda: validation.children("MPIJob"), "the MPIJob")
    lab.api.patch("MPIJob", job["metadata"]["name"], {"spec": {"runPolicy": {"backoffLimit": -1}}})
    lab.serve_mpijobs_with(mpi_controller)
    validation.ends("Inconclusive", "SetupError", "invalid", "spec.runPolicy.backoffLimit")


def test_mishaps_of_nodes_logs_and_specs(lab):
    side_by_side(Stage(lab), OTHER_MISHAPS)
    assert lab.api.list("Node", labels="commval.dev/quarantined") == []

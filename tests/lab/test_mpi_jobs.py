"""The same MPIJobs under the real mpi-operator and under its stand-in."""

from pathlib import Path

import pytest

from lab import tools
from lab.standins.behaviours import IDLE, Script
from lab.waiting import wait_for
from tests.lab.jobs import await_condition, launcher_log, mpi_job

pytestmark = [pytest.mark.lab, pytest.mark.usefixtures("mpi_controller")]

RANK = """
import os
from mpi4py import MPI
world = MPI.COMM_WORLD
local = world.Split_type(MPI.COMM_TYPE_SHARED)
facts = world.gather((local.size, os.environ["HOME"], "NODE" in os.environ))
if world.rank == 0:
    print("ranks", len(facts), "local", {f[0] for f in facts}, "pods", len({f[1] for f in facts}))
    print("container environment", any(f[2] for f in facts))
"""


@pytest.fixture(autouse=True)
def rack(cluster):
    cluster.nodes.add_rack("rack")


def test_ranks_run_in_the_workers_without_their_environment(cluster):
    library = f"MPI4PY_LIBMPI={tools.PREFIX}/lib/libmpi.so.40"
    command = ("mpirun", "-x", library, "python3", "-c", RANK)
    cluster.api.create(mpi_job("job", *command, cleanPodPolicy="Running"))

    await_condition(cluster, "job", "Succeeded")

    assert "ranks 4 local {2} pods 2\ncontainer environment False" in launcher_log(cluster)
    workers = "training.kubeflow.org/job-role=worker"
    wait_for(lambda: not cluster.api.list("Pod", labels=workers), "the workers to be cleaned up")


def test_evicting_a_worker_kills_its_ranks_and_fails_the_job(cluster):
    # Kubernetes turns $$ into $.
    cluster.api.create(mpi_job("job", "mpirun", "sh", "-c", "echo pid $$$$; exec sleep 600"))
    wait_for(lambda: launcher_log(cluster).count("pid ") == 4, "four ranks")
    ranks = [line[4:] for line in launcher_log(cluster).splitlines() if line.startswith("pid ")]
    assert all(Path("/proc", pid).exists() for pid in ranks)

    cluster.kubelet.pod("job-worker-1").evict()

    assert await_condition(cluster, "job", "Failed")
    wait_for(lambda: sum(Path("/proc", pid).exists() for pid in ranks) <= 2, "its ranks to die")
    assert cluster.api.get("Pod", "job-worker-1")["status"]["reason"] == "Evicted"


def test_a_failed_launcher_fails_the_job_and_keeps_its_log(cluster):
    cluster.script_launchers(lambda pod: Script(" ".join(sorted(cluster.worker_nodes(pod))), 3))
    cluster.api.create(mpi_job("job", "true"))

    failed = await_condition(cluster, "job", "Failed")

    assert failed["reason"].startswith("BackoffLimitExceeded")
    assert launcher_log(cluster) == "rack-tray-1 rack-tray-2"


def test_a_deleted_worker_is_recreated_and_suspension_removes_them_all(cluster):
    cluster.script_launchers(lambda pod: IDLE)
    cluster.api.create(mpi_job("job", "true"))
    await_condition(cluster, "job", "Running")

    def uid():
        pod = cluster.api.find("Pod", "job-worker-0")
        return pod and pod["metadata"]["uid"]

    first = uid()
    cluster.api.delete("Pod", "job-worker-0")
    wait_for(lambda: uid() not in (None, first), "a new worker")

    cluster.api.patch("MPIJob", "job", {"spec": {"runPolicy": {"suspend": True}}})
    assert await_condition(cluster, "job", "Suspended")["reason"] == "MPIJobSuspended"
    pods = "training.kubeflow.org/job-name=job"
    wait_for(lambda: not cluster.api.list("Pod", labels=pods), "the job's pods to go")


def test_refusals_show_only_as_events(cluster):
    too_long = "j" * 55
    privileged = mpi_job("privileged", "true")
    privileged["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["hostPID"] = True
    cluster.api.create(mpi_job(too_long, "true"))
    cluster.api.create(privileged)

    def warning(job):
        events = [e for e in cluster.api.list("Event") if e["involvedObject"]["name"] == job]
        return next((event for event in events if event["type"] == "Warning"), None)

    assert wait_for(lambda: warning(too_long), "an event")["reason"] == "ValidationError"
    refusal = wait_for(lambda: warning("privileged"), "an event")
    assert refusal["reason"] == "MPIJobFailed"
    assert "violates PodSecurity" in refusal["message"]
    assert not any(job.get("status") for job in cluster.api.list("MPIJob"))

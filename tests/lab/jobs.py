"""MPIJobs and ComputeDomains that exercise the lab without the operator."""

from lab.api import condition
from lab.waiting import wait_for

RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
NODE_NAME = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}


def container(*command, **fields):
    return {
        "name": "main",
        "image": "none",
        "command": list(command),
        "securityContext": RESTRICTED,
        **fields,
    }


def pod(name, main, **spec):
    spec = {"containers": [main], "restartPolicy": "Never", **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def compute_domain(name):
    return {
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomain",
        "metadata": {"name": name},
        "spec": {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}},
    }


def mpi_job(name, *launcher_command, **run_policy):
    worker = container(
        "sshd",
        "-De",
        env=[NODE_NAME],
        readinessProbe={"tcpSocket": {"port": 2222}},
        resources={"limits": {"nvidia.com/gpu": 2}},
    )
    tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    return {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": {"name": name},
        "spec": {
            "slotsPerWorker": 2,
            "launcherCreationPolicy": "WaitForWorkersReady",
            "sshAuthMountPath": "/home/mpiuser/.ssh",
            "runPolicy": {"backoffLimit": 0, **run_policy},
            "mpiReplicaSpecs": {
                "Launcher": {
                    "replicas": 1,
                    "restartPolicy": "Never",
                    "template": {"spec": {"containers": [container(*launcher_command)]}},
                },
                "Worker": {
                    "replicas": 2,
                    "template": {"spec": {"containers": [worker], "tolerations": tolerations}},
                },
            },
        },
    }


def await_condition(lab, job, kind):
    return wait_for(lambda: condition(lab.api.get("MPIJob", job), kind), f"{job} to be {kind}")


def await_phase(lab, name, phase):
    wait_for(lambda: lab.api.get("Pod", name)["status"]["phase"] == phase, f"{name} to be {phase}")
    return lab.api.get("Pod", name)["status"]


def launcher_log(lab):
    pods = lab.api.list("Pod", labels="training.kubeflow.org/job-role=launcher")
    ran = pods and pods[0]["status"]["phase"] != "Pending"
    return lab.api.log(pods[0]["metadata"]["name"]).decode() if ran else ""

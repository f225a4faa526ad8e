"""The objects that mpi-operator makes for an Open MPI job."""

import copy

from lab.api import Object, owner_reference
from lab.standins.behaviours import INDEX_LABEL, JOB_NAME_LABEL, ROLE_LABEL

API_VERSION = "kubeflow.org/v2beta1"
SSH_FILES = ("id_rsa", "id_rsa.pub", "authorized_keys")


def worker_names(job: Object) -> list[str]:
    workers = job["spec"]["mpiReplicaSpecs"].get("Worker", {})
    return [f"{job['metadata']['name']}-worker-{i}" for i in range(workers.get("replicas", 0))]


def supporting_objects(job: Object) -> list[Object]:
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    hostfile = "".join(
        f"{worker}.{name}.{namespace}.svc slots={job['spec']['slotsPerWorker']}\n"
        for worker in worker_names(job)
    )
    service = {"clusterIP": "None", "selector": {JOB_NAME_LABEL: name}}
    keys = dict.fromkeys(SSH_FILES, "the lab's ssh uses no key")
    return [
        _child(job, "v1", "Service", name, spec=service),
        _child(job, "v1", "ConfigMap", f"{name}-config", data={"hostfile": hostfile}),
        _child(job, "v1", "Secret", f"{name}-ssh", stringData=keys),
    ]


def worker(job: Object, index: int) -> Object:
    name = worker_names(job)[index]
    template = _pod_template(job, "Worker", name, {})
    template["metadata"]["labels"][INDEX_LABEL] = str(index)
    pod = _child(job, "v1", "Pod", name, spec=template["spec"])
    pod["metadata"] |= template["metadata"]
    return pod


def launcher(job: Object) -> Object:
    name = job["metadata"]["name"]
    environment = {
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
        "OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=10",
        "OMPI_MCA_orte_set_default_slots": str(job["spec"]["slotsPerWorker"]),
        "NVIDIA_VISIBLE_DEVICES": "",
        "NVIDIA_DRIVER_CAPABILITIES": "",
    }
    template = _pod_template(job, "Launcher", f"{name}-launcher", environment)
    config = {"name": "mpi-job-config", "configMap": {"name": f"{name}-config"}}
    _mount(template["spec"], config, "/etc/mpi")
    policy = job["spec"].get("runPolicy", {})
    passed_on = ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished", "suspend")
    spec = {key: policy[key] for key in passed_on if key in policy}
    spec |= {"template": template, "podReplacementPolicy": "Failed"}
    return _child(job, "batch/v1", "Job", f"{name}-launcher", spec=spec)


def _pod_template(job: Object, replica: str, hostname: str, environment: dict[str, str]) -> Object:
    name = job["metadata"]["name"]
    replica_spec = job["spec"]["mpiReplicaSpecs"][replica]
    template = copy.deepcopy(replica_spec["template"])
    given = template.get("metadata", {})
    labels = {
        **given.get("labels", {}),
        "training.kubeflow.org/operator-name": "mpi-operator",
        JOB_NAME_LABEL: name,
        ROLE_LABEL: replica.lower(),
    }
    spec = template["spec"]
    default_restart = "OnFailure" if replica == "Launcher" else "Never"
    spec["restartPolicy"] = replica_spec.get("restartPolicy", default_restart)
    spec |= {"hostname": hostname, "subdomain": name}
    spec["containers"][0].setdefault("env", []).extend(
        {"name": key, "value": value}
        for key, value in {"K_MPI_JOB_ROLE": replica.lower(), **environment}.items()
    )
    keys = {"name": "ssh-auth", "secret": {"secretName": f"{name}-ssh"}}
    _mount(spec, keys, job["spec"]["sshAuthMountPath"])
    metadata = {"labels": labels, "annotations": given.get("annotations", {})}
    return {"metadata": metadata, "spec": spec}


def _mount(pod_spec: Object, volume: Object, path: str) -> None:
    pod_spec.setdefault("volumes", []).append(volume)
    mounts = pod_spec["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": volume["name"], "mountPath": path})


def _child(job: Object, api_version: str, kind: str, name: str, **fields: object) -> Object:
    metadata = {
        "name": name,
        "namespace": job["metadata"]["namespace"],
        "labels": {"app": job["metadata"]["name"]},
        "ownerReferences": [owner_reference(job, API_VERSION, "MPIJob")],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

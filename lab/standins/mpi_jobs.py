"""A small MPIJob controller, for the demo and for machines that cannot build mpi-operator."""

import contextlib
import copy
import re
import threading
from collections.abc import Iterator
from http import HTTPStatus

from lab.api import Api, ApiError, Object, Objects, condition, now
from lab.standins import mpi_children
from lab.standins.behaviours import JOB_NAME_LABEL, ROLE_LABEL
from lab.standins.controller import Cache, Loop, warn

DNS_1035_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


class MpiJobController:
    """Starts paused."""

    def __init__(self, api: Api, pods: Cache, closed: threading.Event) -> None:
        self._api = api
        jobs, launchers = Cache(api, "MPIJob", closed), Cache(api, "Job", closed)
        self.loop = Loop(jobs, self._reconcile, closed)
        self.loop.pause()
        for children in (pods, launchers):
            children.listeners.append(self._wake_owner)
        jobs.start()
        launchers.start()

    def _wake_owner(self, child: Object, gone: bool) -> None:
        for owner in child["metadata"].get("ownerReferences", []):
            if owner["kind"] == "MPIJob":
                self.loop.wake(owner["uid"])

    def _reconcile(self, cached: Object) -> None:
        name, namespace = cached["metadata"]["name"], cached["metadata"]["namespace"]
        job = self._api.find("MPIJob", name, namespace)
        if job is None or "deletionTimestamp" in job["metadata"]:
            return
        if flaw := _flaw(job):
            self._warn(job, "ValidationError", flaw)
            return
        workers = self._api.list("Pod", namespace, f"{JOB_NAME_LABEL}={name},{ROLE_LABEL}=worker")
        policy = job["spec"].get("runPolicy", {})
        if "completionTime" in job.get("status", {}):
            self._delete_workers(workers, policy.get("cleanPodPolicy", "None"))
            return
        launcher = self._api.find("Job", f"{name}-launcher", namespace)
        suspended = policy.get("suspend", False)
        if suspended:
            self._delete_workers(workers, "All")
        if launcher is None or not _outcome(launcher):
            with self._refusals_as_events(job):
                self._create_children(job, workers, launcher, suspended)
        status = _status(job, workers, launcher, suspended)
        if status != job.get("status"):
            self._api.patch("MPIJob", name, {"status": status}, namespace, subresource="status")

    def _create_children(
        self, job: Object, workers: Objects, launcher: Object | None, suspended: bool
    ) -> None:
        if "status" not in job:
            for child in mpi_children.supporting_objects(job):
                self._api.apply(child)
        wanted = [] if suspended else mpi_children.worker_names(job)
        present = {pod["metadata"]["name"] for pod in workers}
        for index, name in enumerate(wanted):
            if name not in present:
                self._api.create(mpi_children.worker(job, index))
        if launcher is None:
            ready = sum(bool(condition(pod, "Ready")) for pod in workers)
            if job["spec"]["launcherCreationPolicy"] == "AtStartup" or ready >= len(wanted):
                self._api.create(mpi_children.launcher(job))
        elif launcher["spec"]["suspend"] != suspended:
            metadata, patch = launcher["metadata"], {"spec": {"suspend": suspended}}
            self._api.patch("Job", metadata["name"], patch, metadata["namespace"])

    def _delete_workers(self, workers: Objects, policy: str) -> None:
        for pod in workers:
            unfinished = pod["status"]["phase"] in ("Pending", "Running")
            if policy == "All" or (policy == "Running" and unfinished):
                self._api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])

    @contextlib.contextmanager
    def _refusals_as_events(self, job: Object) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY):
                refusal = str(error).partition(": ")[2]
                self._warn(job, "MPIJobFailed", f"worker pod created failed: {refusal}")
            raise

    def _warn(self, job: Object, reason: str, message: str) -> None:
        warn(self._api, job, mpi_children.API_VERSION, "MPIJob", reason, message)


def _flaw(job: Object) -> str | None:
    if not all(map(DNS_1035_LABEL.fullmatch, mpi_children.worker_names(job))):
        return "a worker's name is not a DNS-1035 label"
    if job["spec"].get("runPolicy", {}).get("backoffLimit", 0) < 0:
        return "spec.runPolicy.backoffLimit is negative"
    return None


def _outcome(launcher: Object) -> Object | None:
    return condition(launcher, "Complete") or condition(launcher, "Failed")


def _status(job: Object, workers: Objects, launcher: Object | None, suspended: bool) -> Object:
    status: Object = copy.deepcopy(job.get("status", {}))
    conditions = {entry["type"]: entry for entry in status.get("conditions", [])}

    def mark(kind: str, value: bool, reason: str = "", message: str = "") -> None:
        known = conditions.get(kind)
        if (known["status"] == "True" if known else False) != value:
            conditions[kind] = {
                "type": kind,
                "status": str(value),
                "reason": reason or f"MPIJob{kind}",
                "message": message,
                "lastTransitionTime": now(),
                "lastUpdateTime": now(),
            }

    mark("Created", True)
    if not suspended and ("startTime" not in status or condition(job, "Suspended")):
        status["startTime"] = now()
    mark("Suspended", suspended, "MPIJobSuspended" if suspended else "MPIJobResumed")
    phases = [pod["status"]["phase"] for pod in workers]
    evicted = sum(pod["status"].get("reason") == "Evicted" for pod in workers)
    outcome = launcher and _outcome(launcher)
    if outcome:
        status["completionTime"] = now()
        mark("Succeeded", outcome["type"] == "Complete")
        mark("Failed", outcome["type"] == "Failed", outcome["reason"], outcome["message"])
    elif evicted:
        mark("Failed", True, "MPIJobEvicted", f"{evicted}/{len(workers)} workers are evicted")
    launching = launcher["status"] if launcher else {}
    if outcome or evicted or suspended:
        mark("Running", False)
    elif launching.get("ready") and set(phases) <= {"Running"}:
        mark("Running", True)
    status["replicaStatuses"] = {
        "Launcher": {key: launching.get(key, 0) for key in ("active", "succeeded", "failed")},
        "Worker": {
            "active": phases.count("Running"),
            "succeeded": phases.count("Succeeded"),
            "failed": phases.count("Failed"),
        },
    }
    return {**status, "conditions": list(conditions.values())}

"""Stands in for the tenants: a queue of jobs, each of one or more whole trays in any rack.

A job's time runs once all its pods do. One that loses a pod to an eviction is deleted whole, and
goes to the head of the queue under a new name. A pod that fails is replaced within its job.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import count
from random import Random

from benchmarks import rollout_stage as sim
from benchmarks.rollout_stage import Stage
from lab.api import Object

SIZES = (1, 1, 1, 2, 2, 4)
DELETED_SHARE = 0.2
BACKLOG_SHARE = 1 / 6
"""Pending pods for each tray. Half-placed jobs then hold half the trays at most: no deadlock."""
_RESTARTING = "restarting"


@dataclass
class _Job:
    size: int
    minutes: float
    succeeds: bool
    name: str = ""
    pods: list[str] = field(default_factory=list)
    ends_at: float | None = None


class Tenants:
    def __init__(self, stage: Stage, trays: int, seed: int) -> None:
        self._stage, self._trays = stage, trays
        self._random, self._victims = Random(seed), Random(seed)
        self._numbers = count()
        self._jobs: list[_Job] = []
        self._pods: dict[str, Object] = {}
        self._queue: deque[_Job] = deque()
        while sum(job.size for job in self._queue) < trays:
            self._queue.append(job := self._draw())
            job.minutes *= self._random.random()  # These began before the benchmark did.
        stage.pods.listeners.append(self._note)
        # A replacement goes before the backlog, as it does where a queue holds its job's quota.
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        rank = {"metadata": {"name": _RESTARTING}, "value": 1, "preemptionPolicy": "Never"}
        stage.api.create(head | rank)

    def run(self) -> None:
        # Keyed by whether the failure waits for a tray that commval has reserved.
        failures = dict.fromkeys((False, True), sim.clock() + sim.FAILURE_INTERVAL / 2)
        while True:
            self._jobs = [job for job in self._jobs if self._goes_on(job)]
            self._top_up()
            for reserved, due in failures.items():
                if sim.clock() >= due and self._restart_one(reserved):
                    failures[reserved] = sim.clock() + sim.FAILURE_INTERVAL
            self._stage.tick()

    def _note(self, pod: Object, gone: bool) -> None:
        self._pods[pod["metadata"]["name"]] = pod

    def _draw(self) -> _Job:
        random = self._random
        return _Job(random.choice(SIZES), random.uniform(*sim.JOB), random.random() > DELETED_SHARE)

    def _top_up(self) -> None:
        pods = (self._pods[name] for job in self._jobs for name in job.pods)
        pending = sum("nodeName" not in pod["spec"] for pod in pods)
        while pending < self._trays * BACKLOG_SHARE:
            job = self._queue.popleft() if self._queue else self._draw()
            job.name = f"job-{next(self._numbers)}"
            job.pods = [self._create(job, f"{job.name}-{index}") for index in range(job.size)]
            self._jobs.append(job)
            pending += job.size

    def _goes_on(self, job: _Job) -> bool:
        """Starts, ends or requeues the job as is due, and says whether it is still there."""
        pods = [self._pods[name] for name in job.pods]
        kept = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        if len(kept) < len(pods):
            for pod in kept:
                self._stage.delete(pod, "tenant")
            self._queue.appendleft(_Job(job.size, job.minutes, job.succeeds))
            return False
        if any(pod["status"]["phase"] != "Running" for pod in pods):
            return True
        job.ends_at = job.ends_at or sim.clock() + job.minutes
        if sim.clock() < job.ends_at:
            return True
        for pod in pods:
            if job.succeeds:
                self._stage.set_phase(pod, "Succeeded")
            else:
                self._stage.delete(pod, "tenant")
        return False

    def _restart_one(self, reserved: bool) -> bool:
        """Fails a running pod and replaces it, if there is one on such a tray."""
        trays = {
            node["metadata"]["name"]
            for node in self._stage.nodes.objects()
            if sim.label(node, sim.STATE_LABEL) in (sim.REQUIRED, sim.DONE)
            and (sim.commval_taints(node) or not reserved)
        }
        running = [
            (job, name)
            for job in self._jobs
            for name in job.pods
            if self._pods[name]["status"]["phase"] == "Running"
            and self._pods[name]["spec"]["nodeName"] in trays
        ]
        if not running:
            return False
        job, name = self._victims.choice(running)
        self._stage.set_phase(self._pods[name], "Failed")
        self._stage.sleep(sim.RESTART_DELAY)
        job.pods[job.pods.index(name)] = self._create(job, f"{name}r", replaces=name)
        return True

    def _create(self, job: _Job, name: str, replaces: str = "") -> str:
        metadata = {
            "name": name,
            "namespace": sim.TENANTS,
            "labels": {"job-name": job.name},
            "annotations": {sim.REPLACES: replaces},
        }
        spec = {
            "containers": [{"name": "job", "image": "none", "resources": {"limits": {sim.GPU: 4}}}],
            "restartPolicy": "Never",
            "priorityClassName": _RESTARTING if replaces else "",
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self._pods.setdefault(name, self._stage.api.create(pod))
        return name

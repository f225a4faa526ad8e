"""What the rollout's stand-ins share: the simulated times, the cluster, and their threads."""

import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from lab.api import Api, ApiError, Object, now
from lab.standins.controller import Cache

compression = 60
"""Simulated seconds in a real one. Only `main` sets it."""

# In simulated minutes.
UPGRADE = (3, 5)
LABEL_LAG = (0.25, 1)
POD_START, POD_STOP = 1 / 3, 1 / 6
RUN = 2.5
BATCH_WINDOW = 2
JOB = (30, 120)
RESTART_DELAY = 1 / 6
"""A Job's first back-off."""
FAILURE_INTERVAL = 20

STATE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"
GPU = "nvidia.com/gpu"
REQUIRED, DONE, FAILED = "upgrade-required", "upgrade-done", "upgrade-failed"
OLD_DRIVER, NEW_DRIVER = "580.95.05", "580.126.09"
TENANTS = "tenants"

# The stand-ins note the truth in these annotations, which commval does not read.
LOADED_DRIVER = "lab.commval.dev/driver"
BROKEN = "lab.commval.dev/broken"
DELETED_BY = "lab.commval.dev/deleted-by"
REPLACES = "lab.commval.dev/replaces"

TICK_SECONDS = 0.05


def seconds(minutes: float) -> float:
    return minutes * 60 / compression


def clock() -> float:
    """The simulated time in minutes."""
    return time.monotonic() / seconds(1)


def label(item: Object, key: str) -> str:
    return str(item["metadata"].get("labels", {}).get(key, ""))


def annotation(item: Object, key: str) -> str:
    return str(item["metadata"].get("annotations", {}).get(key, ""))


def commval_taints(node: Object) -> list[Object]:
    taints = node["spec"].get("taints", [])
    return [taint for taint in taints if taint["key"].startswith("commval.dev/")]


def is_live(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running")


def wants_gpus(pod: Object) -> bool:
    return any(GPU in each["resources"].get("limits", {}) for each in pod["spec"]["containers"])


class _ClosedError(Exception):
    """Ends a stand-in's thread once the scenario is over."""


class Stage:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.closed = threading.Event()
        self.nodes, self.pods = Cache(api, "Node", self.closed), Cache(api, "Pod", self.closed)
        self.errors: list[Exception] = []
        """What has ended a stand-in's thread too early."""

    def spawn(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                if not self.closed.is_set():
                    self.errors.append(error)

        threading.Thread(target=guarded, daemon=True).start()

    def sleep(self, minutes: float) -> None:
        if self.closed.wait(seconds(minutes)):
            raise _ClosedError

    def tick(self) -> None:
        self.sleep(TICK_SECONDS / seconds(1))

    def set_phase(self, pod: Object, phase: str) -> None:
        """Writes the status that a kubelet would."""
        running = phase == "Running"
        ended = {"exitCode": int(phase == "Failed"), "finishedAt": now()}
        container = {
            "name": pod["spec"]["containers"][0]["name"],
            "state": {"running": {"startedAt": now()}} if running else {"terminated": ended},
            "ready": running,
            "image": "none",
            "restartCount": 0,
        }
        conditions = [
            {"type": "PodScheduled", "status": "True"},
            {"type": "Ready", "status": str(running)},
        ]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": [container]}
        self._patch(pod, {"status": status}, "status")

    def delete(self, pod: Object, by: str) -> None:
        """Deletes a pod and signs for it, so that any other deletion stands out."""
        self._patch(pod, {"metadata": {"annotations": {DELETED_BY: by}}})
        self.api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])

    def _patch(self, pod: Object, body: Object, subresource: str = "") -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        try:
            self.api.patch("Pod", name, body, namespace, subresource=subresource)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

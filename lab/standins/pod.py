"""The life of one pod on a stand-in node."""

import contextlib
import logging
import shutil
import signal
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

from lab.api import STRATEGIC, UNREACHABLE, Api, ApiError, Object, now
from lab.processes import LOOPBACK, Process
from lab.standins import probes
from lab.standins.behaviours import Behaviour, Script, Stuck
from lab.standins.sandbox import ConfigError, Sandbox

log = logging.getLogger(__name__)
KILLED = 128 + signal.SIGKILL
RETRY_SECONDS = 0.25
MAX_RESTART_DELAY_SECONDS = 10


class Host(Protocol):
    """What a pod needs from its node."""

    api: Api

    def admit(self, pod: Object) -> Behaviour | None:
        """Prepares the pod's devices and says what it does; None runs its command."""

    def environment(self, pod: Object, folder: Path) -> dict[str, str]: ...

    def release(self, pod: Object) -> None: ...


class Pod:
    """Runs the container in a thread of its own and reports its status, until the pod is gone."""

    def __init__(self, host: Host, pod: Object, sandbox: Sandbox, hosts: Path) -> None:
        self._host = host
        self._pod = pod
        self._container: Object = pod["spec"]["containers"][0]
        self._changed = threading.Event()
        self._gone = threading.Event()
        self._process: Process | None = None
        self._ending: Object | None = None  # how a test wants the container to end
        self._eviction: Object = {}
        self._last_state: Object = {}
        self._reported: Object = {}
        self._start_time = now()
        spec = pod["spec"]
        self._dns_name = hosts / (
            f"{spec.get('hostname')}.{spec.get('subdomain')}.{pod['metadata']['namespace']}.svc"
        )
        self.sandbox = sandbox
        self.restarts = 0
        self.running = False
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    def update(self, pod: Object) -> None:
        self._pod = pod
        self._changed.set()

    def discard(self) -> None:
        """Kills the container and removes its files, without telling the API server."""
        self._gone.set()
        self._changed.set()

    def join(self) -> None:
        self._thread.join()

    def log_file(self, previous: bool = False) -> Path:
        return self.sandbox.folder / f"{self.restarts - previous}.log"

    def log_files(self) -> list[Path]:
        """The log of each start of the container, oldest first."""
        return sorted(self.sandbox.folder.glob("*.log"), key=lambda file: int(file.stem))

    def signal(self, number: int) -> None:
        if self._process is not None:
            self._process.signal(number)

    def finish(self, exit_code: int = 0, log: bytes | str = b"") -> None:
        """Ends the container now, after adding to its log."""
        self._append(log)
        self._end({"exitCode": exit_code})

    def oom_kill(self) -> None:
        self._end({"exitCode": KILLED, "reason": "OOMKilled"})

    def evict(self) -> None:
        """A kubelet's eviction: the pod fails, and stays."""
        self._eviction = {"reason": "Evicted", "message": "The node was low on resource: memory."}
        self._end({"exitCode": KILLED})

    @property
    def _deleted(self) -> bool:
        return "deletionTimestamp" in self._pod["metadata"] or self._gone.is_set()

    def _end(self, how: Object) -> None:
        self._ending = how
        self._changed.set()

    def _live(self) -> None:
        try:
            self.sandbox.folder.mkdir(parents=True)
            self._run_containers()
            self._persist(lambda: self._host.release(self._pod))
            while not self._deleted:
                self._sleep(None)
            self._persist(self._confirm_deletion)
        except Exception:
            log.exception("the stand-in node failed on pod %s", self._pod["metadata"]["name"])
        finally:
            if self._process is not None:
                self._process.kill()
            shutil.rmtree(self.sandbox.folder, ignore_errors=True)

    def _run_containers(self) -> None:
        policy = self._pod["spec"]["restartPolicy"]
        delay = RETRY_SECONDS
        while self._start():
            started = time.monotonic()
            ended = self._follow()
            failed = ended["exitCode"] != 0
            restart = policy == "Always" or (policy == "OnFailure" and failed)
            if self._deleted or self._eviction or not restart:
                return self._report("Failed" if failed else "Succeeded", {"terminated": ended})
            self._last_state = {"terminated": ended}
            self._report("Running", {"waiting": {"reason": "CrashLoopBackOff"}})
            crashed_at_once = ended["exitCode"] != KILLED and time.monotonic() - started < 30
            delay = min(2 * delay, MAX_RESTART_DELAY_SECONDS) if crashed_at_once else RETRY_SECONDS
            self._gone.wait(delay)
            self.restarts += 1
        never_ran = {"exitCode": KILLED, "reason": "ContainerStatusUnknown"}
        return self._report("Failed", {"terminated": never_ran})

    def _start(self) -> bool:
        """Starts the container as soon as it can; False if the pod ends first."""
        while not (self._deleted or self._eviction):
            try:
                behaviour = self._host.admit(self._pod)
                if not isinstance(behaviour, Stuck):
                    self._launch(behaviour)
                    return True
            except ConfigError as error:
                behaviour = Stuck("CreateContainerConfigError", str(error))
            except ApiError as error:
                behaviour = Stuck("ContainerCreating", str(error))
            waiting = {"reason": behaviour.reason, "message": behaviour.message}
            self._report("Running" if self.restarts else "Pending", {"waiting": waiting})
            self._gone.wait(RETRY_SECONDS)
        return False

    def _launch(self, script: Script | None) -> None:
        self._process = None
        if script is None:
            self.sandbox.write_files()
            self._process = Process(
                self.sandbox.command(),
                self.log_file(),
                self._host.environment(self._pod, self.sandbox.folder) | self.sandbox.environment(),
                self.sandbox.home,
                on_exit=self._changed.set,
            )
            return
        if script.log is not None:
            self._append(script.log)
        if script.exit_code is not None:
            self._ending = {"exitCode": script.exit_code}

    def _follow(self) -> Object:
        """Reports the running container until it ends, and returns its terminated state."""
        started = now()
        self.running = True
        ready = False
        while not (self._ending or self._deleted or self._exit_code() is not None):
            ready = ready or self._probe_readiness()
            self._report("Running", {"running": {"startedAt": started}}, ready)
            self._sleep(None if ready else RETRY_SECONDS)
        ending, self._ending = self._ending, None
        if self._process is not None:
            if not ending:
                self._await_graceful_exit()
            self._process.kill()
            self._withdraw_dns_name()
        self.running = False
        code = self._exit_code()
        ending = ending or {"exitCode": 128 + signal.SIGTERM if code is None else code}
        reason = "Error" if ending["exitCode"] else "Completed"
        return {"reason": reason, "startedAt": started, "finishedAt": now(), **ending}

    def _exit_code(self) -> int | None:
        return None if self._process is None else self._process.exit_code

    def _probe_readiness(self) -> bool:
        if self._process is None:
            return True
        if not probes.passes(self._container, "readinessProbe", self.sandbox.folder):
            return False
        if "subdomain" in self._pod["spec"]:  # a headless Service publishes only ready pods
            self._dns_name.unlink(missing_ok=True)
            self._dns_name.symlink_to(self.sandbox.folder)
        return True

    def _withdraw_dns_name(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._dns_name.readlink() == self.sandbox.folder:  # a new pod may have the name
                self._dns_name.unlink()

    def _await_graceful_exit(self) -> None:
        self.signal(signal.SIGTERM)
        deadline = time.monotonic() + self._pod["metadata"].get("deletionGracePeriodSeconds", 0)
        while self._exit_code() is None and not self._gone.is_set() and time.monotonic() < deadline:
            self._sleep(RETRY_SECONDS)

    def _report(self, phase: str, state: Object, ready: bool = False) -> None:
        container = {
            "name": self._container["name"],
            "image": self._container["image"],
            "imageID": "",
            "ready": ready,
            "started": "running" in state,
            "restartCount": self.restarts,
            "state": state,
            "lastState": self._last_state,
        }
        status = {"phase": phase, "containerStatuses": [container], **self._eviction}
        if status == self._reported:
            return
        self._reported = status
        conditions = [
            {"type": kind, "status": str(value), "lastTransitionTime": now()}
            for kind, value in (("Initialized", True), ("ContainersReady", ready), ("Ready", ready))
        ]
        fixed = {"startTime": self._start_time, "hostIP": LOOPBACK, "podIP": LOOPBACK}
        metadata = self._pod["metadata"]
        self._persist(
            lambda: self._host.api.patch(
                "Pod",
                metadata["name"],
                {
                    "metadata": {"uid": metadata["uid"]},
                    "status": {**status, **fixed, "conditions": conditions},
                },
                metadata["namespace"],
                subresource="status",
                style=STRATEGIC,
            )
        )

    def _confirm_deletion(self) -> None:
        metadata = self._pod["metadata"]
        self._host.api.delete(
            "Pod",
            metadata["name"],
            metadata["namespace"],
            gracePeriodSeconds=0,
            preconditions={"uid": metadata["uid"]},
        )

    def _persist(self, request: Callable[[], object]) -> None:
        """Repeats a request while the API server is away and the pod is there."""
        while True:
            try:
                request()
                return
            except ApiError as error:
                if error.status != UNREACHABLE and error.status < HTTPStatus.TOO_MANY_REQUESTS:
                    log.debug("pod %s: %s", self._pod["metadata"]["name"], error)
                    return
            if self._gone.wait(RETRY_SECONDS):
                return

    def _append(self, text: bytes | str) -> None:
        with self.log_file().open("ab") as file:
            file.write(text.encode() if isinstance(text, str) else text)

    def _sleep(self, seconds: float | None) -> None:
        self._changed.wait(seconds)
        self._changed.clear()

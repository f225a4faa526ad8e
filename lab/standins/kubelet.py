"""One stand-in kubelet for all the lab's nodes: it runs each bound pod as local processes."""

import shlex
import threading
from pathlib import Path

from lab import programs
from lab.api import Object
from lab.control_plane import ControlPlane
from lab.standins.behaviours import Behaviour, Rule, Stuck, role
from lab.standins.compute_domains import ComputeDomainDriver
from lab.standins.controller import Cache
from lab.standins.log_server import serve_logs
from lab.standins.nvidia_runtime import NvidiaRuntime
from lab.standins.pod import Pod
from lab.standins.sandbox import Sandbox
from lab.waiting import wait_for

FAULT_ANNOTATION = "lab.commval.dev/fault"
WRONG_SUMS = "wrong-sums"


class Kubelet:
    def __init__(
        self, plane: ControlPlane, pods: Cache, driver: ComputeDomainDriver, folder: Path
    ) -> None:
        self.api = plane.api
        self.rules: list[Rule] = []
        """What pods do in place of their command. The newest rule with an answer wins."""
        self.api_url = plane.url
        """Where pods that start from now on find the API server."""
        self.nvidia = NvidiaRuntime(folder / "nvidia")
        self._plane = plane
        self._driver = driver
        self._folder = folder
        self._lock = threading.Lock()
        self._closed = False
        self._pods: dict[str, Pod] = {}
        self._by_name: dict[tuple[str, str], Pod] = {}
        self._write_programs()
        self._logs = serve_logs(
            lambda namespace, name: self._by_name.get((namespace, name)),
            plane.certificate,
            plane.key,
        )
        self.port = self._logs.server_port
        pods.listeners.append(self._on_change)

    def pod(self, name: str, namespace: str | None = None) -> Pod:
        """The node's side of a pod, to `evict`, `oom_kill`, `finish` or `signal` it."""
        key = (namespace or self.api.namespace, name)
        return wait_for(lambda: self._by_name.get(key), f"pod {name} to reach a node")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for pod in self._pods.values():
            pod.discard()
        for pod in self._pods.values():
            pod.join()
        self._logs.close()

    def admit(self, pod: Object) -> Behaviour | None:
        if obstacle := self._driver.prepare(pod):
            return Stuck("ContainerCreating", obstacle)
        return next(filter(None, (rule(pod) for rule in reversed(self.rules))), None)

    def environment(self, pod: Object, folder: Path) -> dict[str, str]:
        """The node's fault, and credentials in the one form that needs no mount namespace."""
        spec, namespace = pod["spec"], pod["metadata"]["namespace"]
        environment = self.nvidia.environment(pod)
        annotations = self.api.get("Node", spec["nodeName"])["metadata"].get("annotations", {})
        if role(pod) == "worker" and FAULT_ANNOTATION in annotations:
            environment = _fault_environment(annotations[FAULT_ANNOTATION])
        if any(volume["name"].startswith("kube-api-access") for volume in spec.get("volumes", [])):
            token = self.api.token(spec["serviceAccountName"], namespace)
            self._plane.write_kubeconfig(folder / "kubeconfig", token, namespace, self.api_url)
        # Set even without a token, so that no client falls back on the user's own cluster.
        return {**environment, "KUBECONFIG": str(folder / "kubeconfig")}

    def release(self, pod: Object) -> None:
        self._driver.unprepare(pod)

    def _on_change(self, item: Object, gone: bool) -> None:
        metadata = item["metadata"]
        uid, name = metadata["uid"], (metadata["namespace"], metadata["name"])
        with self._lock:
            if self._closed or "nodeName" not in item["spec"]:
                return
            if uid not in self._pods and not gone:
                folder = self._folder / "pods" / f"{metadata['name'][:63]}-{uid[:8]}"
                sandbox = Sandbox(self.api, item, folder, self._folder / "bin")
                pod = Pod(self, item, sandbox, self._folder / "hosts")
                self._pods[uid] = self._by_name[name] = pod
            elif not gone:
                self._pods[uid].update(item)
            elif uid in self._pods:
                pod = self._pods.pop(uid)
                pod.discard()
                if self._by_name.get(name) is pod:
                    del self._by_name[name]

    def _write_programs(self) -> None:
        for name in ("bin", "hosts", "pods"):
            (self._folder / name).mkdir()
        for name, arguments in (("sshd", []), ("ssh", [str(self._folder / "hosts")])):
            script = self._folder / "bin" / name
            command = shlex.join([*programs.command(name), *arguments])
            script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            script.chmod(0o755)


def _fault_environment(fault: str) -> dict[str, str]:
    if fault == WRONG_SUMS:
        return {"PYTHONPATH": str(Path(__file__).with_name("wrong_sums"))}
    return {"COMMVAL_INJECT": fault}

"""The lab: a real control plane and Prometheus, with stand-ins for what needs hardware."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Self

from lab import crds, tools
from lab.api import Object
from lab.api_proxy import ApiProxy
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.mpi_operator import MpiOperator
from lab.nodes import Nodes
from lab.processes import Ports
from lab.prometheus import Prometheus
from lab.release import Release
from lab.standins.behaviours import IDLE, JOB_NAME_LABEL, ROLE_LABEL, Behaviour, role
from lab.standins.compute_domains import ComputeDomainDriver
from lab.standins.controller import Cache
from lab.standins.kubelet import Kubelet
from lab.standins.mpi_jobs import MpiJobController
from lab.waiting import wait_for

NAMESPACE = "commval"
SYSTEM_NODE = "system"
MpiController = Literal["mpi-operator", "stand-in"]


class Lab:
    """Use it as a context manager. Any number can run side by side."""

    def __enter__(self) -> Self:
        tools.fetch()
        with ExitStack() as stack:
            self._start(stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start(self, stack: ExitStack) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="commval-lab-"))
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.ports = Ports()
        stack.callback(self.ports.close)
        self.plane = ControlPlane(self.folder, self.ports, NAMESPACE)
        stack.callback(self.plane.stop)
        self.api = self.plane.api
        self.namespace = NAMESPACE
        self.kubeconfig = self.plane.kubeconfig
        self.plane.start_storage()
        crds.install(self.api)
        self.plane.start_controllers()

        closed = threading.Event()
        stack.callback(closed.set)
        pods = Cache(self.api, "Pod", closed)
        self.compute_domains = ComputeDomainDriver(self.api, closed)
        self.kubelet = Kubelet(self.plane, pods, self.compute_domains, self.folder)
        stack.callback(self.kubelet.close)
        self._stand_in = MpiJobController(self.api, pods, closed)
        self._mpi_operator: MpiOperator | None = None
        stack.callback(self.serve_mpijobs_with, None)
        self.serve_mpijobs_with("stand-in")
        pods.start()

        self.proxy = ApiProxy(self.plane)
        stack.callback(self.proxy.close)
        self.prometheus = Prometheus(self.folder / "prometheus", self.ports.reserve())
        stack.callback(self.prometheus.stop)
        self.operator = Release(self.api, self.kubelet, self.helm, self.ports, self.folder)
        self.nodes = Nodes(self.api, self.compute_domains, self.kubelet.port)
        self.nodes.add(SYSTEM_NODE)
        self.add_namespace(NAMESPACE)

    def add_namespace(self, name: str, pod_security: str = "restricted") -> None:
        labels = {"pod-security.kubernetes.io/enforce": pod_security}
        metadata = {"name": name, "labels": labels}
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        wait_for(lambda: self.api.find("ServiceAccount", "default", name), f"namespace {name}")

    def serve_mpijobs_with(self, controller: MpiController | None) -> None:
        """Switches the MPIJob controller; with None there is none."""
        if controller != "mpi-operator" and self._mpi_operator is not None:
            self._mpi_operator.stop()
            self._mpi_operator = None
        if controller == "stand-in":
            self._stand_in.loop.resume()
        else:
            self._stand_in.loop.pause()
        if controller == "mpi-operator" and self._mpi_operator is None:
            self._mpi_operator = MpiOperator(self.plane, self.folder / "mpi-operator.log")

    def restart_api_server(self) -> None:
        self.plane.stop_api_server()
        self.plane.start_api_server()

    def script_launchers(self, script: Callable[[Object], Behaviour | None]) -> None:
        """Starts no ranks: workers idle, and each launcher pod does what `script` says."""

        def rule(pod: Object) -> Behaviour | None:
            if role(pod) == "launcher":
                return script(pod)
            return IDLE if role(pod) == "worker" else None

        self.kubelet.rules.append(rule)

    def worker_nodes(self, launcher: Object) -> list[str]:
        """The nodes of a launcher pod's workers, in the hostfile's order."""
        metadata = launcher["metadata"]
        labels = f"{JOB_NAME_LABEL}={metadata['labels'][JOB_NAME_LABEL]},{ROLE_LABEL}=worker"
        workers = self.api.list("Pod", metadata["namespace"], labels)
        workers.sort(key=lambda pod: int(pod["metadata"]["name"].rpartition("-")[2]))
        return [pod["spec"].get("nodeName", "") for pod in workers]

    def service_account_kubeconfig(self, name: str, namespace: str = NAMESPACE) -> Path:
        path = self.folder / f"kubeconfig-{namespace}-{name}"
        return self.plane.write_kubeconfig(path, self.api.token(name, namespace), namespace)

    def environment(self) -> dict[str, str]:
        """The caller's environment, aimed at this lab and at no other cluster."""
        search = [str(tools.BIN), str(Path(sys.executable).parent), os.environ.get("PATH", "")]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HELM_", "KUBE")) and not name.lower().endswith("_proxy")
        }
        return {
            **inherited,
            "PATH": os.pathsep.join(search),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "cache"),
            **{f"HELM_{k}_HOME": str(self.folder / "helm") for k in ("CACHE", "CONFIG", "DATA")},
        }

    def run(self, *command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs kubectl, helm, commval or any other command against the lab."""
        return subprocess.run(
            command,
            input=stdin,
            env=self.environment(),
            cwd=tools.REPOSITORY,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Its output. A failure raises LabError with its message."""
        return _output(self.run("kubectl", *arguments, stdin=stdin))

    def helm(self, *arguments: str | Path) -> str:
        return _output(self.run("helm", *arguments))


def _output(result: subprocess.CompletedProcess[str]) -> str:
    if result.returncode != 0:
        raise LabError(f"{' '.join(map(str, result.args))} failed: {result.stderr.strip()}")
    return result.stdout

"""A real control plane with a large fleet of Node objects, and the operator as a process.

Nothing runs on the nodes. The benchmark plays mpi-operator and the kubelets: it makes the pods,
sets their status, and serves each launcher's log with simulated evidence of 72 GPUs.
"""

import gzip
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import urllib3
import yaml

from commval.api.model import Profile
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import Plan
from commval.evidence.framing import frame, plan_from_environment, serialise
from lab import crds, tools
from lab.api import Object, now, owner_reference
from lab.control_plane import ControlPlane
from lab.processes import LOOPBACK, Ports
from lab.release import CHART
from lab.simulated_rack import DeadLinks, rack_evidence, rack_plan
from lab.standins.log_server import serve_logs
from lab.waiting import wait_for

TRAYS = 18
NAMESPACE = "commval"
FAULTY_RACK = "rack-0003"
RACKS_REBOOTING = 60
"""At once, in the rolling reboot."""
_START_SECONDS = 600
_USER, _SYSTEM = 11, 12
"""Fields of /proc/PID/stat, counted from after the name."""
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_T = TypeVar("_T")


def in_parallel(work: Callable[[_T], object], items: Iterable[_T]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, items))


def for_rack(text: str, rack: str) -> str:
    """The simulator gives every rack the same GPUs."""
    return text.replace('"GPU-', f'"GPU-{rack[-4:]}')


def plan_of(launcher: Object) -> Plan:
    variables = launcher["spec"]["containers"][0]["env"]
    return plan_from_environment({each["name"]: each.get("value", "") for each in variables})


@cache
def _evidence(profile: Profile, trays: int, faulty: bool) -> bytes:
    plan = rack_plan(ValidationSpec(profile=profile), nodes=trays)
    return serialise(rack_evidence(plan, *([DeadLinks(30)] if faulty else [])))


@dataclass(frozen=True)
class _Log:
    file: Path
    running: bool = False

    def log_file(self, previous: bool = False) -> Path:
        return self.file


class Rig:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        tools.fetch()
        self._folder, self._stack = folder, stack
        self._ports = Ports()
        self._earlier_peak_bytes = 0
        stack.callback(self._ports.close)
        self._plane = plane = ControlPlane(folder, self._ports, NAMESPACE)
        stack.callback(plane.stop)
        plane.start_storage()
        self.api = plane.api
        crds.install(self.api)
        plane.start_controllers()
        self._logs = serve_logs(lambda _, name: _Log(folder / name), plane.certificate, plane.key)
        stack.callback(self._logs.close)
        self.add_namespace(NAMESPACE)

    def add_namespace(self, name: str) -> None:
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        wait_for(lambda: self.api.find("ServiceAccount", "default", name), f"namespace {name}")

    def add_racks(self, count: int) -> None:
        trays = [(f"rack-{rack:04}", tray) for rack in range(count) for tray in range(TRAYS)]
        in_parallel(lambda place: self.api.create(self._node(*place)), trays)

    def start_operator(self) -> None:
        """With the chart's arguments, service account and roles."""
        self._metrics_port, self._health_port = self._ports.reserve(), self._ports.reserve()
        values = (
            f"operator.image=none,workloads.image=none,operator.bindAddress={LOOPBACK},"
            f"operator.metricsPort={self._metrics_port},operator.healthPort={self._health_port},"
            f"nodeActions.enabled=true,nodeActions.maxHeldNodes={RACKS_REBOOTING * TRAYS},"
            "defaults.rackLabel=rack,passive.enabled=true,passive.runtimeClassName="
        )
        helm = [str(tools.BIN / "helm"), "template", "commval", str(CHART), "--no-hooks"]
        environment = {"KUBECONFIG": str(self._folder / "operator-kubeconfig")}
        rendered = subprocess.check_output(
            [*helm, "-n", NAMESPACE, "--set", values], env=environment
        )
        for item in filter(None, yaml.safe_load_all(rendered)):
            if item["kind"] == "Deployment":
                arguments = item["spec"]["template"]["spec"]["containers"][0]["args"]
            else:
                self.api.apply(item)
        token = self.api.token("commval")
        self._plane.write_kubeconfig(Path(environment["KUBECONFIG"]), token, NAMESPACE)
        log = self._stack.enter_context((self._folder / "operator.log").open("w"))
        command = [sys.executable, "-m", "commval_operator", *arguments]
        self._spawn = partial(subprocess.Popen, command, env=environment, stderr=log)
        self._run_operator()

    def restart_operator(self) -> None:
        self._earlier_peak_bytes = self.operator_peak_bytes()
        self._operator.kill()
        self._operator.wait()
        self._run_operator()

    @contextmanager
    def operator_paused(self) -> Iterator[None]:
        self._operator.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._operator.send_signal(signal.SIGCONT)

    def _run_operator(self) -> None:
        self._operator = self._spawn()
        self._stack.callback(self._operator.wait)
        self._stack.callback(self._operator.kill)
        ready = f"http://{LOOPBACK}:{self._health_port}/readyz"
        wait_for(lambda: _answers(ready), "the operator", _START_SECONDS)

    def scrape(self) -> tuple[str, float]:
        """The metrics, asked for as Prometheus does, and the seconds to their last byte.

        Unpacking is left out: it is this client's work, and grows faster than the text does.
        """
        began = time.monotonic()
        url = f"http://{LOOPBACK}:{self._metrics_port}/metrics"
        headers = {"Accept-Encoding": "gzip"}
        reply = urllib3.request("GET", url, headers=headers, timeout=120, decode_content=False)
        seconds = time.monotonic() - began
        if reply.status != 200:
            raise SystemExit(f"the operator answered a scrape with {reply.status}")
        return gzip.decompress(reply.data).decode(), seconds

    def commval(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs the command as the cluster's admin."""
        command = [str(Path(sys.executable).with_name("commval")), *arguments]
        environment = {"KUBECONFIG": str(self._plane.kubeconfig)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def operator_peak_bytes(self) -> int:
        status = Path(f"/proc/{self._operator.pid}/status").read_text()
        return max(self._earlier_peak_bytes, int(status.split("VmHWM:")[1].split()[0]) * 1024)

    def operator_cpu_seconds(self) -> float:
        stat = Path(f"/proc/{self._operator.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(stat[_USER]) + int(stat[_SYSTEM])) / _TICKS_A_SECOND

    def reboot(self, node: str) -> None:
        status = {"nodeInfo": {"bootID": str(uuid4())}}
        self.api.patch("Node", node, {"status": status}, subresource="status")

    def start_pods(self, job: Object, *, workers: bool = True, mended: bool = False) -> None:
        name, replicas = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"]
        plan = plan_of(replicas["Launcher"]["template"])
        evidence = _evidence(
            plan.profile, len(plan.nodes), plan.group == FAULTY_RACK and not mended
        )
        for place, node in enumerate(plan.nodes):
            evidence = evidence.replace(f'"tray-{place:02}"'.encode(), f'"{node}"'.encode())
        self.write_log(f"{name}-launcher", for_rack(evidence.decode(), plan.group).encode())
        for index, node in enumerate(plan.nodes if workers else ()):
            self._start_pod(job, "Worker", f"{name}-worker-{index}", node)
        self._start_pod(job, "Launcher", f"{name}-launcher", plan.nodes[0])

    def write_log(self, launcher: str, evidence: bytes) -> None:
        (self._folder / launcher).write_bytes(frame(0, evidence))

    def end_launcher(self, job_name: str) -> None:
        self.end_pod(f"{job_name}-launcher", "launcher")

    def end_pod(self, name: str, container: str) -> None:
        ended = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now()}}
        self._set_pod_status(name, container, "Succeeded", ended)

    def _start_pod(self, job: Object, role: str, name: str, node: str) -> None:
        template = job["spec"]["mpiReplicaSpecs"][role]["template"]
        # With no kubelet to confirm a deletion, and no driver to serve a claim.
        spec = template["spec"] | {"terminationGracePeriodSeconds": 0, "resourceClaims": None}
        spec["containers"][0]["resources"].pop("claims", None)
        owner = owner_reference(job, job["apiVersion"], "MPIJob")
        metadata = template["metadata"] | {"name": name, "ownerReferences": [owner]}
        spec |= {"nodeName": node, "restartPolicy": "Never"}
        self.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self._set_pod_status(name, role.lower(), "Running", {"running": {"startedAt": now()}})

    def _set_pod_status(self, name: str, container: str, phase: str, state: Object) -> None:
        conditions = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")]
        entry = {"name": container, "state": state, "image": "none", "restartCount": 0}
        status = {"phase": phase, "conditions": conditions, "containerStatuses": [entry]}
        self.api.patch("Pod", name, {"status": status}, subresource="status")

    def _node(self, rack: str, tray: int) -> Object:
        """About as large as a real one, with its feature labels and its list of images."""
        name = f"{rack}-tray-{tray:02}"
        labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(60)} | {
            "kubernetes.io/hostname": name,
            "nvidia.com/gpu.clique": f"{rack}.1",
            "nvidia.com/cuda.driver-version.full": "580.95.05",
            "nvidia.com/gpu.count": "4",
            "nvidia.com/gpu.product": "NVIDIA-GB200",
            "rack": rack,
        }
        resources = {"cpu": "144", "memory": "960Gi", "pods": "110", "nvidia.com/gpu": "4"}
        validated = {
            "type": "CommvalValidated",
            "status": "True",
            "reason": "Passed",
            "message": f"The node has passed. See: commval status {name} -n {NAMESPACE}",
        }
        images = [{"names": [f"images/app-{n}@sha256:{n:064x}"], "sizeBytes": n} for n in range(20)]
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}, validated],
                "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}},
                "images": images,
                "nodeInfo": {"bootID": str(uuid4()), "systemUUID": str(uuid4())},
            },
        }


def _answers(url: str) -> bool:
    try:
        return urllib3.request("GET", url, retries=False, timeout=10).status == 200
    except urllib3.exceptions.HTTPError:
        return False

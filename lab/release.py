"""commval's Helm release in the lab: the operator under test is the chart's Deployment."""

import json
import signal
from collections.abc import Callable
from pathlib import Path

import urllib3

from lab import tools
from lab.api import Api, Object, condition
from lab.errors import LabError
from lab.processes import LOOPBACK, Ports
from lab.standins import probes
from lab.standins.kubelet import Kubelet
from lab.standins.pod import Pod
from lab.waiting import wait_for

CHART = tools.REPOSITORY / "charts" / "commval"
NAME = "commval"
POD_LABELS = "app.kubernetes.io/name=commval"


class Release:
    def __init__(
        self, api: Api, kubelet: Kubelet, helm: Callable[..., str], ports: Ports, folder: Path
    ) -> None:
        self._api = api
        self._kubelet = kubelet
        self._helm = helm
        self._folder = folder
        self._installed: Object | None = None
        metrics_port = ports.reserve()
        self.metrics_address = f"{LOOPBACK}:{metrics_port}"
        self.values: Object = {
            "operator": {
                "image": "commval-operator:lab",  # the lab's nodes pull nothing
                "bindAddress": LOOPBACK,
                "metricsPort": metrics_port,
                "healthPort": ports.reserve(),
            },
            "workloads": {"image": "commval-workloads:lab"},
        }
        """What the chart needs to run in the lab."""

    def install(self, values: Object | None = None) -> None:
        """Installs or upgrades with these further values, unless it is so already, and waits."""
        values = values or {}
        if values != self._installed or not self._api.find("Deployment", NAME):
            files = []
            for name, content in (("lab", self.values), ("given", values)):
                files.append(file := self._folder / f"values-{name}.json")
                file.write_text(json.dumps(content))
            verb = "upgrade" if self._api.find("Deployment", NAME) else "install"
            self._helm(verb, NAME, CHART, *(f"--values={file}" for file in files))
            self._installed = json.loads(json.dumps(values))
        self.start()

    def uninstall(self) -> None:
        self._installed = None
        self._helm("uninstall", NAME)
        wait_for(lambda: not self._pods(), "the operator's pod to go")

    def start(self) -> None:
        """Scales the Deployment to one, and waits until the operator is ready."""
        self._scale(1)
        try:
            wait_for(self._ready, "the operator to be ready", timeout=180, interval=0.2)
        except LabError as error:
            raise LabError(f"{error}; its log ends:\n{self.log()[-4000:]}") from None

    def stop(self) -> None:
        """Scales the Deployment to zero, which sends SIGTERM, and waits until the pod is gone."""
        self._scale(0)
        wait_for(lambda: not self._pods(), "the operator's pod to go")

    def kill(self) -> None:
        """SIGKILL. Its node starts it again at once; `start` waits for that."""
        pod = self.pod()
        restarts = pod.restarts
        pod.signal(signal.SIGKILL)
        wait_for(
            lambda: not pod.running or pod.restarts > restarts, "the operator to die", 60, 0.01
        )

    def pod(self) -> Pod:
        return self._kubelet.pod(wait_for(self._pods, "the operator's pod")[0]["metadata"]["name"])

    def log(self) -> str:
        """What the operator's pod has logged, over all its restarts."""
        files = self.pod().log_files() if self._pods() else []
        return "".join(file.read_text(errors="replace") for file in files)

    def metrics(self) -> str:
        url = f"http://{self.metrics_address}/metrics"
        return urllib3.request("GET", url, timeout=60).data.decode()

    def passes(self, probe: str) -> bool:
        """Whether the chart's `livenessProbe` or `readinessProbe` succeeds now."""
        container = self._api.get("Deployment", NAME)["spec"]["template"]["spec"]["containers"][0]
        return probes.passes(container, probe, self._folder)

    def _pods(self) -> list[Object]:
        pods = self._api.list("Pod", labels=POD_LABELS)
        return [pod for pod in pods if "pod-template-hash" in pod["metadata"]["labels"]]

    def _scale(self, replicas: int) -> None:
        self._api.patch("Deployment", NAME, {"spec": {"replicas": replicas}}, subresource="scale")

    def _ready(self) -> bool:
        deployment = self._api.get("Deployment", NAME)
        status, pods = deployment["status"], self._pods()
        return (
            status.get("observedGeneration") == deployment["metadata"]["generation"]
            and status.get("updatedReplicas") == status.get("replicas") == len(pods) == 1
            and "deletionTimestamp" not in pods[0]["metadata"]
            and condition(pods[0], "Ready") is not None
            and self.passes("readinessProbe")
        )

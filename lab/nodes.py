"""The lab's pretend nodes, labelled as NVIDIA's feature discovery labels real ones."""

import uuid
from collections.abc import Mapping, Sequence

from lab.api import Api, Object, now
from lab.processes import LOOPBACK
from lab.standins.compute_domains import ComputeDomainDriver
from lab.standins.kubelet import FAULT_ANNOTATION

CLIQUE_LABEL = "nvidia.com/gpu.clique"
PRODUCT_LABEL = "nvidia.com/gpu.product"
RACK_LABEL = "lab.commval.dev/rack"
GPU = "nvidia.com/gpu"
LAB_PRODUCT = "Lab-CPU"
NOT_READY_TAINT = "node.kubernetes.io/not-ready"


def clique_of(rack: str) -> str:
    """The clique label of a rack's nodes."""
    return f"{uuid.uuid5(uuid.NAMESPACE_DNS, rack)}.1"


class Nodes:
    def __init__(self, api: Api, driver: ComputeDomainDriver, kubelet_port: int) -> None:
        self._api = api
        self._driver = driver
        self._kubelet_port = kubelet_port

    def add_rack(
        self, rack: str, nodes: int = 2, gpus: int = 2, product: str = LAB_PRODUCT
    ) -> list[str]:
        """Adds the nodes `<rack>-tray-1`... as one clique, and returns their names."""
        names = [f"{rack}-tray-{number}" for number in range(1, nodes + 1)]
        for name in names:
            self.add(name, gpus, {CLIQUE_LABEL: clique_of(rack), RACK_LABEL: rack}, product)
        return names

    def add(
        self,
        name: str,
        gpus: int = 0,
        labels: Mapping[str, str] | None = None,
        product: str = LAB_PRODUCT,
        taints: Sequence[Object] = (),
    ) -> None:
        """Adds one node. With GPUs, it has the usual GPU taint and a ComputeDomain channel."""
        resources = {"cpu": "144", "memory": "960Gi", "ephemeral-storage": "1Ti", "pods": "1000"}
        all_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        all_taints = list(taints)
        if gpus:
            resources[GPU] = str(gpus)
            all_labels |= {
                PRODUCT_LABEL: product,
                "nvidia.com/gpu.count": str(gpus),
                "nvidia.com/gpu.present": "true",
            }
            all_taints.append({"key": GPU, "value": "present", "effect": "NoSchedule"})
        node = self._api.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": {**all_labels, **(labels or {})}},
                "spec": {"taints": all_taints},
                "status": {
                    "capacity": resources,
                    "allocatable": resources,
                    "conditions": [_ready_condition(True)],
                    "nodeInfo": {"bootID": str(uuid.uuid4()), "systemUUID": _system_uuid(name)},
                    "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
                    "daemonEndpoints": {"kubeletEndpoint": {"Port": self._kubelet_port}},
                },
            }
        )
        if gpus:
            self._driver.offer_channel(node)

    def remove(self, name: str) -> None:
        """Deletes the node, and its pods at once; the pod collector would take a minute."""
        node = self._api.get("Node", name)
        self._api.delete("Node", name)
        self._api.delete("ResourceSlice", node["metadata"]["uid"])
        for pod in self._api.list("Pod", ""):
            if pod["spec"].get("nodeName") == name:
                metadata = pod["metadata"]
                self._api.delete(
                    "Pod", metadata["name"], metadata["namespace"], gracePeriodSeconds=0
                )

    def set_fault(self, name: str, fault: str | None) -> None:
        """Gives every worker that starts on this node a fault: a drill, or `wrong-sums`."""
        self._api.patch("Node", name, {"metadata": {"annotations": {FAULT_ANNOTATION: fault}}})

    def set_label(self, name: str, key: str, value: str | None) -> None:
        self._api.patch("Node", name, {"metadata": {"labels": {key: value}}})

    def set_gpus(self, name: str, gpus: int) -> None:
        """Changes how many GPUs the node offers, as when one falls off the bus."""
        self._set_status(name, {"allocatable": {GPU: str(gpus)}})

    def reboot(self, name: str) -> None:
        """What is left of a reboot once the kubelet is back."""
        self._set_status(name, {"nodeInfo": {"bootID": str(uuid.uuid4())}})

    def set_ready(self, name: str, ready: bool) -> None:
        node = self._set_status(name, {"conditions": [_ready_condition(ready)]})
        taints = [t for t in node["spec"].get("taints", []) if t["key"] != NOT_READY_TAINT]
        if not ready:
            taints.append({"key": NOT_READY_TAINT, "effect": "NoSchedule"})
        self._api.patch("Node", name, {"spec": {"taints": taints}})

    def _set_status(self, name: str, status: Object) -> Object:
        return self._api.patch("Node", name, {"status": status}, subresource="status")


def _system_uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


def _ready_condition(ready: bool) -> Object:
    return {
        "type": "Ready",
        "status": str(ready),
        "reason": "KubeletReady" if ready else "KubeletNotReady",
        "lastTransitionTime": now(),
    }

"""A cluster of real nodes that run the images, CoreDNS and mpi-operator."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lab import crds, tools
from lab.api import condition
from lab.cluster import NAMESPACE, Lab
from lab.control_plane import ControlPlane
from lab.mpi_operator import MpiOperator
from lab.nodes import CLIQUE_LABEL, GPU, LAB_PRODUCT, PRODUCT_LABEL, clique_of
from lab.processes import LOOPBACK, Ports, Process
from lab.systems import CACHE, network
from lab.systems.kubelet import BRIDGE, GATEWAY, start_node

_NODES = ("tray-1", "tray-2")
_GPUS = 2
_DNS = CACHE / "coredns"
_COREFILE = """
cluster.local {{
  bind {address}
  errors
  kubernetes {{
    kubeconfig {kubeconfig} commval-lab
  }}
}}
"""


def fetch_dns() -> None:
    tools.install_conda_packages(["coredns=1.8.4"], _DNS)


class RealCluster(Lab):
    """It has the lab's `api` and commands, and none of the lab's means to break things."""

    def _start(self, stack: ExitStack) -> None:
        # Beside the images, so that their files can be linked.
        self.folder = Path(tempfile.mkdtemp(prefix="cluster-", dir=CACHE))
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.ports = Ports()
        stack.callback(self.ports.close)
        self.plane = ControlPlane(self.folder, self.ports, NAMESPACE)
        stack.callback(self.plane.stop)
        self.api, self.namespace, self.kubeconfig = self.plane.api, NAMESPACE, self.plane.kubeconfig
        self.plane.start_storage()
        crds.install(self.api)
        # A real kubelet would need NVIDIA's plugin for a channel. On cpu none is needed.
        self.api.delete(crds.KIND, "computedomains.resource.nvidia.com")
        self.plane.start_controllers("endpoint", "endpointslice")
        stack.callback(MpiOperator(self.plane, self.folder / "mpi-operator.log").stop)
        stack.enter_context(network.bridge(BRIDGE, f"{GATEWAY}/16"))
        self._start_services(stack)
        self._start_nodes(stack)
        self.add_namespace(NAMESPACE)

    def _start_services(self, stack: ExitStack) -> None:
        corefile = self.folder / "Corefile"
        corefile.write_text(_COREFILE.format(address=GATEWAY, kubeconfig=self.kubeconfig))
        dns = [str(_DNS / "bin" / "coredns"), f"-conf={corefile}"]
        stack.callback(Process(dns, self.folder / "coredns.log").kill)
        # All that is needed of kube-proxy.
        ends = f"TCP-LISTEN:443,bind={GATEWAY},fork,reuseaddr", f"TCP:{LOOPBACK}:{self.plane.port}"
        stack.callback(Process(["socat", *ends], self.folder / "socat.log").kill)

    def _start_nodes(self, stack: ExitStack) -> None:
        labels = {CLIQUE_LABEL: clique_of("rack"), PRODUCT_LABEL: LAB_PRODUCT}
        for number, name in enumerate(_NODES, start=1):
            node = start_node(name, number, labels, self.kubeconfig, self.folder / name)
            stack.callback(node.kill)
            node.wait_until(lambda name=name: self._is_ready(name), name)  # type: ignore[misc]
            gpus = {"capacity": {GPU: str(_GPUS)}, "allocatable": {GPU: str(_GPUS)}}
            self.api.patch("Node", name, {"status": gpus}, subresource="status")

    def _is_ready(self, name: str) -> bool:
        return bool(condition(self.api.find("Node", name) or {}, "Ready"))

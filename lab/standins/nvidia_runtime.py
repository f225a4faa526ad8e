"""Stands in for NVIDIA's container runtime: a pod that asks for all GPUs gets its node's NVML."""

from collections.abc import Sequence
from pathlib import Path

from lab.api import Object
from lab.rack import nvml

RUNTIME_CLASS: Object = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"},
    "handler": "nvidia",
}
_ALL_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}


class NvidiaRuntime:
    def __init__(self, folder: Path) -> None:
        self._folder, self._library = folder, folder / "lib"

    def fit(self, node: str, gpus: Sequence[nvml.Readings]) -> None:
        """Sets what the node's GPUs read, from now on."""
        if not self._library.exists():
            nvml.build(self._library)
        nvml.write(self._folder / f"{node}.nvml", gpus)

    def environment(self, pod: Object) -> dict[str, str]:
        spec = pod["spec"]
        asks = _ALL_GPUS in spec["containers"][0].get("env", [])
        is_ours = spec.get("runtimeClassName") == RUNTIME_CLASS["handler"]
        return self.on_node(spec["nodeName"]) if asks and is_ours else {}

    def on_node(self, node: str) -> dict[str, str]:
        """The variables with which a process reads this node's GPUs."""
        return {
            "LD_LIBRARY_PATH": str(self._library),
            "PYTHONPATH": str(Path(__file__).with_name("uptime")),
            nvml.VARIABLE: str(self._folder / f"{node}.nvml"),
        }

"""Stands in for GPU Operator's upgrade controller, with its default policy.

It waits for no job and drains nothing. It deletes a node's GPU pods, unless one has an emptyDir:
then the node stays cordoned as `upgrade-failed`, and keeps its slot.
"""

from collections import deque
from dataclasses import dataclass
from random import Random

from benchmarks import rollout_stage as sim
from benchmarks.rollout_stage import Stage
from lab.api import Object

_RECONCILE = 1 / 30
"""Minutes in a state that has nothing to wait for."""
_VALIDATOR_SHARE = 0.15


@dataclass(frozen=True)
class _Upgrade:
    node: str
    minutes: float
    label_lag: float
    """How long after the uncordon the driver label changes; 0 if it does so before."""
    breaks: bool


class UpgradeController:
    def __init__(self, stage: Stage, nodes: list[str], seed: int) -> None:
        self._stage = stage
        self.moved_at = sim.clock()
        """When a node last changed its state."""
        random = Random(seed)
        self._due = deque(
            _Upgrade(
                node,
                random.uniform(*sim.UPGRADE),
                random.choice([0, random.uniform(*sim.LABEL_LAG)]),
                breaks=place == len(nodes) // 3,
            )
            for place, node in enumerate(random.sample(nodes, len(nodes)))
        )
        for node in nodes:
            self._patch(node, labels={sim.STATE_LABEL: sim.DONE, sim.DRIVER_LABEL: sim.OLD_DRIVER})
            self._patch(node, annotations={sim.LOADED_DRIVER: sim.OLD_DRIVER})

    def start(self, slots: int) -> None:
        for upgrade in self._due:
            self._patch(upgrade.node, labels={sim.STATE_LABEL: sim.REQUIRED})
        for _ in range(slots):
            self._stage.spawn(self._fill_slot)

    def _fill_slot(self) -> None:
        while True:
            try:
                upgrade = self._due.popleft()
            except IndexError:
                return
            if not self._vacate(upgrade.node):
                self._enter(upgrade.node, sim.FAILED)
                return
            self._reload(upgrade)

    def _vacate(self, node: str) -> bool:
        """Cordons the node and deletes its GPU pods, if all of them may be deleted."""
        self._enter(node, "cordon-required")
        self._cordon(node, True)
        self._enter(node, "wait-for-jobs-required")
        self._enter(node, "pod-deletion-required")
        while pods := self._gpu_pods(node):
            if any("emptyDir" in each for pod in pods for each in pod["spec"].get("volumes", [])):
                return False
            for pod in pods:
                if "deletionTimestamp" not in pod["metadata"]:
                    self._stage.delete(pod, "upgrade")
            self._stage.tick()
        return True

    def _reload(self, upgrade: _Upgrade) -> None:
        node = upgrade.node
        self._enter(node, "pod-restart-required", upgrade.minutes * (1 - _VALIDATOR_SHARE))
        truth = {sim.LOADED_DRIVER: sim.NEW_DRIVER, sim.BROKEN: "true" if upgrade.breaks else None}
        self._patch(node, annotations=truth)
        if not upgrade.label_lag:
            self._relabel(upgrade)
        self._enter(node, "validation-required", upgrade.minutes * _VALIDATOR_SHARE)
        self._enter(node, "uncordon-required")
        self._cordon(node, False)
        if upgrade.label_lag:
            self._stage.spawn(lambda: self._relabel(upgrade))
        self._enter(node, sim.DONE)

    def _relabel(self, upgrade: _Upgrade) -> None:
        """Plays GPU feature discovery, for which the upgrade does not wait."""
        self._stage.sleep(upgrade.label_lag)
        self._patch(upgrade.node, labels={sim.DRIVER_LABEL: sim.NEW_DRIVER})

    def _gpu_pods(self, node: str) -> list[Object]:
        here = (pod for pod in self._stage.pods.objects() if pod["spec"].get("nodeName") == node)
        return [pod for pod in here if sim.is_live(pod) and sim.wants_gpus(pod)]

    def _enter(self, node: str, state: str, minutes: float = _RECONCILE) -> None:
        self._patch(node, labels={sim.STATE_LABEL: state})
        self.moved_at = sim.clock()
        self._stage.sleep(minutes)

    def _cordon(self, node: str, cordoned: bool) -> None:
        self._stage.api.patch("Node", node, {"spec": {"unschedulable": cordoned}})

    def _patch(self, node: str, **metadata: Object) -> None:
        self._stage.api.patch("Node", node, {"metadata": metadata})

"""Stands in for the kubelets: a bound pod starts and stops in simulated time, and runs nothing.

A launcher's log is simulated evidence of its trays as they really are, whatever their labels say.
"""

import threading
import zlib

from benchmarks import rollout_stage as sim
from benchmarks.fleet_rig import Rig, plan_of
from benchmarks.rollout_stage import Stage
from commval.evidence.framing import serialise
from lab.api import Object
from lab.simulated_rack import DeadLinks, rack_evidence
from lab.standins.behaviours import role
from lab.standins.compute_domains import ComputeDomainDriver


class Kubelets:
    def __init__(self, stage: Stage, rig: Rig, domains: ComputeDomainDriver) -> None:
        self._stage, self._rig, self._domains = stage, rig, domains
        self._ended: dict[str, threading.Event] = {}
        stage.pods.listeners.append(self._on_change)

    def _on_change(self, pod: Object, gone: bool) -> None:
        if "nodeName" not in pod["spec"]:
            return
        metadata, uid = pod["metadata"], pod["metadata"]["uid"]
        if uid not in self._ended:
            self._ended[uid] = threading.Event()
            self._stage.spawn(lambda: self._run(pod, self._ended[uid]))
        if not sim.is_live(pod) and metadata.get("deletionGracePeriodSeconds"):
            self._stage.spawn(lambda: self._remove(pod))
        elif gone or "deletionTimestamp" in metadata or not sim.is_live(pod):
            self._ended[uid].set()

    def _run(self, pod: Object, ended: threading.Event) -> None:
        """Takes a pod from its binding to its last phase."""
        stage = self._stage
        while not ended.wait(sim.seconds(sim.POD_START)):
            if not self._domains.prepare(pod):
                stage.set_phase(pod, "Running")
                break
        if role(pod) == "launcher":
            ends_at = sim.clock() + sim.RUN
            evidence = self._evidence(pod)
            if not ended.wait(sim.seconds(ends_at - sim.clock())):
                self._rig.write_log(pod["metadata"]["name"], evidence)
                stage.set_phase(pod, "Succeeded")
                return
        ended.wait()
        stage.sleep(sim.POD_STOP)
        self._domains.unprepare(pod)
        if (latest := stage.pods.get(pod["metadata"]["uid"])) and sim.is_live(latest):
            stage.set_phase(pod, "Failed")

    def _remove(self, pod: Object) -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self._stage.api.delete("Pod", name, namespace, gracePeriodSeconds=0)

    def _evidence(self, launcher: Object) -> bytes:
        plan = plan_of(launcher)
        nodes = {node["metadata"]["name"]: node for node in self._stage.nodes.objects()}
        faults = [
            DeadLinks(place * plan.ranks_per_node)
            for place, name in enumerate(plan.nodes)
            if sim.annotation(nodes[name], sim.BROKEN)
        ]
        evidence = rack_evidence(plan, *faults, seed=zlib.crc32(" ".join(plan.nodes).encode()))
        for rank in evidence.ranks:
            rank.versions["driver"] = sim.annotation(nodes[rank.node], sim.LOADED_DRIVER)
            if rank.gpu:  # The simulator numbers trays by their place in the run.
                rank.gpu.tray_index = int(rank.node[-2:])
                rank.gpu.slot = rank.gpu.tray_index + 1
        return serialise(evidence)

"""Pretend GB200 racks whose launchers print simulated evidence, so that no rank is started."""

from commval.evidence.framing import encode_evidence, plan_from_environment
from lab.api import condition
from lab.nodes import RACK_LABEL
from lab.simulated_rack import Noise, rack_evidence
from lab.standins.behaviours import IDLE, ROLE_LABEL, Script
from lab.standins.sandbox import Sandbox
from lab.waiting import wait_for

WORKLOADS = [
    {"type": "mnnvl-bandwidth"},
    {
        "type": "allreduce",
        "sizes": ["1Gi"],
        "thresholds": [{"size": "1Gi", "minBusBandwidthGBps": 400}],
    },
]


class Racks:
    def __init__(self, lab, *names, nodes=2):
        self.lab = lab
        self.faults = {}
        self.speeds = {}
        self.silent = set()
        """Racks whose launcher ends without evidence."""
        self.held = set()
        """Racks whose launcher runs until `release`."""
        self.trays = {name: lab.nodes.add_rack(name, nodes, gpus=4) for name in names}
        lab.script_launchers(self._launch)

    def start(self, name, *racks, **spec):
        target = {"rackLabel": RACK_LABEL, "groups": [{"name": rack} for rack in racks]}
        self.lab.api.create(
            {
                "apiVersion": "commval.dev/v1alpha1",
                "kind": "CommValidation",
                "metadata": {"name": name},
                "spec": {"profile": "quick", "workloads": WORKLOADS, "target": target, **spec},
            }
        )

    def validate(self, name, *racks, **spec):
        """Runs a validation, in place of any of that name, and returns its phase."""
        self.delete(name)
        self.start(name, *racks, **spec)
        return self.phase(name)

    def phase(self, name):
        wait_for(lambda: condition(self.get(name), "Complete"), f"{name} to end")
        return self.get(name)["status"]["phase"]

    def get(self, name):
        return self.lab.api.get("CommValidation", name)

    def delete(self, name):
        self.lab.api.delete("CommValidation", name)
        wait_for(lambda: not self.lab.api.find("CommValidation", name), f"{name} to go")

    def launcher(self, rack):
        def running():
            labels = f"{ROLE_LABEL}=launcher,commval.dev/group={rack}"
            pods = self.lab.api.list("Pod", labels=labels)
            return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

        return wait_for(running, f"the launcher of {rack}")

    def release(self, rack):
        pod = self.launcher(rack)
        self.lab.kubelet.pod(pod["metadata"]["name"]).finish(0, self._log(self._plan(pod)))

    def _plan(self, pod):
        sandbox = Sandbox(self.lab.api, pod, self.lab.folder, self.lab.folder)
        return plan_from_environment(sandbox.environment())

    def _log(self, plan):
        faults, speed = self.faults.get(plan.group, []), self.speeds.get(plan.group, 1)
        return encode_evidence(rack_evidence(plan, *faults, speed=speed, noise=Noise(0, 0, 0)))

    def _launch(self, pod):
        plan = self._plan(pod)
        if plan.group in self.held:
            return IDLE
        return Script(b"" if plan.group in self.silent else self._log(plan))

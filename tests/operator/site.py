"""Racks, the real operator and the real commands, around an API server in memory.

The operator's passes run on the test's thread, by a clock that the test moves. Runs end when the
test says so, with simulated evidence of the GPUs that are fitted at that moment.
"""

import itertools
import json
from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command
from typer.testing import CliRunner

from commval.errors import InputError
from commval.evidence.framing import encode_evidence
from commval.evidence.model import WorkloadEvidence
from commval.importers.commands import Printed, read_command
from commval_cli import build_app
from commval_operator.controller.loop import Controller
from commval_operator.kube.client import Client
from commval_operator.kube.parsing import parse_node
from commval_operator.metrics.collector import OperatorCollector
from commval_operator.model import names
from commval_operator.policy.reconcile import reconcile
from commval_operator.settings import Settings
from tests.operator.builders import NOW
from tests.operator.memory_api import MemoryApi, MemoryClient
from tests.operator.stage import evidence_of, plan_of

SETTINGS = Settings(("ns",), "image", node_actions=True)
PAIRS = {"type": "mnnvl-bandwidth"}
QUICK = {"profile": "quick", "workloads": [PAIRS]}
KINDS = {
    "CommValidation": "commvalidations",
    "CommValidationSchedule": "commvalidationschedules",
    "CommValidationGate": "commvalidationgates",
}
CONDITIONS = {
    "fit": ("True", "Passed"),
    "failed": ("False", "Failed"),
    "held": ("False", "Held"),
    "stale": ("Unknown", "Stale"),
    "never-tested": ("Unknown", "NeverTested"),
}
_APP = build_app()
_COMMAND = get_command(_APP)
"""The runner would build this anew for every call."""


class Site:
    def __init__(self, trays=("a-1", "a-2", "a-3"), gpus=4, product="NVIDIA-GB200", **settings):
        """A tray's rack is its name up to the last dash."""
        self.now, self.settings = NOW, replace(SETTINGS, **settings)
        self.api, self._ids = MemoryApi(lambda: self.now), itertools.count()
        self.product, self.gpus_each = product, gpus
        self.gpus = {}
        """By node, the UUIDs of the GPUs that are fitted."""
        self.faults = {}
        """By a GPU's UUID, a function from its rank to a fault of the simulator."""
        self.speed, self.prints = 1, lambda node, plan: ""
        self.edit_evidence = lambda evidence: None
        self.person, self.operator = MemoryClient(self.api), None
        self.api.watchers.append(self._watch)
        for name in trays:
            self.register(name)
        self.wait(2)
        self.start_operator()

    # Nodes.

    def register(self, name, machine=None, rack=None):
        """Makes a new Node object. `machine` is the name that its machine has had so far."""
        old = self.api.get("nodes", machine or name)
        gpus = [f"GPU-{next(self._ids)}" for _ in range(self.gpus_each)]
        self.gpus[name] = self.gpus.pop(machine or name, gpus)
        info = {"systemUUID": f"system-{next(self._ids)}", "bootID": f"boot-{next(self._ids)}"}
        count = str(self.gpus_each)
        labels = {
            names.CLIQUE_LABEL: f"{rack or name.rpartition('-')[0]}.1",
            names.PRODUCT_LABEL: self.product,
            names.GPU_COUNT_LABEL: count,
        }
        status = {
            "allocatable": {names.GPU_RESOURCE: count},
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": old["status"]["nodeInfo"] if old else info,
        }
        if old:
            self.api.delete("nodes", machine or name)
        self.api.create("nodes", {"metadata": {"name": name, "labels": labels}, "status": status})

    def edit(self, name, labels=None, **status):
        self.api.patch("nodes", name, {"metadata": {"labels": labels or {}}, "status": status})

    def reboot(self, *nodes):
        for name in nodes:
            self.edit(name, nodeInfo={"bootID": f"boot-{next(self._ids)}"})

    def swap(self, name, place, gpu=None):
        """Fits this GPU or a new one, which takes a reboot. Returns the one that came out."""
        old, self.gpus[name][place] = self.gpus[name][place], gpu or f"GPU-{next(self._ids)}"
        self.reboot(name)
        return old

    def untaint(self, name, key):
        """As `kubectl taint node NAME KEY-`."""
        taints = [each._asdict() for each in self.node(name).taints if each.key != key]
        self.api.patch("nodes", name, {"spec": {"taints": taints}})

    def occupy(self, *nodes, job=None, gpus=4, **spec):
        """Puts a pod of somebody's job on each node. One on None waits for a node."""
        container = {"resources": {"limits": {names.GPU_RESOURCE: str(gpus)}}}
        for name in nodes:
            labels = {"job-name": job} if job else {}
            metadata = {"name": f"job-{name}", "namespace": "team", "labels": labels}
            given = {"nodeName": name, "containers": [container]} | spec
            self.api.create("pods", {"metadata": metadata, "spec": given, "status": {}})

    def vacate(self, *nodes, phase="Succeeded"):
        """Ends those pods in this phase, or without one deletes them."""
        for name in nodes:
            if phase:
                self.api.patch("pods", f"job-{name}", {"status": {"phase": phase}}, "team")
                self.operate()
            self.api.delete("pods", f"job-{name}", "team")
        self.operate()

    def upgrade(self, *nodes, state, driver=None):
        """Does to the nodes what GPU Operator does as it moves them to this state."""
        cordoned = state not in ("upgrade-required", "cordon-required", "upgrade-done")
        labels = {names.UPGRADE_STATE_LABEL: state} | (
            {names.DRIVER_LABEL: driver} if driver else {}
        )
        for name in nodes:
            changes = {"metadata": {"labels": labels}, "spec": {"unschedulable": cordoned or None}}
            self.api.patch("nodes", name, changes)

    def node(self, name):
        return parse_node(self.api.get("nodes", name))

    @property
    def out(self):
        """The nodes that the scheduler would give no job."""
        nodes = map(parse_node, self.api.list("nodes"))
        return sorted(node.name for node in nodes if node.taints or node.cordoned)

    @property
    def held(self):
        return [name for name in self.out if self.node(name).is_held]

    @property
    def reserved(self):
        return [name for name in self.out if self.node(name).reservation]

    @property
    def launched(self):
        """The nodes of each run that has an MPIJob and has yet to end."""
        jobs = (each["spec"] for each in self.api.list("mpijobs") if "status" not in each)
        return [plan_of(job["mpiReplicaSpecs"]["Launcher"]["template"]).nodes for job in jobs]

    # Resources.

    def apply(self, kind, name, spec):
        metadata = {"name": name, "namespace": self.settings.namespaces[0]}
        self.api.create(KINDS[kind], {"kind": kind, "metadata": metadata, "spec": spec})

    def gate(self, template=QUICK, name="gate", **spec):
        given = {"template": {"spec": template}, "batchWindow": "1s"}
        self.apply("CommValidationGate", name, given | spec)
        self.wait(2)

    def validate(self, *nodes, name=None, **spec):
        """Runs a validation of these nodes or of all, and returns its status."""
        name = name or f"run-{next(self._ids)}"
        target = {"target": {"nodeNames": list(nodes)}} if nodes else {}
        self.apply("CommValidation", name, QUICK | target | spec)
        self.run()
        return self.api.get("commvalidations", name, self.settings.namespaces[0])["status"]

    @property
    def validations(self):
        return self.api.list("commvalidations")

    # The operator.

    def start_operator(self, operate=True):
        self.operator = Controller(MemoryClient(self.api), self.settings, lambda: self.now)
        self.operator.node_cache.resync()
        self.operator.slice_cache.resync()
        self.operator.pod_cache.resync()
        if operate:
            self.operate()

    def stop_operator(self):
        self.operator = None

    def _watch(self, plural, item, deleted):
        if self.operator and plural == "pods":
            self.operator.pod_cache.on_event(item, deleted=deleted)
        if self.operator and plural == "nodes":
            self.operator.node_cache.on_event(item, deleted=deleted)
        elif self.operator and (
            own := self.operator.observers.get(item["metadata"].get("namespace"))
        ):
            is_ours = plural != "configmaps" or names.STORES_LABEL in item["metadata"]["labels"]
            is_ours &= plural != "pods" or names.RUN_LABEL in item["metadata"].get("labels", {})
            for cache in own.caches.values() if is_ours else ():
                if cache.kind.plural == plural:
                    cache.on_event(item, deleted=deleted)

    def decide(self):
        """One pass. Returns its steps, which `carry_out` may be given later."""
        self.now += timedelta(milliseconds=10)
        snapshot = self.operator.snapshot = self.operator._observe()
        decision = reconcile(snapshot)
        assert decision.errors == []
        if decision.wants_nodes:
            self.operator._nodes.start(usage=decision.wants_usage)
            self.operator._nodes._listing.result()
        return decision.steps, decision.wants_nodes

    def carry_out(self, steps):
        """Returns the errors of those that met a conflict."""
        errors = [failure[1] for step in steps if (failure := self.operator._carry_out(step))]
        for error in errors:
            if getattr(error, "code", None) not in (404, 409):
                raise error
        return errors

    def operate(self):
        """Lets the operator, if it is up, do all that it has to."""
        for _ in range(100):
            steps, listed = self.decide() if self.operator else ((), False)
            if not (steps or listed):
                return
            self.carry_out(steps)
        raise AssertionError(f"the operator never rests: {steps}")

    def wait(self, seconds):
        self.operate()
        self.now += timedelta(seconds=seconds)
        self.operate()

    def end_launchers(self):
        """Ends every job that has yet to, and returns their plans."""
        plans = []
        for job in (each for each in self.api.list("mpijobs") if "status" not in each):
            template, owner = (
                job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"],
                job["metadata"],
            )
            name, namespace = f"{owner['name']}-launcher", owner["namespace"]
            plans.append(plan := plan_of(template))
            self.api.logs[name] = encode_evidence(self._evidence(plan))
            where = {
                "name": name,
                "namespace": namespace,
                "ownerReferences": [{"uid": owner["uid"]}],
            }
            exited = {"terminated": {"finishedAt": f"{self.now:%Y-%m-%dT%H:%M:%SZ}"}}
            containers = [{"name": names.LAUNCHER, "state": exited}]
            status = {"phase": "Succeeded", "containerStatuses": containers}
            pod = {"metadata": template["metadata"] | where, "status": status}
            self.api.create("pods", pod | {"spec": {"containers": []}})
            ended = {"conditions": [{"type": "Succeeded", "status": "True"}]}
            self.api.patch("mpijobs", owner["name"], {"status": ended}, namespace)
        return plans

    def run(self, seconds=11):
        """Waits out a gate's window or its first pause, and ends the runs that then begin."""
        self.wait(seconds)
        while self.end_launchers():
            self.wait(1)

    def _evidence(self, plan):
        fitted = [gpu for n in plan.nodes for gpu in self.gpus[n][: plan.ranks_per_node]]
        faults = [self.faults[gpu](rank) for rank, gpu in enumerate(fitted) if gpu in self.faults]
        evidence = evidence_of(plan, *faults, speed=self.speed)
        for info, gpu in zip(evidence.ranks, fitted, strict=True):
            if info.gpu:
                info.gpu.uuid = gpu
        for each in (workload for workload in plan.workloads if workload.command):
            printed = [Printed(node, node, self.prints(node, plan)) for node in plan.nodes]
            said = read_command(plan, each, printed)
            evidence.workloads.append(
                WorkloadEvidence(index=each.index, type="command", command=said)
            )
        self.edit_evidence(evidence)
        return evidence

    # Commands and views.

    def commval(self, *words):
        """Runs a command. While it waits, the operator works and runs end."""
        with (
            patch.object(Client, "from_kubeconfig", lambda *_: self.person),
            patch("typer.testing._get_command", lambda _: _COMMAND),
            patch("commval_cli.cluster.waiting.time.sleep", lambda _: self.run(1)),
        ):
            done = CliRunner().invoke(_APP, [*words, "-n", self.settings.namespaces[0]])
        if isinstance(done.exception, InputError):
            return 2, f"error: {done.exception}"
        if done.exception and not isinstance(done.exception, SystemExit):
            raise done.exception
        return done.exit_code, done.output

    def status(self, *nodes):
        shown = json.loads(self.commval("status", *nodes, "-o", "json")[1])
        return {node["name"]: node for node in shown["nodes"]}

    def history(self, name):
        events = json.loads(self.commval("history", name, "-o", "json")[1])["events"]
        return [event["what"] for event in events if event["node"] == name]

    def series(self, metric):
        """By node, the labels and the value of its sample."""
        text = generate_latest(OperatorCollector(self.operator)).decode()
        families = (each for each in text_string_to_metric_families(text) if each.name == metric)
        return {s.labels["node"]: (s.labels, s.value) for each in families for s in each.samples}

    def states(self):
        """Each node's state, having checked that every view shows the same."""
        self.operate()
        status, metric = self.status(), self.series("commval_node_state")
        passed = self.series("commval_node_passed")
        for name, shown in status.items():
            state, condition = shown["state"], self.node(name).condition
            assert (metric[name][0]["state"], metric[name][0]["group"]) == (state, shown["rack"])
            assert (condition or CONDITIONS["never-tested"])[:2] == CONDITIONS[state], name
            assert passed.get(name, (0, None))[1] == {"fit": 1, "failed": 0}.get(state), name
            assert not (state == "fit" and self.node(name).is_out), name
        return {name: shown["state"] for name, shown in status.items()}

    def state(self, name):
        return self.states()[name]

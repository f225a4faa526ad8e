"""A Site of nodes from `builders`, whose groups end one at a time, with faults given by rank."""

from datetime import timedelta

from commval.evidence.framing import encode_evidence
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.reports import load_report
from commval_operator.kube.storage import parse_config_map
from commval_operator.model import actions as do
from commval_operator.model import names
from commval_operator.model.snapshot import Record
from commval_operator.policy.health.fleet import FleetHealth
from tests.operator.site import Site
from tests.operator.stage import evidence_of, plan_of


def _launcher_of(job):
    return job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]


class Cluster(Site):
    def __init__(self, nodes, **settings):
        super().__init__((), **{"max_quarantined_nodes": 3} | settings)
        self.namespace = self.settings.namespaces[0]
        self.put(*nodes)

    def put(self, *nodes):
        """Adds these nodes, or gives those of their names their labels and their state."""
        for node in nodes:
            if not self.api.get("nodes", node.name):
                self.register(node.name)
            labels = dict.fromkeys([names.CLIQUE_LABEL, "rack"]) | node.labels
            self.edit(node.name, labels, conditions=[{"type": "Ready", "status": str(node.ready)}])
            self.api.patch("nodes", node.name, {"spec": {"unschedulable": node.cordoned or None}})
        self.now += timedelta(seconds=6)  # The operator's last listing is then too old for a turn.

    def remove(self, name):
        self.api.delete("nodes", name)
        self.put()

    # Validations.

    def submit(self, name, *listed, **spec):
        """Fixes its groups, and gives none of them its turn."""
        given = {"workloads": list(listed), "onFailure": {"action": "Taint"}} | spec
        self.apply("CommValidation", name, given)
        for _ in range(10):
            steps, _ = self.decide()
            self.carry_out(steps)
            if any(isinstance(a, do.StoreRoster) for step in steps for a in step.actions):
                return
        raise AssertionError(f"{name} gets no groups")

    def start(self, name, *listed, **spec):
        self.submit(name, *listed, **spec)
        self.operate()

    def jobs(self, name):
        """By group, those that have yet to end."""
        jobs = self.api.list("mpijobs", f"{names.VALIDATION_LABEL}={name}")
        return {plan_of(_launcher_of(job)).group: job for job in jobs if "status" not in job}

    def plan(self, name, group):
        return plan_of(_launcher_of(self.jobs(name)[group]))

    def exit(self, name, group, log):
        """Ends a group's launcher with this log. The operator has yet to see that."""
        job = self.jobs(name)[group]
        owner = job["metadata"]
        pod = {
            "name": f"{owner['name']}-launcher",
            "namespace": self.namespace,
            "ownerReferences": [{"uid": owner["uid"]}],
        }
        self.api.logs[pod["name"]] = log
        metadata = _launcher_of(job)["metadata"] | pod
        if not self.api.get("pods", pod["name"], self.namespace):
            self.api.create("pods", {"metadata": metadata, "spec": {}})
        self.api.patch("pods", pod["name"], {"status": {"phase": "Succeeded"}}, self.namespace)
        ended = {"conditions": [{"type": "Succeeded", "status": "True"}]}
        self.api.patch("mpijobs", owner["name"], {"status": ended}, self.namespace)

    def end(self, name, group, *faults, **options):
        """Ends a group's launcher, and lets the operator do all that follows."""
        evidence = evidence_of(self.plan(name, group), *faults, **options)
        self.exit(name, group, encode_evidence(evidence))
        self.operate()

    def finish(self, name, fault=None):
        """Runs all its groups, with the same fault or none in each. Returns its status."""
        self.operate()
        while jobs := self.jobs(name):
            self.end(name, next(iter(jobs)), *filter(None, [fault]))
        return self.validation(name).status

    def validate(self, name, *listed, fault=None, **spec):
        self.submit(name, *listed, **spec)
        return self.finish(name, fault)

    def _evidence(self, plan):
        return evidence_of(plan)

    # What a test sees.

    def snapshot(self):
        return self.operator._observe()

    def validation(self, name):
        return next(each for each in self.snapshot().validations if each.meta.name == name)

    def report(self, name):
        """As `commval report` shows it."""
        return load_report(self.person, Operator(self.namespace, None, []), self.validation(name))

    @property
    def entries(self):
        """By node, as they are stored."""
        stored = map(parse_config_map, self.api.list("configmaps", f"{names.STORES_LABEL}=record"))
        records = [each for each in stored if isinstance(each, Record)]
        return FleetHealth(records, {}, self.settings.namespaces).entries

    @property
    def failing(self):
        return sorted(name for name, entry in self.entries.items() if entry.failures)

    @property
    def passed(self):
        """When each node last passed."""
        return {name: entry.last_pass for name, entry in self.entries.items() if entry.last_pass}

    @property
    def quarantined(self):
        nodes = self.api.list("nodes", names.QUARANTINE_KEY)
        return sorted(node["metadata"]["name"] for node in nodes)

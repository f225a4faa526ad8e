"""Validations through the real policies and steps, with the API server's objects in a dict."""

import itertools
from dataclasses import replace

from commval.catalogue.plan import Plan
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.reports import load_report
from commval_operator.controller.execute import StepExecutor
from commval_operator.kube.marks import marks_patch
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.storage import StoredGroup, parse_config_map
from commval_operator.model import actions as do
from commval_operator.model import names, stored
from commval_operator.model.snapshot import (
    Children,
    ClusterCapabilities,
    Domain,
    Fleet,
    Job,
    Record,
)
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import NOW, SETTINGS, after, by_name, launcher, snapshot, validation
from tests.operator.stage import log_of


def merged(old, changes):
    for key, value in changes.items():
        if isinstance(value, dict):
            merged(old.setdefault(key, {}), value)
        elif value is None:
            old.pop(key, None)
        else:
            old[key] = value
    return old


class Cluster:
    def __init__(self, nodes):
        self.nodes, self.validations, self.logs, self.config_maps = list(nodes), {}, {}, {}
        self.node_listings = 0
        self._marks = {
            each.name: {
                "metadata": {"name": each.name, "resourceVersion": "1", "labels": {}},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            }
            for each in nodes
        }
        self._ticks = itertools.count()

    # What a test does and sees.

    def submit(self, name, *listed, **spec):
        """Fixes its groups, and gives none of them its turn."""
        given = {"workloads": list(listed), "onFailure": {"action": "Taint"}} | spec
        self.validations[name] = validation(
            self.nodes, name, -next(self._ticks), computeDomain=False, **given
        )

    def start(self, name, *workloads, **spec):
        self.submit(name, *workloads, **spec)
        self.operate()

    def end(self, name, group, *faults, **options):
        """Ends a group's launcher, and lets the operator do all that follows."""
        key = f"{name}-{group}"
        plan = self.config_maps[self._object_name(name, group)]["binaryData"][stored.PLAN_KEY]
        self.logs[key] = log_of(stored.from_binary(Plan, plan), *faults, **options)
        self.operate()

    def validate(self, name, *listed, fault=None, **spec):
        self.submit(name, *listed, **spec)
        return self.finish(name, fault)

    def finish(self, name, fault=None):
        """Runs all its groups, with the same fault or none in each."""
        self.operate()
        for group in self.validations[name].groups:
            self.end(name, group, *filter(None, [fault]))
        return self.validations[name].status

    @property
    def failing(self):
        records = self.snapshot().records
        return sorted(
            n for record in records for n, entry in record.nodes.items() if entry.failures
        )

    @property
    def passed(self):
        """When each node last passed, by its record."""
        entries = (item for record in self.snapshot().records for item in record.nodes.items())
        return {node: entry.last_pass for node, entry in entries if entry.last_pass}

    @property
    def quarantined(self):
        return [name for name, item in self._marks.items() if parse_node(item).quarantine]

    def report(self, name):
        """As `commval report` shows it."""
        return load_report(self, Operator("ns", None, []), self.validations[name])

    def release_by_hand(self, name):
        item = self._marks[name]
        merged(item, marks_patch(item, None, None, False))

    def operate(self):
        while steps := reconcile(self.snapshot()).steps:
            for step in steps:
                now = after(next(self._ticks))
                StepExecutor(step, self, SETTINGS, lambda now=now: now).run()
                for action in step.actions:
                    if isinstance(action, do.WriteStatus):
                        self._keep(replace(step.owner, status=action.status))

    def _keep(self, owner):
        self.validations[owner.meta.name] = owner

    # What the operator observes.

    def _object_name(self, name, group):
        return names.run_name(name, self.validations[name].meta.uid, group)

    def snapshot(self):
        entries = {name: parse_config_map(item) for name, item in self.config_maps.items()}
        nodes = [
            replace(each, quarantine=parse_node(self._marks[each.name]).quarantine)
            for each in self.nodes
        ]
        validations = []
        for name, each in self.validations.items():
            groups = {g: self._group(name, group, entries) for g, group in each.groups.items()}
            held = not each.status.phase.is_final
            meta = replace(each.meta, finalizers=(names.FINALIZER,) if held else ())
            validations.append(replace(each, meta=meta, groups=groups))
        records = [entry for entry in entries.values() if isinstance(entry, Record)]
        fleet = Fleet(by_name(nodes), after(next(self._ticks)), frozenset(), NOW)
        served = dict.fromkeys(["ns", "commval"], ClusterCapabilities())
        return snapshot(nodes, *validations, records=records, fleet=fleet, capabilities=served)

    def _group(self, name, group, entries):
        object_name, key = self._object_name(name, group.name), f"{name}-{group.name}"
        entry = entries.get(object_name, StoredGroup("", "", None, None, None))
        ended = replace(launcher(ended=True, phase="Succeeded"), name=key)
        pods = (ended,) if key in self.logs else ()
        running = entry.run and not entry.result
        domain = Domain("domain") if running and entry.run.compute_domain else None
        children = (
            Children(NOW, Job(finished=bool(pods)), domain, pods) if running else Children(NOW)
        )
        state = {"version": entry.version, "run": entry.run, "result": entry.result}
        return replace(group, object_name=object_name, children=children, **state)

    # The operator's client.

    def _store(self, kind):
        return {"configmaps": self.config_maps, "nodes": self._marks}.get(kind.plural, {})

    def get(self, kind, namespace, name):
        return self._store(kind).get(name)

    def items(self, kind, namespace=None, *, labels):
        def selected(item):
            own, terms = item["metadata"]["labels"], (t.partition("=") for t in labels.split(","))
            return all(key in own and value in ("", own[key]) for key, _, value in terms)

        self.node_listings += kind.plural == "nodes"
        return list(filter(selected, self._store(kind).values()))

    def create(self, kind, body):
        stamps = {"uid": "u", "resourceVersion": "1", "creationTimestamp": NOW.isoformat()}
        self._store(kind)[body["metadata"].get("name")] = merged(body, {"metadata": stamps})
        return body

    def ensure(self, kind, body):
        if created := body["metadata"]["name"] not in self._store(kind):
            self.create(kind, body)
        return created

    def patch(self, kind, namespace, name, changes):
        return merged(self._store(kind).get(name, {}), changes)

    def delete(self, kind, namespace, name, **_):
        self._store(kind).pop(name, None)

    def replace_status(self, *_):
        pass

    def pod_log(self, namespace, pod, *_):
        return self.logs[pod]

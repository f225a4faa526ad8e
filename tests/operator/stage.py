"""Racks in the lab whose launchers print simulated evidence, and what a test does to them."""

import json
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from prometheus_client.parser import text_string_to_metric_families

from commval.evidence.framing import encode_evidence, plan_from_environment
from commval_cli.cluster.installation import find_operator
from commval_cli.cluster.reports import find_validation, load_report
from commval_operator.kube.client import Client
from lab.api import ApiError, condition
from lab.nodes import RACK_LABEL
from lab.simulated_rack import Noise, rack_evidence
from lab.standins.behaviours import IDLE, Script
from lab.standins.compute_domains import DOMAIN_LABEL
from lab.waiting import wait_for

CHART_VALUES = {"nodeActions": {"enabled": True, "maxQuarantinedNodes": 3}}
WORKLOADS = [{"type": "mnnvl-bandwidth"}]
HOST_VOLUME = {"name": "devices", "hostPath": {"path": "/dev/infiniband"}}
PATIENCE = 400
GATE_CHART_VALUES = {
    "nodeActions": {"enabled": True, "maxQuarantinedNodes": 20, "maxHeldNodes": 20},
    "defaults": {"rackLabel": RACK_LABEL, "tolerations": [{"key": "team", "operator": "Exists"}]},
}


def plan_of(launcher):
    variables = launcher["spec"]["containers"][0]["env"]
    return plan_from_environment({each["name"]: each.get("value", "") for each in variables})


def evidence_of(plan, *faults, **options):
    return rack_evidence(plan, *faults, noise=Noise(0, 0, 0), **options)


def log_of(plan, *faults, **options):
    return encode_evidence(evidence_of(plan, *faults, **options))


def healthy(plan):
    return Script(log_of(plan))


def faulty(*faults):
    return lambda plan: Script(log_of(plan, *faults))


def held(plan):
    return IDLE


def until(check, what):
    return wait_for(check, what, timeout=PATIENCE, interval=0.25)


def age_nodes():
    """Makes the nodes older than the next gate. Those of its own second may count as joining."""
    time.sleep(1)


class Stage:
    def __init__(self, lab):
        self.lab = lab
        self.scripts = {}
        self.rack_scripts = {}
        """For the validations that a schedule or a gate makes."""
        self.launches = {}
        """Each launcher that has started, in order: its UID -> (validation's UID, group)."""
        lab.script_launchers(self._launch)

    def rack(self, name, nodes=2, gpus=2, **options):
        return self.lab.nodes.add_rack(name, nodes, gpus, **options)

    def start(self, name, *racks, script=healthy, namespace=None, target=None, **spec):
        picked = {"groups": [{"name": rack} for rack in racks]} if racks else {}
        target = {"rackLabel": RACK_LABEL, **picked, **(target or {})}
        self.scripts[name] = script
        metadata = {"name": name, "namespace": namespace or self.lab.namespace}
        created = self.lab.api.create(
            {
                "apiVersion": "commval.dev/v1alpha1",
                "kind": "CommValidation",
                "metadata": metadata,
                "spec": {"profile": "quick", "workloads": WORKLOADS, "target": target, **spec},
            }
        )
        return Validation(self, created)

    def start_by_schedule(self, name, spec, **fields):
        """The run that a yearly schedule makes up for, as it seems to have missed one."""
        api, kind = self.lab.api, "CommValidationSchedule"
        schedule = {"schedule": "@yearly", "template": {"spec": spec}, **fields}
        head = {"apiVersion": "commval.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
        api.create(head | {"spec": schedule})
        until(lambda: "conditions" in api.get(kind, name)["status"], "the schedule's first status")
        long_ago = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
        api.patch(kind, name, long_ago, subresource="status")
        selector = f"commval.dev/schedule={name}"
        (item,) = until(lambda: api.list("CommValidation", labels=selector), f"a run of {name}")
        return Validation(self, item)

    def alone(self, name, nodes=2, **options):
        """A validation with a rack to itself."""
        self.rack(name, nodes)
        return self.start(name, name, **options)

    def series(self, name):
        """A metric's samples, as (labels, value)."""
        families = text_string_to_metric_families(self.lab.operator.metrics())
        return [(s.labels, s.value) for f in families for s in f.samples if s.name == name]

    def falls_silent(self, node):
        """Expects a spell of passes that write nothing, once earlier work has had its last word."""
        for _ in range(10):
            self.lab.proxy.history.clear()
            # Over a second, so that one of the passes does the upkeep.
            for _ in range(5):
                self._cause_a_pass(node)
                time.sleep(0.3)
            if not (writes := [r.path for r, _ in list(self.lab.proxy.history) if r.writes]):
                return
        raise AssertionError(f"the operator keeps writing {writes}")

    def _cause_a_pass(self, node):
        before = self.series("commval_operator_reconciles_total")
        self.lab.nodes.set_label(node, "poke", str(time.monotonic_ns()))
        until(lambda: self.series("commval_operator_reconciles_total") != before, "a pass")

    def _launch(self, pod):
        metadata, plan = pod["metadata"], plan_of(pod)
        uid = metadata["labels"]["commval.dev/validation-uid"]
        script = self.scripts.get(metadata["labels"]["commval.dev/validation"])
        script = script or self.rack_scripts.get(plan.group, healthy)
        self.launches[metadata["uid"]] = (uid, plan.group)
        return script(plan)


class Validation:
    def __init__(self, stage, item):
        self.stage, self.lab, self.api = stage, stage.lab, stage.lab.api
        metadata = item["metadata"]
        self.name, self.namespace, self.uid = (metadata[k] for k in ("name", "namespace", "uid"))
        self.selector = f"commval.dev/validation-uid={self.uid}"

    def get(self):
        return self.api.find("CommValidation", self.name, self.namespace)

    @property
    def status(self):
        return self.get().get("status", {})

    @property
    def launches(self):
        return [group for uid, group in list(self.stage.launches.values()) if uid == self.uid]

    def children(self, kind, labels=""):
        try:
            return self.api.list(
                kind, self.namespace, ",".join(filter(None, [self.selector, labels]))
            )
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    def says(self, text):
        """Waits until the status holds this text."""
        until(lambda: text in json.dumps(self.status), f"{self.name} to say {text!r}")

    def running(self):
        """Waits until the operator has noted the launcher and its workers."""
        until(
            lambda: any("runningSince" in run for run in self._runs().values()),
            f"{self.name} to run",
        )
        return self

    def back_in_queue(self):
        """Waits until the stored run is queued too, as the status can get ahead of it."""
        self.says("Waiting for Kueue")
        until(
            lambda: any("queuedSince" in run for run in self._runs().values()),
            f"{self.name} to be queued",
        )

    def pod(self, role):
        return self.children("Pod", f"commval.dev/role={role}")[0]

    def on_node(self, role):
        return self.lab.kubelet.pod(self.pod(role)["metadata"]["name"], self.namespace)

    def release(self, *faults):
        launcher = self.running().pod("launcher")
        self.on_node("launcher").finish(0, log_of(plan_of(launcher), *faults))

    def patch(self, **spec):
        self.api.patch("CommValidation", self.name, {"spec": spec}, self.namespace)

    def age(self, clock="startedAt"):
        """Sets one of the run's stored clocks back a day, in place of waiting out a deadline."""

        def set_back():
            for (name, version), run in self._runs().items():
                if clock in run:
                    run[clock] = (
                        datetime.fromisoformat(run[clock]) - timedelta(days=1)
                    ).isoformat()
                    patch = {
                        "metadata": {"resourceVersion": version},
                        "data": {"run.json": json.dumps(run)},
                    }
                    try:
                        return self.api.patch("ConfigMap", name, patch, self.namespace)
                    except ApiError as error:
                        if error.status != 409:
                            raise
            return None

        until(set_back, f"{self.name} to have {clock}")

    def ends(self, phase, kind=None, *texts):
        """Waits for the end. Checks the verdict, the one finding, and that nothing is left."""
        until(lambda: condition(self.get(), "Complete"), f"{self.name} to end")
        status, report = self.status, self.report()
        findings = [finding for group in report.groups for finding in group.findings]
        shown = [f"{finding.kind}: {finding.message} {finding.next_step}" for finding in findings]
        assert (status["phase"], report.verdict) == (phase, phase), shown
        assert [finding.kind for finding in findings] == ([kind] if kind else []), shown
        assert [finding["kind"] for finding in status["findings"]] == ([kind] if kind else [])
        for text in texts:
            assert text in shown[0], shown
        self.leaves_nothing()
        return report

    def leaves_nothing(self):
        for kind in ("MPIJob", "Pod", "ComputeDomain"):
            assert [item["metadata"]["name"] for item in self.children(kind)] == []
        assert self._runs() == {}
        assert "finalizers" not in (self.get() or {}).get("metadata", {})
        assert self.lab.compute_domains.deleted_under_pods == []

    def report(self):
        client = Client.from_kubeconfig(str(self.lab.kubeconfig))
        operator = find_operator(client, self.namespace)
        return load_report(client, operator, find_validation(client, self.namespace, self.name))

    def _runs(self):
        return {
            (item["metadata"]["name"], item["metadata"]["resourceVersion"]): json.loads(run)
            for item in self.children("ConfigMap")
            if (run := item.get("data", {}).get("run.json"))
        }


def side_by_side(stage, scenarios):
    """Runs each scenario on a thread, under its own name, and reports every one that fails."""

    def play(scenario):
        try:
            scenario(stage, scenario.__name__.replace("_", "-"))
        except Exception:
            return f"--- {scenario.__name__}\n{traceback.format_exc(limit=-3)}"
        return None

    began = datetime.now(UTC)
    with ThreadPoolExecutor(len(scenarios)) as pool:
        failures = list(filter(None, pool.map(play, scenarios)))
    assert not failures, "\n".join(failures)
    assert stage.lab.api.list("Node", labels=DOMAIN_LABEL) == []
    # The pod is shared, so its log also holds the outages of earlier tests.
    errors = [line for line in stage.lab.operator.log().splitlines() if '"level": "error"' in line]
    assert [e for e in errors if datetime.fromisoformat(json.loads(e)["time"]) > began] == []


def add_gpu_pod(lab, name, node):
    """Somebody's job, holding one GPU."""
    _add_idle_pod(lab, name, {"limits": {"nvidia.com/gpu": 1}}, nodeName=node)


def stays_off(lab, name, node, taint):
    """Asks the real scheduler for a GPU on the node, and expects this taint to be in the way."""
    _add_idle_pod(
        lab,
        name,
        {"limits": {"nvidia.com/gpu": 1}},
        nodeSelector={"kubernetes.io/hostname": node},
        tolerations=[{"key": key, "operator": "Exists"} for key in ("nvidia.com/gpu", "team")],
    )
    (answer, *_) = until(lambda: lab.api.get("Pod", name)["status"].get("conditions"), name)
    assert answer.get("reason") == "Unschedulable", answer
    assert taint in taints_of(lab, node)


def gets_on(lab, name):
    """Waits for the pod that `stays_off` made to be given its node after all."""
    until(lambda: lab.api.get("Pod", name)["spec"].get("nodeName"), f"{name} to be scheduled")


def taints_of(lab, node):
    return [taint["key"] for taint in lab.api.get("Node", node)["spec"].get("taints", [])]


def validated(lab, node):
    """The status and reason of the node's CommvalValidated condition."""
    conditions = lab.api.get("Node", node)["status"]["conditions"]
    ours = (each for each in conditions if each["type"] == "CommvalValidated")
    return next(((each["status"], each["reason"]) for each in ours), None)


def add_channel_pod(lab, name, node):
    """Somebody's job, holding the node's one ComputeDomain channel and no GPU."""
    lab.api.create(
        {
            "apiVersion": "resource.nvidia.com/v1beta1",
            "kind": "ComputeDomain",
            "metadata": {"name": name},
            "spec": {"numNodes": 1, "channel": {"resourceClaimTemplate": {"name": name}}},
        }
    )
    _add_idle_pod(
        lab,
        name,
        {"claims": [{"name": "channel"}]},
        resourceClaims=[{"name": "channel", "resourceClaimTemplateName": name}],
        nodeSelector={"kubernetes.io/hostname": node},
        tolerations=[{"operator": "Exists"}],
    )
    until(lambda: lab.api.get("Pod", name)["status"]["phase"] == "Running", f"{name} to run")


def _add_idle_pod(lab, name, resources, **spec):
    lab.kubelet.rules.append(lambda pod: IDLE if pod["metadata"]["name"] == name else None)
    container = {
        "name": "job",
        "image": "job",
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec |= {"securityContext": security, "containers": [container]}
    lab.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

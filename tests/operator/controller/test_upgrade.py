"""This operator carries on from what each release's operator stored.

mid-run.json is what that operator had stored in the lab when it was stopped. In the validation
`upgrade`, rack a had failed, b awaited comparison, c was running and d waiting. The logs are what
the running launchers then printed.

With 0.2.0, c-tray-1 had failed and been cleared, f-tray-1 was still quarantined, and h-tray-1 was
held by hand. A gate had released g-0, and held g-1 while it tested it.
"""

import base64
import gzip
import json
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from commval.catalogue.plan import Plan
from commval_operator.kube import manifests
from commval_operator.kube.parsing import parse_gate, parse_validation
from commval_operator.model import names, stored
from commval_operator.model.holds import GateEntry, Hold
from commval_operator.model.records import NodeRecord, Quarantine
from commval_operator.model.requirement import STANDARD
from lab.simulated_rack import Corrupts
from tests.operator.cluster import Cluster
from tests.operator.memory_api import MemoryApi
from tests.released.holding import assert_holds

FORMATS = {
    stored.ROSTER_KEY: stored.Roster,
    stored.RUN_KEY: stored.Run,
    stored.PLAN_KEY: Plan,
    stored.RESULT_KEY: stored.Result,
    stored.REPORT_KEY: stored.StoredReport,
}
BY_NODE = {stored.Stores.RECORD: NodeRecord, stored.Stores.GATE: GateEntry}
ANNOTATIONS = {names.QUARANTINE_ANNOTATION: Quarantine, names.HOLD_ANNOTATION: Hold}
BOTH = {"type": "mnnvl-bandwidth"}, {"type": "allreduce"}
WHY = "--reason", "a test"
each_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


def left_by(release):
    old = json.loads((Path(__file__).parents[2] / f"released/{release}/mid-run.json").read_text())
    if release == "0.1.0":
        logs = {"upgrade-c": old["launcherLog"]}
        old |= {"validations": [old["validation"]], "gates": [], "launcherLogs": logs}
    return old


class WithDomains(MemoryApi):
    """It also keeps ComputeDomains, which the stored runs have."""

    def request(self, method, url, body, content_type):
        _, kind, rest = url.partition("/computedomains")
        if not kind:
            return super().request(method, url, body, content_type)
        if method == "POST":
            return self.create("computedomains", body)
        if method == "DELETE":
            uid = self.get("computedomains", rest.strip("/"), "commval")["metadata"]["uid"]
            for node in self.list("nodes", f"{names.DOMAIN_LABEL}={uid}"):
                unlabelled = {"metadata": {"labels": {names.DOMAIN_LABEL: None}}}
                self.patch("nodes", node["metadata"]["name"], unlabelled)
            return self.delete("computedomains", rest.strip("/"), "commval")
        name = parse_qs(rest).get("fieldSelector", [""])[0].rpartition("=")[2]
        items = [e for e in self.list("computedomains") if name in ("", e["metadata"]["name"])]
        return {"metadata": {"resourceVersion": str(next(self._versions))}, "items": items}


class Upgraded(Cluster):
    """Starts from a real API server's objects."""

    def __init__(self, old):
        super().__init__([], namespaces=("commval",))
        self.stop_operator()
        self.api = self.person.api = WithDomains(lambda: self.now)
        self.api.objects["computedomains"] = {}
        self.api.watchers.append(self._watch)
        latest = max(each["metadata"]["creationTimestamp"] for each in old["configMaps"])
        self.now = datetime.fromisoformat(latest) + timedelta(seconds=60)
        self._printed = old["launcherLogs"]
        for plural, key in (
            ("nodes", "nodes"),
            ("configmaps", "configMaps"),
            ("commvalidations", "validations"),
            ("commvalidationgates", "gates"),
        ):
            for item in old[key]:
                self.api.put(plural, item)
        for item in (each for each in old["configMaps"] if stored.RUN_KEY in each.get("data", {})):
            self._still_running(item)
        self.start_operator()

    def _still_running(self, item):
        """Makes the job, the domain and the pods of a stored run."""
        owner = item["metadata"]["ownerReferences"][0]["name"]
        validation = parse_validation(self.api.get("commvalidations", owner, self.namespace))
        run = stored.from_text(stored.Run, item["data"][stored.RUN_KEY])
        plan = stored.from_binary(Plan, item["binaryData"][stored.PLAN_KEY])
        domain = manifests.compute_domain(validation.meta, plan)
        domain["metadata"]["uid"] = run.domain_uid
        self.api.create("computedomains", domain)
        job = manifests.mpi_job(validation.meta, validation.spec, run, plan, self.settings)
        job = self.api.create("mpijobs", job)
        pods = [("Worker", f"worker-{node}", node, uid) for node, uid in run.workers.items()]
        name = f"{job['metadata']['name']}-launcher"
        for role, pod, node, uid in [*pods, ("Launcher", name, run.nodes[0], name)]:
            metadata = job["spec"]["mpiReplicaSpecs"][role]["template"]["metadata"] | {
                "name": pod,
                "namespace": self.namespace,
                "uid": uid,
                "creationTimestamp": run.started_at.isoformat(),
                "ownerReferences": [{"uid": job["metadata"]["uid"]}],
            }
            running = [{"name": role.lower(), "state": {"running": {}}}]
            status = {"phase": "Running", "containerStatuses": running}
            body = {"metadata": metadata, "spec": {"nodeName": node}, "status": status}
            self.api.create("pods", body)

    def end_old_launchers(self):
        for key, log in self._printed.items():
            self.exit(*key.rsplit("-", 1), log.encode())
        self.operate()

    @property
    def out(self):
        """By node, our taints and any cordon. The lab's nodes have a taint of their own."""
        nodes = (self.node(each["metadata"]["name"]) for each in self.api.list("nodes"))
        words = {names.QUARANTINE_KEY: "tainted", names.HOLD_KEY: "held"}
        marks = {
            node.name: [words[t.key] for t in node.taints if t.key in words]
            + ["cordoned"] * node.cordoned
            for node in nodes
        }
        return {name: " ".join(sorted(each)) for name, each in marks.items() if each}

    def unfit(self):
        return {name: state for name, state in self.states().items() if state != "fit"}

    def retest(self, *nodes, name="retest", **spec):
        given = {"profile": "quick", "target": {"nodeNames": list(nodes)}} | spec
        return self.validate(name, *BOTH, **given).phase


def finish_upgrade(cluster):
    cluster.end_old_launchers()
    cluster.end("upgrade", "d")
    status = cluster.validation("upgrade").status
    verdicts = {group.name: group.verdict for group in cluster.report("upgrade").groups}
    assert verdicts == {"a": "Failed", "b": "Passed", "c": "Passed", "d": "Passed"}
    assert (status.phase, status.suspects) == ("Failed", "a-tray-2 GPU 1")


# Each stored fact. tests/operator/health/test_migrations.py has the shapes that these lack.


def documents(old):
    """Each stored text, with its format."""
    for item in old["configMaps"]:
        by_node = BY_NODE.get(item["metadata"]["labels"][names.STORES_LABEL])
        for key, text in item.get("data", {}).items():
            if key != "group":
                yield by_node or FORMATS[key], text
        for key, packed in item.get("binaryData", {}).items():
            yield FORMATS[key], gzip.decompress(base64.b64decode(packed))
    for node in old["nodes"]:
        for key, model in ANNOTATIONS.items():
            if text := node["metadata"].get("annotations", {}).get(key):
                yield model, text


# Each of these checks the fields that have moved, and takes them out of `old`.


def moved_in_failure(new, old):
    unstored = {"speeds": {}, "burnInSeconds": 0, "partners": [], "wholeRack": False}
    needed, workloads = unstored | new["requirement"], old.pop("workloads")
    assert needed["cases"] == old.pop("cases", {name: {STANDARD: 1} for name in workloads})
    assert (needed["reach"], needed["partners"]) == (old.pop("reach"), old.pop("partners"))
    assert needed["wholeRack"] == old.pop("isSplit")
    assert needed["burnInSeconds"] == old.pop("burnInSeconds", 0)
    slowness = [old.pop(key, None) for key in ("tooSlow", "missed", "underFloor")]
    assert (any(slowness), needed["speeds"]) == (False, {})


def moved_in_quarantine(new, old):
    assert (old.pop("version"), new["version"]) == (1, 2)
    for pair in zip(new["failures"], old["failures"], strict=True):
        moved_in_failure(*pair)


def moved_in_record(new, old):
    moved_in_quarantine(new, old)
    marks = old.pop("marks", {})
    assert new.get("hold") == (marks["hold"] | {"forFailure": False} if "hold" in marks else None)
    for failure in new["failures"]:
        assert failure["marks"] == (["Label", "Taint"] if marks else [])
        assert new["failedAt"] == failure["foundAt"]
    assert new.get("systemUuid") == old.get("machine", {}).get("systemUuid")
    assert old.pop("unread") == []
    old.pop("passBefore", None)  # No pass on record is ever taken back.


def moved_in_result(new, old):
    assert (old.pop("version"), new["version"]) == (1, 2)
    keys = "reach company proven movedData speedJudged floorJudged missed thorough proof"
    moved = {key: old.pop(key) for key in keys.split() if key in old}
    # These matter only until the records have the result.
    assert ("coverage" in new) == old["provisional"]
    if coverage := new.get("coverage"):
        proof, topology = moved.get("proof", {}), moved["company"]
        del topology["anyInQuarantine"]
        assert_holds(coverage, {"reach": moved["reach"], "topology": topology})
        assert_holds(coverage, {k: proof[k] for k in proof.keys() - {"largest", "standard"}})
        assert set(coverage["speeds"]) == set(moved["speedJudged"])
        assert (coverage["large"], coverage["allGpus"]) == (True, True)
        assert coverage["nodes"] == old["nodes"]


def with_defaults(record, opened):
    """A record's JSON with the fields that are not stored while they have their defaults."""

    def filled(shown, model):
        fields = type(model).model_fields.items()
        return {field.alias: getattr(model, name) for name, field in fields} | shown

    lists = {key: getattr(opened, key) for key in ("parts", "events")}
    lists = {key: list(map(filled, record.get(key, ()), each)) for key, each in lists.items()}
    return {"failures": [], "gatePasses": {}} | record | lists


MOVED = {
    NodeRecord: moved_in_record,
    Quarantine: moved_in_quarantine,
    stored.Result: moved_in_result,
    stored.Run: lambda new, old: old["company"].pop("anyInQuarantine"),
}


@pytest.mark.parametrize(("release", "more"), [("0.1.0", []), ("0.2.0", [GateEntry, Hold])])
def test_all_that_it_stored_opens_whole(release, more):
    old = left_by(release)
    for model, text in documents(old):
        opened = stored.from_text(model, text)
        assert stored.from_text(model, stored.to_text(opened)) == opened
        now, then = json.loads(stored.to_text(opened)), json.loads(text)
        now = with_defaults(now, opened) if model is NodeRecord else now
        if model in MOVED:
            MOVED[model](now, then)
        assert_holds(now, then)
    seen = {model for model, _ in documents(old)}
    assert seen == {*FORMATS.values(), NodeRecord, Quarantine, *more}
    for parse, items in ((parse_validation, old["validations"]), (parse_gate, old["gates"])):
        for item in items:
            assert parse(item).problem is None
            assert_holds(parse(item).status.model_dump(mode="json"), item["status"])


# What it began.


def test_the_validation_of_0_1_0_is_finished_and_its_quarantine_lifted_by_a_retest():
    cluster, out = Upgraded(left_by("0.1.0")), {"a-tray-2": "tainted"}
    untested = {f"{rack}-tray-{tray}": "never-tested" for rack in "cd" for tray in (1, 2)}
    assert (cluster.unfit(), cluster.out) == ({"a-tray-2": "failed"} | untested, out)
    finish_upgrade(cluster)
    assert (cluster.unfit(), cluster.out) == ({"a-tray-2": "failed"}, out)

    # It stored no cases, so any of the standard ones may have failed.
    assert (cluster.retest("a-tray-1", "a-tray-2"), cluster.out) == ("Passed", out)
    assert cluster.commval("retest", "a-tray-2")[0] == 0
    assert (cluster.unfit(), cluster.out) == ({}, {})


def test_the_failures_holds_and_history_of_0_2_0_last_until_their_own_end():
    cluster = Upgraded(left_by("0.2.0"))
    failed = {"a-tray-2": "failed", "f-tray-1": "failed"}
    out = {"a-tray-2": "tainted", "f-tray-1": "tainted", "h-tray-1": "held"}
    untested = {"d-tray-1": "never-tested", "d-tray-2": "never-tested"}
    assert cluster.unfit() == failed | untested | {"g-1": "held", "h-tray-1": "held"}
    assert cluster.out == out | {"g-1": "held"}

    finish_upgrade(cluster)
    assert (cluster.unfit(), cluster.out) == (failed | {"h-tray-1": "held"}, out)
    (gate,) = cluster.api.list("commvalidationgates")
    assert (gate["status"]["waitingNodes"], len(cluster.validations)) == (0, 5)
    assert cluster.history("c-tray-1") == ["Failed", "Cleared"]
    assert cluster.history("h-tray-1") == ["Held"]

    assert cluster.retest(*(f"{rack}-tray-{n}" for rack in "afh" for n in (1, 2))) == "Passed"
    assert (cluster.unfit(), cluster.out) == ({"h-tray-1": "held"}, {"h-tray-1": "held"})


def test_only_a_gpu_that_0_2_0_saw_cleared_has_failed_again():
    cluster = Upgraded(left_by("0.2.0"))
    finish_upgrade(cluster)
    cluster.retest("c-tray-1", "c-tray-2", "f-tray-1", "f-tray-2", fault=Corrupts(1))
    shown = cluster.status("c-tray-1", "f-tray-1")
    repeated = {name: {f["repeated"] for f in each["failures"]} for name, each in shown.items()}
    assert repeated == {"c-tray-1": {True}, "f-tray-1": {False}}


@pytest.mark.parametrize(
    ("release", "more"), [("0.1.0", {}), ("0.2.0", {"f-tray-1": "tainted", "h-tray-1": "held"})]
)
def test_its_marks_come_back_on_a_new_node_object(release, more):
    cluster = Upgraded(left_by(release))
    finish_upgrade(cluster)
    for name in ("a-tray-2", *more):
        cluster.register(name)
    cluster.operate()
    assert cluster.out == {"a-tray-2": "tainted"} | more


# The samples, changed into what else those releases could have left.


def edit(old, key, change, config_map=""):
    """Changes the one stored text under this key, in a ConfigMap whose name begins so."""
    items = (e for e in old["configMaps"] if e["metadata"]["name"].startswith(config_map))
    (data,) = (each["data"] for each in items if key in each.get("data", {}))
    if (new := change(json.loads(data[key]))) is None:
        del data[key]
    else:
        data[key] = json.dumps(new)


def node_of(old, name):
    return next(each for each in old["nodes"] if each["metadata"]["name"] == name)


def untaint(node, key):
    node["spec"]["taints"] = [each for each in node["spec"]["taints"] if each["key"] != key]


def quarantine(node, **fields):
    notes, key = node["metadata"]["annotations"], names.QUARANTINE_ANNOTATION
    notes[key] = json.dumps(json.loads(notes[key]) | fields)


@each_release
@pytest.mark.parametrize("got_to", ["the result", "the record"])
def test_a_failure_that_it_had_not_settled_counts_once(release, got_to):
    old = left_by(release)
    edit(old, stored.RESULT_KEY, lambda result: result | {"settled": False}, "upgrade-a")
    if got_to == "the result":
        edit(old, "a-tray-2", lambda _: None)
    else:
        edit(old, "a-tray-2", lambda entry: {k: v for k, v in entry.items() if k != "marks"})
    node = node_of(old, "a-tray-2")
    untaint(node, names.QUARANTINE_KEY)
    del node["metadata"]["labels"][names.QUARANTINE_KEY], node["metadata"]["annotations"]
    cluster = Upgraded(old)
    assert (cluster.state("a-tray-2"), cluster.out["a-tray-2"]) == ("failed", "tainted")
    assert not any(each.repeated for each in cluster.entries["a-tray-2"].failures)
    assert cluster.history("a-tray-2") == ["Failed"]
    finish_upgrade(cluster)
    assert (cluster.commval("retest", "a-tray-2")[0], cluster.state("a-tray-2")) == (0, "fit")


@each_release
def test_a_quarantine_stands_for_a_record_that_was_lost(release):
    old = left_by(release)
    edit(old, "a-tray-2", lambda _: None)
    cluster = Upgraded(old)
    assert (cluster.state("a-tray-2"), cluster.out["a-tray-2"]) == ("failed", "tainted")


@each_release
def test_a_quarantine_stands_although_a_lost_record_has_been_written_anew(release):
    """Both releases kept such a node out by its annotation alone."""
    old = left_by(release)
    edit(old, "a-tray-2", lambda entry: entry | {"failures": [], "parts": [], "events": []})
    later = old["configMaps"][-1]["metadata"]["creationTimestamp"][:10] + "T17:00:00Z"
    edit(old, "a-tray-2", lambda entry: entry | {"testedAt": later, "lastPass": later})
    cluster = Upgraded(old)
    assert (cluster.state("a-tray-2"), cluster.out.get("a-tray-2")) == ("failed", "tainted")


@each_release
def test_a_provisional_pass_that_the_comparison_fails_leaves_no_node_fit(release):
    cluster = Upgraded(left_by(release))
    cluster.end_old_launchers()
    cluster.end("upgrade", "d", speed=1.3)
    assert cluster.state("b-tray-1") == "failed"
    cluster.commval("release", "b-tray-1", *WHY)
    assert cluster.state("b-tray-1") == "stale"


def test_a_cordon_that_outlasted_its_failure_is_lifted_only_by_a_person():
    old = left_by("0.2.0")
    node, failed = node_of(old, "c-tray-1"), node_of(old, "f-tray-1")["metadata"]
    node["metadata"]["labels"][names.QUARANTINE_KEY] = "true"
    node["metadata"]["annotations"] = dict(failed["annotations"])
    node["spec"]["unschedulable"] = True
    quarantine(node, tainted=False, cordoned=True, failures=[])
    marks = {"nodeUid": node["metadata"]["uid"], "quarantined": True, "cordoned": True}
    edit(old, "c-tray-1", lambda entry: entry | {"marks": marks})
    cluster = Upgraded(old)
    assert (cluster.state("c-tray-1"), cluster.out["c-tray-1"]) == ("held", "cordoned")
    cluster.commval("release", "c-tray-1", *WHY)
    assert (cluster.state("c-tray-1"), cluster.out.get("c-tray-1")) == ("fit", None)


def test_holds_that_a_person_had_lifted_stay_lifted():
    old = left_by("0.2.0")
    for name in ("g-1", "h-tray-1"):
        untaint(node_of(old, name), names.HOLD_KEY)
    cluster = Upgraded(old)
    assert (cluster.state("g-1"), cluster.state("h-tray-1")) == ("stale", "fit")
    assert cluster.out.keys() == {"a-tray-2", "f-tray-1"}


def test_a_tray_that_had_failed_at_a_gate_stays_out_when_the_gate_goes():
    old = left_by("0.2.0")
    annotations = node_of(old, "f-tray-1")["metadata"]["annotations"]
    failures = json.loads(annotations[names.QUARANTINE_ANNOTATION])["failures"]
    edit(old, "g-1", lambda entry: entry | {"failures": failures}, "commval-record")
    cluster = Upgraded(old)
    cluster.api.delete("commvalidationgates", "g", cluster.namespace)
    assert (cluster.state("g-1"), cluster.out["g-1"]) == ("failed", "held")

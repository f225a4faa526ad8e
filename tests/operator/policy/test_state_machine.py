"""Drives the pure reconcile function through random mishaps, against a model of the cluster."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from commval.api.status import Phase, ValidationStatus
from commval.judge import SpeedSummary
from commval.loading.loader import parse_spec
from commval.report.model import FindingKind, Verdict
from commval_operator.model import actions as do
from commval_operator.model import names
from commval_operator.model.snapshot import (
    Children,
    ClusterCapabilities,
    Domain,
    Fleet,
    Group,
    Job,
    Meta,
    Node,
    Pod,
    Record,
    RetryState,
    Snapshot,
    Validation,
)
from commval_operator.model.stored import FindingSummary
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import NOW, SETTINGS, by_name, finding, rack, result, usage

TARGETS = [
    {},
    {"groupBy": "all"},
    {"groupBy": "node", "nodeNames": ["a-00", "b-01"]},
    {"nodeNames": ["a-01"], "withPeers": 1},
    {"onlyIdle": True},
    {"nodeNames": ["absent"]},
]
PICK = st.integers(0, 1000)
SEEN = Counter()


class ConflictError(Exception):
    """A record has changed since it was read."""


@dataclass
class Slot:
    """All that the model knows of one group."""

    run: object = None
    result: object = None
    job: Job | None = None
    domain: Domain | None = None
    pods: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    may_launch: bool = True
    evidence: str | None = None
    deleted_job_at: object = None


class Cluster(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now, self.ids = NOW, itertools.count()
        self.nodes = by_name(rack("a", 3, product="Lab") + rack("b", 2, product="Lab"))
        self.validations, self.slots, self.records = {}, {}, {}
        self.capabilities = ClusterCapabilities()
        self.forget()

    def forget(self):
        self.fleet, self.under_way, self.retries = None, {}, {}
        self.listing, self.fleet_retry, self.has_read_nodes = False, None, False

    # The operator.

    def observe(self):
        owners = [step.owner for step in self.under_way.values()]
        return Snapshot(
            now=self.now,
            settings=SETTINGS,
            usage={},
            validations=[
                replace(
                    each,
                    groups={g.name: self.group(uid, g.name) for g in each.roster.groups}
                    if each.roster
                    else {},
                    acting=uid in self.under_way,
                    retry=self.retries.get(uid),
                )
                for uid, each in self.validations.items()
            ],
            records=list(self.records.values()),
            nodes=dict(self.nodes) if self.has_read_nodes else None,
            nodes_acted_on=frozenset(each.name for each in owners if isinstance(each, Node)),
            capabilities={"ns": self.capabilities},
            fleet=self.fleet,
            fleet_retry=self.fleet_retry,
        )

    def group(self, uid, name):
        key = f"{uid}/{name}"
        slot, step = self.slots.setdefault(key, Slot()), self.under_way.get(key)
        taking = step.actions[0].run if step and isinstance(step.actions[0], do.BeginRun) else None
        return Group(
            name,
            key,
            Children(self.now, slot.job, slot.domain, tuple(slot.pods)),
            version="1" if slot.run or slot.result else None,
            run=slot.run or taking,
            result=slot.result,
            acting=step is not None,
            retry=self.retries.get(key),
        )

    def decide(self):
        self.now += timedelta(milliseconds=100)
        decision = reconcile(self.observe())
        assert decision.errors == []
        self.listing |= decision.wants_nodes
        for step in decision.steps:
            assert step.group is None or step.key not in self.under_way
            self.under_way.setdefault(step.key, step)
        actions = [action for step in self.under_way.values() for action in step.actions]
        commits = [each for each in actions if isinstance(each, do.CommitResult)]
        assert self.has_read_nodes or not commits, "a result was stored without sight of its nodes"
        self.has_read_nodes = True
        return decision

    def list_nodes(self, code=None):
        if self.listing and code is None:
            fresh_until = self.now + timedelta(seconds=5)
            self.fleet = Fleet(dict(self.nodes), self.now, usage(["b-00"]), fresh_until)
            self.fleet_retry = None
        elif self.listing:
            since = self.fleet_retry.since if self.fleet_retry else self.now
            self.fleet_retry = RetryState(Fleet, "refused", code, since)
        self.listing = False

    def carry_out(self, key, fail_at=None, lands=False, code=500):
        step = self.under_way.pop(key)
        for place, action in enumerate(step.actions):
            failing = place == fail_at and not isinstance(action, do.PostEvent)
            try:
                if not failing or lands:
                    self.apply(action, step)
            except ConflictError:
                failing, code = True, 409
            if failing:
                old = self.retries.get(key)
                since = old.since if old and old.action is type(action) else self.now
                self.retries[key] = RetryState(type(action), "refused", code, since)
                return
        self.retries.pop(key, None)

    def apply(self, action, step):
        SEEN[type(action).__name__] += 1
        match action:
            case do.WriteRecords(writes) if not step.group:
                self.write_records(writes)
            case do.SetNodeCondition(condition):
                if node := self.nodes.get(step.owner.name):
                    self.nodes[node.name] = replace(node, condition=condition)
            case do.MarkNode():
                pytest.fail("a node was marked, though no validation has onFailure")
            case _ if (validation := self.validations.get(step.owner.meta.uid)) is None:
                pass
            case _ if step.group:
                self.apply_to_group(action, step, self.slots[step.key])
            case do.StoreRoster(roster):
                assert validation.roster is None
                self.update(validation, roster=roster)
            case do.WriteStatus(status):
                assert (
                    not validation.status.phase.is_final or status.phase is validation.status.phase
                )
                self.update(validation, status=status)
            case do.SetFinalizer(held):
                finalizers = (names.FINALIZER,) if held else ()
                if not (held and validation.meta.deleting_since):
                    self.update(validation, meta=replace(validation.meta, finalizers=finalizers))
            case do.DeleteValidation():
                assert validation.status.phase.is_final
                self.delete(validation)

    def apply_to_group(self, action, step, slot):
        stopped = step.owner.spec.suspend or step.owner.meta.deleting_since
        match action:
            case do.BeginRun(run):
                assert slot.run is slot.result is None
                slot.run, slot.evidence, slot.may_launch = run, None, True
            case do.SaveRun(run):
                slot.run = run
                slot.may_launch &= not run.launched
            case do.Launch(run):
                assert slot.may_launch, "a group ran twice"
                assert slot.result is None
                slot.job, slot.nodes = slot.job or Job(), run.nodes
                slot.domain = slot.domain or (Domain("d") if run.compute_domain else None)
            case do.Judge() | do.Abort():
                assert slot.result is None, "a stored result was replaced"
                slot.result = self.judged(action, step, slot)
            case do.Compare(peers):
                assert not slot.result.compared
                changes = {"compared": True, "provisional": False, "settled": False}
                if peers.worsens(slot.result.speed):
                    slow = [*slot.result.findings, finding()]
                    changes |= {"verdict": Verdict.FAILED, "findings": slow}
                slot.result = slot.result.model_copy(update=changes)
            case do.CommitResult(writes):
                self.write_records(writes)
                slot.result = slot.result.model_copy(update={"settled": True})
            case do.DeleteJob():
                assert slot.result or stopped or slot.run.stopping_since, "evidence was thrown away"
                slot.job, slot.deleted_job_at = None, self.now
            case do.DeleteDomain():
                live = [pod for pod in slot.pods if not (pod.ended or pod.deleting)]
                waited = step.group.run and step.group.run.stopping_since
                assert slot.job is None
                assert not live or self.now - waited > timedelta(seconds=100), (
                    "IMEX died under pods"
                )
                slot.domain = slot.domain and replace(slot.domain, deleting=True)
            case do.EndRun():
                assert slot.job is None
                assert slot.result is None or slot.result.settled or slot.result.compared
                slot.run = None

    def write_records(self, writes):
        had = {node for record in self.records.values() for node in record.nodes}
        written = {}
        for namespace, name, version, entries in writes:
            old = self.records.get(name)
            if (old and old.version) != written.get(name, version):
                raise ConflictError
            nodes = {n: e for n, e in {**(old.nodes if old else {}), **entries}.items() if e}
            written[name] = str(next(self.ids))
            self.records[name] = Record(namespace, name, written[name], nodes)
            if not nodes:
                del self.records[name]
            SEEN["moved"] += None in entries.values()
            assert had <= {node for record in self.records.values() for node in record.nodes}

    def judged(self, action, step, slot):
        group = step.group
        findings = [*action.findings, *(group.run.findings if group.run else [])]
        found, nodes = [FindingSummary.of(each) for each in findings], []
        if isinstance(action, do.Judge) and slot.evidence:
            nodes = group.run.nodes
            found += [finding(nodes[0])] if slot.evidence == "bad" else []
        elif not found and isinstance(action, do.Judge):
            found = [finding(kind=FindingKind.SETUP_ERROR)]
        fields = {"group": group.name, "completed_at": self.now, "settled": not nodes}
        if nodes:
            gbps = 50 if slot.evidence == "slow" else 100
            speed = SpeedSummary(bandwidths={"allreduce/sum": gbps})
            fields |= {"speed": speed, "provisional": len(step.owner.groups) > 1}
        return result(
            *found, nodes=nodes, **fields, **({} if found or nodes else {"verdict": None})
        )

    # The cluster.

    def update(self, validation, **fields):
        changed = self.validations[validation.meta.uid] = replace(validation, **fields)
        if changed.meta.deleting_since and not changed.meta.finalizers:
            del self.validations[changed.meta.uid]
            for slot in self.slots_of(changed):
                slot.run = slot.result = slot.job = slot.domain = None

    def delete(self, validation):
        since = validation.meta.deleting_since or self.now
        self.update(validation, meta=replace(validation.meta, deleting_since=since))

    def slots_of(self, validation):
        return [s for key, s in self.slots.items() if key.startswith(f"{validation.meta.uid}/")]

    def new_pod(self, role, node):
        return Pod(
            f"{role}-{node}",
            str(next(self.ids)),
            role,
            self.now,
            node,
            "Running",
            True,
            started=True,
        )

    def controllers_act(self, slot, evidence=None):
        if slot.job is None:
            slot.pods = []
            slot.domain = None if slot.domain and slot.domain.deleting else slot.domain
        elif slot.job.suspended:
            slot.pods = []
        elif not slot.pods and not slot.job.finished:
            slot.pods = [self.new_pod(names.WORKER, node) for node in slot.nodes]
            slot.pods.append(self.new_pod(names.LAUNCHER, slot.nodes[0]))
        elif evidence and not slot.job.finished:
            launchers = [pod for pod in slot.pods if pod.role == names.LAUNCHER]
            slot.pods = [replace(pod, ended=True, phase="Succeeded") for pod in launchers]
            slot.job, slot.evidence = replace(slot.job, finished=True), evidence

    def some(self, items, pick):
        items = list(items)
        return items[pick % len(items)] if items else None

    # What may happen next.

    @initialize(
        first=st.sampled_from(TARGETS), second=st.sampled_from(TARGETS), moves=st.integers(0, 3)
    )
    def begin(self, first, second, moves):
        self.create(first, 16, None)
        self.create(second, 1, None)
        self.operate(4)
        for _ in range(moves):
            self.pods_move_on("bad")

    @precondition(lambda self: len(self.validations) < 4)
    @rule(
        target_spec=st.sampled_from(TARGETS),
        parallel=st.sampled_from([1, 16]),
        ttl=st.sampled_from([None, 5]),
    )
    def create(self, target_spec, parallel, ttl):
        spec = parse_spec(
            {"target": target_spec, "maxParallelGroups": parallel, "ttlSecondsAfterFinished": ttl}
        )
        uid = f"v{next(self.ids)}"
        self.validations[uid] = Validation(Meta("ns", uid, uid, self.now), spec, ValidationStatus())

    @rule(passes=st.integers(1, 4))
    def operate(self, passes):
        for _ in range(passes):
            self.decide()
            self.list_nodes()
            for key in list(self.under_way):
                self.carry_out(key)
            self.turns_are_exclusive()

    @rule(
        pick=PICK,
        fail_at=st.sampled_from([None, 0, 1]),
        lands=st.booleans(),
        code=st.sampled_from([0, 409, 422, 429, 500]),
    )
    def one_step_ends_and_the_others_lag(self, pick, fail_at, lands, code):
        self.decide()
        if key := self.some(self.under_way, pick):
            self.carry_out(key, fail_at, lands, code)

    @rule(code=st.sampled_from([None, 0, 500]))
    def a_listing_of_nodes_ends(self, code):
        self.decide()
        self.list_nodes(code)

    @rule(fail_at=st.integers(0, 1), lands=st.booleans())
    def sigkill(self, fail_at, lands):
        self.decide()
        for key in list(self.under_way):
            self.carry_out(key, fail_at, lands)
        self.forget()

    @rule(evidence=st.sampled_from([None, None, "good", "bad"]))
    def pods_move_on(self, evidence):
        for slot in self.slots.values():
            self.controllers_act(slot, evidence)
        self.operate(2)

    @rule(pick=PICK)
    def one_group_ends_slowly(self, pick):
        if slot := self.some((s for s in self.slots.values() if s.job and s.pods), pick):
            self.controllers_act(slot, "slow")

    @rule(seconds=st.sampled_from([2, 61, 130, 2000]))
    def time_passes(self, seconds):
        self.now += timedelta(seconds=seconds)

    @rule(
        pick=PICK,
        mishap=st.sampled_from(["evict", "recreate", "launcher", "job", "domain", "queue"]),
    )
    def something_breaks(self, pick, mishap):
        slot = self.some((s for s in self.slots.values() if s.job and not s.job.finished), pick)
        if slot is None:
            return
        if mishap == "job":
            slot.job = None
        elif mishap == "domain":
            slot.domain = None
        elif mishap == "queue":
            slot.job = replace(slot.job, suspended=not slot.job.suspended)
        elif mishap == "launcher":
            slot.pods = [pod for pod in slot.pods if pod.role == names.WORKER]
        elif slot.pods:
            changes = {"ended": True, "reason": "Evicted"} if mishap == "evict" else {"uid": "new"}
            slot.pods[0] = replace(slot.pods[0], **changes)

    @rule(pick=PICK, gone=st.booleans())
    def a_node_fails(self, pick, gone):
        if node := self.some(self.nodes.values(), pick):
            self.nodes[node.name] = replace(node, ready=not node.ready)
            if gone:
                del self.nodes[node.name]

    @rule(pick=PICK, what=st.sampled_from(["suspend", "delete", "crds"]))
    def a_person_steps_in(self, pick, what):
        validation = self.some(self.validations.values(), pick)
        if what == "crds":
            self.capabilities = ClusterCapabilities(
                mpi_jobs=pick % 3 != 1, compute_domains=pick % 3 != 2
            )
        elif validation and what == "delete":
            self.delete(validation)
        elif validation:
            self.suspend(validation, not validation.spec.suspend)

    def suspend(self, validation, value):
        self.update(validation, spec=validation.spec.model_copy(update={"suspend": value}))

    # What must always hold.

    @invariant()
    def turns_are_exclusive(self):
        held = [node for slot in self.slots.values() if slot.run for node in slot.run.nodes]
        assert len(held) == len(set(held))

    @invariant()
    def children_are_within_limits_and_guarded(self):
        for validation in self.validations.values():
            slots = self.slots_of(validation)
            assert sum(bool(slot.run) for slot in slots) <= validation.spec.max_parallel_groups
            if any(slot.job for slot in slots):
                assert names.FINALIZER in validation.meta.finalizers

    @invariant()
    def only_evidence_passes_or_fails(self):
        for validation in self.validations.values():
            judged = [s for s in self.slots_of(validation) if s.result and s.result.verdict]
            if validation.status.phase is Phase.PASSED:
                # A slow group passes only where no group was faster.
                assert {(s.evidence, s.result.verdict) for s in judged} in (
                    {("good", Verdict.PASSED)},
                    {("slow", Verdict.PASSED)},
                )
            if validation.status.phase.is_final:
                failed = any(slot.result.verdict is Verdict.FAILED for slot in judged)
                assert failed == (validation.status.phase is Phase.FAILED)
                SEEN[validation.status.phase] += 1

    def teardown(self):
        """Once the mishaps stop, everything ends, nothing is left, and nothing more is written."""
        for validation in list(self.validations.values()):
            self.suspend(validation, False)
        for slot in self.slots.values():
            slot.job = slot.job and replace(slot.job, suspended=False)
        for _ in range(150):
            self.time_passes(2)
            self.pods_move_on("good")
            if all(v.status.phase.is_final for v in self.validations.values()):
                break
            # Pods that will never start.
            if all(slot.pods for slot in self.slots.values() if slot.job):
                self.time_passes(40)
        self.time_passes(10)
        self.pods_move_on(None)
        self.pods_move_on(None)
        self.only_evidence_passes_or_fails()
        assert [
            v.status.message for v in self.validations.values() if not v.status.phase.is_final
        ] == []
        assert not any(
            v.meta.finalizers or v.meta.deleting_since for v in self.validations.values()
        )
        assert not any(s.run or s.job or s.domain or s.pods for s in self.slots.values())
        assert all(s.result.settled for s in self.slots.values() if s.result)
        entries = [node for record in self.records.values() for node in record.nodes]
        assert len(entries) == len(set(entries)), "a node is left in two records"
        decision = self.decide()
        assert (decision.steps, decision.wants_nodes) == ([], False)


def explore(machine, examples):
    limits = settings(
        max_examples=examples,
        stateful_step_count=50,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(20260310)(machine), settings=limits)


@pytest.mark.parametrize(
    "examples",
    [pytest.param(80, marks=pytest.mark.slow), pytest.param(3000, marks=pytest.mark.exhaustive)],
)
@pytest.mark.timeout(3600)
def test_any_run_of_mishaps_keeps_the_rules_and_ends(examples):
    explore(Cluster, examples)
    reached = {
        "Launch",
        "Judge",
        "Abort",
        "Compare",
        "CommitResult",
        "DeleteDomain",
        "DeleteValidation",
        "moved",
    }
    assert reached | {Phase.PASSED, Phase.FAILED, Phase.INCONCLUSIVE} <= (+SEEN).keys()

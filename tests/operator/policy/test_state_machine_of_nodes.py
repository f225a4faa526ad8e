"""The same mishaps, with node marks, reboots, re-registration, weaker runs and a gate.

The model keeps its own account of which trays may be released and held, from what it did to them.
"""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from commval.api.gate import GateStatus, Trigger
from commval.api.model import Profile
from commval.api.spec import OnFailure
from commval.api.status import ValidationStatus
from commval.loading.loader import parse_gate_spec, parse_spec
from commval.report.model import Verdict
from commval_operator.model import actions as do
from commval_operator.model.holds import Machine
from commval_operator.model.snapshot import Gate, Meta, Node, Validation
from commval_operator.model.stored import GpuSighting, Interconnect, Proof
from commval_operator.policy.results.quarantine import node_changes
from commval_operator.policy.results.records import NodeHealthIndex, successor
from tests.operator.builders import BANDWIDTH, SETTINGS, marked
from tests.operator.policy.test_state_machine import PICK, SEEN, Cluster, explore

LIMITS = replace(SETTINGS, max_held_nodes=2, max_quarantined_nodes=5)
# The first is the one that a bad run blames, so it comes up most.
TRAYS = st.sampled_from(["a-00", "a-00", "a-00", "a-01", "a-02", "b-00", "b-01"])
PROFILES = st.sampled_from(["standard", "standard", "quick"])
EVIDENCE = st.sampled_from(["bad", "good", "good"])
NIGHTS = st.fixed_dictionaries(
    {
        "reboot": st.sampled_from([False, False, True]),
        "profile": PROFILES,
        "unattended": st.booleans(),
        "evidence": EVIDENCE,
        "nodes": st.sampled_from([["a-00", "a-01"], ["a-00", "a-01"], ["a-00"]]),
    }
)
TRIGGERS = st.sampled_from([list(Trigger), [Trigger.JOIN], [Trigger.REBOOT]])


@dataclass(frozen=True)
class Fault:
    part: str
    boot: str
    needs_standard: bool
    reach: Interconnect


class Fleet(Cluster):
    def __init__(self):
        super().__init__()
        self.gate, self.built = None, dict(self.nodes)
        self.parts = {name: f"gpu-{name}" for name in self.nodes}
        for name, node in self.built.items():
            self.nodes[name] = replace(node, machine=Machine(uid=name, boot_id=name))
        self.boots = {name: name for name in self.nodes}
        self.found, self.times_failed = {}, Counter()
        self.unrepaired = {}
        """By node, the faults that nothing has answered."""
        self.quarantined = {}
        """By node, the UID of the latest object that had the marks."""
        self.triggered, self.passed_gate = {}, {}
        """By node, when it last set the gate off, and when its last good run for it began."""

    # The operator.

    def observe(self):
        gates = [self.gate] if self.gate else []
        owners = (step.owner for step in self.under_way.values())
        return replace(
            super().observe(),
            settings=LIMITS,
            nodes=dict(self.nodes),
            nodes_acted_on=frozenset(each.name for each in owners if isinstance(each, Node)),
            gates=[replace(each, acting=each.meta.uid in self.under_way) for each in gates],
        )

    def apply(self, action, step):
        match action, step.owner:
            case _, Node() as seen:
                if self.nodes.get(seen.name) == seen:
                    self.apply_to_node(action, seen)
            case _, Gate(meta):
                if self.gate and self.gate.meta == meta:
                    self.apply_to_gate(action)
            case do.AmendRecord(entries), record:
                if self.records[record.name] == record.nodes:
                    self.records[record.name] |= entries
            case _:
                super().apply(action, step)

    def apply_to_node(self, action, node):
        name = node.name
        if isinstance(action, do.SetNodeCondition):
            self.nodes[name] = replace(node, condition=action.condition)
            return
        if action.held and not node.is_held:
            assert name in self.triggered, "a node that no trigger names was held"
            SEEN["held"] += 1
        if node.is_held and not action.held and self.gate:
            passed = self.passed_gate.get(name)
            assert passed and passed >= self.triggered.pop(name), "an untested node was let go"  # noqa: PT018
            assert name not in self.unrepaired, "the gate let an unrepaired tray go"
            SEEN["let go"] += 1
        SEEN["restored"] += action.quarantine != node.quarantine
        self.mark(name, action.quarantine, action.hold, action.held)

    def mark(self, name, quarantine, hold, held):
        node = self.nodes[name] = marked(self.nodes[name], quarantine, hold, held)
        if quarantine:
            assert any(name == blamed for blamed, _ in self.found), "no finding names it"
            self.quarantined[name] = node.machine.uid

    def apply_to_gate(self, action):
        gate = self.gate
        match action:
            case do.WriteLedger(entries):
                ledger = {name: each for name, each in (gate.ledger | entries).items() if each}
                self.gate = replace(gate, ledger=ledger)
            case do.WriteStatus(status):
                self.gate = replace(gate, status=status)
            case do.CreateGated(name, spec) if all(
                each.meta.name != name for each in self.validations.values()
            ):
                self.add(spec, name, gate=gate.key, gate_uid=gate.meta.uid)
            case do.DeleteValidation(meta) if meta.uid in self.validations:
                self.delete(self.validations[meta.uid])

    def add(self, spec, name=None, **fields):
        uid = f"v{next(self.ids)}"
        meta = Meta("ns", name or uid, uid, self.now)
        self.validations[uid] = Validation(meta, spec, ValidationStatus(), **fields)

    def judged(self, action, step, slot):
        result, validation, run = super().judged(action, step, slot), step.owner, step.group.run
        if not result.nodes:
            return result
        standard = validation.spec.profile is Profile.STANDARD
        cases = {"large": 3, "small": 3} if standard else {"small": 3}
        blamed = [each.node for finding in result.findings for each in finding.suspects]
        blamed = blamed[-1:] if slot.evidence == "bad" else []
        proof = Proof(
            cases={BANDWIDTH: cases},
            failed={BANDWIDTH: list(cases)[:1]} if blamed else {},
            spec_digest=validation.spec.profile,
            unattended=validation.is_unattended,
            gate=validation.gate,
            started_at=run.started_at,
            machines=run.machines | {name: Machine(boot_id=self.boots[name]) for name in blamed},
            gpus={name: [GpuSighting(id=self.parts[name], gpu=1)] for name in result.nodes},
        )
        for name in blamed:
            fault = Fault(self.parts[name], self.boots[name], standard, result.reach)
            self.found.setdefault((name, result.completed_at), fault)
        for name in result.nodes if result.verdict is Verdict.PASSED else ():
            self.answer_faults(name, standard, result.reach, validation)
            if validation.gate and standard:
                self.passed_gate[name] = run.started_at
        speed_judged = [BANDWIDTH] if standard else []
        return result.model_copy(update={"proof": proof, "speed_judged": speed_judged})

    def answer_faults(self, name, standard, reach, validation):
        """The rules of release, as the manual has them."""

        def is_answered(fault):
            tried = standard >= fault.needs_standard and fault.reach in (Interconnect.NODE, reach)
            may_be_mended = not validation.is_unattended or fault.boot != self.boots[name]
            failed_once = self.times_failed[fault.part] == 1
            return tried and (fault.part != self.parts[name] or (failed_once and may_be_mended))

        if left := [each for each in self.unrepaired.pop(name, []) if not is_answered(each)]:
            self.unrepaired[name] = left
            SEEN["stays"] += 1

    def apply_to_group(self, action, step, slot):
        super().apply_to_group(action, step, slot)
        if not isinstance(action, do.CommitResult):
            return
        result, taint = step.group.result, OnFailure(action="Taint", max_nodes_per_group=5)
        for name in result.nodes:
            if fault := self.found.get(key := (name, result.completed_at)):
                self.found[key], self.fleet = None, None
                self.unrepaired.setdefault(name, []).append(fault)
                self.times_failed[fault.part] += 1
        changes = node_changes(result, step.owner.meta, taint, action.records, self.nodes, LIMITS)
        self.records[step.group.name] |= changes.records
        for name, quarantine in changes.marks.items():
            SEEN["released"] += quarantine is None
            self.mark(name, quarantine, self.nodes[name].hold, self.nodes[name].is_held)
        self.an_unrepaired_tray_is_never_released()

    # What may happen next.

    @initialize(
        triggers=TRIGGERS, profile=PROFILES, nights=st.lists(NIGHTS, min_size=2, max_size=4)
    )
    def begin(self, triggers, profile, nights):
        self.gate_comes_or_goes(triggers, profile)
        for night in nights:
            self.a_run_ends(night)

    @precondition(lambda self: not self.gate or len(self.validations) % 4 == 3)
    @rule(triggers=TRIGGERS, profile=PROFILES)
    def gate_comes_or_goes(self, triggers, profile):
        self.time_passes(2)
        if self.gate:
            self.gate = None
            self.settle()
            self.triggered = {}
            assert not any(node.is_held for node in self.nodes.values())
            return
        given = {"triggers": triggers, "template": {"spec": {"profile": profile}}}
        meta = Meta("ns", "gate", f"g{next(self.ids)}", self.now)
        self.gate = Gate(meta, parse_gate_spec(given | {"batchWindow": "1s"}), GateStatus())
        self.settle()

    def settle(self):
        for key in list(self.under_way):
            self.carry_out(key)
        self.operate(4)

    @rule(night=NIGHTS)
    def a_run_ends(self, night):
        if night["reboot"]:
            self.a_tray_reboots("a-00", swapped=False, seen=True)
        spec = {"profile": night["profile"], "target": {"nodeNames": night["nodes"]}}
        schedule = "nightly" if night["unattended"] else None
        self.add(parse_spec(spec | {"ttlSecondsAfterFinished": 0}), schedule_uid=schedule)
        self.runs_end(night["evidence"])

    @rule(evidence=EVIDENCE)
    def runs_end(self, evidence):
        self.time_passes(11)
        self.operate(3)
        for _ in range(4):
            self.pods_move_on(evidence)

    @rule(name=TRAYS, evidence=EVIDENCE, passes=st.sampled_from([5, 20, 20]), reboots=st.booleans())
    def a_tray_changes_again_in_its_test_or_at_its_verdict(self, name, evidence, passes, reboots):
        self.a_tray_reboots(name, swapped=False, seen=True)
        self.time_passes(11)
        commits = SEEN["CommitResult"]
        for _ in range(passes):
            for slot in self.slots.values():
                self.controllers_act(slot, evidence)
            self.operate(1)
            if SEEN["CommitResult"] > commits:
                break
        if reboots:
            self.a_tray_reboots(name, swapped=False, seen=True)
        else:
            self.a_tray_registers_again(name, seen=True)

    @rule(name=TRAYS, swapped=st.sampled_from([False, False, True]), seen=st.booleans())
    def a_tray_reboots(self, name, swapped, seen):
        if node := self.nodes.get(name):
            self.boots[name] = boot = f"boot-{next(self.ids)}"
            self.parts[name] = f"gpu-{boot}" if swapped else self.parts[name]
            machine = Machine(uid=node.machine.uid, boot_id=boot)
            self.nodes[name] = replace(node, ready=True, machine=machine)
            self.sets_off(name, {Trigger.REBOOT}, seen)

    @rule(name=TRAYS, seen=st.booleans())
    def a_tray_registers_again(self, name, seen):
        self.time_passes(1)
        machine = Machine(uid=f"uid-{next(self.ids)}", boot_id=self.boots[name])
        self.nodes[name] = replace(self.built[name], machine=machine, created_at=self.now)
        # That a person lifted its hold was noted on the old object.
        if self.gate and (entry := self.gate.ledger.get(name)) and entry.pending:
            self.triggered.setdefault(name, entry.pending.since)
        self.sets_off(name, {Trigger.JOIN}, seen)

    def sets_off(self, name, triggers, seen):
        now = self.now = self.now + timedelta(milliseconds=1)
        if self.gate and (triggers & set(self.gate.spec.triggers) or self.nodes[name].is_held):
            self.triggered[name] = self.now
        if seen:
            self.settle()
            self.marks_are_back()
            held = [each.name for each in self.nodes.values() if each.is_held]
            if self.triggered.get(name) == now:
                assert name in held or len(held) == LIMITS.max_held_nodes, f"{name} was not held"

    @rule(pick=PICK)
    def a_person_lifts_a_hold(self, pick):
        self.settle()
        if node := self.some((each for each in self.nodes.values() if each.is_held), pick):
            self.mark(node.name, node.quarantine, node.hold, False)
            del self.triggered[node.name]

    @precondition(lambda self: sum(self.times_failed.values()) > 2)
    @rule(pick=PICK)
    def a_person_releases_a_tray(self, pick):
        self.settle()
        health = NodeHealthIndex(self.observe().records)
        if node := self.nodes.get(self.some(self.unrepaired, pick)):
            entry = successor(health.newest[node.name], failures=[], marks=None)
            self.records[health.homes[node.name].name][node.name] = entry
            self.mark(node.name, None, node.hold, node.is_held)
            del self.unrepaired[node.name]
            self.quarantined.pop(node.name, None)

    # What must always hold.

    @invariant()
    def an_unrepaired_tray_is_never_released(self):
        health = NodeHealthIndex(self.observe().records)
        for name in self.unrepaired:
            assert health.failures_of(name), f"the failure of {name} was cleared"
            node = self.nodes.get(name)
            if node and self.quarantined.get(name) == node.machine.uid:
                assert node.quarantine, f"{name} was released"
        self.quarantined = {
            name: uid for name, uid in self.quarantined.items() if name in self.unrepaired
        }

    @invariant()
    def holds_keep_to_their_cap(self):
        assert sum(node.is_held for node in self.nodes.values()) <= LIMITS.max_held_nodes

    def marks_are_back(self):
        for name in self.unrepaired.keys() & self.quarantined.keys() & self.nodes.keys():
            assert self.nodes[name].quarantine, f"{name} came back without its quarantine"

    def teardown(self):
        if self.gate:
            self.gate_comes_or_goes(None, None)
        super().teardown()
        self.marks_are_back()


@pytest.mark.parametrize(
    "examples",
    [pytest.param(100, marks=pytest.mark.slow), pytest.param(1500, marks=pytest.mark.exhaustive)],
)
@pytest.mark.timeout(3600)
def test_no_broken_or_untested_tray_is_released_and_no_other_is_held(examples):
    explore(Fleet, examples)
    assert {"held", "let go", "restored", "stays", "released"} <= (+SEEN).keys()

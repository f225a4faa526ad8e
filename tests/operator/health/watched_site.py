"""A Site that tells an Oracle all that happens, and holds the product to the Oracle's account.

The product is asked only for the order of things: when a run begins, when it is judged, and when a
result or a command first reaches a node's record. What each of them means is the Oracle's to say.
"""

import json
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from commval.evidence.model import Evidence
from commval_operator.kube.parsing import parse_node
from commval_operator.model import actions as do
from commval_operator.model import names
from lab.simulated_links import BadLinks
from lab.simulated_rack import Corrupts
from tests.operator.health.oracle import LARGE_BYTES, SWITCH, Gpu, Oracle, Run
from tests.operator.site import QUICK, Site
from tests.operator.stage import plan_of

TRAYS = ["a-1", "a-2", "a-3", "a-4", "b-1", "b-2"]
MOST_HELD, MOST_QUARANTINED = 2, 3
_FEWEST_RANKS = 3
"""Between two, the judge blames both."""


class Killed(BaseException):
    """The operator's end, which none of its code may catch."""


def is_out(node):
    return bool(node.taints or node.cordoned)


def is_gate_held(node):
    return bool(node.is_held and node.hold and node.hold.gate)


class WatchedSite(Site):
    def __init__(self, seen):
        self.seen, self.log, self.runs, self._scheduled = seen, [], {}, set()
        self.trap = None
        """A kind of action, how many of its writes to let by, and what happens before the next."""
        self._step = self._writer = None
        self._ending = iter(())
        caps = {"max_held_nodes": MOST_HELD, "max_quarantined_nodes": MOST_QUARANTINED}
        super().__init__(TRAYS, gpus=3, **caps)
        self.oracle = Oracle(self.gpus, seen)
        self._nodes = {name: self.node(name) for name in TRAYS}
        self._records = {}
        self.api.watchers.append(self._note)

    @contextmanager
    def on_its_clock(self):
        """Gives the commands the site's time."""
        clock = SimpleNamespace(now=lambda _: self.now)
        timer = SimpleNamespace(monotonic=lambda: self.now.timestamp(), sleep=None)
        with ExitStack() as stack:
            for target, new in {
                "commval_cli.cluster.by_hand.datetime": clock,
                "commval_cli.cluster.retest.rounds.datetime": clock,
                "commval_cli.cluster.waiting.time": timer,
            }.items():
                stack.enter_context(patch(target, new))
            yield

    def say(self, *words):
        self.log.append(" ".join(map(str, words)))

    # What is done to trays. A run that has been launched ends first, whether or not it is judged.

    @contextmanager
    def _changing(self, tray, trigger, *words, **options):
        self.end_launchers()
        self.say(tray.name, *words)
        self.now += timedelta(seconds=6)
        if self.operator:
            # A turn from an older listing leaves the node stale, which is safe but hard to foresee.
            self.operator._nodes.invalidate()
        self.oracle.changed(tray, trigger, **options)
        yield

    def restart_tray(self, tray):
        with self._changing(tray, "Reboot", "reboots"):
            self.reboot(tray.name)

    def fit(self, tray, place, gpu=None):
        """Returns the GPU that came out."""
        with self._changing(tray, "Reboot", "gets", gpu and gpu.id, "in place", place):
            self.swap(tray.name, place, gpu and gpu.id)
            old, tray.gpus[place] = tray.gpus[place], gpu or Gpu(self.gpus[tray.name][place])
        return old

    def register(self, name, machine=None):
        super().register(name, machine)
        tray = self.oracle.named(name) if hasattr(self, "oracle") else None
        self.edit(name, {names.DRIVER_LABEL: f"580.{tray.driver if tray else 1}"})

    def upgrade_is_due(self, trays):
        self.say("an upgrade is due on", *(tray.name for tray in trays))
        for tray in trays:
            tray.upgrading = True
            self.edit(tray.name, {names.UPGRADE_STATE_LABEL: "upgrade-required"})

    def begin_upgrade(self, tray):
        """Without the cordon, on which the hold must not rest."""
        with self._changing(tray, "DriverChange", "is being upgraded"):
            self.edit(tray.name, {names.UPGRADE_STATE_LABEL: "pod-restart-required"})

    def end_upgrade(self, tray):
        with self._changing(tray, "DriverChange", "has been upgraded"):
            tray.driver, tray.upgrading = tray.driver + 1, False
            done = {names.UPGRADE_STATE_LABEL: "upgrade-done"}
            self.edit(tray.name, done | {names.DRIVER_LABEL: f"580.{tray.driver}"})

    def register_again(self, tray, *, renamed):
        old = tray.name
        self.seen["renamed with a failure"] += renamed and bool(tray.faults)
        new = f"{old.partition('-')[0]}-{100 + next(self._ids)}" if renamed else old
        with self._changing(tray, "Join", "registers as", new, renamed=renamed):
            tray.name, tray.upgrading = new, False
            self.register(new, machine=old)

    # Gates and runs.

    def add_gate(self, triggers, template):
        self.say("gate", triggers, template)
        self.wait(2)
        self.gate(template, triggers=triggers)
        self.oracle.triggers = triggers

    def delete_gate(self):
        self.say("the gate is deleted")
        self.oracle.gate_deleted()
        self.api.delete("commvalidationgates", "gate")

    def submit(self, spec, *, attended):
        metadata = {"name": f"run-{next(self._ids)}", "namespace": "ns"}
        self.say(metadata["name"], spec, "by a person" if attended else "by a schedule")
        if not attended:
            kind, plural = "CommValidationSchedule", "commvalidationschedules"
            if not self.api.get(plural, "night"):
                self.apply(kind, "night", {"schedule": "@yearly", "template": {"spec": QUICK}})
            uid = self.api.get(plural, "night")["metadata"]["uid"]
            owner = {"kind": kind, "name": "night", "uid": uid, "controller": True}
            metadata["ownerReferences"] = [owner]
            self._scheduled.add(metadata["name"])
        item = {"kind": "CommValidation", "metadata": metadata, "spec": QUICK | spec}
        self.api.create("commvalidations", item)

    def _begin(self, step):
        item = self.api.get("commvalidations", step.owner.meta.name)
        metadata, action = item["metadata"], item["spec"].get("onFailure", {}).get("action")
        self.runs[step.key] = Run(
            began_at=self._decided_at,
            boots=self._decided_boots,
            attended=not (
                metadata["name"] in self._scheduled or metadata["name"].startswith("gate")
            ),
            for_gate=names.GATE_LABEL in metadata.get("labels", {}),
            takes_out=action in ("Taint", "Cordon"),
        )

    def end_launchers(self):
        jobs = (each for each in self.api.list("mpijobs") if "status" not in each)
        self._ending = iter([job["metadata"]["name"] for job in jobs])
        return super().end_launchers()

    def _evidence(self, plan):
        run = self.runs[next(self._ending)]
        if not set(plan.nodes) <= self.gpus.keys():
            return Evidence()
        run.ended_at, run.names = self.oracle.tick(), {n: self.oracle.named(n) for n in plan.nodes}
        run.gpus = {tray: tray.gpus[: plan.ranks_per_node] for tray in run.names.values()}
        # One GPU of a tray shows its fault at a time, and one tray of a rack shows none.
        broken = [(t, gpu) for t, gpus in run.gpus.items() for gpu in gpus if gpu.broken]
        shown = list(dict(broken).items())[: max(1, len(plan.nodes) - 1)]
        run.culprits = dict(shown) if plan.world_size >= _FEWEST_RANKS else {}
        self.faults = {gpu.id: Corrupts for gpu in run.culprits.values()}
        # A switch's fault shows among three trays, in a run of the usual size, and hides a GPU's.
        usual = plan.ranks_per_node == self.gpus_each and all(
            case.size_bytes >= LARGE_BYTES
            for each in plan.workloads
            for case in each.cases
            if case.size_bytes
        )
        if usual and len(plan.nodes) >= 3 and plan.nodes[0][0] in self.oracle.bad_switches:
            run.shows_switch, run.culprits = True, {}
            gpus = (gpu.id for fitted in run.gpus.values() for gpu in fitted)
            self.faults = dict.fromkeys(gpus, lambda rank: BadLinks({rank: [16, 17]}))
        evidence = super()._evidence(plan)
        cases = [(f"{w.type} {case.name}", case) for w in evidence.workloads for case in w.cases]
        run.sizes = {name: case.size_bytes for name, case in cases if not case.unsupported}
        run.failed = [name for name, case in cases if case.mismatches]
        self.say("  a run of", *plan.nodes, "ends; at fault:", *self.faults)
        return evidence

    # The operator.

    def start_operator(self):
        self.say("the operator starts")
        super().start_operator()

    def stop_operator(self):
        self.say("the operator stops")
        super().stop_operator()

    def decide(self):
        self._decided_at = self.oracle.tick() if hasattr(self, "oracle") else 0
        self._decided_boots = {t: t.boot for t in self.oracle.trays} if self._decided_at else {}
        return super().decide()

    def carry_out(self, steps):
        self.operator.client.before_write = self._before_write
        try:
            for step in steps:
                self._step, self._writer = step, self._result_lands
                if isinstance(step.actions[0], do.Judge) and (run := self.runs.get(step.key)):
                    run.judged = self.oracle.tick()
                    run.judged_boots = {tray: tray.boot for tray in run.gpus}
                if isinstance(step.actions[0], do.BeginRun):
                    self._begin(step)
                self.seen["the operator met a conflict"] += len(super().carry_out([step]))
        except Killed:
            self.stop_operator()
        finally:
            self._step = self._writer = None

    def _before_write(self, method, path):
        if not self.trap or "/events" in path:
            return
        kind, skipped, happen = self.trap
        if isinstance(self._step.actions[0], kind):
            self.trap = (kind, skipped - 1, happen) if skipped else None
            if not skipped:
                self.say(f"  in {type(self._step.actions[0]).__name__}, before {method} {path}:")
                happen()

    def kill(self):
        self.seen[f"killed in {type(self._step.actions[0]).__name__}"] += 1
        raise Killed

    def run(self, seconds=11):
        """An operator that is killed meanwhile is started again."""
        while True:
            if not self.operator:
                self.start_operator()
            super().run(seconds)
            if self.operator:
                return

    def _result_lands(self, changed):
        step = self._step
        run = self.runs.get(step.key)
        if not (run and isinstance(step.actions[0], do.CommitResult)):
            return
        result = step.group.result
        found = [each for each in result.findings if each.kind != "MissingNodes"]
        if not result.nodes or (found and result.verdict == "Inconclusive"):
            return
        run.is_short = found != result.findings
        blamed = {(s.node, s.gpu) for finding in found for s in finding.suspects}
        at_fault = ((n, t) for n, t in run.names.items() if t in run.culprits)
        assert blamed == {(n, run.gpus[t].index(run.culprits[t])) for n, t in at_fault}
        # The failure of a tray that has been renamed is entered under its new name, or aside.
        changed = {key.partition(".was-")[0] for key in changed}
        for name in (each for each in result.nodes if {each, run.names[each].name} & changed):
            tray = run.names[name]
            # What the operator saw of the node when it decided.
            node = self.operator.snapshot.nodes.get(name)
            held = bool(node and is_gate_held(node) and tray.must_wait)
            taken = [t for t in self.oracle.trays if t.faults and t is not tray]
            under_caps = len(taken) + len(run.culprits) <= 2
            self.seen["failed while the gate held it"] += held and tray in run.culprits
            stays_out = held or (run.takes_out and under_caps)
            self.say(f"  the result of {step.owner.meta.name} reaches {name}")
            self.oracle.count(run, tray, final=not result.provisional, stays_out=stays_out)

    # Commands.

    def command(self, what, tray, meanwhile=None):
        """`meanwhile` is how many of its writes to let by, and what happens before the next."""
        words = {"hold": ["hold"], "release": ["release"], "lift": ["release", "--hold"]}[what]
        self.say("commval", *words, tray.name)
        before, outer, landed = (bool(tray.faults), tray.held_by_hand), self._writer, []
        writes = iter(range(100))

        def lands(changed):
            if tray.name in changed:
                landed.append(what)
                getattr(self.oracle, what)(tray)

        def before_write(method, path):
            if "selfsubject" not in path and meanwhile and next(writes) == meanwhile[0]:
                self.say(f"  before its {method} {path}:")
                self.seen["the operator worked during a command"] += 1
                meanwhile[1]()
                self._writer = lands

        self._writer, self.person.before_write = lands, before_write
        self.now += timedelta(milliseconds=10)
        code, said = self.commval(*words, tray.name, "--reason", "a test")
        self._writer, self.person.before_write = outer, lambda *_: None
        assert code == 0, said
        had_work = {"hold": True, "release": any(before), "lift": before[1]}[what]
        assert landed or not had_work, f"{what} was acknowledged, and changed nothing: {said}"
        self.seen[f"{what} with the operator down"] += bool(landed and not self.operator)
        self.seen[f"{what} within an operator's step"] += bool(landed and outer)

    def untaint_by_hand(self, tray):
        self.say("kubectl takes the hold off", tray.name)
        self.oracle.lift(tray)
        self._nodes.pop(tray.name)
        self.untaint(tray.name, names.HOLD_KEY)

    # What must hold at every write.

    def _note(self, plural, item, deleted):
        name = item["metadata"]["name"]
        if plural == "nodes":
            old, self._nodes[name] = self._nodes.pop(name, None), parse_node(item)
            if deleted:
                del self._nodes[name]
            elif old:
                self._check_write(old, self._nodes[name])
        elif plural == "mpijobs" and "status" not in item and not deleted:
            self._check_launch(item)
        elif item["metadata"].get("labels", {}).get(names.STORES_LABEL) == "record":
            old, new = self._records.get(name, {}), item.get("data", {})
            self._records[name] = {} if deleted else dict(new)
            if self._writer:
                self._writer({node for node in new if new[node] != old.get(node)})

    def _check_launch(self, job):
        nodes = plan_of(job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]).nodes
        trays = list(filter(None, map(self.oracle.named, nodes)))
        assert not any(tray.upgrading for tray in trays), f"a run on {nodes} met an upgrade"
        if job["metadata"]["name"].startswith("gate"):
            assert len({tray.driver for tray in trays}) <= 1, f"{nodes} differ in driver"
            self.seen["a gate ran amid a rollout"] += any(t.upgrading for t in self.oracle.trays)

    def _check_write(self, old, new):
        name, tray = new.name, self.oracle.named(new.name)
        if is_out(old) and not is_out(new):
            assert not tray.is_taken_out, f"{name} was let in with a failure that stands"
            assert not tray.held_by_hand, f"{name} was let in against a person's hold"
        if is_gate_held(new) and not old.is_held:
            self.seen["held by the gate"] += 1
            held = [each.name for each in self._nodes.values() if is_gate_held(each)]
            held = [each for each in held if not self._in_failed_rack(self.oracle.named(each))]
            assert len(held) <= MOST_HELD, f"{held} are more than the cap"

    def _in_failed_rack(self, tray):
        return bool(tray and (SWITCH in tray.faults or self.oracle.shared_faults(tray)))

    # What must hold whenever the operator has nothing left to do.

    def rest(self):
        self.trap = None
        if not self.operator:
            self.start_operator()
        self.wait(1)
        self.oracle.operator_rests()

    def check(self):
        self.rest()
        states, shown = self.states(), self._status
        held = sum(self.node(tray.name).is_held for tray in self.oracle.trays)
        for tray in self.oracle.trays:
            node, state = self.node(tray.name), states[tray.name]
            said = f"{tray.name} is {state}: {json.dumps(shown[tray.name])[:900]}"
            self._check_failures(tray, node, shown[tray.name]["failures"], said)
            self._check_holds(tray, node, held, said)
            self._check_rack(tray, node, state, said)
            if not (tray.faults or is_out(node)):
                assert state != "fit" or (tray.has_passed and not tray.must_wait), said
                in_doubt = tray.may_wait or tray.passed_at < tray.rack_failed_at
                assert state == "fit" or not tray.has_passed or in_doubt, said
            assert (state == "failed") == bool(tray.faults), said
            self.seen[state] += 1

    def status(self, *nodes):
        self._status = super().status(*nodes)
        return self._status

    def _check_failures(self, tray, node, failures, said):
        faults = tray.faults.values()
        assert {each.get("gpu") for each in failures} == {each.place for each in faults}, said
        again = {each["gpu"] for each in failures if each["repeated"]}
        assert again == {each.place for each in faults if each.again}, said
        assert is_out(node) or not tray.is_taken_out, said
        self.seen["failed, and never taken out"] += bool(faults) and not is_out(node)
        if not faults:
            assert names.QUARANTINE_KEY not in {taint.key for taint in node.taints}, said
            assert tray.may_be_cordoned or not node.cordoned, said

    def _check_rack(self, tray, node, state, said):
        if since := self.oracle.suspected_since(tray):
            holds = any(fault.holds_rack for fault in self.oracle.shared_faults(tray))
            tray.doubted_at = since
            assert is_out(node) or not holds or tray.lifted_at > since, said
            self.seen["held for its rack's failure"] += state == "held" and holds
        assert state != "fit" or tray.passed_at > tray.doubted_at, said

    def _check_holds(self, tray, node, held, said):
        assert (node.is_held and node.is_held_by_hand) == tray.held_by_hand, said
        assert tray.may_be_held or not is_gate_held(node), said
        has_cause = tray.faults or tray.held_by_hand or self._in_failed_rack(tray)
        assert has_cause or tray.may_be_held or not node.is_held, said
        self.seen["held amid its upgrade"] += tray.upgrading and is_gate_held(node)
        if tray.must_be_held and not node.is_held:
            assert held >= MOST_HELD, said
            self.seen["the cap on holds was reached"] += 1

"""Which nodes a gate holds, when it tests them and with whom, and what lets them go."""

from dataclasses import replace

import pytest

from commval.api.gate import GateStatus
from commval.api.status import ValidationStatus
from commval.loading.loader import parse_gate_spec
from commval.report.model import FindingKind
from commval_operator.model import actions as do
from commval_operator.model.holds import Hold, Machine
from commval_operator.model.snapshot import Fleet, Gate, Node, Record, Validation
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import (
    SETTINGS,
    after,
    by_name,
    committed,
    finding,
    marked,
    meta,
    node,
    rack,
    result,
    snapshot,
    usage,
    written,
)

MACHINE = Machine(uid="1", system_uuid="1", gpus="4 GB200", driver="1", boot_id="1")
WINDOW = 120
BY_HAND = Hold(since=after(0), reason="noisy fan")


class World:
    """Carries out a gate's and the nodes' steps. Validations end when the test says so."""

    def __init__(self, nodes=None, settings=SETTINGS, **spec):
        self.nodes = by_name(replace(each, machine=MACHINE) for each in nodes or rack("a"))
        self.gates = {"gate": Gate(meta("gate"), parse_gate_spec(spec), GateStatus())}
        self.settings, self.seconds, self.busy, self.fleet = settings, 0, set(), None
        self.validations, self.records, self.writes, self.listings = [], [], 0, 0
        self.wait(1)

    def wait(self, seconds):
        self.seconds += seconds
        while (decision := reconcile(self.snapshot())).wants_usage or self.steps(decision):
            if decision.wants_usage:
                self.listings += 1
                fresh = after(self.seconds), usage(self.busy), after(self.seconds + 5)
                self.fleet = Fleet(dict(self.nodes), *fresh)
            for step in self.steps(decision):
                self.writes += 1
                for action in step.actions:
                    self.apply(action, step.owner)
        assert decision.errors == []

    def steps(self, decision):
        return [step for step in decision.steps if isinstance(step.owner, Gate | Node | Record)]

    def snapshot(self):
        return snapshot(
            [],
            *self.validations,
            now=after(self.seconds),
            settings=self.settings,
            gates=list(self.gates.values()),
            nodes=dict(self.nodes),
            fleet=self.fleet,
            busy=self.busy,
            records=self.records,
        )

    def apply(self, action, owner):
        match action:
            case do.MarkNode(quarantine, hold, held, reservation):
                self.nodes[owner.name] = marked(owner, quarantine, hold, held, reservation)
            case do.SetNodeCondition(condition):
                self.nodes[owner.name] = replace(owner, condition=condition)
            case do.WriteLedger(entries):
                ledger = {name: each for name, each in (owner.ledger | entries).items() if each}
                self.edit(owner.meta.name, ledger=ledger)
            case do.WriteRecords(writes):
                self.records = written(self.records, writes)
            case do.WriteStatus(status):
                self.edit(owner.meta.name, status=status)
            case do.CreateGated(name, spec):
                assert name not in [each.meta.name for each in self.validations]
                identity, links = meta(name, -self.seconds), {"gate_uid": owner.meta.uid}
                # Suspended, it asks for no listing of its own.
                spec = spec.model_copy(update={"suspend": True})
                made = Validation(identity, spec, ValidationStatus(), gate=owner.key, **links)
                self.validations.append(made)
            case do.DeleteValidation(gone):
                self.validations = [each for each in self.validations if each.meta != gone]

    def edit(self, name="gate", **fields):
        self.gates[name] = replace(self.gates[name], **fields)

    def change(self, *names, seen=True, **fields):
        """A reboot, unless other fields of the machine are given."""
        for name in names:
            new = fields or {"boot_id": f"after {self.seconds}"}
            machine = self.nodes[name].machine.model_copy(update=new)
            self.nodes[name] = replace(self.nodes[name], machine=machine)
        if seen:
            self.wait(1)

    def join(self, new, held=False):
        joined = replace(new, machine=MACHINE, created_at=after(self.seconds))
        self.nodes[new.name] = marked(joined, held=held)
        self.wait(1)

    def end(self, *findings, place=-1, seen=True, **fields):
        run = self.validations[place]
        own = {"gate": run.gate, "unattended": True, "started_at": run.meta.created_at}
        fields = own | {"reach": "clique"} | fields
        ended = result(*findings, nodes=run.spec.target.node_names, at=self.seconds, **fields)
        self.apply(committed(ended, FleetHealth.in_snapshot(self.snapshot()), run.meta.name), run)
        status = ValidationStatus(phase=ended.verdict, message="It ended")
        self.validations[place] = replace(run, status=status)
        if seen:
            self.wait(1)

    @property
    def held(self):
        return [name for name, each in self.nodes.items() if each.is_held]

    @property
    def batches(self):
        return [(v.spec.target.node_names, v.spec.target.with_peers) for v in self.validations]

    @property
    def status(self):
        return self.gates["gate"].status

    @property
    def message(self):
        return self.status.nodes[0].message


def rebooted(*names, **options):
    """A world in which these nodes are held, and their window has passed."""
    world = World(**options)
    world.change(*names)
    world.wait(WINDOW)
    return world


@pytest.mark.parametrize(
    ("change", "triggers", "expected"),
    [
        ({"boot_id": "2"}, None, ["Reboot"]),
        ({"driver": "2"}, None, ["DriverChange"]),
        ({"gpus": "4 GB300"}, None, ["GPUChange"]),
        ({"system_uuid": "2", "boot_id": "2"}, None, ["GPUChange"]),
        ({"uid": "2"}, None, ["Join"]),
        ({"driver": None, "gpus": None}, None, []),
        ({"boot_id": "2"}, ["Join", "DriverChange"], []),
        ({"boot_id": "2", "driver": "2"}, ["Reboot"], ["Reboot"]),
    ],
)
def test_a_change_holds_the_node_if_it_is_a_trigger(change, triggers, expected):
    world = World(**({"triggers": triggers} if triggers else {}))
    assert (world.held, world.status.guarded_nodes) == ([], 18)
    world.change("a-03", **change)
    assert [each.trigger for each in world.status.nodes] == expected
    assert world.held == ["a-03"] * len(expected)


@pytest.mark.parametrize(("returns_as", "held"), [("1", []), ("2", ["a-00"])])
def test_a_label_that_vanishes_is_compared_when_it_returns(returns_as, held):
    world = World()
    world.change("a-00", driver=None)
    world.change("a-00", driver=returns_as)
    assert world.held == held


def test_a_wider_selector_holds_no_node_that_was_there():
    world = World(nodeSelector={"matchLabels": {"rack": "a"}})
    world.join(node("b-00", "b.1", "b"))
    world.edit(meta=meta("gate", generation=2), spec=parse_gate_spec({}))
    world.wait(1)
    assert (world.held, world.status.guarded_nodes) == ([], 19)
    world.join(node("b-01", "b.1", "b"))
    assert world.held == ["b-01"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_node_without_gpus_is_none_of_its_business(by_hand):
    world, plain = World(), node("cpu", None, None, "", 0, created_at=after(1))
    world.nodes["cpu"] = marked(plain, hold=BY_HAND, held=True) if by_hand else plain
    world.wait(1)
    assert (world.status.guarded_nodes, world.status.waiting_nodes) == (18, 0)


def test_a_whole_rack_does_not_wait_out_the_window():
    world = World()
    world.change(*world.nodes)
    assert world.batches == [(list(world.nodes), None)]


@pytest.mark.parametrize(("gap", "sizes"), [(10, [17]), (100, [13, 4]), (130, [1] * 17)])
def test_trays_that_come_one_by_one_are_tested_together_within_bounds(gap, sizes):
    world = World()
    for name in list(world.nodes)[:17]:
        world.change(name)
        world.wait(gap - 1)
    world.wait(WINDOW)
    assert [len(nodes) for nodes, _ in world.batches] == sizes


@pytest.mark.parametrize(
    ("waiting", "idle", "peers"), [(1, 17, 2), (1, 1, 1), (2, 16, 1), (2, 0, None), (3, 15, None)]
)
def test_idle_peers_make_a_batch_up_to_three(waiting, idle, peers):
    world = World(template={"spec": {"target": {"expectedNodes": 18}}})
    names = list(world.nodes)
    world.busy = set(names[waiting + idle :])
    world.change(*names[:waiting])
    world.wait(WINDOW)
    assert world.batches == [(names[:waiting], peers)]
    assert world.validations[0].spec.target.expected_nodes is None


def test_a_batch_gets_only_the_baselines_of_its_size():
    figure = {"gpu": "GB200", "workload": "allreduce", "size": "512Mi", "busBandwidthGBps": 600}
    sizes = [figure | {"ranks": n, "source": "ours"} for n in (12, 72)]
    world = World(template={"spec": {"baselines": sizes}})
    world.change("a-00")
    world.wait(WINDOW)
    assert [each.ranks for each in world.validations[0].spec.baselines] == [12]


def test_each_clique_has_its_own_batch_and_nodes_without_one_share_theirs():
    hgx = [node(name, None, product="NVIDIA-H100") for name in "xy"]
    world = rebooted("a-00", "b-00", "x", "y", nodes=rack("a") + rack("b") + hgx)
    targets = [each.spec.target for each in world.validations]
    assert [(each.node_names, each.group_by) for each in targets] == [
        (["a-00"], "clique"),
        (["b-00"], "clique"),
        (["x", "y"], "node"),
    ]


@pytest.mark.parametrize(
    ("odd", "says"),
    [
        (node("x", "a.1", ready=False), "is NotReady"),
        (node("x", "a.1", cordoned=True), "is cordoned"),
        (node("x", "a.1", gpus=3), "offers 3 of 4 GPUs"),
        (node("x", None), "has no nvidia.com/gpu.clique label"),
        (node("x", None, product=""), "has no nvidia.com/gpu.product label"),
        (
            node(
                "x", None, product="", labels={"node.kubernetes.io/instance-type": "a4x-highgpu-4g"}
            ),
            "has no nvidia.com/gpu.clique label. Other",
        ),
        (node("x", "a.2"), "apart from the rest of its rack"),
    ],
)
def test_a_tray_that_cannot_be_tested_stays_held_and_holds_up_no_other(odd, says):
    world = rebooted("x", "a-00", nodes=[*rack("a", 17), odd])
    assert world.batches == [(["a-00"], 2)]
    world.end()
    assert world.held == ["x"]
    assert says in world.message


@pytest.mark.parametrize(("partitions", "batches"), [(1, 1), (2, 2)])
def test_trays_that_have_split_off_their_rack_do_not_pass_among_themselves(partitions, batches):
    nodes, target = rack("a", 10) + rack("b", 8, clique="a.2"), {"partitions": partitions}
    world = rebooted(*by_name(nodes), nodes=nodes, template={"spec": {"target": target}})
    assert len(world.batches) == batches


@pytest.mark.parametrize(
    ("busy", "says"),
    [
        (["a-00"], "job team/job-a-00 to end"),
        (["a-01", "a-02"], "job team/job-a-01 on a-01"),
    ],
)
def test_waiting_for_a_job_writes_nothing_and_ends_within_a_window(busy, says):
    world = World(rack("a", 3))
    world.busy = set(busy)
    world.change("a-00")
    world.wait(WINDOW)
    writes, listings = world.writes, world.listings
    for _ in range(100):
        world.wait(12)
    assert (world.writes, world.listings, world.batches) == (writes, listings + 10, [])
    assert says in world.message
    world.busy = set()
    world.wait(WINDOW)
    assert world.batches == [(["a-00"], 2)]


@pytest.mark.parametrize(
    ("findings", "fields", "says"),
    [
        ([], {}, None),
        ([], {"large": False}, "with its speed judged"),
        ([], {"all_gpus": False}, "on all its GPUs"),
        ([], {"reach": "node"}, "across its clique"),
        ([], {"provisional": True}, "passed, but it is held"),
        ([], {"gate": None}, "passed, but it is held"),
        ([], {"started_at": after(0)}, "passed, but it is held"),
        ([finding(kind=FindingKind.SETUP_ERROR)], {}, "was Inconclusive: It ended. Next try at"),
        ([finding("a-01")], {}, "In validation"),
        ([finding("a-00")], {}, "LowBandwidth stands"),
        ([finding()], {}, "LowBandwidth stands"),
    ],
)
def test_only_the_gates_own_pass_with_its_speed_judged_lets_a_node_go(findings, fields, says):
    world = rebooted("a-00", "a-01")
    world.end(*findings, **fields)
    assert world.held == (["a-00", "a-01"] if says else [])
    assert says in world.message if says else world.status.nodes == []


def test_retries_back_off_to_an_hour_and_old_ones_are_trimmed():
    world, gaps = rebooted("a-00"), []
    for _ in range(25):
        world.end(finding(kind=FindingKind.SETUP_ERROR))
        ended, last = world.seconds, world.validations[-1]
        while world.validations[-1] == last:
            world.wait(240)
        gaps.append((world.seconds - ended) // 60)
    assert gaps[:6] == [4, 8, 16, 32, 60, 60]
    assert (world.held, len(world.validations)) == (["a-00"], 21)


def test_a_failed_tray_is_not_tried_again_until_it_changes():
    world = rebooted("a-00")
    world.end(finding("a-00"))
    world.wait(10**6)
    assert len(world.batches) == 1
    world.change("a-00")
    world.wait(WINDOW)
    assert len(world.batches) == 2


@pytest.mark.parametrize("moment", ["in the run", "before its pass is seen"])
def test_a_pass_does_not_speak_for_a_later_boot(moment):
    world = rebooted("a-00")
    world.change("a-00", seen=moment == "in the run")
    world.end(seen=False)
    actions = (a for step in reconcile(world.snapshot()).steps for a in step.actions)
    assert all(each.held for each in actions if isinstance(each, do.MarkNode))
    world.wait(1)
    world.wait(WINDOW)
    assert (world.held, len(world.batches)) == (["a-00"], 2)


def test_a_hold_that_is_written_after_the_pass_goes_without_another_run():
    world = rebooted("a-00")
    held = world.nodes["a-00"]
    world.end()
    world.nodes["a-00"] = held
    world.wait(1)
    assert (world.held, world.status.waiting_nodes, len(world.batches)) == ([], 0, 1)


def test_a_hold_that_a_person_lifts_stays_lifted_until_the_next_trigger():
    world = World(triggers=["DriverChange"])
    world.change("a-01", "a-02", driver=None)
    world.change("a-00", driver="2")
    world.nodes["a-00"] = replace(world.nodes["a-00"], taints=())
    world.change("a-00")
    world.wait(WINDOW)
    assert (world.held, world.batches) == ([], [(["a-00"], 2)])
    world.change("a-00", driver="3")
    assert world.held == ["a-00"]


def test_neither_a_pass_nor_the_gates_deletion_lifts_a_hold_by_hand():
    world = World()
    world.nodes["a-00"] = marked(world.nodes["a-00"], hold=BY_HAND, held=True)
    world.change("a-00")
    world.wait(WINDOW)
    world.end()
    world.gates.clear()
    world.wait(1)
    assert (world.held, world.nodes["a-00"].hold) == (["a-00"], BY_HAND)


@pytest.mark.parametrize("first", [0, 1])
def test_a_node_under_two_gates_must_pass_both(first):
    world = World()
    world.gates["other"] = Gate(meta("other"), parse_gate_spec({}), GateStatus())
    world.wait(1)
    world.change("a-00")
    world.wait(WINDOW)
    world.end(place=first)
    assert world.held == ["a-00"]
    world.end(place=1 - first)
    assert (world.held, len(world.batches)) == ([], 2)


@pytest.mark.parametrize("unread", [False, True])
def test_a_gate_that_cannot_be_read_is_not_taken_for_deleted(unread):
    world = rebooted("a-00")
    seen = replace(world.snapshot(), gates=[], **({"capabilities": {}} if unread else {}))
    actions = [a for step in reconcile(seen).steps for a in step.actions]
    assert (do.MarkNode(None, None, False) in actions) is not unread


def test_a_gate_with_an_invalid_spec_keeps_its_holds_and_says_why():
    world = rebooted("a-00")
    world.edit(spec=None, problem="it is wrong")
    world.wait(1)
    (ready,) = world.status.conditions
    assert (world.held, ready.status, ready.message) == (["a-00"], "False", "it is wrong")


def test_the_cap_goes_to_those_that_have_waited_longest():
    world = World(settings=replace(SETTINGS, max_held_nodes=1))
    for name in ("a-05", "a-09", "a-01"):
        world.change(name)
    assert (world.held, world.status.conditions[0].reason) == (["a-05"], "CapReached")
    del world.nodes["a-05"]
    world.wait(WINDOW)
    assert (world.held, world.batches) == (["a-09"], [(["a-01", "a-09"], 1)])


def test_without_node_actions_it_tests_and_touches_no_node():
    world = World(settings=replace(SETTINGS, node_actions=False))
    world.change("a-00")
    world.join(node("a-18", "a.1"), held=True)
    before = dict(world.nodes)
    world.wait(WINDOW)
    assert (world.held, world.status.conditions[0].reason) == (["a-18"], "NodeActionsOff")
    world.end()
    assert world.nodes == before
    assert [(each.name, "nodeActions" in each.message) for each in world.status.nodes] == [
        ("a-18", True)
    ]

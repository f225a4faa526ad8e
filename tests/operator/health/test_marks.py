"""A node's state, and the marks and the condition that follow from its record."""

from dataclasses import replace

import pytest

from commval_operator.model import actions as do
from commval_operator.model.failure import Mark
from commval_operator.model.holds import Hold, Machine
from commval_operator.model.records import NodeRecord, Quarantine
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import NodeCondition, Record
from commval_operator.policy.health.failures import failures_in, with_marks
from commval_operator.policy.reconcile import reconcile
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    by_name,
    committed,
    finding,
    health_of,
    marked,
    meta,
    node,
    rack,
    result,
    snapshot,
)

MACHINE = Machine(uid="new", boot_id="1")
NODE = node("a", machine=MACHINE)
FAILURES = failures_in(result(finding("a")), meta())["a"]
HOLD = Hold(since=NOW, reason="noisy fan")


def entry(**fields):
    return NodeRecord(**{"group": "rack", "reach": Interconnect.CLIQUE, "tested_at": NOW} | fields)


def actions(nodes, entries, kind, **fields):
    seen = snapshot([], nodes=by_name(nodes), records=[Record("ns", "r", "1", entries)], **fields)
    return [a for step in reconcile(seen).steps for a in step.actions if isinstance(a, kind)]


@pytest.mark.parametrize(
    ("seen", "record", "state", "says"),
    [
        (NODE, None, "never-tested", "never passed"),
        (NODE, entry(last_pass=NOW, machine=MACHINE), "fit", "has passed"),
        (NODE, entry(last_pass=NOW), "fit", "has passed"),
        (NODE, entry(last_pass=NOW, reach=Interconnect.NODE), "stale", "with its clique"),
        (NODE, entry(last_pass=NOW, machine=Machine(boot_id="0")), "stale", "rebooted"),
        (replace(NODE, created_at=after(1)), entry(last_pass=NOW), "stale", "joined"),
        (NODE, entry(last_pass=NOW, failed_at=after(1)), "stale", "since it failed"),
        (NODE, entry(last_pass=NOW, failures=FAILURES), "failed", "LowBandwidth"),
        (marked(NODE, Quarantine(failures=FAILURES)), None, "failed", "LowBandwidth"),
        (
            marked(NODE, Quarantine(cordoned=True)),
            entry(last_pass=NOW),
            "held",
            "still in quarantine",
        ),
        (marked(NODE, None, HOLD, True), entry(last_pass=NOW), "held", "by hand: noisy fan"),
        (marked(NODE, None, HOLD, False), entry(last_pass=NOW), "fit", "has passed"),
    ],
)
def test_state(seen, record, state, says):
    health = health_of([Record("ns", "r", "1", {"a": record} if record else {})], [seen]).of("a")
    assert (health.state, says in health.reason) == (state, True)


TAINTED, CORDONED = (with_marks(FAILURES, [Mark.LABEL, m]) for m in (Mark.TAINT, Mark.CORDON))


@pytest.mark.parametrize(
    ("seen", "failures", "expected"),
    [
        (NODE, TAINTED, Quarantine(tainted=True, failures=TAINTED)),
        (NODE, CORDONED, Quarantine(cordoned=True, failures=CORDONED)),
        (replace(NODE, cordoned=True), CORDONED, Quarantine(failures=CORDONED)),
        (NODE, [], None),
        (NODE, FAILURES, None),
    ],
    ids=["taint", "cordon", "somebody's cordon", "mended meanwhile", "never taken out"],
)
def test_a_new_object_gets_its_quarantine_back_whatever_the_cap(seen, failures, expected):
    full = replace(SETTINGS, max_quarantined_nodes=0)
    marks = actions([seen], {"a": entry(failures=failures)}, do.MarkNode, settings=full)
    assert marks == ([do.MarkNode(expected, None, False)] if expected else [])


def test_a_hold_that_only_the_node_shows_is_recorded_and_comes_back():
    old = marked(node("a", machine=Machine(uid="old")), None, HOLD, True)
    ((write,),) = (each.writes for each in actions([old], {"a": entry()}, do.WriteRecords))
    assert actions([NODE], write.entries, do.MarkNode) == [do.MarkNode(None, HOLD, True)]


@pytest.mark.parametrize(("unattended", "left"), [(True, Quarantine(cordoned=True)), (False, None)])
def test_only_a_persons_run_lifts_a_cordon(unattended, left):
    failures = [each.model_copy(update={"boot_id": "0"}) for each in CORDONED]
    seen = replace(marked(NODE, Quarantine(cordoned=True, failures=failures)), cordoned=True)
    records = [Record("ns", "r", "1", {"a": entry(failures=failures)})]
    passed = result(at=1, unattended=unattended, machines={"a": MACHINE})
    ((_, mark),) = committed(passed, health_of(records, [seen])).marks
    assert mark.quarantine == left


def test_a_fleets_first_conditions_are_written_a_few_at_a_time_and_after_any_mark():
    nodes = [*rack("r", 1000), NODE]
    entries = {each.name: entry(last_pass=NOW) for each in nodes}
    entries["a"] = entry(hold=HOLD)
    first, *rest = actions(nodes, entries, do.MarkNode | do.SetNodeCondition)
    assert (type(first), len(rest)) == (do.MarkNode, 200)
    assert actions(nodes, entries, do.Action, upkeep_is_due=False) == [first]


@pytest.mark.parametrize(("written", "replaced"), [(-5, True), (5, False)])
def test_another_operators_condition_gives_way_only_to_later_news(written, replaced):
    theirs = NodeCondition("False", "Failed", "See: commval status a -n elsewhere")
    seen = replace(NODE, condition=theirs, condition_at=after(written))
    assert bool(actions([seen], {"a": entry(last_pass=NOW)}, do.SetNodeCondition)) is replaced


def test_a_record_forgets_the_longest_gone_and_never_a_failure():
    entries = {f"gone-{n}": entry(last_pass=after(n)) for n in range(38)}
    entries |= {"broken": entry(failures=FAILURES), "a": entry()}
    ((write,),) = (each.writes for each in actions([NODE], entries, do.WriteRecords))
    assert write.entries == {"gone-0": None, "gone-1": None}

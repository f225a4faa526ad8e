"""A node's standing, its condition, and the marks that a new object of its name gets back."""

from dataclasses import replace

import pytest

from commval_operator.kube.marks import marks_patch
from commval_operator.model import actions as do
from commval_operator.model import names
from commval_operator.model.holds import Hold, Machine
from commval_operator.model.snapshot import NodeCondition, Record
from commval_operator.model.stored import Marks, NodeRecord, Quarantine, to_text
from commval_operator.policy.nodes.standing import standing_of
from commval_operator.policy.reconcile import reconcile
from commval_operator.policy.results.failures import failures_in
from commval_operator.settings import Defaults
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    by_name,
    finding,
    marked,
    meta,
    node,
    rack,
    result,
    snapshot,
    validation,
)

MACHINE = Machine(uid="new", boot_id="1")
NODE = node("a", machine=MACHINE)
FAILURES = failures_in(result(finding("a")), meta())["a"]
HOLD = Hold(since=NOW, reason="noisy fan")


def entry(**fields):
    return NodeRecord(group="rack", backend="cuda", tested_at=NOW, **fields)


def actions(nodes, entries, kind, **fields):
    seen = snapshot([], nodes=by_name(nodes), records=[Record("ns", "r", "1", entries)], **fields)
    return [a for step in reconcile(seen).steps for a in step.actions if isinstance(a, kind)]


@pytest.mark.parametrize(
    ("seen", "record", "state", "says"),
    [
        (NODE, None, "never-tested", "never passed"),
        (NODE, entry(last_pass=NOW, machine=MACHINE), "fit", "has passed"),
        (NODE, entry(last_pass=NOW), "fit", "has passed"),
        (NODE, entry(last_pass=after(-100)), "stale", "last passed on 2026-03-10"),
        (NODE, entry(last_pass=NOW, machine=Machine(boot_id="0")), "stale", "rebooted"),
        (replace(NODE, created_at=after(1)), entry(last_pass=NOW), "stale", "joined"),
        (NODE, entry(last_pass=NOW, released_at=after(1)), "stale", "released by hand"),
        (NODE, entry(last_pass=NOW, failures=FAILURES), "failed", "LowBandwidth"),
        (marked(NODE, Quarantine(failures=FAILURES)), None, "failed", "LowBandwidth"),
        (marked(NODE, Quarantine(cordoned=True)), entry(last_pass=NOW), "held", "yours to lift"),
        (marked(NODE, None, HOLD, True), entry(last_pass=NOW), "held", "by hand: noisy fan"),
        (marked(NODE, None, HOLD, False), entry(last_pass=NOW), "fit", "has passed"),
    ],
)
def test_standing(seen, record, state, says):
    standing = standing_of(seen, record, stale_before=after(-10))
    assert (standing.state, says in standing.reason) == (state, True)


OLD = {"node_uid": "old", "quarantined": True}


@pytest.mark.parametrize(
    ("seen", "copy", "failures", "expected"),
    [
        (NODE, OLD | {"tainted": True}, FAILURES, Quarantine(tainted=True, failures=FAILURES)),
        (NODE, OLD | {"cordoned": True}, FAILURES, Quarantine(cordoned=True, failures=FAILURES)),
        (
            replace(NODE, cordoned=True),
            OLD | {"cordoned": True},
            FAILURES,
            Quarantine(failures=FAILURES),
        ),
        (NODE, OLD | {"tainted": True}, [], None),
        (NODE, OLD | {"node_uid": "new"}, FAILURES, None),
    ],
    ids=["taint", "cordon", "somebody's cordon", "mended meanwhile", "taken off by hand"],
)
def test_a_new_object_gets_its_quarantine_back_whatever_the_cap(seen, copy, failures, expected):
    entries = {"a": entry(failures=failures, marks=Marks(**copy))}
    full = replace(SETTINGS, max_quarantined_nodes=0)
    marks = actions([seen], entries, do.MarkNode, settings=full)
    assert marks == ([do.MarkNode(expected, None, False)] if expected else [])
    # The copy goes only once nothing is owed to the node.
    assert bool(actions([seen], entries, do.AmendRecord)) is not bool(expected)


def test_a_hold_by_hand_is_copied_and_comes_back():
    old = marked(node("a", machine=Machine(uid="old")), None, HOLD, True)
    (amend,) = actions([old], {"a": entry()}, do.AmendRecord)
    assert actions([NODE], amend.entries, do.MarkNode) == [do.MarkNode(None, HOLD, True)]


def test_a_hold_does_not_put_back_a_taint_or_cordon_that_a_person_took_off():
    quarantine = Quarantine(tainted=True, cordoned=True)
    metadata = {
        "name": "a",
        "resourceVersion": "1",
        "labels": {names.QUARANTINE_KEY: "true"},
        "annotations": {names.QUARANTINE_ANNOTATION: to_text(quarantine)},
    }
    patch = marks_patch({"metadata": metadata}, quarantine, HOLD, True)
    assert patch["spec"] == {
        "taints": [{"key": names.HOLD_KEY, "value": "true", "effect": "NoSchedule"}]
    }


def test_a_fleets_first_conditions_are_written_a_few_at_a_time_and_after_any_mark():
    nodes = [*rack("r", 1000), NODE]
    entries = {each.name: entry(last_pass=NOW) for each in nodes}
    entries["a"] = entry(marks=Marks(node_uid="old", hold=HOLD))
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
    assert actions([NODE], entries, do.PruneRecord) == [do.PruneRecord(("gone-0", "gone-1"))]


@pytest.mark.parametrize(
    ("target", "label", "expected"),
    [
        ({}, "rack", 16),
        ({"rackLabel": "own", "expectedNodes": 9}, "own", 9),
        ({"nodeNames": ["a"]}, "rack", None),
        ({"groups": [{"name": "g", "nodeNames": ["a"]}]}, "rack", None),
        ({"groupBy": "node"}, "rack", None),
    ],
)
def test_the_charts_defaults_fill_what_a_spec_leaves_out(target, label, expected):
    given = {"rackLabel": "rack", "expectedNodes": 16, "runtimeClassName": "nvidia"}
    defaults = Defaults.model_validate(given | {"tolerations": [{"key": "all"}]})
    own = validation([NODE], target=target, tolerations=[{"key": "own"}]).spec
    spec = replace(SETTINGS, defaults=defaults).with_defaults(own)
    assert (spec.target.rack_label, spec.target.expected_nodes) == (label, expected)
    assert [spec.runtime_class_name, *(t.key for t in spec.tolerations)] == ["nvidia", "all", "own"]

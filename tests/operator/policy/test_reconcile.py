"""Deadlines, turns, teardown and the status, one observation at a time."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commval.api.status import ValidationStatus
from commval.loading.loader import parse_spec
from commval.report.model import Suspect
from commval_operator.kube.manifests import mpi_job, plan_for
from commval_operator.model import actions as do
from commval_operator.model import names
from commval_operator.model.snapshot import Children, Domain, Group, Job, Node, RetryState
from commval_operator.model.stored import FindingSummary
from commval_operator.policy.reconcile import reconcile
from commval_operator.policy.runs.teardown import tear_down
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    by_name,
    finding,
    followed,
    launcher,
    meta,
    rack,
    records_after,
    result,
    run,
    snapshot,
    validation,
    with_group,
    worker,
)

NODES = rack("a") + rack("b")
A = [tray.name for tray in rack("a")]
RUNNING = run(launched=True, running_since=NOW, workers={"a": "uid-a", "b": "uid-b"})
WORKERS = (worker("a"), worker("b"))
ENDED = launcher(ended=True, phase="Succeeded")
KILLED = launcher(ended=True, deleting=True, phase="Failed", reason="Error")


def kinds(actions):
    return [type(action) for action in actions if not isinstance(action, do.PostEvent)]


def asked(kind, *arguments, **options):
    decision = reconcile(snapshot(*arguments, **options))
    assert decision.errors == []
    return [(step, a) for step in decision.steps for a in step.actions if isinstance(a, kind)]


def starting(*validations):
    return [step.group.object_name for step, _ in asked(do.BeginRun, NODES, *validations)]


@pytest.mark.parametrize(
    ("spec", "state", "seconds", "expected"),
    [
        ({}, run(launched=True), 1800, []),
        ({}, run(launched=True), 1801, [do.Abort]),
        ({"target": {"onlyIdle": True}}, run(launched=True), 120, []),
        ({"target": {"onlyIdle": True}}, run(launched=True), 121, [do.Abort]),
        ({}, RUNNING, 960, []),
        ({}, RUNNING, 961, [do.Judge]),
        ({"profile": "burn-in", "duration": "2h"}, RUNNING, 8000, []),
    ],
)
def test_deadlines(spec, state, seconds, expected):
    pods = (*WORKERS, launcher()) if state.running_since else ()
    group = Group("g", "g", Children(after(seconds), Job(), pods=pods))
    assert kinds(followed(parse_spec(spec), group, state).actions) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(1800, []), (1801, [do.Judge])])
def test_workers_have_the_scheduling_time_although_a_queue_starts_the_launcher(seconds, expected):
    spec, state = parse_spec({"queueName": "q"}), run(launched=True)
    pulling = worker("b", started=False, ready=False, reason="ImagePullBackOff")
    group = Group("g", "g", Children(after(seconds), Job(), pods=(launcher(), worker(), pulling)))
    actions = followed(spec, group, state).actions
    assert kinds(actions) == expected
    assert all("ImagePullBackOff" in judge.findings[0].message for judge in actions)
    job = mpi_job(meta(), spec, state, plan_for(spec, "g", state), SETTINGS)
    pod = job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]
    assert pod["containers"][0]["args"] == ["--worker-wait=1800"]


@pytest.mark.parametrize(
    ("job", "pods", "cause"),
    [
        (Job(finished=True), (ENDED,), None),
        (Job(finished=True), (ENDED, worker("a", deleting=True, ended=True, reason="Error")), None),
        (None, (ENDED,), None),
        (None, (KILLED,), "MPIJob g was deleted"),
        (Job(), (KILLED, *WORKERS), "launcher pod was deleted"),
        (Job(), (ENDED, worker("a")), "the worker on b was deleted"),
        (Job(finished=True), (ENDED, worker("a", ended=True, reason="OOMKilled")), "OOMKilled"),
        (Job(), (launcher(), worker("a", uid="new"), worker("b")), "deleted and recreated"),
        (Job(), (launcher(), worker("a", created_at=after(5)), worker("b")), "recreated"),
    ],
)
def test_a_lost_worker_is_told_from_one_that_is_being_tidied_away(job, pods, cause):
    group = Group("g", "g", Children(after(9), job, pods=pods))
    (judge,) = followed(parse_spec({}), group, RUNNING).actions
    assert [cause in each.message for each in judge.findings] == ([True] if cause else [])


@pytest.mark.parametrize(("held", "reads"), [(RUNNING, True), (None, False)])
def test_all_nodes_are_read_again_while_a_run_holds_some(held, reads):
    nodes, children = rack("a"), Children(after(11), Job(), pods=(launcher(), *WORKERS))
    running = with_group(validation(nodes), "a.1", run=held, children=children)
    assert reconcile(snapshot(nodes, running, now=after(11))).wants_nodes is reads


@pytest.mark.parametrize(
    ("domain", "seconds", "ends"), [("d", 1, False), ("d", 121, True), ("another", 1, True)]
)
def test_a_turn_ends_once_no_node_has_the_label_of_its_domain(domain, seconds, ends):
    stopping = run(stopping_since=NOW, domain_uid="d")
    name, group = stopping.nodes[-1], Group("g", "g", Children(after(seconds)), run=stopping)
    nodes = {name: Node(name, {names.DOMAIN_LABEL: domain})}
    assert kinds(tear_down(parse_spec({}), group, nodes)) == [do.EndRun] * ends


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        (Children(after(500), Job(), Domain("d"), WORKERS), [do.SaveRun, do.DeleteJob]),
        (Children(after(1), None, Domain("d"), WORKERS), []),
        (Children(after(121), None, Domain("d"), WORKERS), [do.SaveRun, do.DeleteDomain]),
        (Children(after(1), None, Domain("d")), [do.SaveRun, do.DeleteDomain]),
        (Children(after(1), None, Domain("d", deleting=True)), []),
        (Children(after(121), None, Domain("d", deleting=True)), [do.EndRun]),
        (Children(after(1)), [do.EndRun]),
    ],
)
def test_teardown_keeps_its_order_and_bounds_each_wait(children, expected):
    group = Group("g", "g", children, run=run(stopping_since=NOW))
    assert kinds(tear_down(parse_spec({}), group, {})) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(15, []), (16, [do.SaveRun, do.DeleteDomain])])
def test_a_short_deadline_still_gives_pods_the_time_to_stop(seconds, expected):
    children = Children(after(seconds), None, Domain("d"), WORKERS)
    group = Group("g", "g", children, run=run(stopping_since=NOW))
    assert kinds(tear_down(parse_spec({"timeouts": {"scheduling": "2s"}}), group, {})) == expected


@pytest.mark.parametrize(
    ("code", "seconds", "expected"),
    [(500, 60, (do.Judge, False)), (500, 61, (do.Judge, True)), (None, 61, (do.Abort, None))],
)
def test_judging_is_not_retried_for_ever(code, seconds, expected):
    children = Children(after(seconds), Job(finished=True), pods=(ENDED,))
    group = Group("g", "g", children, retry=RetryState(do.Judge, "failed", code, NOW))
    (action,) = followed(parse_spec({}), group, RUNNING).actions
    assert (type(action), getattr(action, "last_try", None)) == expected


def test_the_older_validation_goes_first_whatever_its_name():
    assert starting(validation(NODES, "a"), validation(NODES, "z", age=1)) == ["z-a.1", "z-b.1"]


def test_a_validation_at_its_limit_keeps_no_place_in_line():
    wide = validation(NODES, "wide", age=9, maxParallelGroups=1)
    repair = validation(NODES, "repair", target={"nodeNames": ["b-00"], "withPeers": 1})
    assert starting(wide, repair) == ["wide-a.1", "repair-b.1"]


def test_a_group_that_waits_lets_the_next_one_start():
    holder = validation(NODES, "holder", age=9, target={"nodeNames": A[:1]})
    holder = with_group(holder, "a.1", run=run(A[:1]))
    assert starting(holder, validation(NODES, "v", maxParallelGroups=1)) == ["v-b.1"]


@pytest.mark.parametrize(
    "broken",
    [
        {"problem": "a bad spec"},
        {"roster": None, "groups": {}, "retry": RetryState(do.StoreRoster, "quota", 403, NOW)},
        {"spec": parse_spec({"suspend": True})},
        {"meta": replace(meta("first", 9), namespace="unreadable")},
    ],
)
def test_a_broken_validation_holds_up_no_other(broken):
    first = replace(validation(NODES, "first", age=9), **broken)
    assert starting(first, validation(NODES)) == ["v-a.1", "v-b.1"]


@pytest.mark.parametrize("action", [do.BeginRun, do.SetFinalizer])
def test_a_validation_whose_writes_are_refused_keeps_no_place_in_line(action):
    retry = RetryState(action, "refused", 403, after(-60), retry_at=after(5))
    first = with_group(validation(NODES, "first", age=99), "a.1", retry=retry)
    if action is do.SetFinalizer:
        first = replace(validation(NODES, "first"), meta=meta("first", 99), retry=retry)
    assert "v-a.1" in starting(first, validation(NODES))


def test_a_fault_of_ours_in_one_validation_stops_no_other():
    decision = reconcile(
        snapshot(NODES, replace(validation(NODES, "x", 9), groups={}), validation(NODES))
    )
    assert [who.name for who, _ in decision.errors] == ["x"]
    assert {step.owner.meta.name for step in decision.steps} == {"v"}


def test_a_split_rack_that_is_too_busy_to_test_still_enters_the_record():
    halves = rack("a", 9) + rack("b", 9, rack="a")
    nightly = validation(halves, target={"rackLabel": "rack", "onlyIdle": True})
    ((_, abort),) = asked(do.Abort, halves, nightly, busy=[tray.name for tray in halves])
    split = result(*map(FindingSummary.of, abort.findings), nodes=[], group="a", coverage=None)
    ((_, commit),) = asked(
        do.CommitResult, halves, with_group(nightly, "a", result=split), nodes=by_name(halves)
    )
    (write,) = commit.writes
    failures = {node: entry.failures[0].kind for node, entry in write.entries.items()}
    assert failures == dict.fromkeys(A[:9], "FabricUnhealthy")


def test_only_idle_goes_stalest_first():
    nodes = NODES + rack("c")
    passes = (
        result(nodes=[tray.name for tray in rack(name)], group=name, at=at)
        for name, at in (("a", -10), ("b", -20))
    )
    records = records_after(*passes)
    fresh = replace(validation(nodes, target={"onlyIdle": True}), roster=None, groups={})
    ((_, stored),) = asked(do.StoreRoster, nodes, fresh, records=records)
    assert [group.name for group in stored.roster.groups] == ["c.1", "b.1", "a.1"]


@pytest.mark.parametrize(
    ("verdicts", "phase"),
    [
        (["Passed", None], "Passed"),
        ([None, None], "Inconclusive"),
        (["Passed", "Inconclusive"], "Inconclusive"),
        (["Inconclusive", "Failed"], "Failed"),
    ],
)
def test_the_verdict_is_the_worst_and_skipping_everything_is_no_pass(verdicts, phase):
    ended = validation(NODES)
    for name, verdict in zip(ended.groups, verdicts, strict=True):
        ended = with_group(ended, name, result=result(verdict=verdict, settled=True))
    ((_, write),) = asked(do.WriteStatus, NODES, ended)
    conditions = {each.type: each.status for each in write.status.conditions}
    assert (write.status.phase, conditions) == (
        phase,
        {"Complete": "True", "Passed": str(phase == "Passed"), "Failed": str(phase == "Failed")},
    )


def test_the_status_of_the_largest_and_worst_fleet_stays_small_and_is_written_once():
    nodes = rack("n" * 248, 5000, rack=None, clique="c")
    fleet, groups = validation(nodes, target={"groupBy": "node"}), {}
    for place, (name, group) in enumerate(fleet.groups.items()):
        text = {
            "message": "m" * 1000,
            "next_step": "s" * 1000,
            "suspects": [Suspect(node=name)] * 72,
        }
        findings = [finding(name).model_copy(update=text)] if place > 2000 else []
        outcome = result(*findings, nodes=[name], group=name, settled=True, node_actions=[name * 2])
        groups[name] = replace(group, result=outcome, version="1")
    fleet = replace(fleet, groups=groups)
    ((_, write),) = asked(do.WriteStatus, nodes, fleet)
    stored = write.status.model_dump_json(exclude_none=True)
    assert len(stored) < 512 * 1024
    assert [group.phase for group in write.status.groups] == ["Failed"] * 200
    written = replace(fleet, status=ValidationStatus(**json.loads(stored)), meta=meta())
    assert reconcile(snapshot(nodes, written, now=after(99))).steps == []


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=300), st.text(min_size=1, max_size=300))
def test_any_names_give_valid_names_for_children(validation_name, group):
    longest = f"{names.run_name(validation_name, 'uid', group)}-worker-4095"
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", longest)
    assert re.fullmatch(
        r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", names.label_value(group), re.ASCII
    )
    assert names.run_name(validation_name, "uid", group) != names.run_name(
        validation_name, "uid", f"{group}."
    )


@pytest.mark.parametrize(("acting", "expected"), [(False, ["late"]), (True, [])])
def test_two_failures_are_never_committed_at_once(acting, expected):
    """Both could take the last place under a cap."""
    unsettled = {"result": result(finding("a-00"), nodes=A, compared=True), "version": "1"}
    late = with_group(validation(rack("a"), "late", age=9), "a.1", acting=acting, **unsettled)
    other = with_group(validation(rack("a")), "a.1", **unsettled)
    commits = asked(do.CommitResult, NODES, late, other, nodes=by_name(NODES))
    assert [step.owner.meta.name for step, _ in commits] == expected
    assert not any(w.status.phase.is_final for _, w in asked(do.WriteStatus, NODES, late, other))


@pytest.mark.parametrize(
    ("target", "days", "told"),
    [
        ({}, 1, True),
        ({"groupBy": "node"}, 1, True),
        ({}, 8, False),
        ({"nodeNames": ["b-00"]}, 1, False),
    ],
)
def test_a_rack_whose_nodes_were_all_deleted_is_named(target, days, told):
    tested = result(nodes=A, at=-days * 86400)
    records = records_after(tested)
    fresh = validation(rack("b"), target=target)
    unbegun = replace(fresh, roster=None, groups={})
    ((step, stored),) = asked(do.StoreRoster, rack("b"), unbegun, records=records)
    ((_, write),) = asked(do.WriteStatus, rack("b"), replace(fresh, roster=stored.roster))
    assert ("no longer in the cluster: a-[00-17]" in write.status.message) == told
    assert (step.actions[-1].reason == "NodesDeparted") == told

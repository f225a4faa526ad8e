"""What keeps the cost of one group from growing with the fleet."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import pytest

from commval_operator.actions import DeleteDomain, Judge, SaveRun, Settle, Step
from commval_operator.apply import Application
from commval_operator.client import ApiError
from commval_operator.controller import pause_after
from commval_operator.dispatch import Dispatcher
from commval_operator.names import record_name
from commval_operator.observe import NamespaceObserver
from commval_operator.pacing import readings, rest_after_poll
from commval_operator.policy.records import Standings, updated_records
from commval_operator.policy.teardown import tear_down
from commval_operator.storage import StoredGroup
from commval_operator.world import Children, Domain, Job
from tests.operator.builders import (
    NOW,
    SETTINGS,
    after,
    launcher,
    meta,
    rack,
    result,
    run,
    validation,
    with_group,
)
from tests.operator.cluster import Cluster


@pytest.mark.parametrize(
    ("cost", "cost_before", "pause"),
    [(0, 0, 0.05), (0.05, 1, 0.25), (1, 0.01, 0.5), (1, 1, 4), (60, 60, 8)],
)
def test_only_a_run_of_costly_passes_earns_a_long_pause(cost, cost_before, pause):
    assert pause_after(cost, cost_before) == pause


@pytest.mark.parametrize(
    ("changed", "runs", "sizes"),
    [(0, 9, []), (9, 9, [9]), (25, 140, [20, 5]), (65, 280, [40, 25]), (245, 1400, [100, 100, 45])],
)
def test_a_few_changed_runs_are_each_read_once_by_name(changed, runs, sizes):
    stale = {f"run-{number}" for number in range(changed)}
    batches = readings(stale, runs)
    assert [len(batch) for batch in batches] == sizes
    assert {name for batch in batches for name in batch} == stale


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "runs", "rest"),
    [(0, 0, 0, 1), (1, 0.5, 140, 10), (10, 5, 1400, 100), (10, 0, 1400, 50), (90, 0, 140, 30)],
)
def test_polls_take_no_larger_share_of_a_larger_fleet(seconds, cpu_seconds, runs, rest):
    assert rest_after_poll(seconds, cpu_seconds, runs) == pytest.approx(rest)


def test_many_changed_runs_are_read_in_one_listing():
    assert readings({f"run-{number}" for number in range(45)}, 140) == [None]


@pytest.mark.parametrize(("backlog", "pause", "rest"), [(4, 0.05, 1), (400, 2, 16), (9000, 4, 280)])
def test_a_long_queue_puts_passes_and_polls_off_but_not_for_ever(backlog, pause, rest):
    assert pause_after(0, 0, backlog) == pause
    assert rest_after_poll(0, 0, 1400, backlog) == rest


@pytest.mark.parametrize(
    ("first_fails", "queued", "backlog"), [(False, 6, 6), (True, 6, 0), (False, 900, 100)]
)
def test_a_queue_is_a_backlog_only_as_far_as_it_moves(first_fails, queued, backlog):
    ended, free = threading.Semaphore(0), threading.Event()
    dispatcher, owner = Dispatcher(ended.release), validation(rack("a"))
    first = Mock(side_effect=ApiError(500, "no") if first_fails else None)
    for number, work in enumerate([first, *[free.wait] * queued]):
        group = replace(owner.groups["a.1"], object_name=f"group-{number}")
        step = Step((Judge("pod"),), owner, group)
        dispatcher.start(Mock(step=step, run=work), NOW)
    try:
        ended.acquire()
        dispatcher.collect(NOW)
        assert dispatcher.backlogs == Counter({owner.meta.namespace: backlog})
        dispatcher.collect(NOW)
        assert not dispatcher.backlogs
    finally:
        free.set()


@pytest.mark.parametrize("written", [None, StoredGroup("uid", "a.1", "7", None, None)])
def test_a_groups_own_write_is_not_read_back_but_its_record_is(written):
    owner, observer = validation(rack("a")), NamespaceObserver(None, "ns", None, NOW)
    records = updated_records(result(), meta(), Standings([]))
    observer.step_ended(Step((Settle(records),), owner, owner.groups["a.1"]), written)
    assert observer.stored.objects.get("v-a.1") is written
    assert observer.stale_config_maps == {record_name("rack"), *([] if written else ["v-a.1"])}


def test_teardown_waits_from_the_deletion_however_old_the_last_poll_was():
    cluster, trays = Cluster([]), rack("a")
    seen = Children(after(-280), Job(), Domain("uid"), (launcher(),))
    owner = with_group(validation(trays), "a.1", run=run([t.name for t in trays]), children=seen)
    group = owner.groups["a.1"]
    deletion = Application(
        Step(tear_down(owner.spec, group), owner, group), cluster, SETTINGS, lambda: NOW
    )
    deletion.run()
    for seconds, actions in ((120, []), (121, [SaveRun, DeleteDomain])):
        left = replace(seen, job=None, seen_at=after(seconds))
        later = replace(group, run=deletion.stored_group.run, children=left)
        assert list(map(type, tear_down(owner.spec, later))) == actions


def test_a_poll_that_a_queue_put_off_comes_when_the_queue_is_gone():
    client = Mock(**{"items.return_value": []})
    with ThreadPoolExecutor(1) as pool:
        observer = NamespaceObserver(client, "ns", pool, NOW)
        for seconds, backlog, polled in ((0, 700, 0), (20, 700, 0), (21, 0, 21)):
            observer.refresh(after(seconds), backlog)
            assert observer.polled_at == after(polled)

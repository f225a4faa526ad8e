"""While most runs' steps queue, a poll reads only the other runs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from commval_operator import controller as loop
from commval_operator.actions import Judge, Step
from commval_operator.kinds import EVENTS, PODS
from commval_operator.observe import NamespaceObserver
from commval_operator.storage import StoredGroup
from tests.operator.builders import NOW, SETTINGS, after, rack, run, validation

RUNS = [f"run-{number:03}" for number in range(100)]


@pytest.fixture
def client():
    return Mock(**{"items.return_value": []})


@pytest.fixture
def observer(client):
    with ThreadPoolExecutor(1) as pool:
        observer = NamespaceObserver(client, "ns", pool, NOW)
        for name in RUNS:
            observer.stored.objects[name] = StoredGroup("uid", name, "1", run(launched=True), None)
        observer.refresh(NOW)
        client.reset_mock()
        yield observer


def read_at(observer, seconds):
    return {name for name, seen in observer.children.items() if seen.seen_at == after(seconds)}


def test_the_clocks_of_the_other_runs_go_on_and_their_events_are_read(observer, client):
    observer.refresh(after(20), 90, RUNS[:90])
    assert read_at(observer, 20) == set(RUNS[90:])
    assert observer.polled_at == NOW
    assert EVENTS in [call.args[0] for call in client.items.mock_calls]


def test_it_does_not_put_the_listing_off(observer):
    observer.refresh(after(29), 90, RUNS[:90])
    observer.refresh(after(31), 90, RUNS[:90])
    assert observer.polled_at == after(31)


def test_it_is_followed_by_a_rest_like_any_poll(observer, client):
    observer.refresh(after(20), 90, RUNS[:90])
    client.reset_mock()
    observer.refresh(after(21), 90, RUNS[:90])
    assert PODS not in [call.args[0] for call in client.items.mock_calls]


@pytest.mark.parametrize(
    ("seconds", "backlog", "queued"),
    [(31, 90, 90), (29, 0, 90), (29, 70, 70)],
    ids=["a listing is overdue", "the queue is stuck", "many runs do not queue"],
)
def test_otherwise_all_is_listed(observer, seconds, backlog, queued):
    observer.refresh(after(seconds), backlog, RUNS[:queued])
    assert read_at(observer, seconds) == set(RUNS)
    assert observer.polled_at == after(seconds)


def test_the_controller_names_the_runs_whose_steps_are_under_way(monkeypatch, client):
    owner, free, told = validation(rack("a")), threading.Event(), []
    group = owner.groups["a.1"]
    decision = Mock(steps=[Step((Judge("pod"),), owner, group)], errors=[], wake_times=[])
    monkeypatch.setattr(loop, "reconcile", lambda _: decision)
    monkeypatch.setattr(loop, "Application", lambda step, *_: Mock(step=step, run=free.wait))
    monkeypatch.setattr(NamespaceObserver, "refresh", lambda *args: told.append(set(args[-1])))
    controller = loop.Controller(client, SETTINGS, lambda: NOW)
    try:
        controller.run_once()
        controller.run_once()
    finally:
        free.set()
    assert told == [set(), {group.object_name}]

"""A burst of launchers that change is read bit by bit."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from commval_operator import controller as loop
from commval_operator.actions import DeleteJob, Judge
from commval_operator.assemble import validations_of
from commval_operator.client import ApiError
from commval_operator.dispatch import Dispatcher
from commval_operator.kinds import MPI_JOBS, PODS
from commval_operator.names import RUN_LABEL, VALIDATION_UID_LABEL
from commval_operator.news import LauncherNews
from commval_operator.observe import NamespaceObserver
from commval_operator.reconcile import reconcile
from commval_operator.storage import StoredGroup, StoredRoster
from commval_operator.world import Children, Job
from tests.operator.builders import NOW, SETTINGS, after, launcher, rack, run, validation, world

BURST = [f"run-{number:02}" for number in range(45)]


def empty_cluster():
    return Mock(**{"items.return_value": []})


def runs_read(client):
    """Of each listing of pods by name."""
    asked = (call.kwargs["labels"] for call in client.items.mock_calls if call.args[0] is PODS)
    return [labels.partition("(")[2][:-1].split(",") for labels in asked if " in " in labels]


def test_one_validations_burst_does_not_hold_up_another():
    news = LauncherNews()
    for name in [*BURST, "other", BURST[0]]:
        news.add(name)
    owners = dict.fromkeys(BURST, "fleet") | {"other": "repair"}
    assert news.next_up(4, owners) == {*BURST[:3], "other"}


def test_the_observer_learns_whose_news_is_whose_from_the_jobs():
    def jobs(kind, *_, fields=None, **__):
        if kind is not MPI_JOBS or fields:
            return []
        owners = dict.fromkeys(BURST, "fleet") | {"other": "repair"}
        labels = ({RUN_LABEL: name, VALIDATION_UID_LABEL: uid} for name, uid in owners.items())
        return [{"metadata": {"labels": each}, "spec": {}} for each in labels]

    client = Mock(**{"items.side_effect": jobs})
    with ThreadPoolExecutor(1) as pool:
        observer = NamespaceObserver(client, "ns", pool, NOW)
        observer.refresh(NOW)
        for name in [*BURST, "other"]:
            observer.news.add(name)
        observer.refresh(NOW)
    assert runs_read(client) == [["other", *BURST[:19]]]


@pytest.mark.parametrize(
    ("spec", "nodes", "otherwise"),
    [({"suspend": True}, rack("a"), DeleteJob), ({}, rack("a")[1:], Judge)],
    ids=["suspended", "node lost"],
)
def test_a_run_is_not_stopped_while_its_launcher_may_have_ended(spec, nodes, otherwise):
    owner = validation(rack("a"), **spec)
    going = run([tray.name for tray in rack("a")], launched=True, started_at=after(-9))
    observer = NamespaceObserver(None, "ns", None, NOW)
    observer.validations.objects["v"] = owner
    observer.stored.objects["roster"] = StoredRoster(owner.meta.uid, owner.roster, {"a.1": "run"})
    observer.stored.objects["run"] = StoredGroup(owner.meta.uid, "a.1", "1", going, None)
    observer.children["run"] = Children(NOW, Job(), pods=(launcher(),))

    def last_actions():
        seen = validations_of(observer, Dispatcher(Mock()), lambda _: True)
        return [type(s.actions[-1]) for s in reconcile(world(nodes, *seen)).steps if s.group]

    assert last_actions() == [otherwise]
    observer.news.add("run")
    assert last_actions() == []


def test_news_outlasts_a_failed_reading_but_not_a_poll():
    client = empty_cluster()
    with ThreadPoolExecutor(1) as pool:
        observer = NamespaceObserver(client, "ns", pool, NOW)
        observer.refresh(NOW)
        observer.news.add("run")

        def refuse_pods(kind, *_, **__):
            if kind is PODS:
                raise ApiError(500, "no")
            return []

        client.items.side_effect = refuse_pods
        with pytest.raises(ApiError):
            observer.refresh(NOW)
        assert observer.news
        client.items.side_effect = None
        observer.refresh(after(60))
    assert not observer.news


@pytest.mark.parametrize(
    ("down", "passes", "batches"),
    [(False, 3, [BURST[:20], BURST[20:40], BURST[40:]]), (True, 1, [])],
)
def test_the_loop_rests_once_a_burst_is_read_or_cannot_be(monkeypatch, down, passes, batches):
    client = empty_cluster()
    controller = loop.Controller(client, SETTINGS, lambda: NOW)
    controller.run_once()
    for name in BURST:
        controller.launcher_changed(SETTINGS.namespaces[0], name, "7")
    client.items.side_effect = ApiError(0, "connection refused") if down else None
    monkeypatch.setattr(loop, "pause_after", lambda *_: controller.stop() or 0)
    controller.run(until=lambda _: controller.passes > 9)
    assert (controller.passes - 1, runs_read(client)) == (passes, batches)

"""A burst of launchers that change is read bit by bit."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from commval_operator import controller as loop
from commval_operator.client import ApiError
from commval_operator.kinds import PODS
from commval_operator.news import LauncherNews
from commval_operator.observe import NamespaceObserver
from tests.operator.builders import NOW, SETTINGS, after

BURST = [f"run-{number:02}" for number in range(45)]


def empty_cluster():
    return Mock(**{"items.return_value": []})


def runs_read(client):
    """Of each listing of pods by name."""
    asked = (call.kwargs["labels"] for call in client.items.mock_calls if call.args[0] is PODS)
    return [labels.partition("(")[2][:-1].split(",") for labels in asked if " in " in labels]


def test_one_validations_burst_does_not_hold_up_another():
    news = LauncherNews()
    for run in [*BURST, "other", BURST[0]]:
        news.add(run)
    owners = dict.fromkeys(BURST, "fleet") | {"other": "repair"}
    assert news.next_up(4, owners) == {*BURST[:3], "other"}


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
    for run in BURST:
        controller.launcher_changed(SETTINGS.namespaces[0], run, "7")
    client.items.side_effect = ApiError(0, "connection refused") if down else None
    monkeypatch.setattr(loop, "pause_after", lambda *_: controller.stop() or 0)
    controller.run(until=lambda _: controller.passes > 9)
    assert (controller.passes - 1, runs_read(client)) == (passes, batches)

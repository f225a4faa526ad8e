"""The watches can start again only if kopf stops."""

import asyncio
import contextlib
from types import SimpleNamespace

import kopf
import pytest

from commval_operator import handlers
from tests.operator.builders import SETTINGS


def test_kopf_stops_although_a_watcher_misses_its_cancellation(monkeypatch):
    async def stubborn():
        for _ in range(3):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    async def refused():
        raise kopf.LoginError("refused")

    async def spawn_tasks(**_):
        return [asyncio.create_task(stubborn()), asyncio.create_task(refused())]

    async def bounded():
        async with asyncio.timeout(60):
            await handlers._watch(SimpleNamespace(settings=SETTINGS, observers={}))

    monkeypatch.setattr(kopf, "spawn_tasks", spawn_tasks)
    monkeypatch.setattr(handlers, "_CANCEL_SECONDS", 0.01)
    with pytest.raises(kopf.LoginError):
        asyncio.run(bounded())

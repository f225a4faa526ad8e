"""kopf's part: events wake the controller. They carry no state, so losing one only costs time."""

import asyncio
import logging
import threading
import time
from typing import Any

import kopf

from commval_operator import names
from commval_operator.controller import Controller
from commval_operator.kinds import SCHEDULES, VALIDATIONS

_log = logging.getLogger(__name__)
_RESTART_SECONDS = 5
_CANCEL_SECONDS = 1


def _registry(controller: Controller) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def log_in(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_via_client(**context)

    @kopf.on.event(VALIDATIONS.api_version, VALIDATIONS.plural, registry=registry)
    @kopf.on.event(SCHEDULES.api_version, SCHEDULES.plural, registry=registry)
    async def resource_changed(**_: Any) -> None:
        controller.wake()

    @kopf.on.event("v1", "pods", registry=registry)
    async def launcher_changed(namespace: str | None, meta: kopf.Meta, **_: Any) -> None:
        if namespace and (run := meta.labels.get(names.RUN_LABEL)):
            controller.launcher_changed(namespace, run, meta["resourceVersion"])

    return registry


class _NoHistory(kopf.DiffBaseStorage):
    """kopf would copy each event's object several times, to find changes that nobody asks for."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoHistory()
    settings.watching.server_timeout = 210
    settings.watching.client_timeout = 240
    settings.watching.connect_timeout = 30
    # Workers are many, and are polled.
    settings.watching.label_selectors["v1", "pods"] = f"{names.ROLE_LABEL}={names.LAUNCHER}"
    return settings


async def _watch(controller: Controller) -> None:
    ours = asyncio.all_tasks()
    roots = await kopf.spawn_tasks(
        registry=_registry(controller),
        settings=_settings(),
        namespaces=controller.settings.namespaces,
        standalone=True,
    )
    running = asyncio.create_task(kopf.run_tasks(roots, ignored=ours))
    await asyncio.wait(roots, return_when=asyncio.FIRST_COMPLETED)
    # kopf cancels each task once and waits for ever, but a watcher in mid-request can miss that.
    while not running.done():
        await asyncio.wait([running], timeout=_CANCEL_SECONDS)
        for task in asyncio.all_tasks() - ours - {running}:
            task.cancel()
    await running


def _watch_for_ever(controller: Controller) -> None:
    while True:
        try:
            asyncio.run(_watch(controller))
        except Exception as error:
            _log.warning("the watches stopped and will start again: %r", error)
        time.sleep(_RESTART_SECONDS)


def start_watching(controller: Controller) -> None:
    threading.Thread(target=_watch_for_ever, args=(controller,), name="watch", daemon=True).start()

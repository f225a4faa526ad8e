"""kopf's part: it keeps the watches open, and each event goes into a cache and wakes the loop."""

import asyncio
import logging
import threading
import time
from typing import Any, cast

import kopf

from commval_operator.controller.loop import Controller
from commval_operator.kube.kinds import WATCHED

_log = logging.getLogger(__name__)
_RESTART_SECONDS = 5
_CANCEL_SECONDS = 1


def _registry(controller: Controller) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def log_in(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_via_client(**context)

    async def changed(*, event: Any, namespace: Any, param: Any = None, **_: Any) -> None:
        cache = controller.observers[namespace].caches[param]
        cache.on_event(event["object"], deleted=event["type"] == "DELETED")
        controller.wake()

    for kind in WATCHED:
        watch = kopf.on.event(
            kind.api_version, kind.plural, id=kind.plural, param=kind, registry=registry
        )
        watch(changed)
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
    # kopf holds each object until it has been idle for this long, and a fleet has many pods.
    settings.queueing.idle_timeout = 0.01
    settings.watching.chunk_size = 100
    for kind, selectors in WATCHED.items():
        if labels := selectors.get("labels"):
            settings.watching.label_selectors[kind.api_version, kind.plural] = labels
        if fields := selectors.get("fields"):
            settings.watching.field_selectors[kind.api_version, kind.plural] = fields
    return settings


async def _until_crds_change(controller: Controller) -> None:
    """kopf looks for the CRDs only as it starts."""
    caches = [cache for each in controller.observers.values() for cache in each.caches.values()]
    served = [cache.served for cache in caches]
    while served == [cache.served for cache in caches]:
        await asyncio.sleep(1)


async def _watch(controller: Controller) -> None:
    ours = asyncio.all_tasks()
    roots = await kopf.spawn_tasks(
        registry=_registry(controller),
        settings=_settings(),
        namespaces=controller.settings.namespaces,
        standalone=True,
        # Or kopf would look up the user's name, which an assigned UID does not have.
        identity=cast(Any, "commval"),
    )
    roots = [*roots, asyncio.create_task(_until_crds_change(controller))]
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
    threading.Thread(target=controller.watch_nodes, name="node-watch", daemon=True).start()

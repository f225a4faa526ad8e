"""What the stand-in controllers share: a cache that follows a kind, and a level-triggered loop."""

import logging
import threading
from collections.abc import Callable

from lab.api import Api, ApiError, Object, Objects, now

log = logging.getLogger(__name__)
RETRY_SECONDS = 0.5

Listener = Callable[[Object, bool], None]
"""Called with an object that changed, and whether it is gone."""


class Cache:
    """Every object of one kind. It recovers when the API server or the kind comes back."""

    def __init__(self, api: Api, kind: str, closed: threading.Event) -> None:
        self._api = api
        self._kind = kind
        self._closed = closed
        self._objects: dict[str, Object] = {}
        self.listeners: list[Listener] = []

    def start(self) -> None:
        threading.Thread(target=self._follow, name=f"watch {self._kind}", daemon=True).start()

    def objects(self) -> Objects:
        return list(self._objects.values())

    def get(self, uid: str) -> Object | None:
        return self._objects.get(uid)

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                items, version = self._api.snapshot(self._kind, "")
                for uid in self._objects.keys() - {item["metadata"]["uid"] for item in items}:
                    self._store(self._objects[uid], gone=True)
                for item in items:
                    self._store(item, gone=False)
                for change, item in self._api.watch(self._kind, version):
                    self._store(item, gone=change == "DELETED")
            except ApiError:
                self._closed.wait(RETRY_SECONDS)

    def _store(self, item: Object, gone: bool) -> None:
        if gone:
            self._objects.pop(item["metadata"]["uid"], None)
        else:
            self._objects[item["metadata"]["uid"]] = item
        for listener in self.listeners:
            listener(item, gone)


class Loop:
    """Reconciles each object of a cache whenever it or one of its children changes."""

    def __init__(
        self, cache: Cache, reconcile: Callable[[Object], None], closed: threading.Event
    ) -> None:
        self._cache = cache
        self._reconcile = reconcile
        self._closed = closed
        self._changed = threading.Condition()
        self._due: dict[str, None] = {}  # ordered, so first come is first served
        self._working = threading.Lock()
        self._paused = False
        cache.listeners.append(lambda item, _: self.wake(item["metadata"]["uid"]))
        threading.Thread(target=self._run, daemon=True).start()

    def wake(self, uid: str) -> None:
        with self._changed:
            self._due[uid] = None
            self._changed.notify()

    def pause(self) -> None:
        """Does nothing more until `resume`, like a controller that is down."""
        with self._working:
            self._paused = True

    def resume(self) -> None:
        self._paused = False
        for item in self._cache.objects():
            self.wake(item["metadata"]["uid"])

    def _run(self) -> None:
        while not self._closed.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._due, timeout=1):
                    continue
                uid = next(iter(self._due))
                del self._due[uid]
            with self._working:
                if not self._paused and (item := self._cache.get(uid)):
                    self._attempt(uid, item)

    def _attempt(self, uid: str, item: Object) -> None:
        try:
            self._reconcile(item)
        except ApiError as error:
            log.debug("will retry %s: %s", item["metadata"]["name"], error)
            retry = threading.Timer(RETRY_SECONDS, self.wake, [uid])
            retry.daemon = True
            retry.start()
        except Exception:
            log.exception("could not reconcile %s", item["metadata"]["name"])


def warn(api: Api, about: Object, api_version: str, kind: str, reason: str, message: str) -> None:
    """Records a warning event; a repeat replaces the last one with the same reason."""
    metadata = about["metadata"]
    subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
    api.apply(
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": f"{metadata['uid']}.{reason.lower()}",
                "namespace": metadata["namespace"],
            },
            "involvedObject": {"apiVersion": api_version, "kind": kind, **subject},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "lastTimestamp": now(),
        }
    )

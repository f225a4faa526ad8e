"""The objects of one kind, in one namespace or all, parsed, as the API server last told of them.

A watch, a resync and a read-back may each tell of an object, on any thread and in any order. The
newest resourceVersion wins, and a deletion is remembered, so that a late event revives nothing.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import DOMAINS, GATES, MPI_JOBS, SLICES, WATCHED, Kind
from commval_operator.model import names

_T = TypeVar("_T")
_MOST_READ_BY_NAME = 50
_next_tick = itertools.count(1).__next__


class _Entry(NamedTuple):
    version: int
    tick: int
    """When it arrived."""
    value: Any = None
    exists: bool = False
    run: str | None = None
    owner_uid: str = ""


class Cache(Generic[_T]):
    def __init__(
        self, client: Client, namespace: str | None, kind: Kind, parse: Callable[[Json], _T]
    ) -> None:
        self.kind, self.served = kind, True
        self.listed_version = 0
        """Of the last resync that ended."""
        self.changes = 0
        """Moves on whenever an object does."""
        self._client, self._namespace, self._parse = client, namespace, parse
        self._entries: dict[str, _Entry] = {}
        self._absent = _Entry(version=0, tick=0)
        """What the last resync says of every name that it did not list."""
        self._lock = threading.Lock()

    def key(self, item: Json) -> str:
        """Its name, and in a cache of all namespaces NAMESPACE/NAME."""
        name: str = item["metadata"]["name"]
        namespace = None if self._namespace else item["metadata"].get("namespace")
        return f"{namespace}/{name}" if namespace else name

    def objects(self) -> dict[str, _T]:
        return {name: entry.value for name, entry in self._existing().items()}

    def get(self, name: str) -> _T | None:
        value: _T | None = self._entries.get(name, self._absent).value
        return value

    def by_run(self) -> list[tuple[str, str, _T]]:
        """Each object with the name of its run, and the UID of its validation."""
        return [(e.run, e.owner_uid, e.value) for e in self._existing().values() if e.run]

    def on_event(self, item: Json, *, deleted: bool) -> None:
        name, version = self.key(item), _version(item)
        if version > self._entries.get(name, self._absent).version:
            self._store(name, _Entry(version, _next_tick()) if deleted else self._entry(item))

    def resync(self) -> None:
        """Finds what the watch has missed. Reports are large, so it lists metadata alone."""
        began, listed = _next_tick(), set()
        for page in self._pages(metadata_only=True):
            listed |= {(self.key(item), _version(item)) for item in page["items"] or []}
        with self._lock:
            self._absent = _Entry(_version(page), began)
            self._entries = {n: e for n, e in self._entries.items() if e.exists or e.tick > began}
        existing = self._existing()
        missed = {name for name, _ in listed ^ {(n, e.version) for n, e in existing.items()}}
        # What changed while a fleet was being listed is no reason to read all of it.
        missed -= {n for n, e in existing.items() if e.tick > began and e.version > _version(page)}
        if len(missed) > _MOST_READ_BY_NAME:
            self._read(set(self._existing()))
        else:
            for name in missed:
                self.read(name)
        self.listed_version = _version(page)

    def read(self, name: str) -> None:
        self._read({name}, fields=f"metadata.name={name.rpartition('/')[2]}")

    def read_run(self, run: str, *, latest: bool = True) -> None:
        """The latest may cost a scan of the namespace. Else it is as new as anything heard."""
        existing = self._existing()
        known = {name for name, entry in existing.items() if entry.run == run}
        # Only an object's version: the API server's cache may never reach that of a listing.
        heard = max((entry.version for entry in existing.values()), default="")
        self._read(
            known, labels=f"{names.RUN_LABEL}={run}", not_before="" if latest else str(heard)
        )

    def _read(self, expected: set[str], **selectors: str) -> None:
        """Lists, as only a listing tells the version at which an object was absent."""
        asked = _next_tick()
        for page in self._pages(False, **selectors):
            for item in page["items"] or []:
                expected.discard(self.key(item))
                self._store(self.key(item), self._entry(item), asked)
        for name in expected:
            self._store(name, _Entry(_version(page), _next_tick()), asked)

    def _pages(self, metadata_only: bool, **selectors: str) -> Iterator[Json]:
        selectors = (WATCHED.get(self.kind, {}) if self._namespace else {}) | selectors
        try:
            yield from self._client.pages(self.kind, self._namespace, metadata_only, **selectors)
            self.served = True
        except ApiError as error:
            if error.code != 404 or self.kind not in (MPI_JOBS, DOMAINS, GATES, SLICES):
                raise
            self.served = False
            yield {"metadata": {"resourceVersion": "0"}, "items": []}

    def _entry(self, item: Json) -> _Entry:
        labels = item["metadata"].get("labels", {})
        run, owner = labels.get(names.RUN_LABEL), labels.get(names.VALIDATION_UID_LABEL, "")
        # The watch and a read-back both tell of each write, and a record is slow to parse.
        known = self._entries.get(self.key(item), self._absent)
        is_known = known.exists and known.version == _version(item)
        value = known.value if is_known else self._parse(item)
        return _Entry(_version(item), _next_tick(), value, True, run, owner)

    def _store(self, name: str, entry: _Entry, asked: int = 0) -> None:
        with self._lock:
            known = self._entries.get(name, self._absent)
            # An answer also beats all that came before its question: etcd may have been restored.
            if entry.version > known.version or asked > known.tick:
                self._entries[name] = entry
                self.changes += 1

    def _existing(self) -> dict[str, _Entry]:
        with self._lock:
            return {name: entry for name, entry in self._entries.items() if entry.exists}


def _version(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])

"""Reads one namespace from the API server. Watches only wake it, so a silent one hides nothing."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

from commval_operator import client as api
from commval_operator import names, parsing
from commval_operator.client import Client, Json, Kind
from commval_operator.storage import StoredGroup, parse_config_map
from commval_operator.world import Children, Complaint, Services

_T = TypeVar("_T")
_NAMES_IN_SELECTOR = 100
_POLL_SECONDS = (1, 30)
_POLL_CPU_SHARE = 0.05
_EVENTS_INTERVAL = timedelta(seconds=4)
"""The API server caches no events, so each listing reads all the namespace's from etcd."""
_EVENT_SUBJECT = re.compile(r"(.*-[0-9a-f]{10})(?:-launcher.*|-worker-\d+)?")


class Mirror(Generic[_T]):
    """Objects of one kind, parsed. It lists only metadata, and fetches what has changed."""

    def __init__(
        self, kind: Kind, parse: Callable[[Json, _T | None], _T], labels: str | None = None
    ) -> None:
        self._kind, self._parse, self._labels = kind, parse, labels
        self._versions: dict[str, str] = {}
        self.objects: dict[str, _T] = {}

    def list_versions(self, client: Client, namespace: str) -> dict[str, str]:
        items = client.items(self._kind, namespace, labels=self._labels, metadata_only=True)
        return {item["metadata"]["name"]: item["metadata"]["resourceVersion"] for item in items}

    def update(
        self, client: Client, namespace: str, versions: dict[str, str], pool: Executor
    ) -> None:
        def fetch(name: str) -> tuple[str, _T] | None:
            item = client.get(self._kind, namespace, name)
            if item is None:
                return None
            return item["metadata"]["resourceVersion"], self._parse(item, self.objects.get(name))

        changed = [
            name for name, version in versions.items() if self._versions.get(name) != version
        ]
        gone = self._versions.keys() - versions.keys()
        for name, fetched in zip(changed, pool.map(fetch, changed), strict=True):
            if fetched:
                self._versions[name], self.objects[name] = fetched
            else:
                gone.add(name)
        for name in gone & self._versions.keys():
            del self._versions[name], self.objects[name]


class NamespaceObserver:
    def __init__(self, client: Client, namespace: str, pool: Executor) -> None:
        self._client, self._namespace, self._pool = client, namespace, pool
        self.validations = Mirror(api.VALIDATIONS, parsing.parse_validation)
        self.schedules = Mirror(api.SCHEDULES, parsing.parse_schedule)
        self.stored = Mirror(api.CONFIG_MAPS, parse_config_map, names.STORES_LABEL)
        self.children: dict[str, Children] = {}
        self.owners: dict[str, str] = {}
        """The UID of the validation that each run's children belong to."""
        self.services = Services()
        self.polled_at: datetime | None = None
        self.stale: set[str] = set()
        """Runs whose children must be read again before anything is decided about them."""
        self._poll_interval = timedelta()
        self._known: set[str] = set()
        self._complaints: dict[str, list[Complaint]] = {}
        self._events_read_at: datetime | None = None

    def refresh(self, now: datetime) -> None:
        client, namespace, pool = self._client, self._namespace, self._pool
        mirrors: list[Mirror[Any]] = [self.validations, self.schedules, self.stored]
        listings = [pool.submit(mirror.list_versions, client, namespace) for mirror in mirrors]
        for mirror, listing in zip(mirrors, listings, strict=True):
            mirror.update(client, namespace, listing.result(), pool)
        runs = {
            name: entry
            for name, entry in self.stored.objects.items()
            if isinstance(entry, StoredGroup) and entry.run
        }
        # A new validation must see the CRDs and queues that were installed just before it.
        uids = {validation.meta.uid for validation in self.validations.objects.values()}
        if self.polled_at and now - self.polled_at < self._poll_interval and uids <= self._known:
            stopping = {
                name for name, entry in runs.items() if entry.run and entry.run.stopping_since
            }
            stale = sorted(
                self.stale | (stopping if len(stopping) <= _NAMES_IN_SELECTOR else set())
            )
            for start in range(0, len(stale), _NAMES_IN_SELECTOR):
                self._read_children(stale[start : start + _NAMES_IN_SELECTOR], runs, now)
        else:
            began = time.thread_time()
            self._read_children(None, runs, now)
            seconds = (time.thread_time() - began) / _POLL_CPU_SHARE
            shortest, longest = _POLL_SECONDS
            self._poll_interval = timedelta(seconds=min(longest, max(shortest, seconds)))
            self.polled_at, self._known = now, uids
        self.stale.clear()

    def _read_children(
        self, only: list[str] | None, runs: dict[str, StoredGroup], now: datetime
    ) -> None:
        client, namespace, owners = self._client, self._namespace, {}
        selector = names.RUN_LABEL + (f" in ({','.join(only)})" if only else "")

        def run_of(item: Json) -> str:
            labels = item["metadata"]["labels"]
            owners[labels[names.RUN_LABEL]] = labels.get(names.VALIDATION_UID_LABEL, "")
            return str(labels[names.RUN_LABEL])

        def read(kind: Kind, parse: Callable[[Json], _T]) -> dict[str, _T] | None:
            try:
                return {run_of(i): parse(i) for i in client.items(kind, namespace, labels=selector)}
            except api.ApiError as error:
                if error.code != 404:
                    raise
            return None

        # Pods before jobs: a worker that is gone while its job is still unfinished was lost.
        pods = defaultdict(list)
        for item in client.items(api.PODS, namespace, labels=selector):
            pods[run_of(item)].append(parsing.parse_pod(item))
        reading_domains = self._pool.submit(read, api.DOMAINS, parsing.parse_domain)
        jobs, domains = read(api.MPI_JOBS, parsing.parse_job), reading_domains.result()
        wanted = {*owners, *(only or runs)}
        labelled = self._still_labelled(
            [runs[name] for name in wanted & runs.keys() - (domains or {}).keys()]
        )
        if only is None:
            self._read_complaints(runs, now)
            self.services = Services(jobs is not None, domains is not None, self._queues())
            self.children, self.owners = {}, {}
        self.owners |= owners
        for name in wanted:
            run = runs[name].run if name in runs else None
            self.children[name] = Children(
                seen_at=now,
                job=(jobs or {}).get(name),
                domain=(domains or {}).get(name),
                pods=tuple(pods.get(name, ())),
                complaints=tuple(self._complaints.get(name, ())),
                nodes_labelled=run is not None and run.domain_uid in labelled,
            )

    def _still_labelled(self, without_domain: list[StoredGroup]) -> set[str]:
        uids = [each.run.domain_uid for each in without_domain if each.run and each.run.domain_uid]
        if not uids:
            return set()
        few = len(uids) <= _NAMES_IN_SELECTOR
        selector = names.DOMAIN_LABEL + (f" in ({','.join(uids)})" if few else "")
        nodes = self._client.items(api.NODES, labels=selector, metadata_only=True)
        return {node["metadata"]["labels"][names.DOMAIN_LABEL] for node in nodes}

    def _read_complaints(self, runs: dict[str, StoredGroup], now: datetime) -> None:
        starting = {
            name
            for name, entry in runs.items()
            if entry.run and entry.run.launched and not (entry.run.running_since or entry.result)
        }
        if not starting or (self._events_read_at and now - self._events_read_at < _EVENTS_INTERVAL):
            return
        complaints = defaultdict(list)
        for event in self._client.items(api.EVENTS, self._namespace, fields="type=Warning"):
            subject = _EVENT_SUBJECT.fullmatch(event["involvedObject"].get("name", ""))
            if subject and subject[1] in starting:
                complaints[subject[1]].append(parsing.parse_complaint(event))
        self._complaints, self._events_read_at = complaints, now

    def _queues(self) -> frozenset[str]:
        validations = self.validations.objects.values()
        if any(v.spec.queue_name and not v.status.phase.is_final for v in validations):
            return read_queues(self._client, self._namespace)
        return frozenset()


def read_queues(client: Client, namespace: str) -> frozenset[str]:
    for kind in (api.LOCAL_QUEUES, api.OLD_LOCAL_QUEUES):
        if (queues := client.items_if_served(kind, namespace)) is not None:
            return frozenset(queue["metadata"]["name"] for queue in queues)
    return frozenset()

"""Reads one namespace from the API server. Watches only wake it, so a silent one hides nothing.

A poll reads everything. Between polls it reads only what is known to have changed, so that the
cost of one group's step does not grow with the fleet.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Executor
from datetime import datetime, timedelta
from typing import TypeVar

from commval_operator import kinds, names, parsing
from commval_operator.actions import Step
from commval_operator.client import ApiError, Client, Json
from commval_operator.kinds import Kind
from commval_operator.mirror import Mirror
from commval_operator.news import LauncherNews
from commval_operator.pacing import (
    LARGEST_BATCH,
    batch_size,
    listing_is_overdue,
    may_poll_by_name,
    readings,
    rest_after_poll,
)
from commval_operator.storage import StoredGroup, parse_config_map
from commval_operator.stored import Run
from commval_operator.world import Children, Complaint, Services

_T = TypeVar("_T")
_FEW_PODS_A_RUN = 20
_STOPPING_RUNS = 5
_STOPPING_INTERVAL = timedelta(seconds=1)
_EVENTS_INTERVAL = timedelta(seconds=4)
"""The API server caches no events, so each listing reads all the namespace's from etcd."""
_EVENT_SUBJECT = re.compile(r"(.*-[0-9a-f]{10})(?:-launcher.*|-worker-\d+)?")


class NamespaceObserver:
    def __init__(self, client: Client, namespace: str, pool: Executor, now: datetime) -> None:
        self._client, self._namespace, self._pool = client, namespace, pool
        self.validations = Mirror(client, namespace, kinds.VALIDATIONS, parsing.parse_validation)
        self.schedules = Mirror(client, namespace, kinds.SCHEDULES, parsing.parse_schedule)
        self.stored = Mirror(
            client, namespace, kinds.CONFIG_MAPS, parse_config_map, names.STORES_LABEL
        )
        self.children: dict[str, Children] = {}
        self.owners: dict[str, str] = {}
        """The UID of the validation that each run's children belong to."""
        self.services = Services()
        self.polled_at = now
        self.stale_runs: set[str] = set()
        self.stale_config_maps: set[str] = set()
        """These two must be read again before anything is decided."""
        self.news = LauncherNews()
        self._listed_at = self._poll_ended_at = self._next_stopping = self._next_events = now
        self._poll_cost = (0.0, 0.0)
        """In seconds, and in seconds of CPU."""
        self._known: set[str] | None = None
        self._complaints: dict[str, list[Complaint]] = {}
        self._pod_version = 0

    @property
    def lacks_records(self) -> bool:
        """Whether it has never been read, or not since a record was written to it."""
        stale = self.stale_config_maps
        return self._known is None or any(name.startswith(names.RECORD_PREFIX) for name in stale)

    def saw_pod(self, version: str) -> None:
        """No later reading of pods may be older than this."""
        if version.isdecimal():
            self._pod_version = max(self._pod_version, int(version))

    def step_ended(self, step: Step, written: StoredGroup | None) -> None:
        """Records are always read back, as steps of several groups may write the same one."""
        stale = step.config_maps
        if step.group and written:
            self.stored.note(step.group.object_name, written.version, written)
            stale -= {step.group.object_name}
        self.stale_config_maps |= stale
        if step.group and step.changes_children:
            self.stale_runs.add(step.group.object_name)

    def refresh(self, now: datetime, backlog: int = 0, acting: Container[str] = ()) -> None:
        """`acting` has the runs with a step under way."""
        schedules = self._pool.submit(self.schedules.differences)
        self.validations.fetch(self.validations.differences(), self._pool)
        self.schedules.fetch(schedules.result(), self._pool)
        # A new validation must see the CRDs and queues that were installed just before it.
        uids = {validation.meta.uid for validation in self.validations.objects.values()}
        runs, age = self._runs(), (now - self._listed_at).total_seconds()
        rest = rest_after_poll(*self._poll_cost, len(runs), backlog)
        is_due = now >= self._poll_ended_at + timedelta(seconds=rest)
        unqueued = {name for name in runs if name not in acting} if is_due else set()
        must_list = listing_is_overdue(age, len(runs)) or (
            is_due and not may_poll_by_name(len(unqueued), len(runs), backlog)
        )
        if self._known is None or not uids <= self._known or must_list:
            self._poll(now)
            self._known = uids
        else:
            self.stored.fetch(self.stale_config_maps, self._pool)
            began, runs = time.monotonic(), self._runs()
            if is_due:
                self._read_complaints(runs, now)
            news = self.news.next_up(batch_size(len(runs)), self.owners)
            stale = self.stale_runs | news | unqueued | self._stopping(runs, now)
            for only in readings(stale, len(runs)):
                self._read_children(only, runs, now)
            if is_due:
                self._poll_ended_at = now + timedelta(seconds=time.monotonic() - began)
        self.stale_runs.clear()
        self.stale_config_maps.clear()

    def _poll(self, now: datetime) -> None:
        began = time.monotonic()
        changed = self.stored.differences()
        listing_took = time.monotonic() - began
        # What has changed would be fetched without a poll too, so it does not count.
        self.stored.fetch(changed, self._pool)
        began, cpu_before, runs = time.monotonic(), time.thread_time(), self._runs()
        self._read_complaints(runs, now)
        self._pod_version = 0  # etcd may have been restored
        self._read_children(None, runs, now)
        took = time.monotonic() - began
        self._poll_cost = (listing_took + took, time.thread_time() - cpu_before)
        self._listed_at = self._poll_ended_at = now + timedelta(seconds=took)

    def _runs(self) -> dict[str, Run]:
        return {
            name: entry.run
            for name, entry in self.stored.objects.items()
            if isinstance(entry, StoredGroup) and entry.run
        }

    def _stopping(self, runs: dict[str, Run], now: datetime) -> set[str]:
        """Teardown waits on pods that no watch covers, and should not wait for a slow poll."""
        if now < self._next_stopping:
            return set()
        self._next_stopping = now + _STOPPING_INTERVAL
        oldest_first = sorted(
            (run.stopping_since, n) for n, run in runs.items() if run.stopping_since
        )
        return {name for _, name in oldest_first[:_STOPPING_RUNS]}

    def _read_children(self, only: list[str] | None, runs: dict[str, Run], now: datetime) -> None:
        owners: dict[str, str] = {}

        def run_of(item: Json) -> str:
            labels = item["metadata"]["labels"]
            owners[labels[names.RUN_LABEL]] = labels.get(names.VALIDATION_UID_LABEL, "")
            return str(labels[names.RUN_LABEL])

        def read(kind: Kind, parse: Callable[[Json], _T]) -> dict[str, _T] | None:
            try:
                return {run_of(item): parse(item) for item in self._named(kind, only)}
            except ApiError as error:
                if error.code != 404:
                    raise
            return None

        # Pods before jobs: a worker that is gone while its job is still unfinished was lost.
        pods = defaultdict(list)
        for item in self._pods(only, runs):
            pods[run_of(item)].append(parsing.parse_pod(item))
            self.saw_pod(item["metadata"]["resourceVersion"])
        reading_domains = self._pool.submit(read, kinds.DOMAINS, parsing.parse_domain)
        jobs, domains = read(kinds.MPI_JOBS, parsing.parse_job), reading_domains.result()
        wanted = {*owners, *(only or runs)}
        without_domain = (wanted & runs.keys()) - (domains or {}).keys()
        labelled = self._still_labelled({name: runs[name] for name in without_domain})
        if only is None:
            self.services = Services(jobs is not None, domains is not None, self._queues())
            self.children, self.owners, self.polled_at = {}, {}, now
        self.owners |= owners
        self.news.were_read(only)
        for name in wanted:
            self.children[name] = Children(
                seen_at=now,
                job=(jobs or {}).get(name),
                domain=(domains or {}).get(name),
                pods=tuple(pods.get(name, ())),
                complaints=tuple(self._complaints.get(name, ())),
                nodes_labelled=name in labelled,
            )

    def _named(self, kind: Kind, only: list[str] | None) -> Iterator[Json]:
        for fields in [f"metadata.name={name}" for name in only] if only else [None]:
            yield from self._client.items(
                kind, self._namespace, labels=names.RUN_LABEL, fields=fields
            )

    def _pods(self, only: list[str] | None, runs: dict[str, Run]) -> Iterator[Json]:
        selector = names.RUN_LABEL + (f" in ({','.join(only)})" if only else "")
        return self._client.items(kinds.PODS, self._namespace, labels=selector)

    def _still_labelled(self, runs: dict[str, Run]) -> set[str]:
        """Of these runs, whose ComputeDomains are gone, those that a node's label still names."""
        by_uid = {run.domain_uid: name for name, run in runs.items() if run.domain_uid}
        if not by_uid:
            return set()
        few = len(by_uid) <= LARGEST_BATCH
        selector = names.DOMAIN_LABEL + (f" in ({','.join(by_uid)})" if few else "")
        nodes = self._client.items(kinds.NODES, labels=selector, metadata_only=True)
        found = {node["metadata"]["labels"][names.DOMAIN_LABEL] for node in nodes}
        return {name for uid, name in by_uid.items() if uid in found}

    def _read_complaints(self, runs: dict[str, Run], now: datetime) -> None:
        starting = {
            name
            for name, run in runs.items()
            if run.launched and not (run.running_since or run.stopping_since)
        }
        if not starting or now < self._next_events:
            return
        complaints = defaultdict(list)
        for event in self._client.items(kinds.EVENTS, self._namespace, fields="type=Warning"):
            subject = _EVENT_SUBJECT.fullmatch(event["involvedObject"].get("name", ""))
            if subject and subject[1] in starting:
                complaints[subject[1]].append(parsing.parse_complaint(event))
        self._complaints, self._next_events = complaints, now + _EVENTS_INTERVAL

    def _queues(self) -> frozenset[str]:
        validations = self.validations.objects.values()
        if any(v.spec.queue_name and not v.status.phase.is_final for v in validations):
            return read_queues(self._client, self._namespace)
        return frozenset()


def read_queues(client: Client, namespace: str) -> frozenset[str]:
    for kind in (kinds.LOCAL_QUEUES, kinds.OLD_LOCAL_QUEUES):
        if (queues := client.items_if_served(kind, namespace)) is not None:
            return frozenset(queue["metadata"]["name"] for queue in queues)
    return frozenset()

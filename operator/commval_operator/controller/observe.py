"""One namespace as the policies see it, from caches that kopf's watches feed.

A watch can lag or fall silent, so the API server is also asked directly: for everything at a
fixed interval, for a write that failed, and for a run's pods before the run is ended.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from commval_operator.kube import kinds, kueue, networks, parsing
from commval_operator.kube.cache import Cache
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import Kind
from commval_operator.kube.storage import StoredGroup, StoredRoster, parse_config_map, with_ledger
from commval_operator.kube.tenants import read_priorities
from commval_operator.model import actions as do
from commval_operator.model.snapshot import (
    Children,
    ClusterCapabilities,
    Gate,
    Group,
    QueueReason,
    Record,
    RetryState,
    Schedule,
    Validation,
)
from commval_operator.policy.placement.nics import may_use_network
from commval_operator.settings import Settings

RESYNC = timedelta(seconds=15)
"""The most that a silent watch delays anything."""


class NamespaceObserver:
    def __init__(self, client: Client, namespace: str, settings: Settings, now: datetime) -> None:
        self._client, self._namespace, self._settings = client, namespace, settings
        self._validations = Cache(client, namespace, kinds.VALIDATIONS, self._parse_validation)
        self._schedules = Cache(client, namespace, kinds.SCHEDULES, parsing.parse_schedule)
        self._gates = Cache(client, namespace, kinds.GATES, parsing.parse_gate)
        self._stored = Cache(client, namespace, kinds.CONFIG_MAPS, parse_config_map)
        self._pods = Cache(client, namespace, kinds.PODS, parsing.parse_pod)
        self._jobs = Cache(client, namespace, kinds.MPI_JOBS, parsing.parse_job)
        self._domains = Cache(client, namespace, kinds.DOMAINS, parsing.parse_domain)
        self._warnings = Cache(client, namespace, kinds.EVENTS, parsing.parse_warning)
        own: list[Cache[Any]] = [self._validations, self._schedules, self._gates, self._stored]
        children: list[Cache[Any]] = [self._pods, self._jobs, self._domains, self._warnings]
        self.caches = {cache.kind: cache for cache in own + children}
        self._offered = ClusterCapabilities()
        self._queue_reasons: dict[str, QueueReason] = {}
        self._first_seen: dict[str, datetime] = {}
        self._resync_at = now
        self._behind = threading.Event()

    def _parse_validation(self, item: Json) -> Validation:
        validation = parsing.parse_validation(item)
        return replace(validation, spec=self._settings.with_defaults(validation.spec))

    def refresh(self, clock: Callable[[], datetime]) -> ClusterCapabilities:
        """Asks for what no watch tells. If it raises, nothing here may be acted on."""
        # A new validation must see the CRDs and queues that were installed just before it.
        uids = {each.meta.uid for each in self._validations.objects().values()}
        now = clock()
        if now >= self._resync_at or self._behind.is_set() or not uids <= self._first_seen.keys():
            self._resync(now)
            self._resync_at = clock() + RESYNC
        return replace(
            self._offered, mpi_jobs=self._jobs.served, compute_domains=self._domains.served
        )

    def _resync(self, now: datetime) -> None:
        self._resync_at = now
        self._behind.clear()
        own, *others = self.caches.values()
        own.resync()
        validations = self._validations.objects().values()
        for cache in others:
            cache.resync()
        if any(v.spec.queue_name and not v.status.phase.is_final for v in validations):
            queues = kueue.read_queues(self._client, self._namespace)
            labels = kueue.read_flavor_labels(self._client)
            self._offered = replace(self._offered, queues=queues, flavor_labels=labels)
            queued = (job.uid for job in self._jobs.objects().values() if job.suspended)
            self._queue_reasons = kueue.read_reasons(self._client, self._namespace, queued)
        if any(may_use_network(v.spec) and not v.status.phase.is_final for v in validations):
            self._offered = networks.with_networks(self._client, self._namespace, self._offered)
        gates = (gate.spec.template.spec for gate in self._gates.objects().values() if gate.spec)
        unended = (v.spec for v in validations if not v.status.phase.is_final)
        if any(spec.priority_class_name for spec in (*gates, *unended)):
            self._offered = replace(self._offered, priorities=read_priorities(self._client))
        self._first_seen = {v.meta.uid: self._first_seen.get(v.meta.uid, now) for v in validations}

    def confirms(self, group: Group) -> bool:
        """Whether the API server still shows the children that a decision was based on."""
        # Pods before jobs: a worker that is gone while its job is still unfinished was lost.
        # What happened to the pods after their launcher ended changes no verdict.
        name, launcher = group.object_name, group.children.launcher
        self._pods.read_run(name, latest=not (launcher and launcher.ended))
        self._jobs.read(name)
        self._domains.read(name)
        pods = tuple(pod for run, _, pod in self._pods.by_run() if run == name)
        job, domain = self._jobs.objects().get(name), self._domains.objects().get(name)
        return replace(group.children, job=job, domain=domain, pods=pods).is_like(group.children)

    def read_back(self, kind: Kind, name: str, item: Json | None) -> None:
        """Takes in a write of ours, so that the next snapshot has it."""
        cache = self.caches[kind]
        try:
            # Without its last finalizer, it has gone.
            if item and "deletionTimestamp" not in item["metadata"]:
                return cache.on_event(item, deleted=False)
            cache.read(name)
            # Teardown waits for the pods that it knows, so it must not know of none.
            if cache is self._jobs and all(run != name for run, *_ in self._pods.by_run()):
                self._pods.read_run(name)
        except Exception:
            self._behind.set()  # The resync that follows says why, should it fail too.

    def is_current(self, record: Record) -> bool:
        """Whether the API server still has this version of the record."""
        self._stored.read(record.name)
        current = self._stored.get(record.name)
        return isinstance(current, Record) and current.version == record.version

    def records(self) -> list[Record]:
        return [entry for entry in self._stored.objects().values() if isinstance(entry, Record)]

    def schedules(
        self, under_way: Mapping[str, do.Step], retries: Mapping[str, RetryState]
    ) -> list[Schedule]:
        return [
            replace(each, acting=each.meta.uid in under_way, retry=retries.get(each.meta.uid))
            for each in self._schedules.objects().values()
        ]

    def gates(
        self, under_way: Mapping[str, do.Step], retries: Mapping[str, RetryState]
    ) -> list[Gate]:
        stored = self._stored.objects().values()
        return [
            replace(with_ledger(each, stored), acting=uid in under_way, retry=retries.get(uid))
            for each in self._gates.objects().values()
            if (uid := each.meta.uid)
        ]

    def validations(
        self, now: datetime, under_way: Mapping[str, do.Step], retries: Mapping[str, RetryState]
    ) -> list[Validation]:
        stored, jobs, domains = (
            self._stored.objects(),
            self._jobs.objects(),
            self._domains.objects(),
        )
        pods, warnings, rosters = defaultdict(list), defaultdict(list), {}
        # By validation and object name. A better source of a group's name overrides a worse.
        group_names: dict[str, dict[str, str]] = defaultdict(dict)
        for name, owner, _ in (*self._jobs.by_run(), *self._domains.by_run()):
            group_names[owner][name] = name
        for name, owner, pod in self._pods.by_run():
            group_names[owner][name] = name
            pods[name].append(pod)
        for warning in self._warnings.objects().values():
            warnings[warning.run].append(warning)
        for name, entry in stored.items():
            if isinstance(entry, StoredGroup):
                group_names[entry.owner_uid][name] = entry.name
            elif isinstance(entry, StoredRoster):
                rosters[entry.owner_uid] = entry
        for owner, roster in rosters.items():
            group_names[owner] |= {key: name for name, key in roster.object_names.items()}

        def group(name: str, key: str) -> Group:
            entry, step = stored.get(key), under_way.get(key)
            kept = entry if isinstance(entry, StoredGroup) else None
            run = kept.run if kept else None
            # A turn that is still being stored already holds its nodes.
            if run is None and step and isinstance(first := step.actions[0], do.BeginRun):
                run = first.run
            job = jobs.get(key)
            parts = job, domains.get(key), tuple(pods[key]), tuple(warnings[key])
            version, result = (kept.version, kept.result) if kept else (None, None)
            children = Children(now, *parts, self._queue_reasons.get(job.uid) if job else None)
            return Group(name, key, children, version, run, result, bool(step), retries.get(key))

        return [
            replace(
                each,
                roster=rosters[uid].roster if uid in rosters else None,
                groups={name: group(name, key) for key, name in group_names[uid].items()},
                first_seen=self._first_seen[uid],
                acting=uid in under_way,
                retry=retries.get(uid),
            )
            for each in self._validations.objects().values()
            if (uid := each.meta.uid) in self._first_seen
        ]

"""The loop: observe, decide with the pure `reconcile`, execute."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from commval_operator.controller.dispatch import Dispatcher, Failure
from commval_operator.controller.execute import StepExecutor
from commval_operator.controller.node_lister import NodeLister
from commval_operator.controller.node_watch import keep_current
from commval_operator.controller.observe import NamespaceObserver
from commval_operator.controller.progress_reader import ProgressReader
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import EVENTS, NODES, WATCHED, Kind
from commval_operator.model.actions import CommitResult, MarkNode, Step
from commval_operator.model.snapshot import Node, Snapshot, Validation
from commval_operator.policy.reconcile import reconcile
from commval_operator.settings import Settings

_log = logging.getLogger(__name__)
_IDLE_TICK, _TICK = timedelta(seconds=5), timedelta(seconds=1)
_PAUSE_SECONDS = 0.1
"""Lets a burst of wake-ups become one pass."""
_LOOP_STALLED = timedelta(minutes=5)
_STEPS_STALLED = timedelta(minutes=15)
_SHUTDOWN_SECONDS = 15


def utc_now() -> datetime:
    return datetime.now(UTC)


class Controller:
    def __init__(
        self, client: Client, settings: Settings, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self.client, self.settings = client, settings
        self.snapshot: Snapshot | None = None
        """The latest observation, for metrics."""
        self.observed_at: datetime | None = None
        """When every namespace was last read."""
        self.probes = {"/healthz": self.why_not_alive, "/readyz": self.why_not_ready}
        self.passes = 0
        self._errors = 0
        self._clock = clock
        self._passed_at = self._upkeep_at = clock()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self.observers = {
            n: NamespaceObserver(client, n, settings, clock()) for n in settings.namespaces
        }
        self._nodes = NodeLister(client, settings, clock, self.wake)
        self.node_cache, self.slice_cache = self._nodes.cache, self._nodes.slices
        self.pod_cache = self._nodes.pods
        self._progress = ProgressReader(client, self.wake, self._stopping.wait)
        self._dispatcher = Dispatcher(self._carry_out, self.wake)
        client.on_write = self._written

    @property
    def errors(self) -> int:
        return self._errors + self._dispatcher.errors + self._nodes.errors

    def wake(self) -> None:
        self._woken.set()

    def watch_nodes(self) -> None:
        """Never returns."""
        for cache in (self.slice_cache, self.pod_cache):
            given, name = (self.client, cache, self.wake), cache.kind.plural
            threading.Thread(target=keep_current, args=given, name=name, daemon=True).start()
        keep_current(self.client, self.node_cache, self.wake)

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def why_not_alive(self) -> str | None:
        """An API server that is down is no reason: a restart would not help."""
        now, progressed_at = self._clock(), self._dispatcher.progressed_at
        if now - self._passed_at > _LOOP_STALLED:
            return f"no reconcile pass has ended since {self._passed_at:%H:%M:%S} UTC"
        if self._dispatcher.under_way and progressed_at and now - progressed_at > _STEPS_STALLED:
            return f"no action has ended since {progressed_at:%H:%M:%S} UTC"
        return None

    def why_not_ready(self) -> str | None:
        """It stays ready through an outage, so that Prometheus can still see the failures."""
        if self.snapshot is None or not (self.observed_at or self.snapshot.capabilities):
            return "the stored results have not been read yet"
        if self.snapshot.nodes is None:
            return "the nodes have not been read yet"
        return "shutting down" if self._stopping.is_set() else self.why_not_alive()

    def run(self, until: Callable[[Snapshot], bool] = lambda _: False) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                next_pass = self.run_once()
            except Exception:
                # The heartbeat stops too, so a fault that lasts ends in a restart.
                _log.exception("a reconcile pass failed")
                self._errors += 1
                next_pass = self._clock() + _TICK
            if self.snapshot and until(self.snapshot):
                break
            self._stopping.wait(_PAUSE_SECONDS)
            self._woken.wait(max(0, (next_pass - self._clock()).total_seconds()))
        self._dispatcher.finish(_SHUTDOWN_SECONDS)

    def run_once(self) -> datetime:
        """One pass. Returns when the next is due if nothing happens."""
        snapshot = self.snapshot = self._observe()
        if not snapshot.unread and snapshot.nodes is not None:
            self.observed_at = snapshot.now
        decision = reconcile(snapshot)
        for meta, error in decision.errors:
            self._errors += 1
            _log.error("cannot reconcile", exc_info=error, extra={"object": str(meta)})
        if decision.wants_nodes:
            self._nodes.start(usage=decision.wants_usage)
        retry_times = [self._dispatcher.start(step, snapshot.now) for step in decision.steps]
        self._progress.start(snapshot)
        self.passes += 1
        self._passed_at = now = self._clock()
        if snapshot.upkeep_is_due:
            self._upkeep_at = now + _TICK
        else:
            retry_times.append(self._upkeep_at)
        groups = (group for each in snapshot.validations for group in each.groups.values())
        active = snapshot.unread or decision.wants_nodes or any(g.run or g.retry for g in groups)
        times = [
            *filter(None, retry_times),
            *(due for due in decision.wake_times if due > snapshot.now),
        ]
        return min([now + (_TICK if active else _IDLE_TICK), *times])

    def _observe(self) -> Snapshot:
        # First, so that the caches hold the writes of every step that is no longer under way.
        for step in self._dispatcher.collect(self._clock()):
            if any(isinstance(each, CommitResult) and each.marks for each in step.actions):
                self._nodes.invalidate()
        capabilities = {}
        for namespace, observer in self.observers.items():
            try:
                capabilities[namespace] = observer.refresh(self._clock)
            except Exception as error:
                self._errors += 1
                trace = not isinstance(error, ApiError)
                _log.warning("cannot read namespace %s: %s", namespace, error, exc_info=trace)
        self._nodes.collect()
        now, observers = self._clock(), self.observers.values()
        steps = self._dispatcher.under_way, self._dispatcher.retries
        owners = (step.owner for step in self._dispatcher.under_way.values())
        nodes, fleet = self._nodes.watched(), self._nodes.fleet
        usage = self._nodes.usage(nodes or {}, now)
        snapshot = Snapshot(
            now=now,
            settings=self.settings,
            validations=[
                self._progress.added_to(v)
                for each in observers
                for v in each.validations(now, *steps)
            ],
            schedules=[s for each in observers for s in each.schedules(*steps)],
            gates=[gate for each in observers for gate in each.gates(*steps)],
            records=[record for each in observers for record in each.records()],
            capabilities=capabilities,
            nodes=nodes,
            usage=usage,
            nodes_acted_on=frozenset(owner.name for owner in owners if isinstance(owner, Node)),
            upkeep_is_due=now >= self._upkeep_at,
            fleet=replace(fleet, busy=usage) if fleet and fleet.busy is not None else fleet,
            fleet_retry=self._nodes.retry,
        )
        self._dispatcher.forget_all_but(snapshot.keys)
        return snapshot

    def _carry_out(self, step: Step) -> Failure | None:
        """On the step's own thread."""
        executor = StepExecutor(step, self.client, self.settings, self._clock)
        try:
            if self._still_holds(step):
                executor.run()
        except Exception as error:
            return type(executor.reached), error
        return None

    def _still_holds(self, step: Step) -> bool:
        """Whether nothing has changed unseen that the step rests on. If not, it is decided anew."""
        if isinstance(marks := step.actions[0], MarkNode) and marks.source:
            return self.observers[marks.source.namespace].is_current(marks.source)
        if step.group and step.ends_run and isinstance(step.owner, Validation):
            return self.observers[step.owner.meta.namespace].confirms(step.group)
        return True

    def _written(self, kind: Kind, namespace: str | None, name: str, item: Json | None) -> None:
        if kind is NODES:
            self.node_cache.on_event(item, deleted=False) if item else self.node_cache.read(name)
        elif namespace in self.observers and kind in WATCHED and kind is not EVENTS:
            self.observers[namespace].read_back(kind, name, item)

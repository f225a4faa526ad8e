"""The loop: observe, decide with the pure `reconcile`, apply."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from commval_operator import assemble
from commval_operator.actions import FLEET_KEY, Step
from commval_operator.apply import Application
from commval_operator.client import ApiError, Client
from commval_operator.dispatch import Dispatcher
from commval_operator.observe import NamespaceObserver
from commval_operator.reconcile import reconcile
from commval_operator.settings import Settings
from commval_operator.world import Fleet, World

_log = logging.getLogger(__name__)
_SWEEP = timedelta(seconds=10)
_TICK = timedelta(seconds=1)
_PAUSE_SECONDS = 0.05
"""Lets a burst of wake-ups become one pass."""
_PAUSE_PER_CPU_SECOND = 4
_LONE_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 8
_PAUSE_PER_QUEUED_STEP, _LONGEST_BACKLOG_PAUSE_SECONDS = 0.005, 4
_FLEET_FRESH = timedelta(seconds=5)
_LOOP_STALLED = timedelta(minutes=5)
_STEPS_STALLED = timedelta(minutes=15)
_SHUTDOWN_SECONDS = 15


def utc_now() -> datetime:
    return datetime.now(UTC)


def pause_after(cost: float, cost_before: float, backlog: int = 0) -> float:
    """Passes cost more in a larger fleet. Held to a share of the CPU, they leave steps the rest.

    One costly pass alone is a poll, which has its own ration and must not delay a verdict.
    While steps queue, more passes would only slow them, so a longer queue gets no more passes.
    """
    longest = min(_PAUSE_PER_CPU_SECOND * cost_before, _LONGEST_PAUSE_SECONDS)
    earned = min(_PAUSE_SECONDS + _PAUSE_PER_CPU_SECOND * cost, max(longest, _LONE_PAUSE_SECONDS))
    return max(earned, min(_PAUSE_PER_QUEUED_STEP * backlog, _LONGEST_BACKLOG_PAUSE_SECONDS))


class Controller:
    def __init__(
        self, client: Client, settings: Settings, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self.client, self.settings = client, settings
        self.world: World | None = None
        """The latest observation, for metrics."""
        self.observed_at: datetime | None = None
        """When every namespace was last read."""
        self.probes = {"/healthz": self.why_not_alive, "/readyz": self.why_not_ready}
        self.passes = 0
        self._errors = 0
        self._has_news_left = False
        self._clock = clock
        self._passed_at = clock()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._news: queue.SimpleQueue[tuple[str, str, str]] = queue.SimpleQueue()
        self._dispatcher = Dispatcher(self._woken.set)
        readers = ThreadPoolExecutor(4, "read")
        self._observers = {
            n: NamespaceObserver(client, n, readers, clock()) for n in settings.namespaces
        }
        self._first_seen: dict[str, datetime] = {}
        self._fleet: Fleet | None = None
        self._fleet_fresh_until = self._nodes_changed_at = clock()

    @property
    def errors(self) -> int:
        return self._errors + self._dispatcher.errors

    def wake(self) -> None:
        self._woken.set()

    def launcher_changed(self, namespace: str, run: str, version: str) -> None:
        self._news.put((namespace, run, version))
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def why_not_alive(self) -> str | None:
        """An API server that is down is no reason: a restart would not help."""
        now, progressed_at = self._clock(), self._dispatcher.progressed_at
        if now - self._passed_at > _LOOP_STALLED:
            return f"no reconcile pass has ended since {self._passed_at:%H:%M:%S} UTC"
        if self._dispatcher.is_busy and progressed_at and now - progressed_at > _STEPS_STALLED:
            return f"no action has ended since {progressed_at:%H:%M:%S} UTC"
        return None

    def why_not_ready(self) -> str | None:
        """It stays ready through an outage, so that Prometheus can still see the failures."""
        if self.world is None or not (self.observed_at or self.world.services):
            return "the stored results have not been read yet"
        return "shutting down" if self._stopping.is_set() else self.why_not_alive()

    def run(self, until: Callable[[World], bool] = lambda _: False) -> None:
        cost = 0.0
        while not self._stopping.is_set():
            self._woken.clear()
            cpu_before = time.thread_time()
            try:
                next_pass = self.run_once()
            except Exception:
                # The heartbeat stops too, so a fault that lasts ends in a restart.
                _log.exception("a reconcile pass failed")
                self._errors += 1
                next_pass = self._clock() + _TICK
            if self.world and until(self.world):
                break
            cost_before, cost = cost, time.thread_time() - cpu_before
            if self._has_news_left:
                continue
            self._stopping.wait(pause_after(cost, cost_before, self._dispatcher.backlogs.total()))
            self._woken.wait(max(0, (next_pass - self._clock()).total_seconds()))
        self._dispatcher.finish(_SHUTDOWN_SECONDS)

    def run_once(self) -> datetime:
        """One pass. Returns when the next is due if nothing happens."""
        began, self._has_news_left = self._clock(), False
        # Before reading, so that what is read holds the effects of every step that has ended.
        self._collect(began)
        world = self.world = self._observe(began)
        if len(world.services) == len(self._observers):
            self.observed_at = world.now
        decision = reconcile(world)
        for meta, error in decision.errors:
            self._errors += 1
            _log.error("cannot reconcile", exc_info=error, extra={"object": str(meta)})
        retries = [self._start(step, world.now) for step in decision.steps]
        self.passes += 1
        self._passed_at = now = self._clock()
        self._has_news_left = any(self._observers[name].news for name in world.services)
        active = len(world.services) < len(self._observers) or any(
            group.run or group.setback for v in world.validations for group in v.groups.values()
        )
        times = [*filter(None, retries), *(due for due in decision.wake_times if due > began)]
        return min([now + (_TICK if active else _SWEEP), *times])

    def _start(self, step: Step, now: datetime) -> datetime | None:
        application = Application(step, self.client, self.settings, self._clock)
        return self._dispatcher.start(application, now)

    def _collect(self, now: datetime) -> None:
        for application in self._dispatcher.collect(now):
            step = application.step
            if application.fleet:
                self._fleet = application.fleet
                self._fleet_fresh_until = now + _FLEET_FRESH + 3 * application.fleet_took
            if application.changed_nodes:
                self._nodes_changed_at = now
            if step.namespace:
                failed = self._dispatcher.setback(step.key) is not None
                written = None if failed else application.stored_group
                self._observers[step.namespace].step_ended(step, written)
        while not self._news.empty():
            namespace, run, version = self._news.get()
            self._observers[namespace].news.add(run)
            self._observers[namespace].saw_pod(version)

    def _observe(self, began: datetime) -> World:
        services = {}
        for namespace, observer in self._observers.items():
            try:
                backlog = self._dispatcher.backlogs[namespace]
                observer.refresh(self._clock(), backlog, self._dispatcher.acting)
                services[namespace] = observer.services
            except Exception as error:
                self._errors += 1
                trace = not isinstance(error, ApiError)
                _log.warning("cannot read namespace %s: %s", namespace, error, exc_info=trace)
        now, dispatcher, observers = self._clock(), self._dispatcher, self._observers.values()
        uids = [v.meta.uid for observer in observers for v in observer.validations.objects.values()]
        self._first_seen = {uid: self._first_seen.get(uid, now) for uid in uids}

        def fleet_is_fresh_for(uid: str) -> bool:
            since = max(self._first_seen[uid], self._nodes_changed_at)
            read_in_time = self._fleet is not None and self._fleet.read_at >= since
            return read_in_time and began <= self._fleet_fresh_until

        world = World(
            now=now,
            settings=self.settings,
            validations=[
                validation
                for observer in observers
                for validation in assemble.validations_of(observer, dispatcher, fleet_is_fresh_for)
            ],
            schedules=[s for o in observers for s in assemble.schedules_of(o, dispatcher)],
            records=[record for observer in observers for record in assemble.records_of(observer)],
            services=services,
            unread=tuple(name for name, each in self._observers.items() if each.lacks_records),
            fleet=self._fleet,
            fleet_setback=dispatcher.setback(FLEET_KEY),
        )
        schedules = [schedule.meta.uid for schedule in world.schedules]
        dispatcher.forget_all_but([FLEET_KEY, *uids, *schedules, *self._observers])
        return world

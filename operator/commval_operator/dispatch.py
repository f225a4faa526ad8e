"""Runs steps side by side, and remembers which are under way and which have failed.

Each validation has threads of its own, so one whose logs hang or whose pods are slow to admit
holds up no other.
"""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime, timedelta

from commval_operator.actions import Compare, Judge, Step
from commval_operator.apply import Application
from commval_operator.client import ApiError
from commval_operator.world import Record, Setback

_log = logging.getLogger(__name__)
_THREADS_IN_LANE = 4
_BACKLOG_PER_STEP_DONE = 100
"""A queue that only trickles, as when most logs hang, must not slow the other validations."""
_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 10
_LAPSED = timedelta(minutes=2)
"""A failure that nobody retried for this long is not the start of the next one."""


@dataclass(frozen=True)
class _Failure:
    setback: Setback
    owner_key: str
    delay: float


def _lane_of(step: Step) -> tuple[str, str]:
    if step.group is None:
        return step.owner_key, "own"
    return step.owner_key, "judge" if isinstance(step.actions[0], Judge | Compare) else "groups"


class Dispatcher:
    """Only the controller's thread calls it."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.errors = 0
        self.progressed_at: datetime | None = None
        """When a step last ended, or the first of those under way began."""
        self.backlogs: Counter[str | None] = Counter()
        """By namespace, the steps left in the longest queue that is moving."""
        self._wake = wake
        self._running: dict[str, tuple[Application, Future[None]]] = {}
        self._failures: dict[str, _Failure] = {}
        self._lanes: dict[tuple[str, str], ThreadPoolExecutor] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def acting(self) -> Container[str]:
        """The keys of the steps under way."""
        return self._running.keys()

    def under_way(self, key: str) -> Step | None:
        return self._running[key][0].step if key in self._running else None

    def setback(self, key: str) -> Setback | None:
        return self._failures[key].setback if key in self._failures else None

    def start(self, application: Application, now: datetime) -> datetime | None:
        """Starts the step unless it must wait. After a failure, says until when."""
        step = application.step
        if step.key in self._running:
            return None
        if (setback := self.setback(step.key)) and setback.retry_at:
            if setback.is_resting(now):
                return setback.retry_at
            if now - setback.retry_at > _LAPSED:
                del self._failures[step.key]
        if not self._running:
            self.progressed_at = now
        lane = _lane_of(step)
        if lane not in self._lanes:
            self._lanes[lane] = ThreadPoolExecutor(_THREADS_IN_LANE, lane[1])
        future = self._lanes[lane].submit(application.run)
        self._running[step.key] = (application, future)
        future.add_done_callback(lambda _: self._wake())
        return None

    def collect(self, now: datetime) -> list[Application]:
        """The steps that have ended since the last call, well or not."""
        ended = [entry for entry in self._running.values() if entry[1].done()]
        done = [each.step for each, future in ended if not future.exception()]
        for application, future in ended:
            del self._running[application.step.key]
            self.progressed_at = now
            if error := future.exception():
                self._note_failure(application, error, now)
            else:
                self._failures.pop(application.step.key, None)
        left = Counter(_lane_of(application.step) for application, _ in self._running.values())
        self.backlogs = Counter()
        for (namespace, lane), count in Counter((s.namespace, _lane_of(s)) for s in done).items():
            self.backlogs |= Counter({namespace: min(left[lane], count * _BACKLOG_PER_STEP_DONE)})
        for lane in self._lanes.keys() - left.keys():
            self._lanes.pop(lane).shutdown(wait=False)
        return [application for application, _ in ended]

    def forget_all_but(self, owner_keys: Iterable[str]) -> None:
        keep = set(owner_keys)
        self._failures = {k: f for k, f in self._failures.items() if f.owner_key in keep}

    def finish(self, seconds: float) -> None:
        """Lets the steps that have begun end. The rest is decided again at the next start."""
        futures = [future for _, future in self._running.values()]
        wait([future for future in futures if not future.cancel()], seconds)
        for lane in self._lanes.values():
            lane.shutdown(wait=False)

    def _note_failure(self, application: Application, error: BaseException, now: datetime) -> None:
        step, action = application.step, type(application.reached)
        known = isinstance(error, ApiError)
        code, asked = (error.code, error.retry_after) if isinstance(error, ApiError) else (None, 0)
        earlier = self._failures.get(step.key)
        delay = min(2 * earlier.delay, _LAST_RETRY_SECONDS) if earlier else _FIRST_RETRY_SECONDS
        since = earlier.setback.since if earlier and earlier.setback.action is action else now
        message = str(error) if known else f"commval failed with {error!r}"
        retry_at = now + timedelta(seconds=max(delay, min(asked, 60)))
        setback = Setback(action, message, code, since, retry_at)
        self._failures[step.key] = _Failure(setback, step.owner_key, delay)
        self.errors += 1
        owner = step.owner
        subject = step.key if owner is None or isinstance(owner, Record) else str(owner.meta)
        _log.log(
            logging.WARNING if known else logging.ERROR,
            "%s failed and will be retried: %s",
            action.__name__,
            message,
            exc_info=None if known else error,
            extra={"object": subject, "group": step.group.name if step.group else None},
        )

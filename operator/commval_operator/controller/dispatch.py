"""Runs steps side by side, and remembers which are under way and which have failed.

Each validation has threads of its own, so one whose logs hang or whose pods are slow to admit
holds up no other.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime, timedelta

from commval_operator.kube.client import ApiError
from commval_operator.model.actions import Compare, Judge, Step
from commval_operator.model.snapshot import Node, Record, RetryState

_log = logging.getLogger(__name__)
_THREADS_IN_LANE = 4
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 10
_LAPSED = timedelta(minutes=2)
"""A failure that nobody retried for this long is not the start of the next one."""


Failure = tuple[type, BaseException]
"""Which action failed, and why."""


def after_failure(
    earlier: RetryState | None, failure: Failure, now: datetime, **about: object
) -> RetryState:
    """Logs the failure, and says when to try again."""
    action, error = failure
    if earlier and now - (earlier.retry_at or now) > _LAPSED:
        earlier = None
    refusal = error if isinstance(error, ApiError) else None
    delay = min(2 * earlier.delay, _LAST_RETRY_SECONDS) if earlier else _FIRST_RETRY_SECONDS
    retry_at = now + timedelta(seconds=max(delay, min(refusal.retry_after if refusal else 0, 60)))
    since = earlier.since if earlier and earlier.action is action else now
    message = str(error) if refusal else f"commval failed with {error!r}"
    level, trace = (logging.WARNING, None) if refusal else (logging.ERROR, error)
    text = f"{action.__name__} failed and will be retried: {message}"
    _log.log(level, text, exc_info=trace, extra=about)
    return RetryState(action, message, refusal.code if refusal else None, since, retry_at, delay)


def _lane_of(step: Step) -> tuple[str, str]:
    if step.group is None:
        return step.owner_key, "own"
    return step.owner_key, "judge" if isinstance(step.actions[0], Judge | Compare) else "groups"


class Dispatcher:
    """Only the loop's thread calls it."""

    def __init__(
        self, carry_out: Callable[[Step], Failure | None], wake: Callable[[], None]
    ) -> None:
        self.errors = 0
        self.progressed_at: datetime | None = None
        """When a step last ended, or the first of those under way began."""
        self.under_way: dict[str, Step] = {}
        self.retries: dict[str, RetryState] = {}
        self._carry_out, self._wake = carry_out, wake
        self._futures: dict[str, Future[Failure | None]] = {}
        self._lanes: dict[tuple[str, str], ThreadPoolExecutor] = {}

    def start(self, step: Step, now: datetime) -> datetime | None:
        """Starts the step unless it must wait. After a failure, says until when."""
        if step.key in self.under_way:
            return None
        if (retry := self.retries.get(step.key)) and retry.is_resting(now):
            return retry.retry_at
        if not self.under_way:
            self.progressed_at = now
        if (lane := _lane_of(step)) not in self._lanes:
            self._lanes[lane] = ThreadPoolExecutor(_THREADS_IN_LANE, lane[1])
        self.under_way[step.key] = step
        self._futures[step.key] = self._lanes[lane].submit(self._carry_out, step)
        self._futures[step.key].add_done_callback(lambda _: self._wake())
        return None

    def collect(self, now: datetime) -> list[Step]:
        """Notes the steps that have ended since the last call, and returns those that succeeded."""
        succeeded = []
        for key in [key for key, future in self._futures.items() if future.done()]:
            step, failure = self.under_way.pop(key), self._futures.pop(key).result()
            self.progressed_at, earlier = now, self.retries.pop(key, None)
            if failure:
                self.errors += 1
                subject = key if isinstance(step.owner, Record | Node) else step.owner.meta
                group = step.group and step.group.name
                self.retries[key] = after_failure(
                    earlier, failure, now, object=subject, group=group
                )
            else:
                succeeded.append(step)
        for lane in self._lanes.keys() - map(_lane_of, self.under_way.values()):
            self._lanes.pop(lane).shutdown(wait=False)
        return succeeded

    def forget_all_but(self, keys: set[str]) -> None:
        self.retries = {key: each for key, each in self.retries.items() if key in keys}

    def finish(self, seconds: float) -> None:
        """Lets the steps that have begun end. The rest is decided again at the next start."""
        wait([future for future in self._futures.values() if not future.cancel()], seconds)

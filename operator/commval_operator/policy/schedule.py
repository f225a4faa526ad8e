"""A schedule's next steps: start the latest due run, never overlap, and trim the history."""

from collections.abc import Container
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from commval.api.schedule import ScheduleSpec
from commval.api.status import READY, Phase, ScheduleStatus
from commval.words import clipped
from commval_operator.model.actions import (
    Action,
    CreateValidation,
    DeleteValidation,
    PostEvent,
    WriteStatus,
)
from commval_operator.model.snapshot import Schedule, Validation
from commval_operator.policy.status import condition

Cited = Container[tuple[str, str]]
"""Validations that show a standing failure, and so are kept beyond the history's limits."""
_CITED_READINGS = 10
"""Each failure may cite a reading of its own, and that has a report for every rack of a fleet."""
_LOOK_BACK = [timedelta(hours=2), timedelta(days=2), timedelta(days=62)]


def next_due(spec: ScheduleSpec, after: datetime) -> datetime | None:
    times = CronSim(spec.cron_expression, after.astimezone(ZoneInfo(spec.time_zone)))
    # In the hour that clocks repeat, the next local time can lie in the past.
    return next((due for time in times if (due := time.astimezone(UTC)) > after), None)


def latest_due(spec: ScheduleSpec, after: datetime, now: datetime) -> datetime | None:
    """Looks back in widening steps, so that a year of missed minutes costs no more than a day."""
    for start in [*(now - span for span in _LOOK_BACK if now - span > after), after]:
        latest, due = None, next_due(spec, start)
        while due and due <= now:
            latest, due = due, next_due(spec, due)
        if latest:
            return latest
    return None


def reconcile_schedule(
    schedule: Schedule, validations: list[Validation], now: datetime, cited: Cited = ()
) -> tuple[list[Action], datetime | None]:
    """The actions, and when to look again. `validations` are the schedule's own, oldest first."""
    meta, spec = schedule.meta, schedule.spec
    if meta.deleting_since:
        return [], None
    status = _observed(schedule, validations, now)
    actions: list[Action] = []
    if spec is not None:
        actions += _trim(spec, validations, cited)
        status.next_schedule_time = None if spec.suspend else next_due(spec, now)
        handled = filter(None, [status.last_schedule_time, status.last_missed_time])
        due = None if spec.suspend else latest_due(spec, max(handled, default=meta.created_at), now)
        if due and spec.starting_deadline and (now - due).total_seconds() > spec.starting_deadline:
            status.last_missed_time = due
            message = f"The run due at {due:%Y-%m-%d %H:%M} UTC is past its startingDeadline"
            actions.append(PostEvent("MissedRun", message, warning=True))
        elif due and status.active is None:
            actions.append(CreateValidation(due))
    # The status goes first: it must know of a run before that run is trimmed away.
    writes = [WriteStatus(status)] if status != schedule.status else []
    return [*writes, *actions], status.next_schedule_time


def _observed(schedule: Schedule, validations: list[Validation], now: datetime) -> ScheduleStatus:
    old = schedule.status
    ended = [v for v in validations if v.status.completion_time]
    passed = [v.status.completion_time for v in ended if v.status.phase is Phase.PASSED]
    started = [v.scheduled_at for v in validations]
    ready, reason, message = True, "Scheduled", "Validations are created on schedule."
    if schedule.problem:
        ready, reason, message = False, "InvalidSpec", schedule.problem
    elif schedule.spec and schedule.spec.suspend:
        reason, message = "Suspended", "No validations are created."
    elif schedule.retry and schedule.retry.action is CreateValidation:
        ready, reason, message = False, "CreateFailed", schedule.retry.message
    status = old.model_copy(
        update={
            "observed_generation": schedule.meta.generation,
            "conditions": [
                condition(
                    old.conditions, READY, ready, reason, clipped(message, 2000), schedule.meta, now
                )
            ],
            "active": next((v.meta.name for v in validations if not v.status.phase.is_final), None),
            "next_schedule_time": None,
            "last_schedule_time": max(
                filter(None, [old.last_schedule_time, *started]), default=None
            ),
            "last_successful_time": max(
                filter(None, [old.last_successful_time, *passed]), default=None
            ),
        }
    )
    # An older run that the history kept must not replace a newer one that it dropped.
    if ended and ended[-1].scheduled_at == status.last_schedule_time:
        status.last_validation = ended[-1].meta.name
        status.last_verdict = ended[-1].status.phase
        status.last_coverage = ended[-1].status.coverage
    return status


def _trim(spec: ScheduleSpec, validations: list[Validation], cited: Cited) -> list[Action]:
    ended = [v for v in validations if v.status.phase.is_final and not v.meta.deleting_since]
    newest_first = ended[::-1]
    passed = [v for v in newest_first if v.status.phase is Phase.PASSED]
    others = [v for v in newest_first if v.status.phase is not Phase.PASSED]
    surplus = passed[spec.successful_history_limit :] + others[spec.failed_history_limit :]
    kept = [v for v in surplus if (v.meta.namespace, v.meta.name) in cited]
    spared = {
        v.meta.uid for n, v in enumerate(kept) if n < _CITED_READINGS or not v.spec.is_passive
    }
    return [DeleteValidation(v.meta) for v in surplus if v.meta.uid not in spared]

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from commval.api.spec import ValidationSpec
from commval.api.status import Phase, ScheduleStatus, ValidationStatus
from commval.loading.loader import parse_schedule_spec, parse_spec
from commval_operator.kube import manifests
from commval_operator.model.actions import CreateValidation, DeleteValidation, WriteStatus
from commval_operator.model.snapshot import Schedule, Validation
from commval_operator.policy.schedule import latest_due, next_due, reconcile_schedule
from tests.operator.builders import NOW, after, meta

DAY = 86400


def nightly(age=DAY / 2, **spec):
    """Due at NOW."""
    parsed = parse_schedule_spec({"schedule": "0 2 * * *", **spec})
    return Schedule(meta("nightly", age), parsed, ScheduleStatus())


def past_run(days, phase=Phase.PASSED):
    due = after(-days * DAY)
    status = ValidationStatus(phase=phase, completion_time=due if phase.is_final else None)
    return Validation(meta(f"run-{days}"), ValidationSpec(), status, scheduled_at=due)


def asked(kind, schedule, runs=(), seconds=0):
    actions, _ = reconcile_schedule(schedule, list(runs), after(seconds))
    return [action for action in actions if isinstance(action, kind)]


@pytest.mark.parametrize(
    ("schedule", "runs", "seconds", "created"),
    [
        (nightly(), [], -1, False),
        (nightly(), [], 0, True),
        (nightly(age=-5), [], 10, False),
        (nightly(suspend=True), [], 0, False),
        (nightly(age=400 * DAY), [], 7200, True),
        (nightly(startingDeadline="1h"), [], 3599, True),
        (nightly(startingDeadline="1h"), [], 3601, False),
        (nightly(age=2 * DAY), [past_run(1, Phase.RUNNING)], 0, False),
        (nightly(age=2 * DAY), [past_run(1)], 600, True),
        (nightly(), [past_run(0)], 600, False),
        (nightly(timeZone="Europe/Oslo", age=60), [], 0, False),
    ],
)
def test_the_latest_due_run_is_created_once_and_never_overlaps(schedule, runs, seconds, created):
    assert asked(CreateValidation, schedule, runs, seconds) == [CreateValidation(NOW)] * created


@pytest.mark.parametrize(
    ("spec", "runs"),
    [({"startingDeadline": "1m"}, []), ({"successfulHistoryLimit": 0}, [past_run(0)])],
)
def test_a_run_that_was_missed_or_trimmed_away_is_not_made_again(spec, runs):
    schedule = nightly(**spec)
    (write,) = asked(WriteStatus, schedule, runs, 600)
    later = replace(schedule, status=write.status)
    assert reconcile_schedule(later, [], after(700)) == ([], after(DAY))


def test_history_keeps_the_newest_of_each_kind():
    phases = [
        Phase.FAILED,
        Phase.PASSED,
        Phase.INCONCLUSIVE,
        Phase.PASSED,
        Phase.FAILED,
        Phase.RUNNING,
    ]
    runs = [past_run(5 - place, phase) for place, phase in enumerate(phases)]
    schedule = nightly(successfulHistoryLimit=1, failedHistoryLimit=2)
    assert sorted(a.meta.name for a in asked(DeleteValidation, schedule, runs)) == [
        "run-4",
        "run-5",
    ]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28T00:00", ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("2026-10-24T00:00", ["10-24 00:30", "10-25 00:30", "10-26 01:30"]),
    ],
)
def test_a_night_whose_clocks_change_has_one_run(start, expected):
    spec = parse_schedule_spec({"schedule": "30 2 * * *", "timeZone": "Europe/Oslo"})
    time, runs = datetime.fromisoformat(start).replace(tzinfo=UTC), []
    handled = time
    for _ in range(3 * 24 * 6 - 1):
        time += timedelta(minutes=10)
        assert next_due(spec, time) > time
        if due := latest_due(spec, handled, time):
            runs.append(f"{(handled := due):%m-%d %H:%M}")
    assert runs == expected


def test_the_created_validation_is_the_template_with_only_idle():
    template = {
        "metadata": {"labels": {"team": "ml"}},
        "spec": {"timeouts": {"run": "1h"}, "workloads": [{"type": "allreduce", "sizes": ["1Gi"]}]},
    }
    schedule = nightly(onlyIdle=True, minNodes=4, template=template)
    body = manifests.scheduled_validation(meta("n" * 253), schedule.spec, NOW)
    spec = parse_spec(body["spec"])
    assert (spec.target.only_idle, spec.target.min_nodes, spec.timeouts.run) == (True, 4, 3600)
    assert spec.workloads == schedule.spec.template.spec.workloads
    assert len(body["metadata"]["name"]) <= 253
    assert body["metadata"]["labels"]["team"] == "ml"
    assert all(len(value) <= 63 for value in body["metadata"]["labels"].values())

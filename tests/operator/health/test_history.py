"""What a run must have tried to clear a failure, and what the record keeps of each part."""

from datetime import timedelta

import pytest

from commval.report.model import FindingKind
from commval_operator.model import history as bounds
from commval_operator.model.holds import Machine
from commval_operator.model.requirement import GpuSighting
from commval_operator.model.stored import to_text
from tests.operator.builders import (
    ALLREDUCE,
    BANDWIDTH,
    NOW,
    committed,
    finding,
    health_of,
    result,
    written,
)

DAY = 24 * 3600
CASES = {BANDWIDTH: {"small": 3, "large": 3}, ALLREDUCE: {"sum": 10}}
SLOW = finding("a")
LINK_ERRORS = finding("a", kind=FindingKind.LINK_ERRORS, workloads=["fabric-health"])


def night(*findings, boot="1", a="GPU-a", b="GPU-b", gbps=None, cases=CASES, **coverage):
    """The findings, and the coverage of a run in which each of two nodes has the one GPU given."""
    gpus = {n: [GpuSighting(id=id_, gpu=1, gbps=gbps)] for n, id_ in (("a", a), ("b", b)) if id_}
    slow = any(BANDWIDTH in each.workloads for each in findings)
    return findings, {
        "cases": cases | {"fabric-health": {}},
        "failed": {BANDWIDTH: {"large": 3}} if slow else {},
        "heaviest": {ALLREDUCE: {"sum": 10}},
        "machines": {"a": Machine(boot_id=boot)},
        "gpus": gpus,
    } | coverage


def after_nights(*nights):
    records = []
    for day, (findings, coverage) in enumerate(nights):
        ended = result(*findings, at=day * DAY, **coverage)
        for _ in range(2):  # A result can be committed twice.
            records = written(records, committed(ended, health_of(records), f"night-{day}").writes)
    return health_of(records).entries


def only(workload, **cases):
    return night(cases={workload: cases})


@pytest.mark.parametrize(
    ("nights", "stands"),
    [
        ([night(SLOW), only(BANDWIDTH, large=3)], False),
        ([night(SLOW), only(BANDWIDTH, small=3)], True),
        ([night(SLOW), only(BANDWIDTH, large=2)], True),
        ([night(SLOW, failed={BANDWIDTH: CASES[BANDWIDTH]}), only(BANDWIDTH, large=3)], True),
        (
            [
                night(SLOW, failed={BANDWIDTH: CASES[BANDWIDTH]}),
                only(BANDWIDTH, large=3),
                only(BANDWIDTH, small=9),
            ],
            False,
        ),
        ([night(LINK_ERRORS), only(BANDWIDTH, large=3)], True),
        ([night(LINK_ERRORS), only(ALLREDUCE, sum=10)], False),
        ([night(SLOW, burn_in_seconds=60), night(burn_in_seconds=59)], True),
        ([night(SLOW, burn_in_seconds=60), night(burn_in_seconds=60)], False),
        ([night(SLOW), ([], {"coverage": None})], True),
    ],
)
def test_a_pass_must_try_what_failed(nights, stands):
    assert bool(after_nights(*nights)["a"].failures) is stands


@pytest.mark.parametrize(
    ("nights", "stands"),
    [
        ([night(SLOW), night(unattended=True)], True),
        ([night(SLOW), night(unattended=True, boot=None)], True),
        ([night(SLOW), night(unattended=True, boot="2")], False),
        ([night(SLOW), night(unattended=True, a="GPU-spare")], False),
        ([night(SLOW), night(unattended=True, a=None)], True),
        # Without a boot on record, the first one that is seen must end.
        ([night(SLOW, boot=None), night(unattended=True, boot="2")], True),
        ([night(SLOW, boot=None), *(night(unattended=True, boot=boot) for boot in "23")], False),
        ([night(SLOW), night(SLOW), night(unattended=True)], True),
        ([night(SLOW), night(SLOW), night(boot="2")], False),
        ([night(SLOW), night(), night(SLOW), night(boot="2")], True),
        ([night(SLOW), night(), night(SLOW, a=None), night()], True),
        ([night(SLOW), night(), night(SLOW), night(a="GPU-spare")], False),
        ([night(SLOW), night(SLOW, a="GPU-spare"), night(a="GPU-spare")], False),
        (
            [night(SLOW), night(a="GPU-spare"), night(SLOW, a="GPU-spare"), night(a="GPU-spare")],
            False,
        ),
    ],
)
def test_a_pass_must_follow_something_that_could_have_mended_it(nights, stands):
    assert bool(after_nights(*nights)["a"].failures) is stands


def test_a_failure_of_the_whole_group_clears_unattended_and_counts_against_no_part():
    wrong = finding(kind=FindingKind.DATA_CORRUPTION)
    entry = after_nights(night(wrong), night(wrong), night(unattended=True))["a"]
    assert (entry.failures, entry.parts[0].failed_at) == ([], [])


def test_a_gpu_takes_its_failures_to_another_slot():
    moved = {"a": "GPU-spare", "b": "GPU-a"}
    entries = after_nights(
        night(SLOW), night(**moved), night(finding("b"), **moved), night(**moved)
    )
    a, b = entries["a"], entries["b"]
    assert (a.failures, [each.repeated for each in b.failures]) == ([], [True])
    assert [(part.id, part.removed, len(part.failed_at)) for part in (*a.parts, *b.parts)] == [
        ("GPU-spare", False, 0),
        ("GPU-a", True, 1),
        ("GPU-a", False, 2),
        ("GPU-b", True, 0),
    ]
    assert [(event.what, event.part) for event in a.events] == [
        ("Failed", "GPU-a"),
        ("Replaced", "GPU-a"),
        ("Cleared", "GPU-a"),
    ]


def test_a_failure_that_shows_every_night_is_one_event():
    (event,) = after_nights(*[night(SLOW)] * 30)["a"].events
    assert (event.runs, event.first_at, event.validation) == (30, NOW, "ns/night-29")


def test_bandwidth_is_kept_by_day_and_before_that_as_each_months_lowest():
    (part,) = after_nights(*(night(gbps=700 if day == 40 else 790) for day in range(100)))[
        "a"
    ].parts
    days = [(NOW + timedelta(days=day)).date() for day in range(100)]
    assert list(part.readings)[-7:] == days[-7:]
    assert [day.month for day in part.readings][:-7] == [3, 4, 5, 6]
    assert {day: gbps for day, gbps in part.readings.items() if gbps < 790} == {days[40]: 700}


def test_the_history_stops_growing():
    def bad_year(days):
        """Each GPU lasts a week, and fails on its last night."""
        nights = (
            night(*[SLOW] * (d % 7 == 6), a=f"GPU-{d // 7:03}", gbps=790) for d in range(days)
        )
        return after_nights(*nights)

    entries, later = bad_year(7 * 90), bad_year(7 * 100)
    a, b = later["a"], later["b"]
    assert (len(a.events), len(a.parts)) == (bounds.EVENTS_KEPT, 1 + bounds.FORMER_PARTS_KEPT)
    assert len(b.parts[0].readings) == bounds.DAYS_KEPT + bounds.MONTHS_KEPT
    assert [len(to_text(later[n])) for n in "ab"] == [len(to_text(entries[n])) for n in "ab"]

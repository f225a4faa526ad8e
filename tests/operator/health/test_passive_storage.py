"""What a passive schedule stores and writes for one whole rack, at its worst. `-s` prints it."""

import random

import pytest

from commval_operator.model import names
from commval_operator.model.stored import binary_size
from tests.operator.readings import ReadSite

TRAYS = [f"rack-{number}" for number in range(1, 19)]
COUNTERS = (
    *("malformed", "overrun", "receive", "remote", "general", "integrity", "discards"),
    *("effective", "symbol", "recovery_succeeded", "recovery_failed", "recovery_total"),
)
KB = 1000


def size(item):
    text = sum(len(key) + len(value) for key, value in item.get("data", {}).items())
    return text + sum(map(binary_size, item.get("binaryData", {}).values()))


def every_counter(node, grown, dead):
    """Numbers of up to 7 digits, with no pattern for gzip to find."""

    def edit(readings):
        chance = random.Random(node)
        for link in (link for reading in readings for link in reading.links):
            link.counters = {name: chance.randrange(10**7) + grown for name in COUNTERS}
        readings[0].links[0].active = not dead

    return edit


@pytest.mark.parametrize(
    ("grows", "fails", "most_written", "most_in_reports"),
    [(False, False, 50, 10), (True, False, 100, 10), (True, True, 100, 25)],
    ids=["still", "growing", "growing, and a failure stands"],
)
def test_storage_does_not_grow_with_the_readings(grows, fails, most_written, most_in_reports):
    site, written, stored = ReadSite(TRAYS), [], []
    site.api.watchers.append(lambda _, item, gone: written.append(0 if gone else size(item)))
    site.schedule()
    for reading in range(6):
        written.clear()
        site.shows = {n: every_counter(n, reading * grows, fails and n == TRAYS[0]) for n in TRAYS}
        before = site.records
        site.tick()
        stored.append(site.api.list("configmaps", names.VALIDATION_UID_LABEL))
    (record,) = site.records
    counts = sum(
        len(text) + len(',"linkErrors":""')
        for entry in site.operator.snapshot.records[0].nodes.values()
        for text in (part.link_errors for part in entry.parts)
    )
    total, reports = sum(written), sum(map(size, stored[-1]))
    print(
        f"\nrecord {size(record)} B, of which counts {counts}; reports {reports}; written {total}"
    )
    assert len(stored[-1]) == len(stored[-2])
    assert (site.records == before) is (not grows)
    assert counts < 20 * KB
    assert reports < most_in_reports * KB
    assert total < most_written * KB

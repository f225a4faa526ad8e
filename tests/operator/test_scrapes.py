"""The text of the results is kept between scrapes, and must never outlive them."""

from dataclasses import replace

from commval_operator.metrics import ResultText
from commval_operator.policy.records import Standings, updated_records
from commval_operator.world import Record
from tests.operator.builders import (
    after,
    finding,
    meta,
    rack,
    result,
    validation,
    with_group,
    world,
)


def test_a_scrape_shows_each_change_and_repeats_no_work():
    owner, kept = validation(rack("a")), ResultText()
    passed, failed = (with_group(owner, "a.1", result=r) for r in (result(), result(finding("a"))))
    record = Record("ns", "r", "1", updated_records(result(finding("a")), meta(), Standings([])))
    ended = replace(owner, status=owner.status.model_copy(update={"completion_time": after(1)}))
    worlds = [
        None,
        world([], passed),
        world([], failed),
        world([], failed, records=[record]),
        world([], owner),
        world([], ended),
        world([]),
    ]
    before = b""
    for each in worlds:
        text = kept.of(each)
        assert text == ResultText().of(each) != before
        assert kept.of(each and replace(each, now=after(9))) is text
        before = text

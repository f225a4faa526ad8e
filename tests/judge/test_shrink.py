import gzip

import pytest

from commval import limits
from commval.judge import shrink_report
from lab.simulated_rack import DeadLinks, SlowPair
from tests.judge.builders import Group, outline, workload_of


def plain_size(report):
    return len(report.model_dump_json(exclude_none=True))


@pytest.fixture(scope="module")
def report():
    return Group(profile="standard", nodes=36, faults=[DeadLinks(5), SlowPair(20, 90)]).judge()


def test_the_largest_whole_matrices_fit_as_they_are(report):
    assert shrink_report(report) is report
    assert len(gzip.compress(report.model_dump_json().encode())) < limits.STORED_REPORT_BYTES


@pytest.mark.parametrize("limit", [900_000, 200_000, 80_000, 8_000])
def test_detail_goes_and_findings_stay(report, limit):
    size = plain_size(report)
    small = shrink_report(report, limit, plain_size)
    assert plain_size(small) <= limit < size == plain_size(report)
    assert (small.verdict, small.findings) == ("Failed", report.findings)
    assert [w.verdict for w in small.workloads] == [w.verdict for w in report.workloads]
    assert small.notes[-1].startswith("Left out to fit")


def test_what_a_vendor_asks_about_the_suspect_outlasts_the_rest(report):
    small = shrink_report(report, 200_000, plain_size)
    assert small.ranks[5] == report.ranks[5]
    assert report.health_after[5] in small.health_after
    matrix = workload_of(small, "mnnvl-bandwidth").measurements[0].matrix
    assert {cell[:2] for cell in matrix.worst_cells} == {(20, 90), (90, 20)}


def test_at_the_last_findings_are_shortened_but_never_dropped(report):
    assert outline(shrink_report(report, 1)) == outline(report)

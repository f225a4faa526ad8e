"""What a fleet's report says of racks that were skipped or still run, and cutting one out."""

from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from commval.errors import InputError
from commval.judge import build_report, untested_group
from commval.report.excerpt import excerpt
from commval.report.model import EarlierFailure, SkippedGroup
from commval.report.render import render_report
from tests.report.reports import DeadLinks, fleet, rack

FORMATS = ["text", "html", "junit", "json"]


def nightly(*groups, skipped=1):
    report = build_report(groups, backend="cuda", name="nightly")
    report.skipped = [
        SkippedGroup(name=f"busy-{n}", nodes=[f"busy-{n}-tray"], reason="All are in use.")
        for n in range(skipped)
    ]
    when = datetime(2026, 3, 9, tzinfo=UTC)
    failure = {"group": "busy-0", "node": "busy-0-tray", "gpu": 2, "kind": "LinkDown"}
    report.standing_failures = [EarlierFailure(**failure, found_at=when, validation="monday")]
    return report


def flat(report, format):
    return " ".join(render_report(report, format).split())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("tested", "skipped"), [(1, 1), (6, 30)])
def test_skipped_racks_and_their_failures_are_in_every_format(healthy, format, tested, skipped):
    shown = flat(nightly(*fleet(healthy, tested), skipped=skipped), format)
    for word in ("busy-0-tray", "LinkDown", "monday", *(f"busy-{n}" for n in range(skipped))):
        assert word in shown
    if format in ("text", "html"):
        assert f"{tested + skipped} groups: {tested} passed, {skipped} skipped" in shown


def test_a_skipped_rack_is_no_junit_pass(healthy):
    suites = ElementTree.fromstring(render_report(nightly(healthy), "junit"))
    (case,) = suites.find("testsuite[@name='busy-0']")
    assert "GPU 2 in busy-0 was not tested" in case.find("skipped").get("message")


@pytest.mark.parametrize("others", [1, 6])
def test_a_running_validation_is_headed_so_until_something_fails(healthy, faulty, others):
    under_way = untested_group("late", "cuda", ["a"], []).model_copy(update={"running": True})
    report = build_report([under_way, *fleet(healthy, others)], backend="cuda")
    report.running = True
    text = flat(report, "text")
    assert text.startswith(f"RUNNING {others + 1} groups: {others} passed, 1 running")
    assert "inconclusive" not in text.lower()
    assert "<title>Running" in flat(report, "html")
    assert '"verdict": "Inconclusive"' in flat(report, "json")
    assert "<error" in flat(report, "junit")
    report = build_report([under_way, faulty], backend="cuda").model_copy(update={"running": True})
    assert flat(report, "text").startswith("FAILED")


@pytest.fixture(scope="module")
def night():
    two = rack(DeadLinks(rank=1), DeadLinks(rank=9), nodes=4).model_copy(update={"name": "bad"})
    good = rack(nodes=2).model_copy(update={"name": "good", "nodes": ["good-0", "good-1"]})
    report = nightly(two, good)
    report.spec = {"target": {"groups": [{"name": "bad"}, {"name": "good"}], "partitions": 1}}
    return report


@pytest.mark.parametrize(
    ("groups", "nodes", "verdict", "kept"),
    [
        (["good"], [], "Passed", ["good"]),
        (["bad"], [], "Failed", ["bad"]),
        (["busy-0"], [], "Inconclusive", ["busy-0"]),
        (["good", "busy-0"], [], "Inconclusive", ["good", "busy-0"]),
        ([], ["good-1"], "Passed", ["good"]),
        ([], ["busy-0-tray"], "Inconclusive", ["busy-0"]),
        (["good"], ["tray-00"], "Failed", ["bad", "good"]),
    ],
)
def test_an_excerpt_has_its_own_verdict(night, groups, nodes, verdict, kept):
    cut = excerpt(night, groups, nodes)
    assert (cut.verdict, [each.name for each in (*cut.groups, *cut.skipped)]) == (verdict, kept)
    assert bool(cut.standing_failures) == ("busy-0" in kept)
    for format in FORMATS:
        assert kept[0] in render_report(cut, format)


def test_a_tray_s_ticket_pulls_no_other_tray_and_names_no_other_rack(night):
    assert "Pull tray-02" in flat(night, "text")
    for format in ("text", "html"):
        ticket = flat(excerpt(night, [], ["tray-00"]), format)
        assert "Pull tray-00" in ticket
        assert [word for word in ("Pull tray-02", "good", "busy-0") if word in ticket] == []


def test_a_tray_that_nothing_names_is_not_blamed_for_its_rack(night):
    ticket = flat(excerpt(night, [], ["tray-01"]), "text")
    assert "about other nodes than tray-01" in ticket
    assert "Pull tray-01" not in ticket


def test_a_pass_is_not_cut_out_of_a_validation_that_can_still_take_it_back(night):
    assert excerpt(night.model_copy(update={"running": True}), ["good"], []).verdict != "Passed"


def test_a_name_that_the_report_lacks_is_bad_input(night):
    with pytest.raises(InputError, match="no group named god; did you mean good"):
        excerpt(night, ["god"], [])
    with pytest.raises(InputError, match="no node named x"):
        excerpt(night, [], ["x"])

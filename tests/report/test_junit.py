from xml.etree import ElementTree

import pytest

from commval.judge import untested_group
from commval.report.model import GroupReport
from tests.report.reports import render


def parsed(*groups):
    return ElementTree.fromstring(render("junit", *groups))


def test_a_pass_has_a_test_for_each_case_and_no_failure(healthy):
    root = parsed(healthy)
    assert (root.get("failures"), root.get("errors")) == ("0", "0")
    names = {test.get("name") for test in root.iter("testcase")}
    assert names >= {case.case for each in healthy.workloads for case in each.measurements}


def test_a_finding_is_a_failure_with_its_next_step(healthy, faulty):
    root = parsed(healthy, faulty)
    good, bad = root
    assert int(root.get("tests")) == len(root.findall(".//testcase"))
    assert (good.get("failures"), bad.get("failures")) == ("0", root.get("failures"))
    failure = bad.find("testcase[@name='LinkDown: tray-07 GPU 2']/failure")
    assert failure.get("type") == "LinkDown"
    assert faulty.findings[0].next_step in failure.text


@pytest.mark.parametrize(
    "groups",
    [[], [untested_group("g", "cuda", [], [])], [GroupReport(name="g", verdict="Inconclusive")]],
)
def test_inconclusive_is_an_error_so_that_no_pipeline_goes_green(groups):
    root = parsed(*groups)
    assert (root.get("failures"), root.get("errors"), root.get("skipped")) == ("0", "1", "0")


def test_repeated_cases_keep_distinct_names(healthy):
    twice = healthy.model_copy(update={"workloads": healthy.workloads * 2})
    tests = [(test.get("classname"), test.get("name")) for test in parsed(twice).iter("testcase")]
    assert len(set(tests)) == len(tests)

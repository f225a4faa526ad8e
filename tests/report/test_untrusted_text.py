"""Names and logs come from nodes and files. In every format they stay text."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commval.evidence.model import IsolationTrial
from commval.judge import build_report, untested_group
from commval.report.model import Finding, SkippedCase, Suspect
from commval.report.render import render_report
from tests.report.reports import DeadLinks, rack, render

MARKUP = "\"'></title></pre></svg><b id=x>]]>&amp;{{7*7}}[red]"
CONTROLS = "\x1b[2J\x1b]0;title\x07\x00\r\x08\x9b\u202e\uffff"
RAW_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\uffff]")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.structure, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.structure.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


def everywhere(text, format):
    group = rack(DeadLinks(rank=1), nodes=[text, "other"]).model_copy(deep=True)
    group.name, group.notes = text, [text]
    group.findings[0].log_excerpt = f"log {text}"
    group.isolation = [IsolationTrial(round=1, workload_index=1, nodes=[text], detail=text)]
    for rank in group.ranks:
        rank.gpu.name = rank.gpu.serial = text
        rank.versions = rank.nccl_settings = {text: text}
    for workload in group.workloads:
        workload.not_applicable = [SkippedCase(case=text, reason=text)]
        for case in workload.measurements:
            case.case, case.transports, case.judged_by = f"{case.case} {text}", [text], text
    report = build_report([group], backend="cuda", name=text, namespace=text, spec={text: text})
    report.notes = [text]
    return render_report(report, format)


def test_markup_changes_no_element_of_the_page():
    page, plain = Page(everywhere(MARKUP, "html")), Page(everywhere("x" * len(MARKUP), "html"))
    assert page.structure == plain.structure
    assert f"Pull {MARKUP}" in page.text
    assert f"log {MARKUP}" in page.text


def test_markup_survives_junit_and_the_terminal_as_it_was():
    suite = ElementTree.fromstring(everywhere(MARKUP, "junit"))[0]
    assert suite.get("name") == MARKUP
    assert f"log {MARKUP}" in suite.find(".//failure").text
    assert f"| log {MARKUP}" in everywhere(MARKUP, "text")


@pytest.mark.parametrize("format", ["text", "junit", "html"])
def test_control_characters_are_spelt_out(format):
    document = everywhere(CONTROLS, format)
    assert not RAW_CONTROL.search(document)
    assert r"\x1b[2J\x1b]0;title\x07\x00\r\x08\x9b\u202e\uffff" in document


@settings(deadline=None, derandomize=True, database=None)
@given(st.text())
def test_no_text_breaks_the_xml_or_forges_a_line_of_the_terminal(text):
    text += "\nPASSED"
    finding = Finding(
        kind="Hang", suspects=[Suspect(node=text)], message=text, next_step=text, log_excerpt=text
    )
    group = untested_group(text, "cuda", [text], [finding])
    assert ElementTree.fromstring(render("junit", group)).get("failures") == "1"
    terminal = render("text", group)
    assert not RAW_CONTROL.search(terminal)
    assert not any(line.startswith("PASSED") for line in terminal.splitlines())

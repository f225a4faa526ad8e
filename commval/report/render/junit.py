"""JUnit XML: a suite for each group, and a test for each finding and each case."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from commval.report.model import (
    Finding,
    GroupReport,
    Measurement,
    Report,
    SkippedGroup,
    Verdict,
    WorkloadReport,
)
from commval.report.render import suspects, wording
from commval.words import one_line, printable

# Inconclusive is an error, never a skip: a pipeline must not go green on what was not tested.
_OUTCOMES = {Verdict.FAILED: "failure", Verdict.INCONCLUSIVE: "error"}


def render_junit(report: Report) -> str:
    root = Element("testsuites", name=one_line(report.name or "commval"))
    root.extend(_suite(report, group) for group in report.groups)
    root.extend(_skipped_suite(report, group) for group in report.skipped)
    outcome = _OUTCOMES.get(report.verdict)
    if outcome and root.find(f".//{outcome}") is None:
        suite = SubElement(root, "testsuite", name="commval")
        suite.append(_test("commval", "verdict", report.verdict, wording.headline(report)))
        _count(suite)
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(report: Report, group: GroupReport) -> Element:
    suite = Element("testsuite", name=one_line(group.name))
    if group.started_at:
        suite.set("timestamp", f"{wording.in_utc(group.started_at):%Y-%m-%dT%H:%M:%S}")
    if (seconds := wording.seconds_taken(group)) is not None:
        suite.set("time", f"{seconds:.3f}")
    properties = SubElement(suite, "properties")
    drill = str(group.drill or report.drill).lower()
    for name, value in (("verdict", group.verdict), ("backend", group.backend), ("drill", drill)):
        SubElement(properties, "property", name=name, value=str(value))
    suite.extend(_finding(group, finding) for finding in group.findings)
    for workload in group.workloads:
        suite.extend(_cases(f"{group.name}.{workload.title}", workload))
    outcome = _OUTCOMES.get(group.verdict)
    if suite.find(f".//{outcome or 'testcase'}") is None:
        suite.append(_test(group.name, "verdict", group.verdict, group.verdict))
    _number_repeats(suite)
    standing = _standing_failures(report, group.name)
    if remarks := [*standing, *wording.caveats(report, [group]), *group.notes]:
        SubElement(suite, "system-out").text = printable("\n".join(remarks))
    _count(suite)
    return suite


def _skipped_suite(report: Report, group: SkippedGroup) -> Element:
    suite = Element("testsuite", name=one_line(group.name))
    suite.append(test := _test(group.name, "verdict", Verdict.PASSED, ""))
    message = " ".join([group.reason, *_standing_failures(report, group.name)])
    SubElement(test, "skipped", message=one_line(message))
    _count(suite)
    return suite


def _standing_failures(report: Report, group: str) -> list[str]:
    failures = (each for each in report.standing_failures if each.group == group)
    return list(map(wording.standing_failure, failures))


def _finding(group: GroupReport, finding: Finding) -> Element:
    details = {
        "Measured": wording.comparison(finding),
        "Next": finding.next_step,
        "Reproduce": finding.reproduce,
        "Log": finding.log_excerpt,
    }
    message = finding.message
    if side := suspects.suspected_switch_side(finding):
        message = f"Suspect {suspects.describe_switch_side(side, group)} {message}"
    lines = [message, *(f"{label}: {text}" for label, text in details.items() if text)]
    title, verdict = suspects.finding_title(finding), finding.kind.verdict
    test = _test(f"{group.name}.findings", title, verdict, message)
    test[0].set("type", finding.kind.value)
    test[0].text = printable("\n".join(lines))
    return test


def _cases(owner: str, workload: WorkloadReport) -> Iterator[Element]:
    for measurement in workload.measurements:
        figures = _figures(measurement)
        test = _test(owner, measurement.case, measurement.verdict, figures or "see the findings")
        if figures:
            SubElement(test, "system-out").text = printable(figures)
        yield test
    measured = {measurement.case for measurement in workload.measurements}
    for skipped in workload.not_tested:
        if skipped.case not in measured:
            yield _test(owner, skipped.case, Verdict.INCONCLUSIVE, skipped.reason)
    for skipped in workload.not_applicable:
        test = _test(owner, skipped.case, Verdict.PASSED, "")
        SubElement(test, "skipped", message=one_line(skipped.reason))
        yield test
    if not (workload.measurements or workload.not_tested or workload.not_applicable):
        yield _test(owner, workload.title, workload.verdict, "see the findings")


def _figures(measurement: Measurement) -> str:
    time, speed = measurement.time_us, measurement.bus_bandwidth_gbps
    parts = [
        "" if time is None else wording.duration_us(time),
        "" if speed is None else f"{wording.figure(speed)} GB/s",
        wording.bound(measurement),
        wording.path_taken([measurement]),
    ]
    return "; ".join(filter(None, parts))


def _test(owner: str, name: str, verdict: Verdict, message: str) -> Element:
    test = Element("testcase", classname=one_line(owner), name=one_line(name))
    if verdict in _OUTCOMES:
        SubElement(test, _OUTCOMES[verdict], type=verdict.value, message=one_line(message))
    return test


def _number_repeats(suite: Element) -> None:
    """CI servers merge tests of the same name, and a pass could then hide a failure."""
    seen: dict[tuple[str, str], int] = {}
    for test in suite.iter("testcase"):
        key = test.attrib["classname"], test.attrib["name"]
        seen[key] = seen.get(key, 0) + 1
        if seen[key] > 1:
            test.set("name", f"{key[1]} ({seen[key]})")


def _count(element: Element) -> None:
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in totals.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))

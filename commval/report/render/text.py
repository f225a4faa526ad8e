"""The terminal report: the verdict, the part to pull, then only as much detail as helps."""

from collections import Counter
from collections.abc import Sequence

from commval.report.model import Finding, GroupReport, Measurement, Report, Verdict, WorkloadReport
from commval.report.render import suspects, wording
from commval.report.render.diagnosis import write_diagnosis
from commval.report.render.gpus import named_gpus
from commval.report.render.hardware import vendor_details
from commval.report.render.page import BOLD, DIM, STYLES, Page
from commval.report.render.wording import figure, prominence
from commval.units import MIB
from commval.words import counted, one_line, printable, some

_FEW_GROUPS = 4
"""Up to this many groups are all shown with their workloads."""
_MOST_GROUPS = 10
_MOST_PARTS = 20
_MOST_FINDINGS = 10
_MOST_WORKLOADS = 16
_MOST_CASES = 4
_CASES_OF_A_LONE_WORKLOAD = 12
_MOST_LOG_LINES = 6


def render_text(report: Report, width: int, *, colour: bool) -> str:
    page = Page(width, colour)
    if report.diagnosis:
        write_diagnosis(page, report, report.diagnosis)
        return "\n".join(page.lines) + "\n"
    _opening(page, report)
    groups = wording.worst_first(report.groups)
    if len(groups) <= _FEW_GROUPS:
        for group in groups:
            _group(page, group, titled=not wording.lone_group(report))
            _workloads(page, group)
    else:
        _fleet(page, groups)
    _skipped(page, report)
    return "\n".join(page.lines) + "\n"


def _opening(page: Page, report: Report) -> None:
    lone, outcome = wording.lone_group(report), wording.outcome(report)
    title = lone.name if lone else wording.headline(report)
    if report.name and report.name != title:
        title = f"{report.name}: {title}"
    page.say(title, lead=f"{outcome.upper()}  ", style=STYLES[outcome])
    sides = suspects.switch_sides(report)
    for side in sides[:_MOST_PARTS]:
        page.say(side, lead="Suspect ", style=BOLD)
    _left_out(page, sides, "switch-side suspect")
    parts = suspects.parts_to_pull(report)
    for part in parts[:_MOST_PARTS]:
        where = f" in {part.group.name}" if not lone else ""
        page.say(f"{part.node}{where}: {part.reason}", lead=f"{part.action} ", style=BOLD)
    _left_out(page, parts, "node")
    for failed in report.schedulable[:_MOST_PARTS]:
        page.say(wording.still_schedulable(failed), style=STYLES[Verdict.FAILED])
        page.verbatim(failed.command, 2)
    _left_out(page, report.schedulable, "schedulable group")
    page.say(suspects.no_part_named(report) or "")
    for failure in report.standing_failures[:_MOST_PARTS]:
        page.say(wording.standing_failure(failure), style=STYLES[Verdict.FAILED])
    _left_out(page, report.standing_failures, "standing failure")
    for caveat in wording.caveats(report, report.groups):
        page.say(caveat, style=STYLES[Verdict.INCONCLUSIVE])
    size = wording.group_size(lone) if lone else ""
    page.say(f"{size and size + '. '}{wording.speed_coverage(report.groups) or ''}".strip())


def _left_out(page: Page, items: Sequence[object], noun: str) -> None:
    if rest := items[_MOST_PARTS:]:
        page.say(f"and {counted(len(rest), f'more {noun}')}; -o json lists them all")


def _skipped(page: Page, report: Report) -> None:
    if len(report.skipped) > _MOST_GROUPS:
        names = ", ".join(group.name for group in report.skipped)
        lines = [f"{counted(len(report.skipped), 'group')} with too few idle nodes: {names}"]
    else:
        lines = [f"{group.name}: {group.reason}" for group in report.skipped]
    if lines:
        page.gap()
    for line in lines:
        page.say(line, lead=f"{wording.SKIPPED}  ", style=STYLES[wording.SKIPPED])


def _fleet(page: Page, groups: Sequence[GroupReport]) -> None:
    passed = [group for group in groups if group.verdict is Verdict.PASSED]
    running = [group for group in groups if wording.outcome(group) == wording.RUNNING]
    others = [g for g in groups if wording.outcome(g) in (Verdict.FAILED, Verdict.INCONCLUSIVE)]
    for group in others[:_MOST_GROUPS]:
        _group(page, group, titled=True)
    alike: dict[tuple[Verdict, str], list[str]] = {}
    for group in others[_MOST_GROUPS:]:
        kinds = ", ".join(sorted({finding.kind for finding in group.findings}))
        alike.setdefault((group.verdict, kinds), []).append(group.name)
    for (verdict, kinds), names in alike.items():
        page.gap()
        summary = (
            f"{counted(len(names), 'more group')}{kinds and ' with ' + kinds}: {some(names, 8)}"
        )
        page.say(summary, lead=f"{verdict}  ", style=STYLES[verdict])
    if running:
        page.gap()
        summary = f"{counted(len(running), 'group')}: {some([group.name for group in running], 8)}"
        page.say(summary, lead=f"{wording.RUNNING}  ", style=STYLES[wording.RUNNING])
    if passed:
        page.gap()
        summary = f"{counted(len(passed), 'group')}: {some([group.name for group in passed], 4)}"
        page.say(summary, lead="Passed  ", style=STYLES[Verdict.PASSED])
        _bandwidth_ranges(page, passed)
    for note in wording.shared_notes([*others[_MOST_GROUPS:], *passed], _MOST_FINDINGS):
        page.say(note, 2, lead="Note: ", style=DIM)
    page.gap()
    page.say("-o html lists every group; -o json holds every case.", style=DIM)


def _bandwidth_ranges(page: Page, groups: Sequence[GroupReport]) -> None:
    """Each workload's largest headline case, across the groups."""
    by_case: dict[tuple[str, str], list[tuple[float, str, Measurement]]] = {}
    for group in groups:
        for workload in group.workloads:
            largest = max(workload.measurements, key=prominence, default=None)
            if largest and largest.bus_bandwidth_gbps is not None and largest.size_bytes >= MIB:
                entry = (largest.bus_bandwidth_gbps, group.name, largest)
                by_case.setdefault((workload.title, largest.case), []).append(entry)
    for (workload_type, case), entries in list(by_case.items())[:_CASES_OF_A_LONE_WORKLOAD]:
        lowest, name, measurement = min(entries, key=lambda entry: entry[0])
        highest = max(entry[0] for entry in entries)
        page.say(case if case.startswith(workload_type) else f"{workload_type} {case}", 2)
        span = f"{figure(lowest)} GB/s in {name}, up to {figure(highest)} GB/s"
        page.say(f"{span}; {wording.bound(measurement)}", 4)


def _group(page: Page, group: GroupReport, *, titled: bool) -> None:
    if titled:
        page.gap()
        title, outcome = wording.describe_group(group), wording.outcome(group)
        page.say(title, lead=f"{outcome}  ", style=STYLES[outcome])
    findings = sorted(group.findings, key=lambda finding: -finding.kind.verdict.severity)
    for finding in findings[:_MOST_FINDINGS]:
        page.gap()
        _finding(page, finding, group)
    if rest := Counter(finding.kind for finding in findings[_MOST_FINDINGS:]):
        page.gap()
        page.say("and " + ", ".join(f"{number} more {kind}" for kind, number in rest.items()), 2)
    if group.notes:
        page.gap()
    for note in group.notes[:_MOST_FINDINGS]:
        page.say(note, 2, lead="Note: ", style=DIM)


def _finding(page: Page, finding: Finding, group: GroupReport) -> None:
    page.say(suspects.finding_title(finding), 2, style=STYLES[finding.kind.verdict])
    for paragraph in finding.message.split("\n"):
        page.say(paragraph, 4)
    page.say(wording.comparison(finding) or "", 4, lead="Measured: ", style=DIM)
    gpus = named_gpus(group, finding.suspects) if len(finding.suspects) == 1 else []
    if len(gpus) == 1 and not wording.is_rehearsal(group):
        details = (f"{key} {value}" for key, value in vendor_details(gpus[0]).items())
        page.say(", ".join(details), 4, lead="GPU: ", style=DIM)
    page.say(finding.next_step.replace("\n", " "), 4, lead="Next: ", style=BOLD)
    if finding.reproduce:
        page.say("Reproduce:", 4, style=DIM)
        page.verbatim(finding.reproduce, 6)
    log = [line for line in printable(wording.new_log_lines(finding)).split("\n") if line.strip()]
    for line in log[:_MOST_LOG_LINES]:
        page.say(_shortened(line.strip(), 3 * page.width), 4, lead="| ", style=DIM)
    if len(log) > _MOST_LOG_LINES:
        page.say(f"({counted(len(log) - _MOST_LOG_LINES, 'more line')})", 4, lead="| ", style=DIM)


def _workloads(page: Page, group: GroupReport) -> None:
    workloads = [workload for workload in group.workloads if _has_news(workload)]
    left_out = max(0, len(workloads) - _MOST_WORKLOADS)
    if left_out:
        workloads = sorted(workloads, key=lambda each: -each.verdict.severity)[:_MOST_WORKLOADS]
    most = 1 if wording.is_rehearsal(group) else _MOST_CASES
    shown = [_cases_to_show(each, most, lone=len(workloads) == 1) for each in workloads]
    if workloads:
        page.gap()
    for workload, cases in zip(workloads, shown, strict=True):
        outcome = wording.workload_outcome(workload)
        page.say(
            f"{workload.title}{_workload_summary(workload, len(cases))}",
            2,
            lead=f"{outcome}  ",
            style=STYLES[workload.verdict] if outcome == workload.verdict else DIM,
        )
        _case_table(page, cases)
    if left_out:
        page.say(f"and {counted(left_out, 'more workload')}, none worse", 2, style=DIM)


def _has_news(workload: WorkloadReport) -> bool:
    """A workload that never started is already explained by a finding."""
    return bool(workload.measurements) or wording.workload_outcome(workload) != Verdict.INCONCLUSIVE


def _workload_summary(workload: WorkloadReport, shown: int) -> str:
    parts = []
    if workload.measurements:
        hidden = 0 < shown < len(workload.measurements)
        parts.append(counted(len(workload.measurements), "case") + hidden * f" ({shown} shown)")
    if workload.rounds > 1:
        parts.append(counted(workload.rounds, "round"))
    if workload.not_tested:
        parts.append(f"{len(workload.not_tested)} not tested")
    if workload.not_applicable:
        parts.append(f"{len(workload.not_applicable)} not applicable")
    details = wording.path_taken(workload.measurements), wording.heat_summary(workload.measurements)
    summary = "; ".join(filter(None, [", ".join(parts), *details]))
    return summary and f": {summary}"


def _cases_to_show(workload: WorkloadReport, most: int, *, lone: bool) -> list[Measurement]:
    """Those that did not pass, then the headline and the largest, in the order they ran."""
    candidates = [
        measurement
        for measurement in workload.measurements
        if wording.has_speed(measurement) or measurement.verdict is not Verdict.PASSED
    ]
    notable = sum(case.headline or case.verdict is not Verdict.PASSED for case in candidates)
    most = _CASES_OF_A_LONE_WORKLOAD if lone else min(max(notable, 1), most)
    ranked = sorted(range(len(candidates)), key=lambda i: prominence(candidates[i]), reverse=True)
    return [candidates[index] for index in sorted(ranked[:most])]


def _case_table(page: Page, cases: list[Measurement]) -> None:
    times = ["" if c.time_us is None else f"  {wording.duration_us(c.time_us)}" for c in cases]
    speeds = [
        "" if c.bus_bandwidth_gbps is None else f"  {figure(c.bus_bandwidth_gbps)} GB/s"
        for c in cases
    ]
    names = [one_line(case.case) for case in cases]
    name_width, time_width, speed_width = (
        max(map(len, column), default=0) for column in (names, times, speeds)
    )
    remarks = list(map(_remark, cases))
    room = page.width - 6 - time_width - speed_width - max(map(len, remarks), default=0)
    name_width = min(name_width, max(room, 0))
    for case, name, time, speed, remark in zip(cases, names, times, speeds, remarks, strict=True):
        if len(name) > name_width:
            page.say(name, 4)
            name = ""
        style = "" if case.verdict is Verdict.PASSED else STYLES[case.verdict]
        page.verbatim(
            f"{name:<{name_width}}{time:>{time_width}}{speed:>{speed_width}}  {remark}", 4, style
        )


def _remark(case: Measurement) -> str:
    verdict = "" if case.verdict is Verdict.PASSED else case.verdict
    drift = "" if case.drift_percent is None else f"drift {case.drift_percent:+.1f}%"
    return ", ".join(filter(None, [verdict, wording.bound(case), drift]))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."

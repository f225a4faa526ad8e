"""From a log or a stored report to a result and a packed report. The helper process runs these.

They take and give only what is small, and import nothing that talks to a cluster.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from commval import limits
from commval.api.model import WorkloadType
from commval.catalogue.plan import Plan
from commval.evidence.framing import read_evidence
from commval.evidence.model import Evidence
from commval.judge import Peers, judge_group, shrink_report
from commval.report.model import Finding, FindingKind, GroupReport
from commval_operator.stored import (
    CONFIG_MAP_BYTES,
    Result,
    Run,
    StoredReport,
    from_binary,
    to_binary,
    to_text,
)
from commval_operator.summary import after_comparison, summarise
from commval_operator.wording import counted

_QUICK_GZIP = 5
"""Half the time of the usual level, for 5% more bytes."""
_SLACK_BYTES = 16 * 1024
"""For what is added to a result later, and for the version around a report."""


@dataclass(frozen=True)
class Assessment:
    result: Result
    packed_report: str


def assess_log(
    packed_plan: str, log: bytes | None, causes: Sequence[Finding], run: Run, now: datetime
) -> Assessment | None:
    """None if the plan cannot be read."""
    try:
        plan = from_binary(Plan, packed_plan)
    except ValueError:
        return None
    report = _judged(plan, log, causes, run)
    result = summarise(report, run, now)
    return Assessment(result, pack_report(report, result, run))


def assess_against_peers(
    packed_report: str, old: Result, run: Run | None, peers: Peers, vouched: Sequence[WorkloadType]
) -> Assessment | None:
    """None if the report cannot be read."""
    try:
        report = peers.judge(from_binary(StoredReport, packed_report).report)
    except ValueError:
        return None
    result = after_comparison(old, report, vouched)
    return Assessment(result, pack_report(report, result, run))


def pack_report(report: GroupReport, result: Result, run: Run | None) -> str:
    """Cut to fit a ConfigMap beside the result and the run."""
    beside = to_text(result) + (to_text(run) if run else "")
    room = min(limits.STORED_REPORT_BYTES, CONFIG_MAP_BYTES - len(beside) - _SLACK_BYTES)
    encoded = to_binary(StoredReport(report=report), _QUICK_GZIP)
    if len(encoded) * 3 // 4 <= room:
        return encoded
    return to_binary(StoredReport(report=shrink_report(report, room - _SLACK_BYTES)))


def _judged(plan: Plan, log: bytes | None, causes: Sequence[Finding], run: Run) -> GroupReport:
    evidence = Evidence() if log is None else read_evidence(log)
    report = judge_group(plan, evidence, findings=[*causes, *run.findings])
    if causes:
        # That the log is cut off is only the consequence.
        echoes = [fault.message for fault in evidence.faults[-1:] if not evidence.complete]
        report.findings = _without_echoes(report.findings, echoes)
    if run.spares_gpus:
        report.notes.append(
            f"Only {counted(run.ranks_per_node, 'GPU')} of each node ran, and some nodes have "
            "more, so a pass clears no earlier failure."
        )
    if run.busy_nodes:
        report.notes.append(f"Not tested, as in use: {counted(run.busy_nodes, 'node')}.")
    return report


def _without_echoes(findings: list[Finding], echoes: list[str]) -> list[Finding]:
    kept = [
        finding
        for finding in findings
        if finding.kind is not FindingKind.SETUP_ERROR
        or not any(echo in finding.message for echo in echoes)
    ]
    excerpts = [finding.log_excerpt for finding in findings if finding not in kept]
    for finding in kept:
        if finding.kind is FindingKind.SETUP_ERROR and excerpts:
            finding.log_excerpt = finding.log_excerpt or excerpts[0]
    return kept

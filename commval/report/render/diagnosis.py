"""A job's diagnosis for a terminal: the cause, the ranks, and last what to do."""

from commval.api.findings import FindingKind, Verdict
from commval.report.diagnosis import Cause, Diagnosis, RankDetail
from commval.report.model import Report
from commval.report.render import suspects
from commval.report.render.page import BOLD, DIM, STYLES, Page
from commval.words import counted, listed, some

_MOST_SHOWN = 10
_HEADLINES = {
    Cause.HARDWARE: ("HARDWARE", Verdict.FAILED, "A part has failed."),
    Cause.SETUP: ("SET-UP", Verdict.INCONCLUSIVE, "No hardware is blamed."),
    Cause.JOB: ("JOB", Verdict.INCONCLUSIVE, "The fault is in the job, and not in the hardware."),
    Cause.UNKNOWN: ("UNKNOWN", Verdict.INCONCLUSIVE, "No hardware is blamed, and none is cleared."),
    Cause.NONE: ("NO HANG", Verdict.PASSED, "No hardware was tested."),
}


def write_diagnosis(page: Page, report: Report, diagnosis: Diagnosis) -> None:
    word, like, meaning = _HEADLINES[diagnosis.cause]
    ranks = diagnosis.ranks
    who = f"Rank{'s' * (len(ranks) > 1)} {listed(ranks)} held the job up. " if ranks else ""
    page.say(who + meaning, lead=f"{word}  ", style=STYLES[like])
    page.gap()
    page.say(diagnosis.summary, 2)
    for detail in diagnosis.details[:_MOST_SHOWN]:
        doing = "" if detail.doing in diagnosis.summary else f"It {detail.doing}."
        page.say(f"{_place(detail)}{doing}", 2, lead=f"Rank {detail.rank}: ", style=BOLD)
    if rest := diagnosis.details[_MOST_SHOWN:]:
        page.say(f"and {counted(len(rest), 'more rank')}; -o json lists them all", 2)
    for node in diagnosis.nodes[:_MOST_SHOWN]:
        history = f" Failures on record: {', '.join(node.history)}." if node.history else ""
        page.say(f"{node.state}; it {node.reason}.{history}", 2, lead=f"{node.node}: ", style=BOLD)
    _other_findings(page, report, diagnosis)
    _notes(page, diagnosis)
    page.gap()
    page.say(diagnosis.next_step, lead="Next: ", style=BOLD)
    if diagnosis.command:
        page.say("To test the suspects once their GPUs are free:")
        page.verbatim(diagnosis.command, 2)


def _place(detail: RankDetail) -> str:
    facts = {
        "GPU": detail.gpu,
        "PCI address": detail.pci_address,
        "local rank": detail.local_rank,
        "PID": detail.pid,
    }
    known = [f"{name} {value}" for name, value in facts.items() if value is not None]
    said = ", ".join(filter(None, [detail.host, *known]))
    return f"{said}. " if said else ""


def _other_findings(page: Page, report: Report, diagnosis: Diagnosis) -> None:
    others = [
        finding
        for group in report.groups
        for finding in group.findings
        if finding.message != diagnosis.summary
        and (finding.kind is not FindingKind.NOT_TESTED or group.passive)
    ]
    for finding in sorted(others, key=lambda each: -each.kind.verdict.severity)[:_MOST_SHOWN]:
        page.gap()
        title = suspects.finding_title(finding)
        page.say(title, 2, lead="Also ", style=STYLES[finding.kind.verdict])
        page.say(finding.message, 4)
        page.say(finding.next_step, 4, lead="Next: ", style=DIM)


def _notes(page: Page, diagnosis: Diagnosis) -> None:
    alike: dict[str, list[str]] = {}
    for each in diagnosis.unread:
        alike.setdefault(each.reason, []).append(each.file)
    unread = [f"{some(files, 3)}: {reason}" for reason, files in alike.items()]
    if diagnosis.notes or unread:
        page.gap()
    for note in diagnosis.notes:
        page.say(note, 2, lead="Note: ", style=DIM)
    for line in unread[:_MOST_SHOWN]:
        page.say(line, 2, lead="Not used: ", style=DIM)
    if rest := unread[_MOST_SHOWN:]:
        page.say(f"and files for {counted(len(rest), 'more reason')}; -o json lists them all", 2)

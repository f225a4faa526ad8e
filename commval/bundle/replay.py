"""Judges a bundle again, and says where today's verdict is not the recorded one."""

from commval.api.model import Backend
from commval.bundle.model import Bundle, BundledGroup
from commval.judge import Peers, build_report, speed_summary, untested_group
from commval.report.model import Finding, FindingKind, GroupReport, Report, Verdict, worst
from commval.words import listed


def replay(bundle: Bundle) -> tuple[Report, list[str]]:
    """Today's report, and a sentence for each changed verdict. Its notes have those too."""
    old = bundle.report
    groups = [_judged(group, old.backend) for group in bundle.groups]
    if bundle.peers is not None:
        peers = Peers([*bundle.peers, *map(speed_summary, groups)])
        groups = [peers.judge(group) for group in groups]
    changes = [
        f"The verdict on {now.name} has changed. commval {then.input.commval_version} gave "
        f"{_outcome(then)}, and this one gives {_outcome(now)}."
        for then, now in zip(bundle.groups, groups, strict=True)
        if then.input and _blame(then) != _blame(now)
    ]
    report = build_report(
        groups, backend=old.backend, spec=old.spec, name=old.name, namespace=old.namespace
    )
    report.skipped, report.standing_failures = old.skipped, old.standing_failures
    report.schedulable, report.notes = old.schedulable, [*changes, *old.notes]
    if old.running:
        report.running, report.verdict = True, worst([report.verdict, Verdict.INCONCLUSIVE])
    return report, changes


def _judged(group: BundledGroup, backend: Backend) -> GroupReport:
    if group.input:
        return group.input.judge()
    findings = group.findings
    if group.lost:
        message = f"It was {_outcome(group)}, and cannot be judged again: {group.lost}."
        findings = [
            Finding(kind=FindingKind.NOT_TESTED, message=message, next_step="Run it again.")
        ]
    report = untested_group(group.name, backend, group.nodes, findings)
    return report.model_copy(update={"running": group.running})


def _blame(group: BundledGroup | GroupReport) -> tuple[Verdict, list[str]]:
    """The verdict, and each finding's kind and parts. Mere wording may change."""
    named = {f"{each.kind} of {suspect}" for each in group.findings for suspect in each.suspects}
    named |= {each.kind for each in group.findings if not each.suspects}
    return group.verdict, sorted(named)


def _outcome(group: BundledGroup | GroupReport) -> str:
    verdict, named = _blame(group)
    return f"{verdict} ({listed(named)})" if named else verdict

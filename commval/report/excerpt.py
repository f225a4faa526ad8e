"""Cuts one rack's or one tray's ticket out of a fleet's report."""

from collections.abc import Collection, Iterable

from commval.errors import InputError
from commval.loading.problems import did_you_mean
from commval.report.model import Finding, GroupReport, Report, Verdict, worst
from commval.report.versions import driver_notes

_NAMES_OTHERS = ("nodeNames", "groups", "nodeSelector")


def excerpt(report: Report, groups: Collection[str], nodes: Collection[str]) -> Report:
    """These groups, and those of these nodes. The verdict is theirs alone."""
    members = {group.name: set(group.nodes) for group in report.skipped}
    for group in report.groups:
        members[group.name] = {*group.nodes, *_named(group.findings)}
    for failure in report.standing_failures:
        members.setdefault(failure.group, set()).add(failure.node)
    _require("group", groups, members)
    _require("node", nodes, {node for each in members.values() for node in each})
    # By group, the nodes that were asked for; none where the whole group was.
    wanted = {name: found for name, each in members.items() if (found := each & set(nodes))}
    wanted |= {name: set() for name in groups}

    kept = [_about(group, wanted[group.name]) for group in report.groups if group.name in wanted]
    skipped = [group for group in report.skipped if group.name in wanted]
    tested = {node for group in kept if group.ranks for node in group.nodes}
    # A pass may still be taken back, and says nothing of what was asked for and left out.
    is_open = report.running or skipped or not tested.issuperset(nodes)
    verdicts = [group.verdict for group in kept] + [Verdict.INCONCLUSIVE] * bool(is_open)
    spec = report.spec
    if spec and isinstance(target := spec.get("target"), dict):
        spec = spec | {"target": {k: v for k, v in target.items() if k not in _NAMES_OTHERS}}
    standing = [
        failure
        for failure in report.standing_failures
        if failure.group in groups or failure.node in nodes
    ]
    of_the_fleet = driver_notes(report.groups)
    notes = [note for note in report.notes if note not in of_the_fleet]
    return report.model_copy(
        update={
            "verdict": worst(verdicts),
            "groups": kept,
            "skipped": skipped,
            "standing_failures": standing,
            "schedulable": [
                each
                for each in report.schedulable
                if each.group in groups or not set(nodes).isdisjoint(each.nodes)
            ],
            "spec": spec,
            "notes": driver_notes(kept) + notes,
        }
    )


def _require(what: str, asked: Iterable[str], known: Collection[str]) -> None:
    for name in asked:
        if name not in known:
            raise InputError(f"the report has no {what} named {name}{did_you_mean(name, known)}")


def _named(findings: Iterable[Finding]) -> set[str]:
    return {suspect.node for finding in findings for suspect in finding.suspects}


def _about(group: GroupReport, nodes: set[str]) -> GroupReport:
    """Without the findings that name only other nodes, unless the verdict rests on those."""
    if not nodes:
        return group
    findings = [f for f in group.findings if not f.suspects or _named([f]) & nodes]
    others = len(group.findings) - len(findings)
    if not others:
        return group
    asked = ", ".join(sorted(nodes))
    if findings and worst(finding.kind.verdict for finding in findings) is group.verdict:
        note = f"Findings that do not name {asked} are left out: {others}."
    else:
        findings, note = group.findings, f"The group's verdict is about other nodes than {asked}."
    return group.model_copy(update={"findings": findings, "notes": [note, *group.notes]})

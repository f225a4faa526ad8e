"""What a report opens with: the nodes to act on, and the switch side where that is suspected."""

from dataclasses import dataclass

from commval.report.model import (
    Finding,
    FindingKind,
    GroupReport,
    Report,
    Scope,
    Suspect,
    SwitchSide,
    Verdict,
)
from commval.report.render.gpus import Gpu, named_gpus
from commval.report.render.wording import is_rehearsal, lone_group, outcome
from commval.words import counted, some

_MOST_LINKS = 18


@dataclass(frozen=True)
class Part:
    """A node that failed findings name. The node is what gets replaced."""

    group: GroupReport
    node: str
    named: list[tuple[Finding, Suspect]]

    @property
    def action(self) -> str:
        real = not (self.group.drill or is_rehearsal(self.group))
        # A GPU's fabric state is the fabric manager's doing as often as the tray's.
        fabric_only = self._kinds == [FindingKind.FABRIC_UNHEALTHY]
        # A NIC's cable and switch port come before its tray.
        outside = fabric_only or all(suspect.nic for _, suspect in self.named)
        if outside or not (real and self._certain):
            return "Suspect"
        remedies = {finding.remedy for finding, _ in self.named}
        if remedies == {"reset"}:
            return "Reset"
        return "Check" if remedies <= {"reset", "facilities"} else "Pull"

    @property
    def gpus(self) -> list[Gpu]:
        return named_gpus(self.group, (suspect for _, suspect in self.named))

    @property
    def reason(self) -> str:
        suspects = [suspect for finding, suspect in self.named if not _switch_name(finding)]
        places = [_place(suspects)] if suspects else []
        places += dict.fromkeys(filter(None, (_switch_name(finding) for finding, _ in self.named)))
        doubt = "" if self._certain else ", or another suspect"
        return f"{', '.join(self._kinds)} ({', '.join(places)}{doubt})"

    @property
    def _kinds(self) -> list[FindingKind]:
        return list(dict.fromkeys(finding.kind for finding, _ in self.named))

    @property
    def _certain(self) -> bool:
        """False where the fault may as well be another named node's, as with a bad pair."""
        return any(
            finding.scope in (Scope.GPU, Scope.NODE)
            or all(suspect.node == self.node for suspect in finding.suspects)
            for finding, _ in self.named
        )


def parts_to_pull(report: Report) -> list[Part]:
    return [part for group in report.groups for part in parts_of(group)]


def parts_of(group: GroupReport) -> list[Part]:
    by_node: dict[str, list[tuple[Finding, Suspect]]] = {}
    for finding in group.findings:
        if finding.kind.verdict is Verdict.FAILED:
            for suspect in finding.suspects:
                by_node.setdefault(suspect.node, []).append((finding, suspect))
    return [Part(group, node, named) for node, named in by_node.items()]


def switch_sides(report: Report) -> list[str]:
    """For each suspect on the switch side, what follows the word "Suspect"."""
    lines = (
        describe_switch_side(side, group, name_group=not lone_group(report))
        for group in report.groups
        for side in filter(None, map(suspected_switch_side, group.findings))
    )
    return list(dict.fromkeys(lines))


def suspected_switch_side(finding: Finding) -> SwitchSide | None:
    """None also for an NVSwitch inside a node, where that node is the suspect."""
    failed = finding.kind.verdict is Verdict.FAILED
    return finding.switch_side if failed and not finding.suspects else None


def describe_switch_side(side: SwitchSide, group: GroupReport, *, name_group: bool = False) -> str:
    what = _side_name(side) + (f" in {group.name}" if name_group else "")
    numbers = some([str(link) for link in side.links], _MOST_LINKS, last=" and ")
    links = numbers and f"{'links' if side.links[1:] else 'link'} {numbers}"
    trays = f"on {counted(len(side.nodes), 'tray')}" if side.nodes else ""
    extent = ", ".join(filter(None, [links, trays]))
    # Beside a line that says to pull a tray for another fault, it must not read as a denial.
    advice = "Pull no compute tray for this." if parts_of(group) else "Pull no compute tray."
    return f"{what}{extent and ': ' + extent}. {advice}"


def no_part_named(report: Report) -> str | None:
    """What stands in place of the part to pull."""
    if outcome(report) == Verdict.INCONCLUSIVE:
        return "Not everything could be tested. No hardware is blamed."
    if report.verdict is Verdict.FAILED and not (parts_to_pull(report) or switch_sides(report)):
        return "The evidence names no single part; see the next step below."
    return None


def finding_title(finding: Finding) -> str:
    names = some([str(suspect) for suspect in finding.suspects], 8)
    side = suspected_switch_side(finding)
    blamed = ", ".join(filter(None, [names, _side_name(side) if side else _switch_name(finding)]))
    return f"{finding.kind}: {blamed}" if blamed else finding.kind


def _side_name(side: SwitchSide) -> str:
    return "the NVLink switch side" + (f" ({side.name})" if side.name else "")


def _switch_name(finding: Finding) -> str | None:
    return finding.switch_side.name if finding.switch_side else None


def _place(suspects: list[Suspect]) -> str:
    """Where on their node the suspects are."""
    indices = sorted({suspect.gpu for suspect in suspects if suspect.gpu is not None})
    whole = any(suspect.gpu is None for suspect in suspects)
    where = "whole node" if whole else f"GPU {', '.join(map(str, indices))}"
    ranks = {suspect.rank for suspect in suspects if suspect.rank is not None}
    if len(ranks) == 1:
        where = f"rank {ranks.pop()}" if whole else f"{where}, rank {ranks.pop()}"
    nics = dict.fromkeys(suspect.nic for suspect in suspects if suspect.nic)
    return f"{where}, NIC {', '.join(nics)}" if nics else where

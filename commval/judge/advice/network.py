"""Findings about NICs. A NIC's cable and switch port are as likely at fault as the tray."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from commval.judge.model.candidate import (
    NOBODY,
    SLOWNESS,
    Blame,
    CandidateFinding,
    CaseKey,
    finding,
)
from commval.judge.model.nics import Nics
from commval.judge.model.run import GroupRun
from commval.judge.words import counted, listed
from commval.report.model import FindingKind, Scope, Suspect

# The NICs of more nodes than this share a finding for each rail.
_MOST_NODES_APART = 16
_CHECK_NETWORK = (
    "Pull no tray yet. Check the network's switches and their ports' rates and errors, look for "
    "other traffic, and run network-bandwidth again."
)
_CHECK_NIC = (
    "Reseat or swap its cable and transceivers, check its switch port, and check its PCIe link "
    "with lspci -vv. Then run network-bandwidth again. If the fault stays, have the NIC replaced."
)


@dataclass(frozen=True)
class Symptom:
    suspect: Suspect
    what: str
    """Follows the suspect in a sentence."""
    measured: float | None = None
    expected: float | None = None
    expected_from: str | None = None

    @property
    def share(self) -> float:
        return (self.measured or 0) / self.expected if self.expected else 1


def on_nics(
    nics: Nics, key: CaseKey, kind: FindingKind, symptoms: Mapping[int, Symptom]
) -> Iterator[CandidateFinding]:
    """From the symptoms by rank: a finding for each node, or for a rail that mostly has them."""
    roster = nics.roster
    by_rail, by_node = defaultdict(list), defaultdict(list)
    for rank in sorted(symptoms):
        by_rail[nics.rail_of[rank]].append(rank)
    for rail, ranks in list(by_rail.items()):
        if roster.is_widespread(ranks):
            seen = [symptoms[rank] for rank in by_rail.pop(rail)]
            lead = f"Rail {rail} fails on {len(ranks):,} of the {len(roster.nodes):,} nodes. Worst:"
            yield on_network(key, kind, _worst(seen), NOBODY, lead=lead, rail=rail)
    for rank in (rank for ranks in by_rail.values() for rank in ranks):
        by_node[roster.ranks[rank].node].append(rank)
    many = len(by_node) > _MOST_NODES_APART
    for ranks in by_rail.values() if many else by_node.values():
        seen = [symptoms[rank] for rank in ranks]
        blame = Blame(Scope.GPU, tuple(each.suspect for each in seen))
        where = f"rail {nics.rail_of[ranks[0]]}" if many else seen[0].suspect.node
        lead = f"{counted(len(seen), 'NIC')} of {where} fail. Worst:" if seen[1:] else ""
        yield on_network(key, kind, _worst(seen), blame, lead=lead)


def on_network(
    key: CaseKey,
    kind: FindingKind,
    worst: Symptom,
    blame: Blame,
    *,
    lead: str = "",
    rail: int | None = None,
) -> CandidateFinding:
    found = finding(
        kind,
        f"{lead} {worst.suspect} {worst.what}.".strip(),
        _next_step(blame.scope, blame.suspects),
        blame,
        measured=worst.measured and round(worst.measured, 4),
        expected=worst.expected and round(worst.expected, 4),
        unit="GB/s" if worst.expected else None,
        expected_from=worst.expected_from,
    )
    topic = "NIC" if rail is None else f"rail {rail}"
    return CandidateFinding(found, {key}, topic=topic, on_network=True)


def reword_for_nics(run: GroupRun, candidates: Sequence[CandidateFinding]) -> None:
    """The other checks speak of NVLink, which a fault that showed only here never touched."""
    tests_nics = {each.index for each in run.plan.workloads if each.traits.needs_nics}
    surveys = (result.rails for results in run.results.values() for result in results)
    survey = next(filter(None, surveys), None)
    nics = survey and Nics(run.roster, survey)
    for candidate in candidates:
        found, indexes = candidate.finding, {index for index, _ in candidate.cases}
        on_the_way = SLOWNESS | {FindingKind.DATA_CORRUPTION, FindingKind.HANG}
        if not (indexes and indexes <= tests_nics and found.kind in on_the_way):
            continue
        if candidate.on_network or candidate.given:
            continue
        candidate.on_network = found.kind in SLOWNESS
        if nics:
            found.suspects = [
                nics.suspect(each.rank) if each.rank in nics.names else each
                for each in found.suspects
            ]
        # Both ends of a stalled transfer fall behind.
        if found.kind is FindingKind.HANG and len({each.node for each in found.suspects}) > 1:
            found.scope = Scope.PAIR
        found.next_step = _next_step(found.scope, found.suspects)


def perftest(suspects: Sequence[Suspect], nodes: Sequence[str]) -> str:
    """A stock command for each end of a transfer like the one that failed, both ways at once."""
    ends = list({each.node: each for each in suspects}.values())[:2] or [Suspect(node=nodes[0])]
    ends += [ends[0].model_copy(update={"node": node}) for node in nodes if node != ends[0].node]

    def command(end: Suspect, *server: str) -> str:
        device = ["-d", end.nic.partition("+")[0]] if end.nic else []
        words = [
            "ib_write_bw",
            "-b",
            *device,
            f"--use_cuda={end.gpu or 0}",
            "--report_gbits",
            *server,
        ]
        return shlex.join(["ssh", end.node, shlex.join(words)])

    client = ends[1] if ends[1:] else ends[0]
    return f"{command(ends[0])} & sleep 5; {command(client, ends[0].node)}"


def _worst(symptoms: list[Symptom]) -> Symptom:
    return min(symptoms, key=lambda each: each.share)


def _next_step(scope: Scope, suspects: Sequence[Suspect]) -> str:
    nodes = {each.node for each in suspects}
    if not suspects:
        return _CHECK_NETWORK
    if scope is Scope.PAIR:
        return (
            f"The ends cannot be told apart. Run network-bandwidth on {listed(sorted(nodes))} "
            "together with two more nodes, or check both cables and their switch ports."
        )
    if len(nodes) > 1:
        return f"Check first whether these NICs share a switch. If not, for each: {_CHECK_NIC}"
    return f"Drain {nodes.pop()}. For {listed(each.nic or 'the NIC' for each in suspects)}: " + (
        _CHECK_NIC
    )

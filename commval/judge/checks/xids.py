"""The Xids of a run, judged by one rule whether NVML, a rank's last words or a log told of them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from commval.evidence.model import Fault, LoggedXid
from commval.judge.advice.recognition import recognised
from commval.judge.advice.xids import XidRule, previous_xid, xid_rule
from commval.judge.checks.faults import breakdowns
from commval.judge.checks.link_errors import link_errors
from commval.judge.checks.links import gpus_short_of_links
from commval.judge.checks.recovery import gpus_awaiting_reset, gpus_with_known_action
from commval.judge.checks.switch_side import blame_errors
from commval.judge.model.fact import Fact, Role, fact, phrase
from commval.judge.model.observation import Note, Observation
from commval.judge.model.parts import UNNUMBERED, Blame, Part
from commval.judge.model.run import GroupRun
from commval.report.model import FindingKind
from commval.words import listed

_RECOVERY_ACTION = 154
_CONSEQUENCE = 45


class _Xid(NamedTuple):
    number: int
    rule: XidRule
    gpu: Part
    line: str | None = None
    link: int | None = None

    @property
    def from_kernel(self) -> bool:
        """NVML gives only the number, which fits no rule about the line."""
        return self.rule.line is not None


def check_xids(run: GroupRun) -> Iterator[Observation]:
    if not (xids := _gathered(run)):
        return
    witnesses = _Witnesses(run, [each for each in xids if each.rule.blames])
    counting = [each for each in xids if each.rule.blames and witnesses.confirm(each)]
    explained = {each.gpu for each in counting if each.number != _RECOVERY_ACTION}
    explained |= {each.gpu for each in xids if each.rule.kind and each.rule.reasons}
    alike, doubts, harmless = defaultdict(list), defaultdict(list), defaultdict(list)
    for each in counting:
        if each.number != _RECOVERY_ACTION or each.gpu not in explained:
            alike[each.rule.kind, each.rule.echo, each.rule.far_end].append(each)
    for same in alike.values():
        yield from _facts(run, same)
    counted = set(map(id, counting))
    for each in (each for each in xids if id(each) not in counted):
        if each.rule.kind and not each.rule.blames:
            doubts[each.rule.name].append(each)
        elif each.gpu not in explained and each.number != _CONSEQUENCE:
            name = str(each.gpu) if each.gpu.is_numbered else each.gpu.node or "A GPU"
            harmless[each.number, each.rule.needs_witness].append(name)
    for same in doubts.values():
        yield from _doubts(run, same)
    for (number, unconfirmed), names in harmless.items():
        why = "which by NVIDIA's catalogue is no reason to drain a node"
        if unconfirmed:
            why = "which nothing else confirms. Look for a fatal Xid in every node's kernel log"
        yield Note(f"{listed(names)} logged Xid {number}, {why}.")


def _gathered(run: GroupRun) -> list[_Xid]:
    xids = [_placed(run, each) for each in run.evidence.xids]
    for reading in (*run.evidence.health_before, *run.evidence.health_after):
        xids += [_placed(run, LoggedXid(xid=each.xid, rank=reading.rank)) for each in reading.xids]
    by_rank = {each.number for each in xids if each.gpu.rank is not None}
    for _, fault in run.faults:
        quoted = (_placed(run, each, fault) for each in recognised(fault).xids)
        # An excerpt may quote any rank, so the ranks' own reports say better whose it was.
        xids += [each for each in quoted if each.from_kernel or each.number not in by_rank]
    spelt_out = {(each.gpu, each.number) for each in xids if each.from_kernel}
    spelt_out |= {(gpu, _RECOVERY_ACTION) for gpu in gpus_with_known_action(run)}
    # That a job ended over an Xid says less than that Xid's own line.
    xids = [each for each in xids if (each.gpu, previous_xid(each.line or "")) not in spelt_out]
    return [each for each in xids if each.from_kernel or (each.gpu, each.number) not in spelt_out]


def _placed(run: GroupRun, logged: LoggedXid, fault: Fault | None = None) -> _Xid:
    roster = run.roster
    nodes = [logged.node] if logged.node else run.plan.nodes if roster.models else []
    if fault:
        nodes = fault.nodes or roster.nodes_of(fault.ranks) or nodes
    node = nodes[0] if len(nodes) == 1 and nodes[0] in roster.nodes else ""
    if logged.rank is not None and logged.rank in roster.ranks:
        gpu = roster.gpu(logged.rank)
    else:
        gpu = roster.with_uuid_in(logged.line or "") or roster.find(
            node, UNNUMBERED, logged.pci_address
        )
    return _Xid(logged.xid, xid_rule(logged), gpu, logged.line, logged.link)


class _Witnesses:
    """The other signs of a fault, one of which an Xid that may be harmless needs beside it."""

    def __init__(self, run: GroupRun, xids: list[_Xid]) -> None:
        self._roster = run.roster
        self._breakdowns = list(breakdowns(run))
        self._gpus = {*link_errors(run), *gpus_short_of_links(run), *gpus_awaiting_reset(run)}
        self._gpus.update(each.gpu for each in xids if each.number == _RECOVERY_ACTION)
        requests = [each for each in xids if each.rule.needs_witness and each.rule.echo]
        self._failed_requests = {each.gpu for each in requests}
        self._peer_failed = (
            len({each.gpu.node for each in requests if each.from_kernel}) > 1
            or run.roster.is_most(run.roster.nodes_of(self._failed_requests))
            or not all(each.rule.needs_witness or each.rule.echo for each in xids)
        )

    def confirm(self, xid: _Xid) -> bool:
        if not xid.rule.needs_witness or xid.gpu in self._gpus:
            return True
        if any(self._hit(xid.gpu, each) for each in self._breakdowns):
            return True
        if xid.rule.echo:
            return self._peer_failed
        # Two harmless Xids on different GPUs are no fault, unless the run broke as well.
        peers_noticed = bool(self._failed_requests - {xid.gpu})
        return peers_noticed and (self._peer_failed or bool(self._breakdowns))

    def _hit(self, gpu: Part, fault: Fault) -> bool:
        if fault.ranks and gpu.rank is not None:
            return gpu.rank in fault.ranks
        nodes = fault.nodes or self._roster.nodes_of(fault.ranks)
        return not (nodes and gpu.node) or gpu.node in nodes


def _facts(run: GroupRun, xids: list[_Xid]) -> Iterator[Fact]:
    """`xids` are of one kind, and alike in being echoes and in pointing at the far end."""
    roster, rule = run.roster, xids[0].rule
    by_gpu = defaultdict(list)
    for each in xids:
        by_gpu[each.gpu].append(each)
    bad = {gpu: {e.link for e in own if e.link is not None} for gpu, own in by_gpu.items()}
    if rule.kind is not FindingKind.LINK_ERRORS:
        blames = roster.parts(bad)
    elif rule.echo:
        blames = roster.split(bad)
    else:
        blames = list(blame_errors(run, bad, far_end=rule.far_end))
    for blame in blames:
        found = _fact(run, blame, [each for gpu in blame.gpus for each in by_gpu[gpu]])
        is_shared = blame.switch is not None or (blame.everyone and not rule.echo)
        yield found.remark("switch-xid") if is_shared else found


def _doubts(run: GroupRun, xids: list[_Xid]) -> Iterator[Fact]:
    """`xids` are of one rule that blames nobody. Where it has a reason, that is their links'."""
    links, alike = defaultdict(set), defaultdict(list)
    for each in xids:
        if each.rule.reasons and each.link is not None:
            links[each.gpu].add(each.link)
    for each in xids:
        alike[frozenset(links[each.gpu])].append(each)
    for numbers, same in alike.items():
        yield _fact(run, Blame(gpus=run.roster.gpus(e.gpu for e in same), links=numbers), same)


def _fact(run: GroupRun, blame: Blame, xids: list[_Xid]) -> Fact:
    rule = xids[0].rule
    is_a_cause = rule.blames or bool(blame.links)
    return fact(
        "xid",
        run.health_keys,
        blame,
        kind=rule.kind,
        role=Role.ECHO if rule.echo else Role.CAUSE if is_a_cause else Role.AFTERMATH,
        topic="xid" if rule.blames else rule.name,
        fatal=rule.blames,
        follows_links=rule.kind is FindingKind.LINK_ERRORS,
        remedy=rule.remedy,
        excerpt=next((each.line for each in xids if each.line), None),
        culprits=phrase("who") if rule.blames else blame.gpus,
        xids=list(dict.fromkeys(f"Xid {each.number}, {each.rule.meaning}" for each in xids)),
        advice=rule.next_step,
    )

"""Hangs, crashes and set-up errors: what ended a run, and whose doing it was."""

import re
from collections.abc import Iterator

from commval.evidence.model import Fault, FaultKind
from commval.judge.advice.next_steps import REPORT_A_BUG, pull
from commval.judge.advice.signatures import Signature, match_signature
from commval.judge.candidate import (
    NOBODY,
    OUTSIDE_WORKLOADS,
    Blame,
    CandidateFinding,
    CaseKey,
    blameless,
    finding,
)
from commval.judge.run import GroupRun
from commval.judge.words import clipped, listed, sentence
from commval.report.model import FindingKind, Verdict

_XID_ADDRESS = re.compile(r"Xid \(PCI:([0-9A-Fa-f:.]{1,20})\): (?:7[49]|14[4-9]|150),")
_SET_UP = "Mend what the message names and run again. Nothing here speaks against the hardware."
_LOST = "Find out why the pod or host went away (eviction, memory, a reboot), and run again."
_NO_START = (
    "Check that the nodes reach each other over the pod network, and the IMEX and NCCL settings."
)
_TIME = "Raise timeouts.run, or choose fewer cases."
_CRASH = f"Read the log excerpt, look in the node's kernel log, and run again. {REPORT_A_BUG}"
_HANG = "Look for Xid errors in the nodes' kernel logs and the fabric manager's log, and run again."


def check_faults(run: GroupRun) -> Iterator[CandidateFinding]:
    for key, fault in run.faults():
        candidate = _candidate(run, key, fault)
        if fault.log_excerpt:
            candidate.finding.log_excerpt = clipped(fault.log_excerpt)
        if fault.kind is FaultKind.WORKER_LOST:
            candidate.excuses = {(key[0], None), *last_moments(run)}
        elif candidate.kind is FindingKind.SETUP_ERROR:
            candidate.excuses = {(key[0], None)}
        yield candidate


def last_moments(run: GroupRun) -> set[CaseKey]:
    """The workloads that broke with nothing finishing after them, which a lost worker explains."""
    keys: set[CaseKey] = {(OUTSIDE_WORKLOADS, None)}
    for entry in reversed(run.evidence.workloads):
        if entry.faults:
            keys.add((entry.index, None))
        if entry.cases:
            break
    return keys


def known_cause(
    signature: Signature, text: str, *cases: CaseKey, blame: Blame = NOBODY
) -> CandidateFinding:
    message = f"{signature.message} {text}".strip()
    found = finding(signature.kind, message, signature.next_step, blame)
    return CandidateFinding(found, set(cases), topic=signature.name, echo=signature.echo)


def _candidate(run: GroupRun, key: CaseKey, fault: Fault) -> CandidateFinding:
    said, where = sentence(fault.message), _where(run, key, fault)
    who = run.roster.names(fault.ranks) if fault.ranks else listed(fault.nodes)
    nodes = fault.nodes or run.roster.nodes_of(fault.ranks)
    seen = said if all(node in said for node in nodes[:1]) else f"{said} Seen on {who}."
    text = f"{fault.message}\n{fault.log_excerpt or ''}"

    def plain(
        kind: FindingKind, message: str, next_step: str, blame: Blame = NOBODY
    ) -> CandidateFinding:
        found = finding(kind, message, fault.next_step or next_step, blame)
        return CandidateFinding(
            found, {key}, topic="" if kind is not FindingKind.SETUP_ERROR else said
        )

    if fault.kind is FaultKind.WORKER_LOST:
        return plain(FindingKind.SETUP_ERROR, seen, _LOST)
    if fault.kind is FaultKind.DEADLINE:
        return plain(FindingKind.NOT_TESTED, f"Time ran out{where}: {said}", _TIME)
    if fault.kind is FaultKind.GAP:
        return blameless(FindingKind.NOT_TESTED, said, fault.next_step or "Run it again.", key)
    signature = match_signature(text)
    if signature and _overrules(signature, fault):
        blame = _reporter(run, fault, text) if signature.points_at_reporter else NOBODY
        return known_cause(signature, seen, key, blame=blame)
    if fault.kind is FaultKind.SETUP:
        return plain(FindingKind.SETUP_ERROR, seen, _SET_UP)
    blame = _named(run, fault)
    if fault.kind is not FaultKind.STALL:
        message = f"{who or 'The run'} failed{where}, with no sign of a hardware fault: {said}"
        return plain(FindingKind.CRASH, message, _CRASH, blame)
    if not fault.transfer_began:
        message = f"The run stalled while no data was moving{where}: {seen}"
        return plain(FindingKind.SETUP_ERROR, message, _NO_START)
    if not blame.suspects:
        return plain(FindingKind.HANG, f"A transfer stalled{where}: {said}", _HANG)
    return plain(FindingKind.HANG, f"{who} stalled{where}: {said}", pull(blame), blame)


def _overrules(signature: Signature, fault: Fault) -> bool:
    if fault.kind is FaultKind.SETUP:
        return signature.kind is FindingKind.SETUP_ERROR
    if signature.kind is FindingKind.CRASH:
        # These are what bystanders say. An excerpt holds their words beside the culprit's.
        return fault.kind is FaultKind.ERROR and bool(signature.pattern.search(fault.message))
    if fault.kind is FaultKind.STALL:
        return signature.kind is FindingKind.SETUP_ERROR or signature.kind.verdict is Verdict.FAILED
    return True


def _where(run: GroupRun, key: CaseKey, fault: Fault) -> str:
    workload = run.types.get(key[0])
    details = ", ".join(filter(None, [fault.case, fault.step and f"step {fault.step}"]))
    if workload is None:
        return f" at {details}" if details else ""
    return f" in {workload} ({details})" if details else f" in {workload}"


def _named(run: GroupRun, fault: Fault) -> Blame:
    return run.roster.together(fault.ranks) if fault.ranks else run.roster.on_nodes(fault.nodes)


def _reporter(run: GroupRun, fault: Fault, text: str) -> Blame:
    """An Xid line names a PCI address, which is one GPU once the node is known."""
    nodes = fault.nodes or run.roster.nodes_of(fault.ranks) or run.plan.nodes
    addresses = {_bus(address) for address in _XID_ADDRESS.findall(text)}
    ranks = [
        rank
        for rank, info in run.roster.ranks.items()
        if info.node in nodes and info.gpu and _bus(info.gpu.pci_address or "") in addresses
    ]
    if len(nodes) > 1:
        return NOBODY  # One bad GPU gives errors on every node that reaches for it.
    return run.roster.together(ranks) if ranks else _named(run, fault)


def _bus(address: str) -> tuple[str, ...]:
    """`00000009:01:00.0` and `0009:01:00` are one device."""
    return tuple(part.lstrip("0") for part in address.lower().partition(".")[0].split(":"))

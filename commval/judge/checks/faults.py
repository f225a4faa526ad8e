"""Hangs, crashes and set-up errors: what ended a run, and whose doing it was."""

from collections.abc import Iterator

from commval.evidence.model import Fault, FaultKind
from commval.judge.advice.next_steps import REPORT_A_BUG, pull
from commval.judge.advice.signatures import Signature, match_message
from commval.judge.model.candidate import (
    NOBODY,
    OUTSIDE_WORKLOADS,
    Blame,
    CandidateFinding,
    CaseKey,
    blameless,
    finding,
)
from commval.judge.model.run import GroupRun
from commval.judge.words import clipped, listed, sentence
from commval.report.model import FindingKind, Scope, Verdict

_BREAKDOWNS = (FaultKind.ERROR, FaultKind.EXIT, FaultKind.STALL)
_GPUS_OF_A_TRAY = 4
_SET_UP = "Mend what the message names and run again."
_LOST = "Find out why the pod or host went away (eviction, memory, a reboot), and run again."
_NO_START = (
    "Check that the nodes reach each other over the pod network, and the IMEX and NCCL settings."
)
_TIME = "Raise timeouts.run, or choose fewer cases."
_CRASH = f"Read the log excerpt, look in the node's kernel log, and run again. {REPORT_A_BUG}"
_HANG = "Look for Xid errors in the nodes' kernel logs and the fabric manager's log, and run again."


def check_faults(run: GroupRun) -> Iterator[CandidateFinding]:
    # Ranks that ran until something broke were set up well enough.
    ran_before = not run.plan.imported and any(breakdowns(run))
    for key, fault in run.faults():
        candidate = _candidate(run, key, fault)
        if fault.log_excerpt:
            candidate.finding.log_excerpt = clipped(fault.log_excerpt)
        if fault.kind is FaultKind.WORKER_LOST:
            candidate.excuses, candidate.peer_lost = {(key[0], None), *last_moments(run)}, True
        elif candidate.kind is FindingKind.SETUP_ERROR:
            candidate.excuses = {(key[0], None)}
            candidate.aftermath |= ran_before or fault.kind is FaultKind.STALL
        yield candidate


def fault_text(fault: Fault) -> str:
    return f"{fault.message}\n{fault.log_excerpt or ''}"


def breakdowns(run: GroupRun) -> Iterator[Fault]:
    """The errors, deaths and stalls that no set-up mistake accounts for."""
    for _, fault in run.faults():
        if fault.kind in _BREAKDOWNS:
            cause = match_message(fault_text(fault))
            if not cause or cause.kind not in (FindingKind.SETUP_ERROR, FindingKind.NOT_TESTED):
                yield fault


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
    return CandidateFinding(
        found,
        set(cases),
        topic=signature.name,
        echo=signature.echo,
        fatal=signature.points_at_reporter and not signature.aftermath,
        aftermath=signature.aftermath,
    )


def _candidate(run: GroupRun, key: CaseKey, fault: Fault) -> CandidateFinding:
    said, where = sentence(fault.message), _where(run, key, fault)
    who = run.roster.names(fault.ranks) if fault.ranks else listed(fault.nodes)
    nodes = fault.nodes or run.roster.nodes_of(fault.ranks)
    seen = said if all(node in said for node in nodes[:1]) else f"{said} Seen on {who}."
    text = fault_text(fault)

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
        gap = blameless(FindingKind.NOT_TESTED, said, fault.next_step or "Run it again.", key)
        gap.aftermath = True
        return gap
    signature = match_message(text)
    if signature and _overrules(signature, fault):
        blame = _reporter(run, fault, signature) if signature.points_at_reporter else NOBODY
        known = known_cause(signature, seen, key, blame=blame)
        known.gpu_unknown = blame.scope is Scope.NODE
        return known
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
        return fault.kind is FaultKind.ERROR and match_message(fault.message) is not None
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


def _reporter(run: GroupRun, fault: Fault, signature: Signature) -> Blame:
    roster = run.roster
    nodes = fault.nodes or roster.nodes_of(fault.ranks) or (run.plan.nodes if roster.ranks else [])
    nodes = [node for node in nodes if node in roster.nodes]
    if len(nodes) != 1:
        # One bad GPU gives errors on every node that reaches for it.
        shared = signature.echo or (signature.spreads and roster.is_most(nodes))
        return NOBODY if shared else _named(run, fault)
    captured = _captured(signature, fault_text(fault))
    if captured and len(captured[1]) < _GPUS_OF_A_TRAY:
        scope, gpus = captured
        return Blame(scope, tuple(roster.gpu(nodes[0], index) for index in sorted(gpus)))
    named = _named(run, fault)
    unsure = signature.echo and not captured
    return named if named.suspects or unsure else roster.node(nodes[0])


def _captured(signature: Signature, text: str) -> tuple[Scope, set[int]] | None:
    """The GPUs that the messages name. Of pairs, the end that they all share."""
    named = [
        {int(number) for name, number in found.groupdict().items() if number and _is_gpu(name)}
        for found in signature.pattern.finditer(text)
    ]
    named = [gpus for gpus in named if gpus]
    if not named:
        return None
    if all(len(gpus) == 1 for gpus in named):
        return Scope.GPU, set.union(*named)
    common = set.intersection(*named)
    return (Scope.GPU if len(common) == 1 else Scope.PAIR, common) if common else None


def _is_gpu(group: str) -> bool:
    return group.startswith(("gpu", "peer"))

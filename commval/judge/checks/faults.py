"""Hangs, crashes and set-up errors: what ended a run, and whose doing it was."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from commval.baselines.gpus import GPUS_OF_A_TRAY
from commval.evidence.model import Aspect, Fault, FaultKind
from commval.judge.advice.recognition import recognised
from commval.judge.advice.signatures import Signature, signatures
from commval.judge.model.fact import OUTSIDE_WORKLOADS, CaseKey, Fact, Phrase, Role, fact, phrase
from commval.judge.model.parts import NOBODY, UNNUMBERED, Blame, Part
from commval.judge.model.run import GroupRun, Origin
from commval.report.model import FindingKind, Verdict
from commval.words import sentence

_BREAKDOWNS = (FaultKind.ERROR, FaultKind.EXIT, FaultKind.STALL)
_EACH_ITS_OWN = (FaultKind.SETUP, FaultKind.GAP, FaultKind.WORKER_LOST, FaultKind.STALL)


def check_faults(run: GroupRun) -> Iterator[Fact]:
    # Ranks that ran until something broke were set up well enough.
    ran_before = run.shows(Aspect.ATTENDANCE) and any(breakdowns(run))
    for key, fault in run.faults:
        found = replace(_fact(run, key, recognised(fault)), excerpt=fault.log_excerpt or None)
        if fault.kind is FaultKind.WORKER_LOST:
            found = found.excusing({(key[0], None), *last_moments(run)})
        elif found.kind is FindingKind.SETUP_ERROR:
            role = Role.AFTERMATH if ran_before or fault.kind is FaultKind.STALL else found.role
            found = replace(found, role=role).excusing({(key[0], None)})
        yield found


def cause_of(fault: Fault) -> Signature | None:
    return signatures().get(recognised(fault).cause or "")


def breakdowns(run: GroupRun) -> Iterator[Fault]:
    """The errors, deaths and stalls that no set-up mistake accounts for."""
    for fault in (each for each in run.all_faults if each.kind in _BREAKDOWNS):
        cause = cause_of(fault)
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
    row: Signature, seen: Phrase | str, cases: Iterable[CaseKey], blame: Blame = NOBODY
) -> Fact:
    """A fact about a row of signatures.yaml. `seen` says how it showed."""
    role = Role.ECHO if row.echo else Role.AFTERMATH if row.aftermath else Role.CAUSE
    words = {"meaning": row.message, "seen": seen, "advice": row.next_step, "remedy": row.remedy}
    return replace(
        fact("known-cause", cases, blame, kind=row.kind, role=role, topic=row.name, **words),
        fatal=row.points_at_reporter and not row.aftermath,
        follows_links=row.follows_links
        or row.kind is FindingKind.LINK_ERRORS
        or row.remedy == "reset",
    )


def _fact(run: GroupRun, key: CaseKey, fault: Fault) -> Fact:
    roster, said = run.roster, sentence(fault.message)
    culprits = roster.gpus(fault.ranks) or fault.nodes
    is_named = all(node in said for node in (fault.nodes or roster.nodes_of(fault.ranks))[:1])
    seen = said if is_named else phrase("seen-on", said=said, culprits=culprits)
    signature, named = cause_of(fault), _named(run, fault)
    if signature and _overrules(signature, fault):
        blame = _reporter(run, fault, signature) if signature.points_at_reporter else NOBODY
        return known_cause(signature, seen, [key], blame)
    problem, role = {
        FaultKind.WORKER_LOST: ("worker-lost", Role.LOST_WORKER),
        FaultKind.DEADLINE: ("out-of-time", Role.CAUSE),
        FaultKind.GAP: ("gap", Role.AFTERMATH),
        FaultKind.SETUP: ("mistake", Role.CAUSE),
        FaultKind.STALL: ("stalled-before-transfer", Role.CAUSE),
    }.get(fault.kind, ("crash" if run.origin is Origin.RANKS else "unknown-failure", Role.CAUSE))
    if fault.kind is FaultKind.STALL and fault.transfer_began:
        problem = "stalled" if named.parts else "transfer-stalled"
    names = problem in ("crash", "stalled", "transfer-stalled")
    found = fact(
        problem,
        [key],
        named if names else NOBODY,
        role=role,
        topic=said if fault.kind in _EACH_ITS_OWN and not names else None,
        said=said,
        seen=seen,
        where=_where(run, key, fault),
        culprits=culprits or "The run",
    )
    return found.remark("advised", advice=fault.next_step) if fault.next_step else found


def _overrules(signature: Signature, fault: Fault) -> bool:
    """Whether a known message says more than the way in which the run ended."""
    is_set_up = signature.kind is FindingKind.SETUP_ERROR
    return {
        FaultKind.ERROR: True,
        FaultKind.EXIT: signature.kind is not FindingKind.CRASH,
        FaultKind.STALL: is_set_up or signature.kind.verdict is Verdict.FAILED,
        FaultKind.SETUP: is_set_up,
    }.get(fault.kind, False)


def _where(run: GroupRun, key: CaseKey, fault: Fault) -> str:
    workload = run.types.get(key[0])
    details = ", ".join(filter(None, [fault.case, fault.step and f"step {fault.step}"]))
    if workload is None:
        return f" at {details}" if details else ""
    return f" in {workload} ({details})" if details else f" in {workload}"


def _named(run: GroupRun, fault: Fault) -> Blame:
    return run.roster.together(fault.ranks) if fault.ranks else run.roster.on_nodes(fault.nodes)


def _reporter(run: GroupRun, fault: Fault, signature: Signature) -> Blame:
    roster, named = run.roster, _named(run, fault)
    nodes = fault.nodes or roster.nodes_of(fault.ranks) or (run.plan.nodes if roster.models else [])
    nodes = [node for node in nodes if node in roster.nodes]
    captured = [set(gpus) for gpus in fault.gpus]
    if len(nodes) != 1:
        # One bad GPU gives errors on every node that reaches for it.
        if signature.echo or (signature.spreads and roster.is_most(nodes)):
            return NOBODY
    else:
        # Of messages that name pairs, the end that they all share.
        of_pairs = any(len(gpus) > 1 for gpus in captured)
        numbers = set.intersection(*captured) if of_pairs else set[int]().union(*captured)
        if 0 < len(numbers) < GPUS_OF_A_TRAY:
            gpus = tuple(roster.find(nodes[0], number) for number in sorted(numbers))
            return Blame(gpus, gpus, one_of_them=of_pairs and len(gpus) > 1)
        if not (named.parts or (signature.echo and not numbers)):
            named = roster.node(nodes[0])
    # It does not say which of the node's GPUs, as other evidence may.
    parts = (Part(each.node, UNNUMBERED) if each.gpu is None else each for each in named.parts)
    return replace(named, parts=tuple(parts))

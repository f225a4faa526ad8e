"""Says what each rank of a hang was doing. The advice is in signatures.yaml."""

from collections import defaultdict
from collections.abc import Iterable

from commval.evidence.job import SEND, WORLD, Call, Dump, Job
from commval.evidence.model import Fault, FaultKind
from commval.judge.hangs.model import Culprit, Hang, Reason
from commval.words import counted, listed

_SPELT_OUT = 2


def faults_of(hang: Hang, job: Job) -> list[Fault]:
    """One for each reason, the most telling first."""
    by_reason: dict[Reason, list[int]] = defaultdict(list)
    for rank, culprit in hang.culprits.items():
        by_reason[culprit.reason].append(rank)
    said = {
        reason: _of_culprits(by_reason[reason], hang, job) for reason in Reason if by_reason[reason]
    }
    said = said or {hang.fallback: _of_all(hang, job)}
    return [
        Fault(kind=FaultKind.ERROR, cause=reason.value, message=f"{text} {hang.remark}".strip())
        for reason, text in said.items()
    ]


def ranks_in_words(ranks: Iterable[int]) -> str:
    ranks = list(ranks)
    return f"rank{'s' * (len(ranks) > 1)} {listed(ranks)}"


def _of_culprits(ranks: list[int], hang: Hang, job: Job) -> str:
    shown = ranks if len(ranks) <= _SPELT_OUT else ranks[:1]
    said = [f"Rank {rank}{_where(rank, job)} {doing(rank, hang, job)}." for rank in shown]
    rest = ranks[len(shown) :]
    return " ".join([*said, f"Also: {ranks_in_words(rest)}."] if rest else said)


def _where(rank: int, job: Job) -> str:
    place = job.places.get(rank)
    host = place and (place.host or place.address)
    return f" on {host}" if host else ""


def _of_all(hang: Hang, job: Job) -> str:
    if hang.fallback is Reason.ALL_ARRIVED and hang.stuck_in:
        who = ranks_in_words(hang.among).capitalize()
        return f"{who} are in such a call, the first in {_call(hang.stuck_in, job, site=True)}."
    if hang.stuck_in:
        return f"{counted(hang.waiting, 'rank')} waited, one in {_call(hang.stuck_in, job)}."
    if hang.fallback is Reason.UNCLEAR and job.dumps and hang.unheard:
        return f"{len(hang.unheard):,} of {counted(len(job.ranks), 'rank')} have no dump to read."
    covered = counted(len(job.ranks) - len(hang.unheard), "rank")
    return "" if hang.remark else f"They cover {covered}."


def doing(rank: int, hang: Hang, job: Job) -> str:
    """What a culprit was last doing, as a clause that follows its name."""
    culprit = hang.culprits[rank]
    said = culprit.said or _by_its_calls(rank, culprit, job)
    return f"{said}; it holds Python's GIL" if rank in job.holds_gil else said


def _by_its_calls(rank: int, culprit: Culprit, job: Job) -> str:
    own = culprit.call and _call(culprit.call, job, site=True)
    other = culprit.instead_of and _call(culprit.instead_of, job, site=not own)
    if culprit.reason is Reason.MISMATCH:
        return f"called {own}, where others called {other}"
    if culprit.reason is Reason.DEADLOCK:
        return f"is in {own}, while others wait for it in {other}"
    if culprit.reason is Reason.GPU_STOPPED:
        return f"queued {own}, which its GPU never finished"
    if culprit.reason is Reason.LATE:
        missed = (
            f"keeps others waiting in {other}" if other else "is in no call, while its group waits"
        )
        return f"{missed}; its last call was {own}" if own else missed
    dump = job.dumps.get(rank)
    left = {Dump.EMPTY: "left an empty dump", Dump.DAMAGED: "left a damaged dump"}
    said = left[dump] if isinstance(dump, Dump) else "left no dump"
    said = said if job.dumps else "logged no timeout"
    return f"{said}, and others wait for it in {other}" if other else said


def _call(call: Call, job: Job, *, site: bool = False) -> str:
    """Such as `all_reduce #8 (4,096 Float values) of tensor_parallel`."""
    group = job.groups.get(call.group)
    said = f"{call.name.strip('_') or 'collective'}{f' #{call.number}' if call.number else ''}"
    if group and call.peer is not None and call.peer < len(group.members):
        said += f" {'to' if call.name == SEND else 'from'} rank {group.members[call.peer]}"
    if call.elements is not None:
        said += f" ({counted(call.elements, f'{call.dtype} value' if call.dtype else 'value')})"
    title = group.title if group and group.title not in ("", "undefined") else None
    if call.group == WORLD:
        said += " of the default group"
    elif call.group:
        said += f" of {title or f'group {call.group}'}"
    return f"{said} at {call.site}" if site and call.site else said

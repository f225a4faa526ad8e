"""Says which ranks held a user's job up, from the best evidence that its files hold."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from commval.evidence.job import Call, Job, Trace
from commval.judge.hangs.endings import ended_waiting, first_to_end
from commval.judge.hangs.model import Hang, Reason
from commval.judge.hangs.ras import follow_reports
from commval.judge.hangs.waits import follow_waits
from commval.words import listed

_LEAST_SHARE_LOGGED = 0.75
"""A log is often one node's, and a launcher kills ranks before their watchdogs speak."""
_OTHER_RUN = "The dumps do not have the calls that timed out, so they were set aside."


def find_hang(job: Job) -> Hang | None:
    """None if the files say nothing about waiting or ending."""
    views = list(_views(job))
    if not views:
        return None
    troubled = (each for each in views if each.fallback is not Reason.NO_HANG)
    hang = next((each for each in views if each.culprits), next(troubled, views[0]))
    ended = dict(first_to_end(job))
    if hang.culprits:
        # A rank that its dump shows to wait for them did not end first.
        waiting = {r for r, each in job.dumps.items() if isinstance(each, Trace) and each.pending}
        ended = {r: each for r, each in ended.items() if r in hang.culprits or r not in waiting}
    if ended:
        # A launcher stops the other ranks of a node, so their silence says nothing more.
        hang = _without_silent(hang)
        hang.culprits |= ended
    return replace(hang, culprits=dict(sorted(hang.culprits.items())))


def _views(job: Job) -> Iterator[Hang]:
    """What each kind of evidence shows, the surest first."""
    logged = {
        r: Trace(pending=[Call("", 0, "")]) for r, e in job.endings.items() if ended_waiting(e)
    }
    logged |= job.timeouts
    dumped = {rank: each for rank, each in job.dumps.items() if isinstance(each, Trace)}
    remark = _OTHER_RUN if _are_of_another_hang(dumped, job.timeouts) else ""
    if dumped and not remark:
        # After an abort, a dump shows the calls that timed out as finished.
        waiting = {rank: trace for rank, trace in dumped.items() if trace.pending}
        yield (hang := follow_waits(job, dumped | logged | waiting, timed_out=bool(logged)))
        in_doubt = hang.unheard or job.checked or job.endings or hang.fallback is Reason.UNCLEAR
        if not (in_doubt or any(each.unresponsive or each.trouble for each in job.reports)):
            return
    if job.checked:
        yield _without_silent(follow_waits(job, job.checked, timed_out=True))
    if job.reports:
        yield follow_reports(job)
    if logged:
        hang = replace(follow_waits(job, logged, timed_out=True), remark=remark)
        enough = job.has_every_log or len(logged) >= _LEAST_SHARE_LOGGED * len(job.ranks)
        yield hang if enough else _without_silent(hang)
    if job.endings:
        codes = (f"rank {r} with {e.exit_code}" for r, e in job.endings.items() if e.exit_code)
        yield Hang(remark=f"torchrun saw these end: {said}." if (said := listed(codes)) else "")
    if job.dumps and not (dumped or job.reports):
        yield Hang(unheard=list(job.ranks))


def _are_of_another_hang(dumped: Mapping[int, Trace], timeouts: Mapping[int, Trace]) -> bool:
    """Whether no rank that logged which collective timed out has that one pending in its dump."""
    shared = []
    for rank in dumped.keys() & timeouts.keys():
        pending = {(call.group, call.number) for call in dumped[rank].pending}
        if calls := {(e.group, e.number) for e in timeouts[rank].pending if e.group and e.number}:
            shared.append(calls & pending)
    return bool(shared) and not any(shared)


def _without_silent(hang: Hang) -> Hang:
    kept = {rank: each for rank, each in hang.culprits.items() if each.reason is not Reason.SILENT}
    return replace(hang, culprits=kept, unheard=[])

"""Says which ranks held a user's job up, from the best evidence that its files hold."""

from collections.abc import Iterator
from dataclasses import replace

from commval.evidence.job import Job, Trace
from commval.judge.hangs.endings import first_to_end
from commval.judge.hangs.model import Hang, Reason
from commval.judge.hangs.ras import follow_reports, place_processes
from commval.judge.hangs.waits import follow_waits

_LEAST_SHARE_LOGGED = 0.75
"""A log is often one node's, and a launcher kills ranks before their watchdogs speak."""


def find_hang(job: Job) -> Hang | None:
    """None if the files say nothing about waiting or ending."""
    views = list(_views(job))
    ended = dict(first_to_end(job))
    if not (views or ended):
        return None
    hang = _best(views) if views else Hang()
    if ended:
        # A launcher stops the other ranks of a node, so their silence says nothing more.
        kept = {rank: e for rank, e in hang.culprits.items() if e.reason is not Reason.SILENT}
        hang = replace(hang, culprits=kept | ended, unheard=[])
    return replace(hang, culprits=dict(sorted(hang.culprits.items())))


def _best(views: list[Hang]) -> Hang:
    """Whole dumps outrank all else. Otherwise, the first view that names ranks, or sees trouble."""
    troubled = (each for each in views if each.otherwise is not Reason.NO_HANG)
    return next((each for each in views if each.culprits), next(troubled, views[0]))


def _views(job: Job) -> Iterator[Hang]:
    processes = place_processes(job)
    logged = {rank: trace for rank, trace in job.timeouts.items() if trace.pending}
    dumped = {rank: each for rank, each in job.dumps.items() if isinstance(each, Trace)}
    if dumped:
        # After an abort, a dump shows the calls that timed out as finished.
        waiting = {rank: trace for rank, trace in dumped.items() if trace.pending}
        traces = job.timeouts | dumped | logged | waiting
        yield (hang := follow_waits(job, traces, timed_out=bool(job.timeouts)))
        if hang.otherwise is not Reason.UNCLEAR and not hang.unheard and not job.stated:
            return
    if job.stated:
        hang = follow_waits(job, job.stated, timed_out=True)
        yield _without_silent(hang)
    if job.reports:
        yield follow_reports(job, processes)
    if job.timeouts:
        hang = follow_waits(job, job.timeouts, timed_out=True)
        enough = len(logged) >= _LEAST_SHARE_LOGGED * len(job.ranks)
        yield hang if enough else _without_silent(hang)
    if job.dumps and not (dumped or job.reports):
        yield Hang(unheard=list(job.ranks))


def _without_silent(hang: Hang) -> Hang:
    kept = {rank: each for rank, each in hang.culprits.items() if each.reason is not Reason.SILENT}
    return replace(hang, culprits=kept, unheard=[])

"""Follows the waiting to the ranks that wait for nobody, or that called something else."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from commval.evidence.job import WORLD, Call, Dump, Job, Trace
from commval.judge.hangs.graph import Meeting, WaitGraph, needs_every_rank, operation
from commval.judge.hangs.model import Culprit, Hang, Reason

_MOST_BY_ABSENCE = 3
"""More missing dumps than this, which the hang does not need, were lost as the job was killed."""
_MOST_STOPPED = 0.25
"""Of the ranks. A rank that dumped before the others looks as if its GPU had stopped."""
Culprits = Iterator[tuple[int, Culprit]]


def follow_waits(job: Job, traces: Mapping[int, Trace], *, timed_out: bool) -> Hang:
    graph = WaitGraph(job, traces)
    waiting = sum(map(bool, graph.pending.values()))
    unheard = [rank for rank in graph.ranks if rank not in traces]
    if not timed_out and (not waiting or _is_moving(graph)):
        enough = len(traces) > 1 and len(unheard) <= max(1, len(graph.ranks) // 4)
        return Hang(fallback=Reason.NO_HANG if enough else Reason.UNCLEAR, unheard=unheard)
    stopped = dict(_stopped(graph))
    if not timed_out and _may_be_moving(graph, len(stopped)):
        return Hang(waiting=waiting, remark="The dumps seem to be of different moments.")
    culprits = dict(_silent(graph, job, unheard)) | dict(_late(graph)) | stopped
    culprits |= dict(_mismatched(graph))
    culprits |= dict(_deadlocked(graph, set(culprits)))
    hang = Hang(culprits, waiting=waiting, unheard=[e for e in unheard if e not in culprits])
    if complete := list(filter(graph.has_everyone, graph.meetings)):
        hang.fallback, hang.stuck_in = Reason.ALL_ARRIVED, complete[0].call
        hang.among = sorted({rank for each in complete for rank in each.inside})
    elif graph.meetings:
        hang.stuck_in = graph.meetings[0].call
    return hang


def _is_moving(graph: WaitGraph) -> bool:
    """Whether the dumps were taken while the job ran. One rank alone does not show that."""
    busy = sum(bool(each.just_finished and each.finished) for each in graph.traces.values())
    return busy > 1 or _overtaken(graph) > 1


def _may_be_moving(graph: WaitGraph, stopped: int) -> bool:
    """Dumps of only the active calls show less of it, and a full buffer can look the same."""
    traces = graph.traces.values()
    is_busy = any(e.just_finished for e in traces) and not any(e.finished for e in traces)
    return is_busy or _overtaken(graph) > 0 or stopped > max(1, _MOST_STOPPED * len(graph.ranks))


def _overtaken(graph: WaitGraph) -> int:
    """How many ranks dumped before others finished a call that they had yet to issue."""
    traces, finished = graph.traces.values(), Counter[str]()
    for trace in (each for each in traces if each.tells_completion):
        for call in filter(needs_every_rank, trace.finished):
            finished[call.group] = max(finished[call.group], call.number)
    return sum(any(last < finished[group] for group, last in e.issued.items()) for e in traces)


def _mismatched(graph: WaitGraph) -> Culprits:
    """The minority of each call.

    Of equal sides, it is the odd one in the job, or else the one whose call is the rarer.
    """
    recent = [call for e in graph.traces.values() for call in (*e.finished, *e.pending)]
    at_that_point = Counter((call.number, _form(call)) for call in recent)
    anywhere, odd = Counter(map(_form, recent)), _odd_ones(graph)

    def weight(side: dict[int, Call]) -> tuple[int, ...]:
        call = next(iter(side.values()))
        shared = at_that_point[call.number, _form(call)], anywhere[_form(call)] > len(side)
        return len(side), -len(odd.intersection(side)), *shared

    for meeting in graph.meetings:
        sides = sorted(_sides(meeting), key=weight, reverse=True)
        if len(sides) < 2:
            continue
        first, second = sides[:2]
        for side in sides if weight(first) == weight(second) else sides[1:]:
            other = next(iter((second if side is first else first).values()))
            yield from ((rank, Culprit(Reason.MISMATCH, side[rank], other)) for rank in side)


def _odd_ones(graph: WaitGraph) -> set[int]:
    """The ranks that left their pattern of calls, or that kept to it while most did not."""
    left = {rank for rank, trace in graph.traces.items() if trace.left_its_pattern}
    return left if 2 * len(left) <= len(graph.traces) else graph.traces.keys() - left


def _form(call: Call) -> tuple[str, int | None, str | None]:
    """What the ranks of a call must agree on."""
    return operation(call) if call.number else "", call.elements, call.dtype


def _sides(meeting: Meeting) -> list[dict[int, Call]]:
    calls = {rank: call for rank, call in meeting.calls.items() if call.name}
    # A log gives no type.
    compared = 3 if all(call.dtype for call in calls.values()) else 2
    sides: dict[object, dict[int, Call]] = defaultdict(dict)
    for rank, call in calls.items():
        sides[_form(call)[:compared]][rank] = call
    return list(sides.values())


def _stopped(graph: WaitGraph) -> Culprits:
    """Ranks whose GPUs did not do what their processes had queued."""
    for meeting in (each for each in graph.meetings if not each.silent):
        call, ranks = meeting.call, list[int]()
        if len(_sides(meeting)) > 1:
            continue  # Some ranks may finish a call that they do not agree on.
        if meeting.finished and needs_every_rank(call):
            ranks = [*meeting.inside, *meeting.queued]
        elif any(each.started for each in meeting.calls.values()):
            ranks = [rank for rank in meeting.inside if not _has_started(graph, rank)]
        for rank in (each for each in ranks if graph.traces[each].calls):
            yield rank, Culprit(Reason.GPU_STOPPED, graph.pending[rank][0])


def _has_started(graph: WaitGraph, rank: int) -> bool:
    return any(call.started for call in graph.pending[rank])


def _late(graph: WaitGraph) -> Culprits:
    """Ranks that are in no call, while others wait for them or have gone on without them."""
    awaited: dict[int, Call] = {}
    for meeting in sorted(graph.meetings, key=lambda each: (not each.inside, len(each.calls))):
        # A small send finishes before its receive begins.
        for rank in meeting.absent if meeting.inside or meeting.call.number else ():
            awaited.setdefault(rank, meeting.call)
    for rank, trace in graph.traces.items():
        if not graph.pending[rank] and (rank in awaited or _is_out_of_step(graph, trace)):
            last = trace.finished[-1] if trace.finished else None
            yield rank, Culprit(Reason.LATE, last, awaited.get(rank))


def _is_out_of_step(graph: WaitGraph, trace: Trace) -> bool:
    """Whether the ranks of its last collective wait at other points, so that it has not ended."""
    last = next((e for e in reversed(trace.finished) if e.number and e.group != WORLD), None)
    others = [rank for rank in graph.members(last.group) if graph.pending.get(rank)] if last else []
    return bool(others) and all(graph.traces[rank].calls != trace.calls for rank in others)


def _silent(graph: WaitGraph, job: Job, unheard: list[int]) -> Culprits:
    """Ranks without a trace. That says little unless most ranks have one."""
    if len(unheard) > len(graph.traces):
        return
    needed: dict[int, Call | None] = {}
    for meeting in (each for each in graph.meetings if each.inside and not each.awaited):
        needed |= dict.fromkeys(meeting.silent, meeting.call)
    # A rank that began to write its dump was alive.
    others = [e for e in unheard if e not in needed and job.dumps.get(e) is not Dump.DAMAGED]
    if len(others) <= _MOST_BY_ABSENCE:
        needed |= dict.fromkeys(others)
    yield from ((rank, Culprit(Reason.SILENT, instead_of=call)) for rank, call in needed.items())


def _deadlocked(graph: WaitGraph, named: set[int]) -> Culprits:
    """Of ranks that wait for each other, the odd ones in the job, or else the fewest."""
    # Without its finished calls, as in a log, a rank may be past a call that it seems to miss.
    partial = {r for r, e in graph.traces.items() if not e.finished and e.calls != len(e.pending)}
    circle = graph.deadlocked(named | partial)
    inside = {rank for meeting in circle for rank in meeting.inside}
    missed = {rank: e for e in circle for rank in e.awaited if rank in inside - named}
    strays = _odd_ones(graph).intersection(missed)
    if len(strays) in (0, len(missed)):
        # A receive that was posted early looks like a circle, beside a rank that is late.
        strays = set() if named else _fewest(circle, set(missed))
    for rank in strays:
        yield rank, Culprit(Reason.DEADLOCK, graph.pending[rank][0], missed[rank].call)


def _fewest(circle: list[Meeting], missed: set[int]) -> set[int]:
    sides = [missed.intersection(each.awaited) for each in circle]
    least = min(map(len, filter(None, sides)), default=0)
    return {rank for side in sides if len(side) == least for rank in side}

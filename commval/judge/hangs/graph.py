"""Who waits for whom: each pending call, with the ranks that are in it and those that are not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from commval.evidence.job import SEND, WORLD, Call, Job, Trace

_EVERY_RANK_FEEDS_ALL = ("allreduce", "allgather", "reducescatter", "barrier")


@dataclass(eq=False)
class Meeting:
    """One collective, or one send and its receive, that some rank has not finished."""

    calls: dict[int, Call] = field(default_factory=dict)
    """By the ranks that have issued it, where their traces still have it."""
    inside: list[int] = field(default_factory=list)
    """The ranks whose oldest pending call it is."""
    queued: list[int] = field(default_factory=list)
    """Those that have it behind an older one."""
    absent: list[int] = field(default_factory=list)
    finished: list[int] = field(default_factory=list)
    silent: list[int] = field(default_factory=list)
    """Those without a trace."""

    @property
    def call(self) -> Call:
        return self.calls[(self.inside or self.queued)[0]]

    @property
    def awaited(self) -> list[int]:
        return [*self.absent, *self.queued]


def operation(call: Call) -> str:
    """One name for each thing that NCCL does, however a dump or a log spells it."""
    return _operation(call.name)


@lru_cache(maxsize=256)
def _operation(name: str) -> str:
    name = name.replace("_", "").lower()
    for variant in ("base", "oop", "coalesced", "intotensor", "tensor"):
        name = name.removesuffix(variant)
    return "barrier" if name.endswith("barrier") else name


def needs_every_rank(call: Call) -> bool:
    """Whether no rank can finish it before all have begun, unlike a broadcast."""
    return operation(call) in _EVERY_RANK_FEEDS_ALL


class WaitGraph:
    def __init__(self, job: Job, traces: Mapping[int, Trace]) -> None:
        self.traces, self.ranks = traces, job.ranks
        self._job = job
        self._seen_in: dict[str, list[int]] = defaultdict(list)
        for rank, trace in sorted(traces.items()):
            for group in trace.issued:
                self._seen_in[group].append(rank)
        self.pending = {rank: self._pending(trace) for rank, trace in traces.items()}
        self.meetings = [*self._collectives(), *self._transfers()]

    def members(self, group: str) -> Sequence[int]:
        known = self._job.groups[group].members if group in self._job.groups else ()
        return known or (self.ranks if group == WORLD else self._seen_in[group])

    def has_everyone(self, meeting: Meeting) -> bool:
        """Whether all its ranks are known to be in it. A log gives no order, nor a group's size."""
        group = meeting.call.group
        members = self._job.groups[group].members if group in self._job.groups else ()
        size = len(members) or (self._job.size if group == WORLD else 0)
        inside = [e for e in meeting.inside if self.traces[e].calls or len(self.pending[e]) == 1]
        return len(inside) == (size if meeting.call.number else 2) > 0

    def _pending(self, trace: Trace) -> list[Call]:
        if trace.tells_completion or trace.pending or not trace.finished:
            return trace.pending
        last = trace.finished[-1]
        others = (self.traces[rank] for rank in self._seen_in[last.group])
        return [last] if any(e.issued[last.group] < last.number for e in others) else []

    def _enter(self, meeting: Meeting, rank: int, place: int, call: Call) -> None:
        if rank not in meeting.calls:
            meeting.calls[rank] = call
            is_oldest = place < max(self.traces[rank].waits_in, 1)
            (meeting.inside if is_oldest else meeting.queued).append(rank)

    def _collectives(self) -> Iterator[Meeting]:
        meetings: dict[tuple[str, int], Meeting] = defaultdict(Meeting)
        oldest: dict[tuple[int, str], int] = {}
        for rank, calls in self.pending.items():
            for place, call in enumerate(calls):
                if call.number and call.group:
                    self._enter(meetings[call.group, call.number], rank, place, call)
                    oldest.setdefault((rank, call.group), call.number)
        for (group, number), meeting in meetings.items():
            for rank in (each for each in self.members(group) if each not in meeting.calls):
                if (trace := self.traces.get(rank)) is None:
                    meeting.silent.append(rank)
                elif trace.issued.get(group, 0) < number:
                    meeting.absent.append(rank)
                # A trace keeps only the first of its pending calls, and a log even fewer.
                elif trace.calls and oldest.get((rank, group), number + 1) > number:
                    meeting.finished.append(rank)
                    own = (e for e in trace.finished if (e.group, e.number) == (group, number))
                    meeting.calls |= dict(zip([rank], own, strict=False))
            yield meeting

    def _transfers(self) -> Iterator[Meeting]:
        """Ranks number their sends and receives apart, so the oldest of each end are paired."""
        meetings: dict[tuple[str, int, int], Meeting] = defaultdict(Meeting)
        for rank, calls in self.pending.items():
            for place, call in enumerate(calls):
                members = self.members(call.group)
                if call.peer is not None and call.peer < len(members):
                    peer = members[call.peer]
                    sender, receiver = (rank, peer) if call.name == SEND else (peer, rank)
                    self._enter(meetings[call.group, sender, receiver], rank, place, call)
        for (_, *ends), meeting in meetings.items():
            for rank in (each for each in ends if each not in meeting.calls):
                (meeting.absent if rank in self.traces else meeting.silent).append(rank)
            yield meeting

    def deadlocked(self, settled: set[int]) -> list[Meeting]:
        """The meetings whose ranks wait for each other in a circle, without the `settled` ranks."""
        waits: dict[int | Meeting, list[int | Meeting]] = defaultdict(list)
        for meeting in self.meetings:
            for rank in (each for each in meeting.inside if each not in settled):
                waits[rank].append(meeting)
            waits[meeting] += meeting.awaited
        # What is left from both ends is on a circle, or between two.
        left, backwards = _unordered(waits), defaultdict(list)
        for waiter in left:
            for each in left.intersection(waits[waiter]):
                backwards[each].append(waiter)
        circles = _unordered(backwards)
        return [each for each in self.meetings if each in circles]


def _unordered(graph: Mapping[int | Meeting, list[int | Meeting]]) -> set[int | Meeting]:
    """The nodes from which a cycle can be reached."""
    order, left = TopologicalSorter(graph), set(graph)
    with suppress(CycleError):
        order.prepare()
    while ready := order.get_ready():
        left.difference_update(ready)
        order.done(*ready)
    return left

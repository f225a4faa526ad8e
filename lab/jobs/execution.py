"""Runs simulated ranks' programs against each other, until all have ended or wait for ever.

A rank's CPU queues calls up to a host sync. Its GPU starts each once those before it are done. A
collective ends when every member has started the same call, and a transfer when both sides have.
"""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

from lab.jobs.program import Axis, Call, Layout

MS = 1_000_000
NEVER = 1 << 62


@dataclass(slots=True, eq=False)
class Work:
    """One queued call. Times are nanoseconds from the start of the run."""

    rank: "Rank"
    call: Call
    created: int
    ready: int
    started: int = NEVER
    ended: int = NEVER
    awaited: int = 0
    """How many works before it, and then how many of its transfers, are not done."""
    followers: list["Work"] = field(default_factory=list)


@dataclass(eq=False)
class Rank:
    number: int
    step: list[Call]
    stops_at: int | None = None
    """The index, over all steps, of the call that its CPU never makes."""
    dies: bool = False
    """Whether its GPU stops with its CPU."""
    wrong: dict[int, Call] = field(default_factory=dict)
    """Calls that replace the program's, by index."""
    works: list[Work] = field(default_factory=list)
    stopped: int = NEVER
    clock: int = 0
    last: Work | None = None
    overlapping: list[Work] = field(default_factory=list)
    started: Counter[object] = field(default_factory=Counter)


class Execution:
    def __init__(self, layout: Layout, ranks: list[Rank], steps: int, random: Random) -> None:
        self._layout, self._steps, self._random = layout, steps, random.random
        self._ready: list[Work] = []
        self._meetings: dict[object, list[Work]] = {}
        self._groups: dict[tuple[Axis, int], range] = {}
        for rank in ranks:
            self._queue(rank)

    def run(self) -> None:
        # Times follow from what each work waited for, so the order of visits does not matter.
        while self._ready:
            work = self._ready.pop()
            work.started = work.ready = work.ready + self._delay(2, 6)
            if work.call.transfers:
                self._start_transfers(work)
            else:
                self._start_collective(work)

    def _delay(self, least_ms: float, most_ms: float) -> int:
        return int((least_ms + self._random() * (most_ms - least_ms)) * MS)

    def _queue(self, rank: Rank) -> None:
        """Runs the CPU up to its next host sync."""
        for index in range(len(rank.works), self._steps * len(rank.step)):
            place = index % len(rank.step)
            rank.clock += self._delay(0.1, 1) if place else self._delay(5, 30)
            if index == rank.stops_at:
                rank.stopped = rank.clock
                return
            call = rank.wrong.get(index, rank.step[place])
            work = Work(rank, call, rank.clock, rank.clock)
            rank.works.append(work)
            self._order(work)
            if call.synchronizes:
                return

    def _order(self, work: Work) -> None:
        rank, call = work.rank, work.call
        earlier = [rank.last] if rank.last else []
        if call.overlaps or call.joins:
            earlier += rank.overlapping[-1:]
        for each in earlier:
            if each.ended == NEVER:
                each.followers.append(work)
                work.awaited += 1
            else:
                work.ready = max(work.ready, each.ended)
        if call.overlaps:
            rank.overlapping.append(work)
        else:
            rank.last = work
        if not work.awaited:
            self._ready.append(work)

    def _meet(self, work: Work, place: object, size: int) -> list[Work] | None:
        """The works of all parties to this rank's next meeting there, once all have come."""
        work.rank.started[place] += 1
        key = (place, work.rank.started[place])
        works = self._meetings.setdefault(key, [])
        works.append(work)
        return self._meetings.pop(key) if len(works) == size else None

    def _end_time(self, works: list[Work]) -> int:
        end = max(work.started for work in works) + self._delay(0.2, 2)
        return NEVER if any(work.rank.dies and work.rank.stopped < end for work in works) else end

    def _members(self, work: Work) -> range:
        key = (work.call.axis, work.rank.number)
        if key not in self._groups:
            self._groups[key] = self._layout.members(*key)
        return self._groups[key]

    def _start_collective(self, work: Work) -> None:
        members = self._members(work)
        works = self._meet(work, (work.call.axis, members.start), len(members))
        if works and not any(each.call in each.rank.wrong.values() for each in works):
            end = self._end_time(works)
            for each in works:
                self._end(each, end)

    def _start_transfers(self, work: Work) -> None:
        work.awaited = len(work.call.transfers)
        for transfer in work.call.transfers:
            own, peer = work.rank.number, self._members(work)[transfer.peer]
            way = (own, peer) if transfer.sends else (peer, own)
            works = self._meet(work, way, 2) or []
            if self._layout.small_sends:
                if transfer.sends:
                    self._transferred(work, self._end_time([work]))
                waiting = [each for each in works if each.rank.number == way[1]]
            else:
                waiting = works
            for each in waiting:
                self._transferred(each, self._end_time(works))

    def _transferred(self, work: Work, time: int) -> None:
        work.ready = max(work.ready, time)
        work.awaited -= 1
        if not work.awaited:
            self._end(work, work.ready)

    def _end(self, work: Work, time: int) -> None:
        if time == NEVER:
            return
        work.ended = time
        for follower in work.followers:
            follower.ready = max(follower.ready, time)
            follower.awaited -= 1
            if not follower.awaited:
                self._ready.append(follower)
        if work.call.synchronizes:
            work.rank.clock = time
            self._queue(work.rank)

"""Seeded training jobs with known faulty ranks, written as flight-recorder dumps.

job = simulate(seed=1, ranks=64, faults=2)
job.write(folder)  # trace_0 and so on; job.faulty is the right answer
"""

import os
import pickle
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any, Literal, get_args

from lab.jobs.execution import MS, NEVER, Execution, Rank
from lab.jobs.program import COLLECTIVES, Call, Layout, Step
from lab.jobs.recorder import EPOCH_NS, TIMEOUT_MS, Dump, Recorder

Kind = Literal["sleep", "gil", "empty", "kill", "collective", "size", "dtype"]
"""`gil` leaves a dump without stacks, `empty` one without entries, and `kill` none."""
KINDS: tuple[Kind, ...] = get_args(Kind)
MISMATCHES = ("collective", "size", "dtype")
# Enough for waiting to reach every rank, where no call spans them all.
_STEPS_TO_HANG = 6


@dataclass(frozen=True)
class Fault:
    rank: int
    kind: Kind
    index: int
    """Of the call that it replaces or comes before, over all executed steps."""


@dataclass(frozen=True)
class Job:
    layout: Layout
    recorder: Recorder
    faults: list[Fault]
    """Those that a rank's CPU reached, even if its GPU already waits for another rank."""
    running: bool
    ranks: list[Rank]
    moments: list[int]
    """When each rank dumps."""
    period: int

    @property
    def faulty(self) -> list[int]:
        return sorted(fault.rank for fault in self.faults)

    @property
    def holding_up(self) -> list[int]:
        """Those of them that wait for nobody: every call before the fault has ended."""
        before = {fault.rank: self.ranks[fault.rank].works[: fault.index] for fault in self.faults}
        return sorted(r for r, works in before.items() if all(e.ended != NEVER for e in works))

    def is_answered_by(self, named: Collection[int]) -> bool:
        """A fault that waits behind another may be left out. No sound rank may be named."""
        return set(self.holding_up) <= set(named) <= set(self.faulty)

    def dump(self, rank: int) -> dict[str, Any] | None:
        kind = next((fault.kind for fault in self.faults if fault.rank == rank), None)
        if kind == "kill":
            return None
        dump = Dump(self.layout, self.recorder, self.ranks[rank], self.period, self.moments[rank])
        contents = dump.contents(stacks=kind != "gil")
        return {**contents, "entries": []} if kind == "empty" else contents

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for rank, moment in enumerate(self.moments):
            if dump := self.dump(rank):
                path = folder / f"trace_{rank}"
                path.write_bytes(pickle.dumps(dump, protocol=2))
                os.utime(path, ns=(EPOCH_NS + moment,) * 2)


def simulate(
    seed: int,
    ranks: int,
    faults: int = 1,
    entries: int = 256,
    *,
    kinds: Sequence[Kind] = KINDS,
    running: bool | None = None,
    layout: Layout | None = None,
    recorder: Recorder | None = None,
) -> Job:
    """Runs a job with up to `faults` faulty ranks, whose recorder keeps `entries` entries.

    A healthy job is dumped in mid-step if `running`, and else at its end. The seed chooses
    whatever is not given.
    """
    random = Random(f"{seed} {ranks} {faults}")
    layout = layout or Layout.choose(random, ranks)
    recorder = recorder or _choose_recorder(random, entries)
    running = not faults and (random.random() < 0.7 if running is None else running)
    steps = [Step(layout, stage).calls for stage in range(layout.pipeline)]
    members = [Rank(number, steps[layout.stage(number)]) for number in range(layout.ranks)]
    planned = [
        # The first step stays healthy, as the model of those before it.
        _plant(random, rank, random.choice(kinds), 2 if place and random.random() < 0.1 else 1)
        for place, rank in enumerate(random.sample(members, faults))
    ]
    Execution(layout, members, _STEPS_TO_HANG if faults else 2 + 2 * running, random).run()

    period = max(rank.works[len(rank.step) - 1].ended for rank in members)
    if faults:
        last = max(rank.clock for rank in members)
        moments = [last + TIMEOUT_MS * MS + random.randrange(1000 * MS) for _ in members]
    elif running:
        first = period + random.randrange(period)
        spread = period // random.choice([100, 10, 1])
        moments = [first + random.randrange(spread) for _ in members]
    else:
        moments = [rank.clock + random.randrange(200 * MS) for rank in members]
    reached = [fault for fault in planned if _reached(members[fault.rank], fault)]
    return Job(layout, recorder, reached, running, members, moments, period)


def _choose_recorder(random: Random, entries: int) -> Recorder:
    young = random.random() < 0.25
    return Recorder(
        entries,
        earlier_steps=random.randint(0, 3) if young else random.randint(1000, 50_000),
        timing=random.random() < 0.15,
        only_active=random.random() < 0.1,
        named_groups=random.random() < 0.6,
    )


def _plant(random: Random, rank: Rank, kind: Kind, step: int) -> Fault:
    first = step * len(rank.step)
    if kind in MISMATCHES:
        place = random.choice([n for n, call in enumerate(rank.step) if not call.transfers])
        rank.wrong[first + place] = _mistaken(random, rank.step[place], kind)
    else:
        # Half stop in the data loader.
        place = random.choice([0, random.randrange(len(rank.step))])
        rank.stops_at, rank.dies = first + place, kind == "kill"
    return Fault(rank.number, kind, first + place)


def _mistaken(random: Random, call: Call, kind: Kind) -> Call:
    if kind == "dtype":
        return replace(call, dtype="Float" if call.dtype == "BFloat16" else "BFloat16")
    if kind == "size":
        rows = call.shape[0]
        other = random.choice([rows + 1, rows * 2, rows // 2 or 3])
        return replace(call, shape=(other, *call.shape[1:]))
    (function, file, line), *outer = call.stack
    name = random.choice([name for name in COLLECTIVES if name != call.name])
    return replace(call, name=name, stack=((function, file, line + 5), *outer))


def _reached(rank: Rank, fault: Fault) -> bool:
    return len(rank.works) > fault.index if fault.kind in MISMATCHES else rank.stopped != NEVER

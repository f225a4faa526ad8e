"""Copies between every directed pair of GPUs, under load, and then chosen pairs alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray

from commval.api.model import Direction, Engine
from commval.evidence.model import PairSample
from commval.judge import PairSchedule
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES
from commval.judge.stats.alone import AGREEING
from commval_workloads.backends import base
from commval_workloads.backends.layout import VECTOR_BYTES, round_up
from commval_workloads.backends.patterns import Bits
from commval_workloads.harness.context import Context
from commval_workloads.harness.results import gbps

_TIMED_COPIES = 3

Pair = tuple[int, int]  # source and destination
Matrix = NDArray[np.float64]  # GB/s by pair, with NaN on the diagonal


class _Copier:
    """Each copy of a batch has a slot of its own, so each is checked and none covers for another.

    The first is untimed. It hides the launch of the rest. Under load all start from a device
    barrier: hosts leave their own barrier milliseconds apart, which is longer than a copy takes.
    """

    def __init__(self, context: Context) -> None:
        case = context.case
        self._context = context
        self._writes = case.direction is Direction.WRITE
        self._engine: base.Engine = "kernel" if case.engine is Engine.KERNEL else "copy-engine"
        self._batches = -(-case.iterations // _TIMED_COPIES)
        self._measurements = 0
        slots = 1 + min(case.iterations, _TIMED_COPIES)
        size = context.fit(case.size_bytes, lambda size: 2 * slots * size)
        self.size = round_up(size, VECTOR_BYTES)
        context.set_up("map peer memory")
        memory = context.own(context.backend.peer_memory(context.world, context.handle))
        self._shared = [row.view(slots, -1) for row in memory.allocate(slots * self.size).rows]
        self._start = context.own(context.backend.device_barrier(context.world, context.handle))
        self._private = context.empty(slots, self.size, dtype=torch.uint8)

    def issuer(self, pair: Pair) -> int:
        return pair[0] if self._writes else pair[1]

    def loaded(self, shift: int) -> float | None:
        """Every rank sends to the one `shift` further on."""
        rank, ranks = self._context.rank, self._context.ranks
        name = f"copy {shift} ranks along"
        return self._measure(name, (rank + shift) % ranks, (rank - shift) % ranks, loaded=True)

    def alone(self, pair: Pair) -> float | None:
        (source, destination), rank = pair, self._context.rank
        return self._measure(
            f"copy from rank {source} to rank {destination}",
            destination if rank == source else None,
            source if rank == destination else None,
            loaded=False,
        )

    def _measure(
        self, name: str, send_to: int | None, receive_from: int | None, *, loaded: bool
    ) -> float | None:
        """The median time of this rank's copies in microseconds, if it issued any."""
        context, times = self._context, []
        exposed = self._shared[context.rank]
        outgoing, incoming = (self._private, exposed) if self._writes else (exposed, self._private)
        for _ in range(self._batches):
            self._measurements += 1
            if send_to is not None:
                context.load(outgoing, self._pattern(context.rank), pieces=len(outgoing))
            if receive_from is not None:
                context.poison(incoming)
            context.barrier()
            stopwatch = context.backend.stopwatch(one_sided=True)
            with self._together(name) if loaded else self._apart(name):
                if self._writes and send_to is not None:
                    self._copy(self._shared[send_to], outgoing, stopwatch)
                if not self._writes and receive_from is not None:
                    self._copy(incoming, self._shared[receive_from], stopwatch)
            times += stopwatch.laps_us()[1:]
            context.barrier()
            if receive_from is not None:
                stage = "write" if self._writes else "read"
                context.expect(incoming, self._pattern(receive_from), stage, receive_from)
        return median(times) if times else None

    @contextmanager
    def _together(self, name: str) -> Iterator[None]:
        self._context.collective(name)
        self._start.arrive()
        yield
        # From here on, a rank that is stuck is stuck in its own copy.
        self._start.wait_until_passed()
        self._context.one_sided(name)

    @contextmanager
    def _apart(self, name: str) -> Iterator[None]:
        self._context.one_sided(name)
        yield

    def _pattern(self, source: int) -> Bits:
        return Bits(self._context.seed(self._measurements, source))

    def _copy(
        self, targets: torch.Tensor, sources: torch.Tensor, stopwatch: base.Stopwatch
    ) -> None:
        backend = self._context.backend
        slots = list(zip(targets, sources, strict=True))
        in_turn = cycle(slots)

        def copy_again(nbytes: int) -> None:
            target, source = next(in_turn)  # the same slot would come from the cache
            backend.copy(target[:nbytes], source[:nbytes], self._engine)

        for target, source in slots:
            stopwatch.start()
            backend.copy(target, source, self._engine)
            self._context.data_path.repeat(copy_again, self.size)
            stopwatch.stop()


def run(context: Context) -> None:
    copier, account = _Copier(context), context.account
    context.used_peer_memory()
    account.size_bytes = copier.size
    account.times_us = [copier.loaded(shift) or 0.0 for shift in range(1, context.ranks)]

    context.set_up("choose pairs to measure alone")
    times, schedule = context.world.gather(account.times_us), None
    if times is not None:
        coarse = context.backend.device.type == "cpu" or copier.size < BANDWIDTH_BOUND_BYTES
        schedule = PairSchedule(_matrix(copier, times), context.nodes, coarse=coarse)
    pairs = context.world.broadcast(schedule.survey() if schedule else [])
    survey = _measure_pairs(context, copier, pairs, under_load_too=False)
    pairs = context.world.broadcast(schedule.rechecks(survey) if schedule else [])
    rechecks = _measure_pairs(context, copier, pairs, under_load_too=True)
    if schedule:
        account.matrix = schedule.matrix(survey, rechecks)


def _matrix(copier: _Copier, times_by_issuer: list[list[float]]) -> Matrix:
    ranks = len(times_by_issuer)
    matrix = np.full((ranks, ranks), np.nan)
    for source in range(ranks):
        for shift in range(1, ranks):
            pair = source, (source + shift) % ranks
            matrix[pair] = gbps(copier.size, times_by_issuer[copier.issuer(pair)][shift - 1])
    return matrix


def _measure_pairs(
    context: Context, copier: _Copier, pairs: list[Pair], *, under_load_too: bool
) -> list[PairSample]:
    """On rank 0: a sample for each pair. Under load too, each is measured several times."""
    issued = {
        pair: PairSample(source=pair[0], destination=pair[1])
        for pair in pairs
        if copier.issuer(pair) == context.rank
    }
    shifts = {pair: (pair[1] - pair[0]) % context.ranks for pair in pairs if under_load_too}
    # Whole passes, not repeats in a row, so that one passing disturbance cannot spoil them all.
    for _ in range(AGREEING if under_load_too else 1):
        loaded = {shift: copier.loaded(shift) for shift in sorted(set(shifts.values()))}
        for pair, shift in shifts.items():
            if pair in issued and (time := loaded[shift]):
                issued[pair].loaded_gbps.append(gbps(copier.size, time))
        for pair in pairs:
            if time := copier.alone(pair):
                issued[pair].alone_gbps.append(gbps(copier.size, time))
    context.set_up("gather the pairs")
    return [sample for each in context.world.gather(issued) or [] for sample in each.values()]

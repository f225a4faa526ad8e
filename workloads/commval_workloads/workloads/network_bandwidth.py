"""Transfers between GPUs of one rail, in a fixed number of rounds, however many nodes there are.

All nodes take part at once, but one rail and one direction at a time. A figure then rests on one
NIC sending and one receiving, even where GPUs share a NIC.
"""

import time
from statistics import median

import torch

from commval.evidence.network import RailSurvey
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES
from commval.judge.stats.endpoints import Pair
from commval.judge.stats.rails import (
    RECHECK_ROUNDS,
    best_speeds,
    rails_of,
    recheck_round,
    survey_rounds,
)
from commval_workloads.backends.base import PathProof
from commval_workloads.backends.layout import VECTOR_BYTES, round_up
from commval_workloads.backends.patterns import Bits
from commval_workloads.harness.context import Context
from commval_workloads.harness.results import gbps

_TIMED_TRANSFERS = 3

Transfer = tuple[int, int, float]  # source, destination and GB/s


class _Sender:
    """Each transfer of a batch has a slot of its own, so each is checked.

    The first is untimed, and brings the two ends into step.
    """

    def __init__(self, context: Context) -> None:
        case = context.case
        self._context = context
        context.set_up("open the NICs", slow=True)
        self.wire = context.own(context.backend.wire(context.connect_world))
        self._batches = -(-case.iterations // _TIMED_TRANSFERS)
        self._measurements = 0
        slots = 1 + min(case.iterations, _TIMED_TRANSFERS)
        size = context.fit(case.size_bytes, lambda size: slots * size)
        self.size = round_up(size, VECTOR_BYTES)
        self._slots = context.empty(slots, self.size, dtype=torch.uint8)
        self.on_cpu = context.backend.device.type == "cpu"
        self.sent: list[Transfer] = []
        self.times_us: list[float] = []

    def measure(self, name: str, pairs: list[Pair]) -> None:
        context = self._context
        mine = next((pair for pair in pairs if context.rank in pair), None)
        # A peer that cannot be reached at all may lack a route, which is no fault of its NIC.
        context.set_up(f"connect {name}", slow=True)
        if mine:
            self.wire.connect(sum(mine) - context.rank)
        context.world.barrier()
        for pair in (mine, mine and (mine[1], mine[0])):
            times = [each for _ in range(self._batches) for each in self._batch(name, pair)]
            if pair and times:
                # The scheduler only ever adds to a time.
                self.times_us.append(min(times) if self.on_cpu else median(times))
                self.sent.append((*pair, gbps(self.size, self.times_us[-1])))

    def _batch(self, name: str, pair: Pair | None) -> list[float]:
        """The times of what this rank sent."""
        context, times = self._context, []
        source, destination = pair or (-1, -1)
        self._measurements += 1
        pattern = Bits(context.seed(self._measurements, source))
        context.step(f"prepare {name}")
        if context.rank == source:
            context.load(self._slots, pattern, pieces=len(self._slots))
        elif context.rank == destination:
            context.poison(self._slots)
        context.barrier()
        context.collective(f"send along {name}")
        if context.rank == source:
            times = [self._timed_send(slot, destination) for slot in self._slots][1:]
        elif context.rank == destination:
            for slot in self._slots:
                self.wire.receive(slot, source)
            context.expect(self._slots, pattern, "receive", source)
        context.barrier()
        return times

    def _timed_send(self, data: torch.Tensor, destination: int) -> float:
        began = time.perf_counter()
        self.wire.send(data, destination)
        self._context.data_path.stretch(time.perf_counter() - began)
        return (time.perf_counter() - began) * 1e6


def run(context: Context) -> None:
    sender, rails, world = _Sender(context), rails_of(context.nodes), context.world
    # Whole passes over the rails, so that one passing disturbance cannot spoil all of a rail's.
    for by_rail in zip(*map(survey_rounds, rails), strict=True):
        _measure_round(sender, by_rail)
    coarse = sender.on_cpu or sender.size < BANDWIDTH_BOUND_BYTES
    for number in range(RECHECK_ROUNDS):
        context.set_up("choose NICs to measure again")
        chosen = []
        if (sent := world.gather(sender.sent)) is not None:
            for rail in rails:
                speeds = best_speeds(each for rank in rail for each in sent[rank])
                chosen.append(recheck_round(rail, speeds, number, coarse=coarse))
        _measure_round(sender, tuple(world.broadcast(chosen)))

    context.set_up("read the ports")
    account, path = context.account, sender.wire.path()
    account.size_bytes, account.times_us = sender.size, [median(sender.times_us)]
    account.path = PathProof(path.transports, excerpt=path.excerpt)
    ports = sender.wire.ports() if context.rank in rails[0] else []
    if (told := world.gather((path.nics, path.staged, ports, sender.sent))) is not None:
        nics, staged, all_ports, sent_by = zip(*told, strict=True)
        account.rails = RailSurvey(
            nics=[list(names) for names in nics],
            staged=[rank for rank, is_staged in enumerate(staged) if is_staged],
            ports={context.nodes[rank]: all_ports[rank] for rank in rails[0]},
            transfers=[each for of_rank in sent_by for each in of_rank],
        )


def _measure_round(sender: _Sender, by_rail: tuple[list[Pair], ...]) -> None:
    for number, pairs in enumerate(by_rail):
        if pairs:
            sender.measure(f"rail {number}", pairs)

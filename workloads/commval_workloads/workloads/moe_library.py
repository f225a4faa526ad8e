"""moe-alltoall through a library, which may lay out the tokens that it receives in any order.

Each token's weight is its number in the group, so a received row says what it should hold.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch

from commval_workloads.backends.compare import compare
from commval_workloads.backends.patterns import CONTRIBUTORS, Total
from commval_workloads.harness.context import Context
from commval_workloads.harness.routing import Routing
from commval_workloads.libraries.base import EXPERTS_PER_RANK, Exchange, Peers
from commval_workloads.libraries.flashinfer_moe import flashinfer_exchange
from commval_workloads.libraries.loading import load, note_handles, peers_of

T = TypeVar("T")

# Of the whole group's tokens: the library's two buffers, a result, and three for the checks.
_WORKING_COPIES = 6


def run(context: Context) -> None:
    case = context.case
    tokens, hidden = case.number("tokens"), case.number("hidden")
    size = tokens * hidden * context.dtype.itemsize
    footprint = _WORKING_COPIES * (case.group_size or context.ranks) * size
    context.require_free(footprint)
    exchange = load(context, flashinfer_exchange, str(case.algorithm), tokens, hidden)
    note_handles(context, exchange)
    layer = _Layer(context, exchange, peers_of(context))
    for number in range(case.warmups + case.iterations):
        layer.run(number)
    laps = layer.stopwatch.laps_us()[2 * case.warmups :]
    context.account.size_bytes = size if case.size_bytes else 0
    context.account.times_us = [sum(legs) / 2 for legs in zip(laps[::2], laps[1::2], strict=True)]


class _Layer:
    def __init__(self, context: Context, exchange: Exchange, peers: Peers) -> None:
        case, device = context.case, context.backend.device
        self._context, self._exchange = context, exchange
        self._rank, self._members = peers.mpi.rank, peers.mpi.members
        count, size = case.number("tokens"), peers.mpi.size
        routing = Routing.draw(str(case.params["routing"]), size, count, context.seed("routing"))
        everyone = torch.from_numpy(np.stack(routing.destinations)).to(device)
        self._arriving, self._destinations = everyone == self._rank, everyone[self._rank]
        self._experts = EXPERTS_PER_RANK * self._destinations[:, None]
        numbers = self._rank * count + torch.arange(count, device=device)
        self._weights = numbers[:, None].float()
        self._tokens, self._reference = context.empty(2, count, case.number("hidden"))
        context.set_up("map the barrier")
        self._barrier = context.own(context.backend.device_barrier(context.world, context.handle))
        self.stopwatch = context.backend.stopwatch()

    def run(self, number: int) -> None:
        context, exchange = self._context, self._exchange
        context.load(self._tokens, self._pattern(number, self._rank), pieces=len(self._tokens))
        rows, experts, weights = self._transfer(
            "dispatch", lambda: exchange.dispatch(self._tokens, self._experts, self._weights)
        )
        places = (experts.view(-1) == EXPERTS_PER_RANK * self._rank).nonzero().view(-1)
        self._check_arrivals(number, rows, places, weights.view(-1)[places])

        outputs = rows[places] + _expert_key(self._rank)
        context.data_path.send(outputs, pieces=len(outputs))
        rows[places] = outputs
        returned = self._transfer("combine", lambda: exchange.combine(rows))
        context.backend.fill(self._reference, self._pattern(number, self._rank))
        for expert in range(len(self._members)):
            sent = self._destinations == expert
            expected = self._reference[sent] + _expert_key(expert)
            self._compare(returned[sent], expected, "combine", expert)

    def _pattern(self, number: int, source: int) -> Total:
        """Whole numbers, as a combine is a sum."""
        return Total(self._context.seed(number, self._members[source]), CONTRIBUTORS)

    def _transfer(self, name: str, move: Callable[[], T]) -> T:
        self._context.collective(name)
        self.stopwatch.start(self._barrier.arrive)
        self._context.data_path.delay(self._tokens)
        result = move()
        self.stopwatch.stop()
        self._context.backend.synchronize()
        return result

    def _check_arrivals(
        self, number: int, rows: torch.Tensor, places: torch.Tensor, weights: torch.Tensor
    ) -> None:
        """Wrong rows are put right, so that the combine starts clean."""
        weights, order = weights.sort()
        sources, tokens = self._arriving.nonzero().T
        due = (sources * len(self._tokens) + tokens).float()
        if len(weights) != len(due):
            self._context.expect_count(len(weights), len(due), "token count")
            return
        if not self._compare(weights, due, "token numbers"):
            return
        for source in range(len(self._members)):
            self._context.backend.fill(self._reference, self._pattern(number, source))
            expected = self._reference[self._arriving[source]]
            there = places[order[sources == source]]
            if not self._compare(rows[there], expected, "dispatch", source):
                rows[there] = expected

    def _compare(
        self, actual: torch.Tensor, expected: torch.Tensor, stage: str, peer: int | None = None
    ) -> bool:
        if not len(actual):
            return True
        difference = compare(actual.view(torch.int32), expected.view(torch.int32))
        return self._context.record(
            difference, stage, peer if peer is None else self._members[peer]
        )


def _expert_key(expert: int) -> int:
    """It marks the expert's tokens. With it they stay under 256, and so exact in bfloat16."""
    return 1 + expert

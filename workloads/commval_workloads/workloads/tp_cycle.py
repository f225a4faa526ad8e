"""One transformer layer's traffic under tensor and data parallelism, checked at every stage.

The hidden states of a tile of ranks form one matrix with a row for each token, and every stage
must leave a known stretch of its rows on each rank. Attention changes the matrix and the dense
layer changes it back, so neither can pass with what the other left behind.
"""

from dataclasses import replace
from itertools import accumulate, pairwise, product

import torch

from commval_workloads.backends.base import CollectiveCall
from commval_workloads.backends.patterns import Term, Total
from commval_workloads.harness.collectives import Collectives
from commval_workloads.harness.context import Context
from commval_workloads.harness.groups import group_of, subdivide
from commval_workloads.harness.trace import trace_collectives

# Hidden states are multiples of this up to 32, so any TP size that divides it splits them exactly.
_HIDDEN_TERMS = 4
_LAYERS = ("attention", "dense")


def token_shares(tokens: list[int], attention: int) -> list[range]:
    """Each rank's rows: a group's tokens are dealt evenly, the first ranks taking one extra."""
    counts = [
        total // attention + (position < total % attention)
        for total in tokens
        for position in range(attention)
    ]
    return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def _span(shares: list[range]) -> range:
    return range(shares[0].start, shares[-1].stop)


class _Layer:
    """A rank's side of the layer. A wrong stage is put right, so the next starts clean."""

    def __init__(self, context: Context, tile: range) -> None:
        case = context.case
        self._context = context
        self._tile = tile
        self._width = case.number("hidden")
        self._shares = token_shares(case.numbers("tokens"), case.number("attention"))
        self._own = self._shares[context.rank - tile.start]
        self._state = "dense"  # the layer whose output the hidden states now are

    def run_scattered(self, attention: Collectives, dense: Collectives) -> None:
        hidden, residual = self._states(self._own), None
        for name, group in zip(_LAYERS, (attention, dense), strict=True):
            gathered = self._allgather(hidden, group, f"{name} allgather")
            if residual is None:
                residual = self._split(gathered, group)[group.rank]
            partial = self._partial(gathered, group, name)
            hidden = self._reducescatter(partial, group, f"{name} reducescatter")
        assert residual is not None
        self._check(residual, self._own, "residual")

    def run_replicated(self, group: Collectives) -> None:
        rows = _span(self._shares_of(group))
        hidden = residual = self._states(rows)
        for name in _LAYERS:
            # An empty group still takes part, with one row of padding.
            padded = self._pad([self._partial(hidden, group, name)], max(1, len(rows)))
            self._send(padded, f"{name} allreduce")
            group.allreduce(padded.view(-1))
            hidden = self._check(padded[0, : len(rows)], rows, f"{name} allreduce")
        self._check(residual, rows, "residual")

    def _allgather(self, hidden: torch.Tensor, group: Collectives, stage: str) -> torch.Tensor:
        shares = self._shares_of(group)
        source = self._pad([hidden], self._longest(group))
        output = self._context.empty(group.size, *source.shape[1:])
        self._context.poison(output)
        self._send(source, stage)
        group.allgather(output.view(-1), source.view(-1))
        parts = [part[: len(share)] for part, share in zip(output, shares, strict=True)]
        return self._check(torch.cat(parts), _span(shares), stage)

    def _reducescatter(self, partial: torch.Tensor, group: Collectives, stage: str) -> torch.Tensor:
        source = self._pad(self._split(partial, group), self._longest(group))
        output = self._context.empty(*source.shape[1:])
        self._context.poison(output)
        self._send(source, stage)
        group.reducescatter(output.view(-1), source.view(-1))
        return self._check(output[: len(self._own)], self._own, stage)

    def _partial(self, hidden: torch.Tensor, group: Collectives, name: str) -> torch.Tensor:
        """This rank's part of the layer's output. The parts differ, and add up exactly."""
        rows = _span(self._shares_of(group))
        output = hidden - self._states(rows)
        self._state = name
        output += self._states(rows)
        seed = self._context.seed(self._tile.start, name, "parts")
        term, total = torch.empty_like(hidden), torch.empty_like(hidden)
        self._context.backend.fill(term, Term(seed, group.rank, group.size))
        self._context.backend.fill(total, Total(seed, group.size))
        return (output - total) / group.size + term

    def _send(self, parts: torch.Tensor, stage: str) -> None:
        self._context.data_path.send(parts, pieces=len(parts))
        self._context.collective(stage)
        self._context.data_path.delay(parts)

    def _shares_of(self, group: Collectives) -> list[range]:
        return [self._shares[member - self._tile.start] for member in group.members]

    def _longest(self, group: Collectives) -> int:
        return max(1, *map(len, self._shares_of(group)))

    def _split(self, rows: torch.Tensor, group: Collectives) -> list[torch.Tensor]:
        return list(torch.split(rows, [len(share) for share in self._shares_of(group)]))

    def _pad(self, parts: list[torch.Tensor], rows: int) -> torch.Tensor:
        padded = self._context.empty(len(parts), rows, self._width).zero_()
        for slot, part in zip(padded, parts, strict=True):
            slot[: len(part)] = part
        return padded

    def _pattern(self, rows: range) -> Total:
        seed = self._context.seed(self._tile.start, self._state)
        return Total(seed, _HIDDEN_TERMS, rows.start * self._width)

    def _states(self, rows: range) -> torch.Tensor:
        states = self._context.empty(len(rows), self._width)
        self._context.backend.fill(states, self._pattern(rows))
        return states

    def _check(self, states: torch.Tensor, rows: range, stage: str) -> torch.Tensor:
        is_right = self._context.expect(states, self._pattern(rows), stage)
        return states if is_right else self._states(rows)


def run(context: Context) -> None:
    sizes = context.case.number("attention"), context.case.number("dense")
    replicated = sizes[0] == sizes[1]
    for tiling in context.tilings():
        attention, dense = (context.connect(subdivide(tiling, size)) for size in sizes)
        tile = group_of(context.rank, tiling)
        if tile is None or attention is None or dense is None:
            collectives = ["allreduce"] if replicated else ["allgather", "reducescatter"]
            for layer, collective in product(_LAYERS, collectives):
                context.collective(f"{layer} {collective}")
        elif replicated:
            _Layer(context, tile).run_replicated(attention)
        else:
            _Layer(context, tile).run_scattered(attention, dense)
    _prove_path(context)
    trace_collectives(context)


def _prove_path(context: Context) -> None:
    """The library states its transports for the whole run, and its clique for the world."""
    collectives, token = context.connect_world(), context.empty(1).zero_()
    call = CollectiveCall(
        "allreduce", token.nbytes, token.dtype, lambda: collectives.allreduce(token)
    )
    context.collective("prove the path")
    (proof,) = context.backend.prove_paths([call])
    context.account.path = replace(proof, algorithm=None)

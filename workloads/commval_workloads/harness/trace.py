"""Follows up wrong data that several ranks had a hand in, such as a sum.

Every rank sends straight to every other, by the means that failed, so that a mismatch has one
sender and one receiver. A fault that does not recur stays without a peer.
"""

import torch

from commval.api.model import Collective
from commval_workloads.backends.patterns import Bits
from commval_workloads.harness.context import Context

_BYTES_PER_PAIR = 64 << 10
_STAGE = "trace"


def trace_collectives(context: Context) -> None:
    if not _is_needed(context):
        return
    collectives = context.connect_world(Collective.ALLTOALL)
    outgoing, incoming = _outgoing(context), _pair_buffers(context)
    context.poison(incoming)
    context.collective(_STAGE)
    collectives.alltoall(incoming.view(-1), outgoing.view(-1))
    _check(context, incoming)


def trace_peer_memory(context: Context) -> None:
    if not _is_needed(context):
        return
    memory = context.own(context.backend.peer_memory(context.world, context.handle))
    rows = memory.allocate(context.ranks * _BYTES_PER_PAIR).rows
    inboxes = [row.view(context.ranks, -1) for row in rows]
    outgoing = _outgoing(context)
    context.poison(inboxes[context.rank])
    context.barrier()
    context.one_sided(_STAGE)
    for inbox, data in zip(inboxes, outgoing, strict=True):
        context.backend.copy(inbox[context.rank], data, "kernel")
    context.barrier()
    _check(context, inboxes[context.rank])


def _is_needed(context: Context) -> bool:
    context.set_up("compare notes")
    unexplained = any(peer is None for peer, _ in context.account.mismatches)
    return any(context.world.allgather(unexplained))


def _pair_buffers(context: Context) -> torch.Tensor:
    return context.empty(context.ranks, _BYTES_PER_PAIR, dtype=torch.uint8)


def _outgoing(context: Context) -> torch.Tensor:
    outgoing = _pair_buffers(context)
    context.load(outgoing, Bits(context.seed(_STAGE, context.rank)), pieces=context.ranks)
    return outgoing


def _check(context: Context, incoming: torch.Tensor) -> None:
    start = context.rank * _BYTES_PER_PAIR // 4
    for peer, data in enumerate(incoming):
        context.expect(data, Bits(context.seed(_STAGE, peer), start), _STAGE, peer)

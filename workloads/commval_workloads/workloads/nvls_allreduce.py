"""In-place allreduce in the switch: by our own kernel on pooled buffers, or by NCCL."""

import torch

from commval_workloads.backends.base import MulticastPool
from commval_workloads.backends.layout import VECTOR_BYTES, pool_offsets, round_up
from commval_workloads.backends.patterns import Term, Total
from commval_workloads.harness.context import Context
from commval_workloads.harness.readiness import until_ready
from commval_workloads.harness.timing import Batch, time_batches
from commval_workloads.harness.trace import trace_peer_memory
from commval_workloads.workloads import allreduce


def run(context: Context) -> None:
    if context.case.own_kernel:
        _run_kernel(context)
        return
    # With no multicast NCCL would only refuse the forced algorithm, and not say why.
    context.set_up("probe multicast")
    context.backend.require_multicast(context.world)
    allreduce.run(context)


def _run_kernel(context: Context) -> None:
    rank, ranks = context.rank, context.ranks
    size = round_up(context.fit(context.case.size_bytes, lambda size: size), VECTOR_BYTES)
    sizes = [VECTOR_BYTES, size]
    offsets, pool_bytes = pool_offsets(sizes)

    def bind() -> MulticastPool:
        context.set_up("bind multicast memory", slow=True)
        return context.backend.multicast_pool(context.world, context.handle, pool_bytes)

    pool = context.own(until_ready(context.world, context.fabric_wait_s, bind))
    token, buffer = (
        pool.local[offset : offset + nbytes].view(context.dtype)
        for offset, nbytes in zip(offsets, sizes, strict=True)
    )
    token.zero_()

    def load(seed: int) -> torch.Tensor:
        context.load(buffer, Term(seed, rank, ranks))
        return buffer

    batch = Batch(
        calls=1,
        load=load,
        align=lambda: pool.allreduce(token),
        work=lambda: pool.allreduce(buffer),
        verify=lambda seed: context.expect(buffer, Total(seed, ranks), "allreduce"),
    )
    context.used_peer_memory()
    context.account.size_bytes = size
    context.account.times_us = time_batches(context, "allreduce", batch)
    trace_peer_memory(context)

"""Checked copies between each GPU and host memory.

A node's GPUs take turns, because they may share a PCIe switch or a CPU's memory by design. Each
rank runs on the CPUs nearest to its GPU, so that is where its memory is.
"""

from statistics import median

import torch

from commval.api.model import Direction
from commval.evidence.model import GpuFigure
from commval_workloads.backends.base import Stopwatch
from commval_workloads.backends.layout import VECTOR_BYTES, round_up
from commval_workloads.backends.patterns import Bits
from commval_workloads.harness.context import Context
from commval_workloads.harness.results import gbps


def run(context: Context) -> None:
    case, backend = context.case, context.backend
    size = round_up(context.fit(case.size_bytes, lambda size: size), VECTOR_BYTES)
    context.step("pin host memory")
    host = context.own(backend.host_buffer(size)).bytes
    device = context.empty(size, dtype=torch.uint8)
    target, source = (host, device) if case.direction is Direction.WRITE else (device, host)
    node = context.nodes[context.rank]
    own_turn = context.nodes[: context.rank].count(node)
    stopwatch, conditions = backend.stopwatch(one_sided=True), None
    # Whole passes, not repeats in a row, so that one passing disturbance cannot spoil most.
    for number in range(case.warmups + case.iterations):
        for turn in range(context.nodes.count(node)):
            context.barrier()
            context.one_sided(f"copy on GPU {turn} of each node")
            if turn == own_turn:
                _copy(context, target, source, Bits(context.seed(context.rank, number)), stopwatch)
                conditions = context.monitor.conditions()  # before the link slows down to idle
    context.account.size_bytes = size
    time_us = median(stopwatch.laps_us()[case.warmups :])
    context.account.gpu = GpuFigure(
        rank=context.rank, gbps=gbps(size, time_us), conditions=conditions
    )


def _copy(
    context: Context, target: torch.Tensor, source: torch.Tensor, data: Bits, stopwatch: Stopwatch
) -> None:
    backend = context.backend

    def copy(nbytes: int) -> None:
        backend.copy(target[:nbytes], source[:nbytes], "copy-engine")

    # No poison: the last pass's data is as wrong, and the CPU's caches stay out of the copy.
    backend.fill(source, data)
    backend.synchronize()  # A drill spoils host memory from the CPU.
    context.data_path.send(source)
    stopwatch.start()
    copy(len(source))
    context.data_path.repeat(copy, len(source))
    stopwatch.stop()
    context.expect(target, data, "copy", peer=context.rank)

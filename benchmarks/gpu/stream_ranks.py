"""Many ranks on one GPU, as streams of one process.

Processes on one GPU take turns, so their kernels never race. Streams run side by side, which makes
them the way to test and time the kernels without a rack. While one rank spins, nothing may make the
host wait for the device: allocate, load and capture first, then launch rank by rank.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from commval_workloads.backends.base import Route
from commval_workloads.backends.cuda import compiler
from commval_workloads.backends.cuda.data import DataKernels
from commval_workloads.backends.cuda.driver import call
from commval_workloads.backends.cuda.launch import Modules
from commval_workloads.backends.cuda.team import CONTROL_BYTES, Seat, Team, resident_blocks
from commval_workloads.backends.cuda.window import Window

T = TypeVar("T")

MAX_STREAMS = 72
_NON_BLOCKING = 1


def start_cuda() -> int:
    """Starts CUDA in this process, and returns the number of GPUs. Call it before any CUDA call."""
    # With the default of 8 hardware queues, ranks would wait behind each other. Child processes
    # keep the default: many with 32 queues each would use up the channels of a shared GPU.
    with patch.dict(os.environ, CUDA_DEVICE_MAX_CONNECTIONS="32"):
        call("cuInit", 0)
        torch.zeros(1, device="cuda:0")
    return int(call("cuDeviceGetCount"))


class StreamRanks:
    def __init__(self) -> None:
        start_cuda()
        self.device = torch.device("cuda", 0)
        self.modules = Modules(self.device)
        self.data = DataKernels(self.modules.get(compiler.DATA))
        self.streams = [
            torch.cuda.ExternalStream(int(call("cuStreamCreate", _NON_BLOCKING)))  # type: ignore[no-untyped-call]
            for _ in range(MAX_STREAMS)
        ]

    def teams(
        self, program: compiler.Program, ranks: int, nbytes: int, timeout_s: float = 5
    ) -> list[Team]:
        """One team, as each of its ranks sees it."""
        size = CONTROL_BYTES + nbytes
        rows = torch.zeros(ranks, size, dtype=torch.uint8, device=self.device)
        blocks = resident_blocks(self.device) // ranks
        return [
            Team(
                Window(row, rows.data_ptr(), size, close=lambda: None),
                self.modules.get(program),
                Seat(rank, range(ranks), blocks, timeout_s),
            )
            for rank, row in enumerate(rows)
        ]

    def on_streams(self, per_rank: Sequence[T]) -> Iterator[T]:
        """Yields each item with its rank's stream current."""
        before = torch.cuda.current_stream()
        try:
            for stream, item in zip(self.streams, per_rank, strict=False):
                torch.cuda.set_stream(stream)
                yield item
        finally:
            torch.cuda.set_stream(before)

    def time_us(self, launches: Sequence[Callable[[], object]], repeats: int = 15) -> float:
        """The median time from when all ranks may start until the last has ended."""
        laps = []
        for _ in range(repeats):
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
            self.data.delay(2000)
            start.record()
            for launch in self.on_streams(launches):
                torch.cuda.current_stream().wait_event(start)
                launch()
            for stream in self.streams[: len(launches)]:
                torch.cuda.current_stream().wait_stream(stream)
            stop.record()
            stop.synchronize()
            laps.append(1000 * start.elapsed_time(stop))
        return float(np.median(laps))


@dataclass(frozen=True)
class Routing:
    """Where all ranks' tokens go, worked out without the product's planner."""

    destinations: list[NDArray[np.int64]]

    @classmethod
    def uniform(cls, tokens_by_rank: Sequence[int]) -> "Routing":
        generator = np.random.default_rng(1)
        return cls([generator.integers(len(tokens_by_rank), size=n) for n in tokens_by_rank])

    @property
    def capacity(self) -> int:
        return int(np.bincount(np.concatenate(self.destinations)).max())

    def arrivals(self, rank: int) -> NDArray[np.intp]:
        """The tokens in this rank's inbox, in order, numbered through all ranks' tokens."""
        return np.flatnonzero(np.concatenate(self.destinations) == rank)

    def route(self, rank: int, device: torch.device) -> Route:
        ranks = len(self.destinations)
        counts = np.array([np.bincount(each, minlength=ranks) for each in self.destinations])
        tables = (
            counts[rank].cumsum(),
            np.argsort(self.destinations[rank], kind="stable"),
            counts[:rank].sum(axis=0),
        )
        return Route(*(torch.tensor(each, dtype=torch.int32, device=device) for each in tables))

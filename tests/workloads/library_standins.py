"""Stand-ins over MPI, to test the checks around a library. They prove nothing about one."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from commval_workloads.libraries import loading
from commval_workloads.libraries.base import EXPERTS_PER_RANK
from commval_workloads.workloads import custom_allreduce, moe_library

FAULTS = ["wrong-row", "lost-row", "rows-change-places", "wrong-return"]


class _StandIn:
    def __init__(self, fault):
        self._fault = fault

    def open(self, peers):
        self._group = peers.mpi


class _Allreduce(_StandIn):
    def allreduce(self, output, source):
        output.copy_(sum(self._group.allgather(source.float())))


class _Exchange(_StandIn):
    """It delivers the rows backwards, among rows of no expert."""

    def dispatch(self, *parts):
        gathered = self._group.allgather([part.float() for part in parts])
        rows, experts, weights = (torch.cat(each).flip(0) for each in zip(*gathered, strict=True))
        self._mine = experts.view(-1) // EXPERTS_PER_RANK == self._group.rank
        experts[~self._mine], rows[~self._mine] = -1, torch.nan
        first, last = self._mine.nonzero()[[0, -1], 0].tolist()
        if self._fault == "wrong-row":
            rows[first, -1] += 1
        elif self._fault == "lost-row":
            experts[first] = -1
        elif self._fault == "rows-change-places":
            rows[[first, last]] = rows[[last, first]]
        return rows.bfloat16(), experts.int(), weights

    def combine(self, rows):
        everyone = sum(self._group.allgather(rows.float().where(self._mine[:, None], 0)))
        returned = everyone.flip(0).chunk(self._group.size)[self._group.rank].bfloat16()
        returned[0, 0] += self._fault == "wrong-return"
        return returned


@contextmanager
def library_stood_in(fault):
    with ExitStack() as stack:
        adapters = dict.fromkeys(custom_allreduce.ADAPTERS, lambda *_: _Allreduce(fault))
        stack.enter_context(patch.dict(custom_allreduce.ADAPTERS, adapters))
        stack.enter_context(
            patch.object(moe_library, "flashinfer_exchange", lambda *_: _Exchange(fault))
        )
        stack.enter_context(patch.object(loading, "_prepared", lambda _, make: make()))
        stack.enter_context(patch.object(loading, "_peers", {}))
        yield

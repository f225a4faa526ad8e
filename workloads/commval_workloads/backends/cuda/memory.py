"""Peer memory: every rank's allocation, mapped one stride apart on every rank."""

from contextlib import ExitStack
from functools import cached_property

import torch

from commval_workloads.backends.bootstrap import Bootstrap, together
from commval_workloads.backends.cuda.vmm import Allocation, Vmm
from commval_workloads.backends.layout import PAGE, AddressRange, BumpAllocator, Placement
from commval_workloads.errors import SetupError


class CudaSegment:
    def __init__(self, rows: torch.Tensor, placement: Placement, undo: ExitStack) -> None:
        self.rows = rows
        self.placement = placement
        self._undo = undo

    def free(self) -> None:
        self.rows = torch.empty(0, dtype=torch.uint8)
        self._undo.close()


class CudaPeerMemory:
    def __init__(self, vmm: Vmm, bootstrap: Bootstrap) -> None:
        self.transport = vmm.handle
        self._vmm = vmm
        self._bootstrap = bootstrap
        self._reservations: dict[AddressRange, ExitStack] = {}
        self._segments: dict[Placement, CudaSegment] = {}

    @cached_property
    def granularity(self) -> int:
        return self._vmm.granularity()

    @cached_property
    def _allocator(self) -> BumpAllocator:
        return BumpAllocator(self.granularity)

    def allocate(self, nbytes: int) -> CudaSegment:
        bootstrap, vmm = self._bootstrap, self._vmm
        requests = set(bootstrap.allgather((nbytes, together(bootstrap, lambda: self.granularity))))
        if len(requests) > 1:
            raise SetupError(f"the ranks differ in (size, granularity): {sorted(requests)}")
        placement = self._allocator.place(nbytes)
        with ExitStack() as undo:
            undo.callback(self._release, placement)
            own = together(bootstrap, lambda: vmm.create(placement.size, undo))
            allocations = vmm.share(bootstrap, own, undo)
            first = together(bootstrap, lambda: self._map(placement, allocations, undo))
            rows = vmm.tensor(first, bootstrap.size, nbytes, placement.range.stride)
            self._segments[placement] = CudaSegment(rows, placement, undo.pop_all())
        return self._segments[placement]

    def close(self) -> None:
        for segment in list(self._segments.values()):
            segment.free()

    def _map(
        self, placement: Placement, allocations: dict[int, Allocation], undo: ExitStack
    ) -> int:
        addresses = placement.range
        if addresses.base is None:
            reservation = self._reservations[addresses] = ExitStack()
            size = addresses.stride * self._bootstrap.size
            addresses.base = self._vmm.reserve(size, PAGE, reservation)
        first = addresses.base + placement.offset
        for rank, allocation in allocations.items():
            self._vmm.map(first + rank * addresses.stride, placement.size, allocation, undo)
        return first

    def _release(self, placement: Placement) -> None:
        self._segments.pop(placement, None)
        if self._allocator.release(placement) and placement.range in self._reservations:
            self._reservations.pop(placement.range).close()

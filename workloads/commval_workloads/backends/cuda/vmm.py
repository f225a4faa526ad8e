"""Steps of the driver's virtual memory API. Each puts its own undoing on an ExitStack."""

import os
from contextlib import ExitStack
from typing import Any

import torch

from commval_workloads.backends.base import Handle
from commval_workloads.backends.bootstrap import Bootstrap, exchange_fds, together
from commval_workloads.backends.cuda.driver import call, cu, release

# One of the driver's references to physical memory, or to a multicast object.
Allocation = Any

_HANDLE_TYPES = {
    "fabric": cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_FABRIC,
    "posix": cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
}


class Vmm:
    """Shareable memory of one GPU, with one kind of handle."""

    def __init__(self, device: torch.device, handle: Handle) -> None:
        self.device = device
        self.handle = handle
        self.handle_type = _HANDLE_TYPES[handle]
        self._properties = cu.CUmemAllocationProp()
        self._properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._properties.requestedHandleTypes = self.handle_type
        self._access = cu.CUmemAccessDesc()
        self._access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._properties.location, self._access.location):
            location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = device.index

    def granularity(self) -> int:
        recommended = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
        return int(call("cuMemGetAllocationGranularity", self._properties, recommended))

    def create(self, size: int, undo: ExitStack) -> Allocation:
        allocation = call("cuMemCreate", size, self._properties, 0)
        undo.callback(release, "cuMemRelease", allocation)
        return allocation

    def export(self, allocation: Allocation, undo: ExitStack) -> bytes | int:
        """A FABRIC handle's 64 bytes, or a file descriptor."""
        exported = call("cuMemExportToShareableHandle", allocation, self.handle_type, 0)
        if self.handle == "fabric":
            return bytes(exported.data)
        undo.callback(os.close, int(exported))
        return int(exported)

    def import_(self, shareable: bytes | int, undo: ExitStack) -> Allocation:
        allocation = call("cuMemImportFromShareableHandle", shareable, self.handle_type)
        undo.callback(release, "cuMemRelease", allocation)
        return allocation

    def share(
        self, bootstrap: Bootstrap, own: Allocation | None, undo: ExitStack
    ) -> dict[int, Allocation]:
        """Collective. The allocations of all ranks that have one, by rank."""
        with ExitStack() as open_files:
            exported = together(
                bootstrap, lambda: None if own is None else self.export(own, open_files)
            )
            theirs = self._exchange(bootstrap, exported, open_files)
            allocations = together(
                bootstrap, lambda: {rank: self.import_(each, undo) for rank, each in theirs.items()}
            )
        return allocations if own is None else {**allocations, bootstrap.rank: own}

    def reserve(self, size: int, alignment: int, undo: ExitStack) -> int:
        address = int(call("cuMemAddressReserve", size, alignment, 0, 0))
        undo.callback(release, "cuMemAddressFree", address, size)
        return address

    def map(self, address: int, size: int, allocation: Allocation, undo: ExitStack) -> None:
        call("cuMemMap", address, size, 0, allocation, 0)
        undo.callback(release, "cuMemUnmap", address, size)
        call("cuMemSetAccess", address, size, [self._access], 1)

    def tensor(self, address: int, rows: int, nbytes: int, stride: int) -> torch.Tensor:
        """uint8 `[rows, nbytes]` over memory that torch does not own."""
        # torch.as_tensor would ask the driver whose memory this is, and copy a peer's.
        span = stride * (rows - 1) + nbytes
        empty = torch.empty(0, dtype=torch.uint8, device=self.device)
        storage = torch._C._construct_storage_from_data_pointer(address, empty.device, span)
        return empty.set_(storage, 0, (rows, nbytes), (stride, 1))

    def _exchange(
        self, bootstrap: Bootstrap, exported: bytes | int | None, open_files: ExitStack
    ) -> dict[int, bytes] | dict[int, int]:
        if self.handle == "fabric":
            handles = enumerate(bootstrap.allgather(exported))
            return {r: h for r, h in handles if r != bootstrap.rank and isinstance(h, bytes)}
        fds = exchange_fds(bootstrap, exported if isinstance(exported, int) else None)
        for fd in fds.values():
            open_files.callback(os.close, fd)
        return fds

"""How a kernel reaches the same bytes on all ranks: peer by peer, or multicast."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from commval_workloads.backends.bootstrap import Bootstrap, together
from commval_workloads.backends.cuda.driver import attribute, call, cu, release
from commval_workloads.backends.cuda.memory import CudaPeerMemory
from commval_workloads.backends.cuda.vmm import Allocation, Vmm
from commval_workloads.backends.layout import round_up
from commval_workloads.errors import CapabilityMissing


@dataclass(frozen=True)
class Window:
    local: torch.Tensor
    peers: int  # the address of rank 0's bytes, or the multicast address
    stride: int  # 0 for multicast
    close: Callable[[], None]


def peer_window(vmm: Vmm, bootstrap: Bootstrap, nbytes: int) -> Window:
    """Collective."""
    segment = CudaPeerMemory(vmm, bootstrap).allocate(nbytes)
    rows, stride = segment.rows, segment.placement.range.stride
    return Window(rows[bootstrap.rank], rows.data_ptr(), stride, segment.free)


def require_multicast(device: torch.device, bootstrap: Bootstrap) -> None:
    """Collective."""

    def require() -> None:
        if not attribute(device.index, "MULTICAST_SUPPORTED"):
            raise CapabilityMissing("no multicast: NVLS needs Hopper or later behind an NVSwitch")

    together(bootstrap, require)


def multicast_window(vmm: Vmm, bootstrap: Bootstrap, nbytes: int) -> Window:
    """Collective."""
    require_multicast(vmm.device, bootstrap)
    properties = cu.CUmulticastObjectProp()
    properties.numDevices = bootstrap.size
    properties.handleTypes = vmm.handle_type.value
    properties.size = nbytes
    alignment = max(bootstrap.allgather(together(bootstrap, lambda: _alignment(vmm, properties))))
    size = properties.size = round_up(nbytes, alignment)

    with ExitStack() as undo:

        def create() -> Allocation:
            created = call("cuMulticastCreate", properties)
            undo.callback(release, "cuMemRelease", created)
            return created

        def map_anywhere(allocation: Allocation) -> int:
            address = vmm.reserve(size, alignment, undo)
            vmm.map(address, size, allocation, undo)
            return address

        def bind() -> tuple[int, int]:
            memory = vmm.create(size, undo)
            local = map_anywhere(memory)
            call("cuMulticastBindMem", multicast, 0, memory, 0, size, 0)
            try:
                return local, map_anywhere(multicast)
            finally:  # last on the stack, so that unbinding comes before any unmapping
                undo.callback(release, "cuMulticastUnbind", multicast, vmm.device.index, 0, size)

        own = together(bootstrap, lambda: create() if bootstrap.rank == 0 else None)
        multicast = vmm.share(bootstrap, own, undo)[0]
        # Binding blocks until every device has been added, so all must know that all succeeded.
        together(bootstrap, lambda: call("cuMulticastAddDevice", multicast, vmm.device.index))
        local, everywhere = together(bootstrap, bind)
        return Window(vmm.tensor(local, 1, nbytes, size)[0], everywhere, 0, undo.pop_all().close)


def _alignment(vmm: Vmm, properties: Any) -> int:
    recommended = cu.CUmulticastGranularity_flags.CU_MULTICAST_GRANULARITY_RECOMMENDED
    return max(vmm.granularity(), int(call("cuMulticastGetGranularity", properties, recommended)))

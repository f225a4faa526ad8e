"""Host memory that the GPU can address. torch would round its size up, and never free it."""

import ctypes

import torch

from commval_workloads.backends.cuda.driver import call, release

_PORTABLE = 1


class PinnedBuffer:
    def __init__(self, nbytes: int) -> None:
        self._address = int(call("cuMemHostAlloc", nbytes, _PORTABLE))
        memory = (ctypes.c_uint8 * nbytes).from_address(self._address)
        self.bytes = torch.frombuffer(memory, dtype=torch.uint8)

    def close(self) -> None:
        release("cuMemFreeHost", self._address)

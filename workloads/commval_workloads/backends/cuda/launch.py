"""Loads compiled kernels, and launches them on torch's current stream."""

import ctypes
from typing import Any

import torch

from commval_workloads.backends.cuda.compiler import Program, cubin
from commval_workloads.backends.cuda.driver import attribute, call, release
from commval_workloads.errors import CapabilityMissing

_OLDEST_MAJOR = 8
_FORMATS = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def format_name(dtype: torch.dtype) -> str:
    """The suffix of the kernel for this element type."""
    if dtype not in _FORMATS:
        raise ValueError(f"no kernel sums {dtype}")
    return _FORMATS[dtype]


def current_stream() -> int:
    # torch.cuda.current_stream() would cost as much as the rest of a launch.
    return torch._C._cuda_getCurrentRawStream(torch.cuda.current_device())


class Module:
    """Every kernel is loaded at once: a later load could wait for one that is spinning."""

    def __init__(self, image: bytes) -> None:
        self._module = call("cuModuleLoadData", image)
        self._functions: dict[str, Any] = {}
        count = call("cuModuleGetFunctionCount", self._module)
        for function in call("cuModuleEnumerateFunctions", count, self._module):
            call("cuFuncLoad", function)
            self._functions[call("cuFuncGetName", function).decode()] = function

    def launch(
        self, name: str, blocks: int, threads: int, *arguments: int | ctypes.Structure
    ) -> None:
        """A kernel's parameters are 64 bits wide, or structs."""
        types = tuple(ctypes.c_uint64 if isinstance(each, int) else None for each in arguments)
        shape = (blocks, 1, 1, threads, 1, 1, 0)
        function = self._functions[name]
        call("cuLaunchKernel", function, *shape, current_stream(), (arguments, types), 0)

    def unload(self) -> None:
        release("cuModuleUnload", self._module)


class Modules:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._loaded: dict[Program, Module] = {}

    def get(self, program: Program) -> Module:
        if program not in self._loaded:
            major = attribute(self._device.index, "COMPUTE_CAPABILITY_MAJOR")
            minor = attribute(self._device.index, "COMPUTE_CAPABILITY_MINOR")
            if major < _OLDEST_MAJOR:
                raise CapabilityMissing(f"commval needs Ampere or later, not sm_{major}{minor}")
            self._loaded[program] = Module(cubin(program, f"sm_{major}{minor}"))
        return self._loaded[program]

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].unload()

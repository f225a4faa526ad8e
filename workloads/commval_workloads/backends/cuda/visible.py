"""Which GPUs CUDA would show this process, and whether it would start. CUDA is not opened here."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import pynvml

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"

_PROBE = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)), count.value)
"""


class Probe(NamedTuple):
    status: int | None
    """CUDA's error code. None if there is no driver."""
    gpus: int = 0


class _Gpu(NamedTuple):
    nvml_index: int
    uuid: str = ""
    pci_address: str = ""


def probe_cuda(timeout_s: float | None = None) -> Probe:
    """In a process of its own, because one whose cuInit has failed may never get past that."""
    command = [sys.executable, "-I", "-c", _PROBE]
    probed = subprocess.run(command, capture_output=True, text=True, timeout=timeout_s)
    return Probe(None) if probed.returncode else Probe(*map(int, probed.stdout.split()[-2:]))


def visible_gpus() -> list[int]:
    """NVML's index for each of CUDA's devices, given CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    gpus = _all_gpus()
    if (listed := os.environ.get(VISIBLE_VARIABLE)) is None:
        return [gpu.nvml_index for gpu in gpus]
    chosen = []
    for name in map(str.strip, listed.split(",")):
        if name.isdecimal():
            matches = gpus[int(name) : int(name) + 1]
        else:
            matches = [gpu for gpu in gpus if name.startswith("GPU-") and gpu.uuid.startswith(name)]
        if len(matches) != 1:
            break  # CUDA ignores all that follows an entry that it cannot use.
        chosen.append(matches[0].nvml_index)
    return chosen


def _all_gpus() -> list[_Gpu]:
    gpus = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            gpus = list(filter(None, map(_describe, range(pynvml.nvmlDeviceGetCount()))))
        finally:
            pynvml.nvmlShutdown()
    by_bus = all(gpu.pci_address for gpu in gpus)
    return sorted(gpus, key=lambda gpu: gpu.pci_address) if by_bus else gpus


def _describe(index: int) -> _Gpu | None:
    try:
        device = pynvml.nvmlDeviceGetHandleByIndex(index)
        address = pynvml.nvmlDeviceGetPciInfo(device).busId
        return _Gpu(index, pynvml.nvmlDeviceGetUUID(device), address)
    except pynvml.NVMLError as error:
        # Another job's GPU is hidden from CUDA too. A lost one keeps its place, to be reported.
        return None if error.value == pynvml.NVML_ERROR_NO_PERMISSION else _Gpu(index)

"""Peer memory from memfds, mapped into one address range just as the GPU driver maps its own."""

import ctypes
import mmap
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch

from commval_workloads.backends.bootstrap import Bootstrap, exchange_fds, together
from commval_workloads.backends.layout import GRANULARITY, BumpAllocator, Placement
from commval_workloads.errors import SetupError

_PROT_NONE = 0
_MAP_FIXED = 0x10
# Page faults would swamp a timed copy. Larger segments are used sparsely, so they stay untouched.
_LARGEST_PREFAULTED = 16 << 20
_MAP_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def available_bytes() -> int:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable"))


def _map(address: int | None, size: int, fd: int | None) -> int:
    """Map a file at `address`; with no file, hold the addresses and back them with nothing."""
    flags = 0 if address is None else _MAP_FIXED
    if fd is None:
        flags |= mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        result = _libc.mmap(address, size, _PROT_NONE, flags, -1, 0)
    else:
        flags |= mmap.MAP_POPULATE if size <= _LARGEST_PREFAULTED else 0
        access = mmap.PROT_READ | mmap.PROT_WRITE
        result = _libc.mmap(address, size, access, flags | mmap.MAP_SHARED, fd, 0)
    if result == _MAP_FAILED:
        raise SetupError(f"cannot map {size} bytes: {os.strerror(ctypes.get_errno())}")
    return int(result)


def _create_file(size: int, cleanup: ExitStack) -> int:
    try:
        fd = os.memfd_create("commval")
        cleanup.callback(os.close, fd)
        os.ftruncate(fd, size)
    except OSError as error:
        raise SetupError(f"cannot create {size} bytes of shared memory: {error}") from error
    return fd


class SharedSegment:
    def __init__(
        self, placement: Placement, ranks: int, on_free: Callable[["SharedSegment"], None]
    ) -> None:
        self.placement = placement
        self.rows = torch.empty(0, dtype=torch.uint8)
        self._ranks = ranks
        self._on_free = on_free
        self._mapped: list[int] = []

    def map(self, fds: dict[int, int], nbytes: int) -> None:
        addresses, size = self.placement.range, self.placement.size
        if addresses.base is None:
            addresses.base = _map(None, addresses.stride * self._ranks, None)
        first = addresses.base + self.placement.offset
        for rank, fd in fds.items():
            self._mapped.append(_map(first + rank * addresses.stride, size, fd))
        span = (ctypes.c_uint8 * (addresses.stride * (self._ranks - 1) + size)).from_address(first)
        flat = torch.frombuffer(span, dtype=torch.uint8)
        self.rows = flat.as_strided((self._ranks, nbytes), (addresses.stride, 1))

    def free(self) -> None:
        self.rows = torch.empty(0, dtype=torch.uint8)
        while self._mapped:
            _map(self._mapped.pop(), self.placement.size, None)
        self._on_free(self)


class SharedMemory:
    transport = "shm"
    granularity = GRANULARITY

    def __init__(self, bootstrap: Bootstrap) -> None:
        self._bootstrap = bootstrap
        self._allocator = BumpAllocator()
        self._live: list[SharedSegment] = []

    def allocate(self, nbytes: int) -> SharedSegment:
        bootstrap = self._bootstrap
        sizes = set(bootstrap.allgather(nbytes))
        if len(sizes) > 1:
            raise SetupError(f"the ranks asked for segments of different sizes: {sorted(sizes)}")
        segment = SharedSegment(self._allocator.place(nbytes), bootstrap.size, self._release)
        self._live.append(segment)
        with ExitStack() as open_files, ExitStack() as on_failure:
            on_failure.callback(segment.free)
            own = together(bootstrap, lambda: _create_file(segment.placement.size, open_files))
            fds = exchange_fds(bootstrap, own)
            for fd in fds.values():
                open_files.callback(os.close, fd)
            together(bootstrap, lambda: segment.map({**fds, bootstrap.rank: own}, nbytes))
            on_failure.pop_all()
        return segment

    def close(self) -> None:
        for segment in list(self._live):
            segment.free()

    def _release(self, segment: SharedSegment) -> None:
        if segment not in self._live:
            return
        self._live.remove(segment)
        addresses = segment.placement.range
        if self._allocator.release(segment.placement) and addresses.base is not None:
            _libc.munmap(addresses.base, addresses.stride * self._bootstrap.size)

"""A strict stand-in for the CUDA driver's memory and multicast calls, with ranks as threads.

It follows the rules in cuda.h and fails the test where the real driver would return an error, block
for ever, or leak. It moves no data.
"""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import SimpleNamespace

from cuda.bindings import driver as real

from commval_workloads.errors import RankError

MIB = 1 << 20
GRANULARITY = 2 * MIB
MULTICAST_GRANULARITY = 32 * MIB
FABRIC, POSIX = 8, 1


class Refusal(Exception):
    """An error code that the real driver would return."""


@dataclass(eq=False)
class Memory:
    owner: int
    size: int
    handle_type: int
    devices_wanted: int | None = None  # set for a multicast object
    devices: set = field(default_factory=set)
    bound: dict = field(default_factory=dict)


class FakeDriver:
    def __init__(self, nodes):
        self.nodes = nodes
        self.multicast = True
        self.calls = []  # (rank, name), in order
        self.refuse = lambda rank, name, arguments: None  # an error code to return instead
        self.handles = {}  # number -> (rank, memory)
        self.reservations = {}  # (rank, address) -> size
        self.mappings = {}  # (rank, address) -> memory
        self.accessible = set()
        self.memories = []
        self.exported = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._thread = threading.local()

    def run(self, action):
        """`action(bootstrap)` on every rank. Returns each one's result or RankError."""
        meeting = threading.Barrier(len(self.nodes), timeout=60)
        values = [None] * len(self.nodes)

        def run_rank(rank):
            self._thread.rank = rank
            try:
                return action(ThreadBootstrap(rank, meeting, values))
            except RankError as error:
                return error
            except BaseException:
                meeting.abort()
                raise

        with ThreadPoolExecutor(len(self.nodes)) as pool:
            futures = [pool.submit(run_rank, rank) for rank in range(len(self.nodes))]
        for future in futures:
            if not isinstance(future.exception(), threading.BrokenBarrierError):
                future.result()
        return [future.result() for future in futures]

    def leaks(self):
        bindings = [device for memory in self.memories for device in memory.bound]
        return [*self.handles, *self.reservations, *self.mappings, *bindings]

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)
        function = getattr(type(self), f"_{name}")

        def call(*arguments):
            rank = self._thread.rank
            with self._lock:
                self.calls.append((rank, name))
                try:
                    if code := self.refuse(rank, name, arguments):
                        raise Refusal(code)
                    value = function(self, rank, *arguments)
                except Refusal as refusal:
                    return (real.CUresult(refusal.args[0]), None)
            return (real.CUresult(0),) if value is None else (real.CUresult(0), value)

        return call

    def _memory(self, rank, handle):
        assert self.handles[handle][0] == rank, "a handle means nothing in another process"
        return self.handles[handle][1]

    def _new_handle(self, rank, memory):
        handle = next(self._numbers)
        self.handles[handle] = (rank, memory)
        self.memories.append(memory)
        return handle

    def _cuDeviceGetAttribute(self, rank, attribute, device):
        assert (attribute.value, device) == (132, rank)
        return int(self.multicast)

    def _cuMemGetAllocationGranularity(self, rank, properties, option):
        assert option.name.endswith("RECOMMENDED")
        return GRANULARITY

    def _cuMemCreate(self, rank, size, properties, flags):
        assert (size % GRANULARITY, flags) == (0, 0)
        assert size > 0
        assert properties.type.name.endswith("PINNED")
        assert (properties.location.type.value, properties.location.id) == (1, rank)
        return self._new_handle(rank, Memory(rank, size, properties.requestedHandleTypes.value))

    def _cuMemExportToShareableHandle(self, rank, handle, handle_type, flags):
        memory = self._memory(rank, handle)
        assert (memory.owner, memory.handle_type, flags) == (rank, handle_type.value, 0)
        if handle_type.value == FABRIC:
            token = os.urandom(64)
            self.exported[token] = memory
            return SimpleNamespace(data=token)
        fd = os.memfd_create("fake-driver")
        self.exported[os.fstat(fd).st_ino] = memory
        return fd

    def _cuMemImportFromShareableHandle(self, rank, shareable, handle_type):
        is_fabric = handle_type.value == FABRIC
        memory = self.exported[shareable if is_fabric else os.fstat(shareable).st_ino]
        assert memory.handle_type == handle_type.value
        assert memory.owner != rank, "a rank maps its own memory by its own handle"
        assert is_fabric or self.nodes[memory.owner] == self.nodes[rank]
        assert any(held is memory for _, held in self.handles.values()), "already released"
        return self._new_handle(rank, memory)

    def _cuMemRelease(self, rank, handle):
        memory = self._memory(rank, handle)
        assert not self._is_mapped(rank, memory), "unmap before releasing"
        assert not self._is_bound(rank, memory), "unbind before releasing"
        del self.handles[handle]

    def _is_bound(self, rank, memory):
        return rank in memory.bound or any(each.bound.get(rank) is memory for each in self.memories)

    def _is_mapped(self, rank, memory):
        return any(who == rank and held is memory for (who, _), held in self.mappings.items())

    def _cuMemAddressReserve(self, rank, size, alignment, address, flags):
        assert (size % GRANULARITY, alignment & (alignment - 1), address, flags) == (0, 0, 0, 0)
        # As badly aligned as was allowed.
        address = (next(self._numbers) << 44) + max(alignment, GRANULARITY)
        self.reservations[rank, address] = size
        return address

    def _cuMemAddressFree(self, rank, address, size):
        assert self.reservations.pop((rank, address)) == size
        assert not any(who == rank and 0 <= at - address < size for who, at in self.mappings)

    def _cuMemMap(self, rank, address, size, offset, handle, flags):
        memory = self._memory(rank, handle)
        unit = MULTICAST_GRANULARITY if memory.devices_wanted else GRANULARITY
        assert (address % unit, size, offset, flags) == (0, memory.size, 0, 0)
        assert len(memory.devices) == (memory.devices_wanted or 0), "would block"
        assert any(
            who == rank and start <= address <= start + length - size
            for (who, start), length in self.reservations.items()
        ), "outside every reservation"
        assert not any(
            who == rank and at < address + size and address < at + held.size
            for (who, at), held in self.mappings.items()
        ), "overlaps a mapping"
        self.mappings[rank, address] = memory

    def _cuMemSetAccess(self, rank, address, size, descriptors, count):
        assert self.mappings[rank, address].size == size
        [access] = descriptors
        assert (access.location.type.value, access.location.id, count) == (1, rank, 1)
        assert access.flags.name.endswith("READWRITE")
        self.accessible.add((rank, address))

    def _cuMemUnmap(self, rank, address, size):
        memory = self.mappings.pop((rank, address))
        assert memory.size == size
        assert not self._is_bound(rank, memory), "unbind before unmapping"
        self.accessible.discard((rank, address))

    def _cuMulticastGetGranularity(self, rank, properties, option):
        assert self.multicast
        return MULTICAST_GRANULARITY

    def _cuMulticastCreate(self, rank, properties):
        assert (properties.size % MULTICAST_GRANULARITY, properties.flags) == (0, 0)
        memory = Memory(rank, properties.size, properties.handleTypes, properties.numDevices)
        return self._new_handle(rank, memory)

    def _cuMulticastAddDevice(self, rank, handle, device):
        multicast = self._memory(rank, handle)
        assert device == rank
        assert device not in multicast.devices
        assert len(multicast.devices) < multicast.devices_wanted
        multicast.devices.add(device)

    def _cuMulticastBindMem(self, rank, handle, offset, memory_handle, memory_offset, size, flags):
        multicast, memory = self._memory(rank, handle), self._memory(rank, memory_handle)
        assert len(multicast.devices) == multicast.devices_wanted, "would block"
        assert (offset, memory_offset, flags) == (0, 0, 0)
        assert size == multicast.size == memory.size
        assert (memory.owner, memory.handle_type) == (rank, multicast.handle_type)
        assert rank not in multicast.bound
        multicast.bound[rank] = memory

    def _cuMulticastUnbind(self, rank, handle, device, offset, size):
        multicast = self._memory(rank, handle)
        assert (device, offset, size) == (rank, 0, multicast.size)
        del multicast.bound[rank]


class ThreadBootstrap:
    def __init__(self, rank, meeting, values):
        self.rank, self.size = rank, len(values)
        self._meeting, self._values = meeting, values

    def allgather(self, value):
        self._values[self.rank] = value
        self.barrier()
        gathered = list(self._values)
        self.barrier()
        return gathered

    def barrier(self):
        self._meeting.wait()

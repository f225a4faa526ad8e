"""Ranks as threads of this process: enough for memory and kernels, and quick to start."""

import threading
from concurrent.futures import ThreadPoolExecutor

from commval_workloads.backends.base import BackendOptions


class ThreadGroup:
    def __init__(self, rank, slots, gate):
        self.rank, self.size = rank, len(slots)
        self.members = range(
            10, 10 + self.size
        )  # so that a group rank cannot pass for a world rank
        self._slots, self._gate = slots, gate

    def barrier(self):
        self._gate.wait()

    def allgather(self, value):
        self._slots[self.rank] = value
        self.barrier()
        values = list(self._slots)
        self.barrier()
        return values


def thread_groups(size):
    slots, gate = [None] * size, threading.Barrier(size, timeout=120)
    return [ThreadGroup(rank, slots, gate) for rank in range(size)]


def on_threads(size, body):
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(body, thread_groups(size)))


def options(group=None, timeout_s=120):
    group = group or thread_groups(1)[0]
    return BackendOptions(group, ["node"] * group.size, group.rank, group.size, False, timeout_s)

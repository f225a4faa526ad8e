"""Where a rank is, kept in memory that its watchdog can read whatever state the rank is in."""

import mmap
import struct
from enum import IntEnum
from typing import NamedTuple

_LAYOUT = struct.Struct("<QBi??200s100s?")
POSITION_BYTES = _LAYOUT.size
NO_WORKLOAD = -1


class Phase(IntEnum):
    STARTING = 0
    FABRIC = 1
    RUNNING = 2
    FINISHED = 3


class Position(NamedTuple):
    steps: int = 0
    """All ranks take the same steps, so the fewest marks the one behind."""
    phase: int = Phase.STARTING
    workload: int = NO_WORKLOAD
    moving: bool = False
    waiting: bool = False
    case: str = ""
    step: str = ""
    slow: bool = False


def read_position(memory: mmap.mmap) -> Position:
    # The rank takes no lock, so a read counts only when the next one agrees.
    seen = memory[:]
    while seen != (again := memory[:]):
        seen = again
    steps, phase, workload, moving, waiting, *names, slow = _LAYOUT.unpack(seen)
    if not steps:
        return Position()
    case, step = (name.rstrip(b"\0").decode(errors="ignore") for name in names)
    return Position(steps, phase, workload, moving, waiting, case, step, slow)


class PositionWriter:
    """The `Progress` of a supervised rank. A call costs no system call."""

    def __init__(self, fd: int) -> None:
        self._memory = mmap.mmap(fd, POSITION_BYTES)
        self._steps = 0
        self._phase = Phase.STARTING
        self._workload = NO_WORKLOAD
        self._moving = self._slow = False
        self._names = (b"", b"")

    def enter(self, phase: Phase, step: str, workload: int = NO_WORKLOAD) -> None:
        self._phase, self._workload = phase, workload
        self.step("", "", step, moving=False)

    def step(
        self, workload: str, case: str, name: str, *, moving: bool, slow: bool = False
    ) -> None:
        self._names, self._moving, self._slow = (case.encode(), name.encode()), moving, slow
        self._publish(waiting=False)

    def waiting(self) -> None:
        self._publish(waiting=True)

    def _publish(self, *, waiting: bool) -> None:
        self._steps += 1
        # pack_into would blank the memory first.
        self._memory[:] = _LAYOUT.pack(
            self._steps,
            self._phase,
            self._workload,
            self._moving,
            waiting,
            *self._names,
            self._slow,
        )

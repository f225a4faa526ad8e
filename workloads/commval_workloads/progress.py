"""How a rank says where it is, so that a stall can be traced to the rank that fell behind."""

from typing import Protocol

COMPILE_STEP = "load and compile the library"
"""The one step that only the run's deadline bounds: a first compile takes minutes."""


class Progress(Protocol):
    """All ranks make the same calls in the same order, so the fewest calls marks the one behind.

    A rank calls `waiting` before anything that blocks on its peers. One that is stuck in its own
    part of a transfer has not, and so is never confused with those that wait for it.
    """

    def step(
        self, workload: str, case: str, name: str, *, moving: bool, slow: bool = False
    ) -> None:
        """This rank begins its own work. `moving`: whether a stall in it is a stalled transfer.

        `slow`: whether it is set-up that may take `slow_step_seconds`.
        """

    def waiting(self) -> None:
        """This rank has done its own part of the step, and now depends on its peers."""


def slow_step_seconds(stall_seconds: int, ranks: int) -> int:
    """NCCL has been seen to take 0.7 s to connect one peer. This allows four times that."""
    return max(stall_seconds, 60 + 3 * ranks)

"""What can go wrong on a rank. The class says whose fault it may be; the judge decides."""

from collections.abc import Sequence


class RankError(Exception):
    """A failure with a known cause. `ranks` are the ranks that it is about, if not all."""

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)

    def __reduce__(self) -> tuple[type["RankError"], tuple[str, tuple[int, ...]]]:
        return type(self), (str(self), self.ranks)


class SetupError(RankError):
    """The job or the machine is set up wrongly: no IMEX channel, more ranks than GPUs."""


class NotReady(SetupError):
    """The fabric manager has not answered yet. That may pass."""


class CapabilityMissing(RankError):
    """This hardware or driver cannot do what a case needs, such as multicast."""


class DeviceError(RankError):
    """A driver or library call failed. The message keeps the call's and the error's name."""


class DeviceTimeout(RankError):
    """A bounded wait on the device ran out. `ranks` are the world ranks that never arrived."""

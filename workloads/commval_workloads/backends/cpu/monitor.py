"""A rank with no GPU: nothing to read, and nothing to wait for."""

from commval.evidence.model import RankInfo
from commval_workloads.backends.base import BackendOptions, XidListener


class CpuMonitor:
    def __init__(self, options: BackendOptions, on_xid: XidListener) -> None:
        self._options = options
        self._on_xid = on_xid

    def identify(self) -> RankInfo:
        rank, options = self._options.world.rank, self._options
        return RankInfo(rank=rank, node=options.nodes[rank], local_rank=options.local_rank)

    def health(self) -> None:
        return None

    def conditions(self) -> None:
        return None

    def is_joining(self) -> bool:
        return False

    def driver_is_starting(self) -> bool:
        return False

    def attach(self) -> None:
        """There is no device."""

    def log_xid(self, xid: int) -> None:
        self._on_xid(xid, None)

    def close(self) -> None:
        """It holds nothing."""

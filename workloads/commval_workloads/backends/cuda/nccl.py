"""Sets NCCL's environment, and proves from its log which path each call took."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from commval.nccl_log import NcclLog
from commval_workloads.backends.base import CollectiveCall, PathProof

_CONNECTIONS = "INIT"
_CONNECTIONS_AND_CALLS = "INIT,TUNING"

# The rest may hold paths, addresses or credentials, and stay out of reports.
_REPORTED_SETTINGS = (
    "ALGO", "PROTO", "NET", "NET_PLUGIN", "TUNER_PLUGIN", "SOCKET_IFNAME", "IB_DISABLE", "IB_HCA",
    "P2P_DISABLE", "P2P_LEVEL", "SHM_DISABLE", "CUMEM_ENABLE", "MNNVL_ENABLE", "MNNVL_CLIQUE_ID",
    "NVLS_ENABLE", "COLLNET_ENABLE", "MIN_NCHANNELS", "MAX_NCHANNELS", "MIN_CTAS", "MAX_CTAS",
    "BUFFSIZE", "NET_GDR_LEVEL", "CROSS_NIC", "HOSTID",
)  # fmt: skip


def user_settings() -> dict[str, str]:
    names = (f"NCCL_{name}" for name in _REPORTED_SETTINGS)
    return {name: os.environ[name] for name in names if name in os.environ}


def pose_as_own_host(rank: int) -> None:
    """NCCL refuses two ranks on one GPU, unless it takes them for two hosts and uses sockets."""
    os.environ["NCCL_HOSTID"] = f"commval-rank-{rank}"
    os.environ.setdefault("NCCL_IB_DISABLE", "1")


def find_log_reloader() -> Callable[[], object] | None:
    """NCCL's function that reads the logging variables again, where torch's NCCL has it."""
    try:
        return ctypes.CDLL("libnccl.so.2", mode=os.RTLD_NOLOAD).ncclResetDebugInit
    except (OSError, AttributeError):
        return None


class NcclWitness:
    """Has NCCL log to files of its own. Create it before the first communicator.

    A line for every call would slow the timed runs, so calls are logged only during a proof.
    Without `reload_logging` that cannot be switched, and they are always logged.
    """

    def __init__(self, reload_logging: Callable[[], object] | None) -> None:
        self._reload_logging = reload_logging
        self._folder = tempfile.TemporaryDirectory(prefix="commval-nccl-")
        self._read_up_to: dict[Path, int] = {}
        self._whole_run = NcclLog()
        os.environ["NCCL_DEBUG"] = "INFO"
        self._log_to_new_file(_CONNECTIONS if reload_logging else _CONNECTIONS_AND_CALLS)

    def prove(
        self, calls: Sequence[CollectiveCall], synchronize: Callable[[], None]
    ) -> list[PathProof]:
        proofs = []
        with self._logging_calls():
            for call in calls:
                self._read_new_lines()
                call.run()
                synchronize()
                proofs.append(self._proof(self._read_new_lines()))
        return proofs

    def close(self) -> None:
        """Passes NCCL's warnings on, which would otherwise vanish with the files."""
        self._read_new_lines()
        while self._whole_run.warnings:
            print(f"NCCL WARN {self._whole_run.warnings.pop(0)}", file=sys.stderr)
        self._folder.cleanup()

    def _proof(self, during_call: NcclLog) -> PathProof:
        # Channels are logged once, when they connect. Only rank 0 logs the algorithm.
        run = self._whole_run
        choice = next(iter(during_call.choices), None)
        lines = list(run.transports.values())
        lines += [during_call.choices[choice]] if choice else []
        return PathProof(
            transports=tuple(run.transports),
            algorithm=choice.algorithm if choice else None,
            mnnvl_clique_size=0 if run.mnnvl is False else run.clique_size,
            excerpt="\n".join(f"NCCL INFO {line}" for line in lines),
        )

    @contextmanager
    def _logging_calls(self) -> Iterator[None]:
        if self._reload_logging is None:
            yield
            return
        self._log_to_new_file(_CONNECTIONS_AND_CALLS)
        self._reload_logging()
        try:
            yield
        finally:
            self._log_to_new_file(_CONNECTIONS)
            self._reload_logging()

    def _log_to_new_file(self, subsystems: str) -> None:
        # NCCL truncates the file that it opens.
        path = Path(self._folder.name, f"{len(self._read_up_to)}.log")
        self._read_up_to[path] = 0
        os.environ.update(NCCL_DEBUG_SUBSYS=subsystems, NCCL_DEBUG_FILE=str(path))

    def _read_new_lines(self) -> NcclLog:
        new = NcclLog()
        for path in self._read_up_to:
            if not path.exists():
                continue
            with path.open("rb") as file:
                file.seek(self._read_up_to[path])
                for raw in file:
                    if raw.endswith(b"\n"):
                        self._read_up_to[path] += len(raw)
                        line = raw.decode(errors="replace")
                        self._whole_run.feed(line)
                        new.feed(line)
        return new

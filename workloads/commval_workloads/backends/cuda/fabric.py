"""Waits until FABRIC handles work between all nodes: pods start before the IMEX daemons do."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from commval_workloads.backends.bootstrap import Bootstrap
from commval_workloads.backends.cuda.vmm import Vmm
from commval_workloads.errors import CapabilityMissing, RankError, SetupError

IMEX_CHANNELS = Path("/dev/nvidia-caps-imex-channels")
RETRY_PAUSE_S = 2.0


def has_imex_channel() -> bool:
    return any(os.access(path, os.R_OK) for path in IMEX_CHANNELS.glob("channel*"))


@dataclass(frozen=True)
class _Failure:
    rank: int
    exporter: int | None  # whose handle would not import; None if its own could not be made
    message: str
    lasting: bool


def wait_for_fabric(vmm: Vmm, world: Bootstrap, nodes: Sequence[str], timeout_s: float) -> None:
    """Collective. `nodes` is by rank."""
    started = time.monotonic()
    while failures := _try_exchange(vmm, world, nodes):
        waited = max(world.allgather(time.monotonic() - started))
        lasting = [failure for failure in failures if failure.lasting]
        if lasting or waited >= timeout_s:
            failures = lasting or failures
            late = _late_nodes(failures, nodes)
            when = "" if lasting else f" after {waited:.0f} s"
            raise SetupError(
                f"FABRIC handles do not work on {', '.join(late)}{when}: {failures[0].message}",
                [rank for rank, node in enumerate(nodes) if node in late],
            )
        time.sleep(RETRY_PAUSE_S)


def _try_exchange(vmm: Vmm, world: Bootstrap, nodes: Sequence[str]) -> list[_Failure]:
    """Each rank imports one handle from every node. Returns all ranks' failures."""
    failures = []

    def failed(error: RankError, exporter: int | None) -> None:
        # A channel is mounted when the container starts, so a missing one will not turn up.
        lasting = exporter is None and (
            isinstance(error, CapabilityMissing) or not has_imex_channel()
        )
        failures.append(_Failure(world.rank, exporter, str(error), lasting))

    with ExitStack() as undo:
        own = None
        try:
            own = vmm.export(vmm.create(vmm.granularity(), undo), undo)
        except RankError as error:
            failed(error, None)
        offers = {
            nodes[rank]: (rank, handle)
            for rank, handle in enumerate(world.allgather(own))
            if rank != world.rank and handle is not None
        }
        for exporter, handle in offers.values() if own is not None else ():
            try:
                vmm.import_(handle, undo)
            except RankError as error:
                failed(error, exporter)
        return [failure for each in world.allgather(failures) for failure in each]


def _late_nodes(failures: list[_Failure], nodes: Sequence[str]) -> list[str]:
    """A node whose daemon is down fails with all others, and each of them only with it."""
    unable = {nodes[failure.rank] for failure in failures if failure.exporter is None}
    partners: dict[str, set[str]] = {}
    for failure in failures:
        if failure.exporter is not None:
            one, other = nodes[failure.rank], nodes[failure.exporter]
            partners.setdefault(one, set()).add(other)
            partners.setdefault(other, set()).add(one)
    able = set(nodes) - unable
    cut_off = {node for node, others in partners.items() if others | {node} >= able}
    return sorted(unable | (cut_off or set(partners)))

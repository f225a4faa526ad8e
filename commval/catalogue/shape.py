"""What a group can run, and the choices that all workloads make alike."""

from dataclasses import dataclass

from commval.api.model import Backend, Mode, Profile
from commval.api.workload import WorkloadSpec
from commval.units import MIB, format_size

REHEARSAL_BYTES = 2 * MIB


@dataclass(frozen=True)
class Size:
    """A size as asked for, and as it runs."""

    asked: int
    run: int

    @property
    def shrunk_from(self) -> int | None:
        return None if self.run == self.asked else self.asked

    def __str__(self) -> str:
        suffix = f" (run as {format_size(self.run)})" if self.shrunk_from else ""
        return format_size(self.asked) + suffix


@dataclass(frozen=True)
class Shape:
    """Everything about a group that decides its cases."""

    profile: Profile
    backend: Backend
    ranks: int
    ranks_per_node: int
    one_clique: bool

    @property
    def quick(self) -> bool:
        return self.profile is Profile.QUICK

    @property
    def on_gpu(self) -> bool:
        return self.backend is Backend.CUDA

    def size(self, asked: int) -> Size:
        return Size(asked, asked if self.on_gpu else min(asked, REHEARSAL_BYTES))

    def obstacle(
        self, *, peer_memory: bool = False, mode: Mode = Mode.EAGER, group_size: int | None = None
    ) -> str | None:
        """Why a case with these needs is not applicable, if it is not."""
        if peer_memory and not self.one_clique and self.ranks > self.ranks_per_node:
            return "peer memory does not reach across NVLink cliques"
        if group_size is not None and group_size > self.ranks:
            return f"it needs {group_size} ranks, and the group has {self.ranks}"
        if mode is Mode.GRAPH and not self.on_gpu:
            return "the cpu backend has no graphs"
        return None


def headline_sizes(workload: WorkloadSpec, usual: list[int]) -> set[int]:
    """The usual ones, or both ends of the user's list; and any with a threshold."""
    chosen = {min(workload.sizes), max(workload.sizes)} if workload.sizes else set(usual)
    return chosen | {threshold.size for threshold in workload.thresholds or []}

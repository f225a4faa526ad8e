"""Groups of ranks: how they tile the world, and how their members talk on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

# Disjoint groups that run side by side. A rank in none of them sits that turn out.
Tiling = list[range]


def tilings(world: int, size: int) -> list[Tiling]:
    """Consecutive groups of `size`; then, if ranks are left over, one that ends with them."""
    if not 0 < size <= world:
        raise ValueError(f"a group of {size} does not fit into {world} ranks")
    first = [range(start, start + size) for start in range(0, world - size + 1, size)]
    return [first, [range(world - size, world)]] if world % size else [first]


def subdivide(tiling: Tiling, size: int) -> Tiling:
    return [group[start : start + size] for group in tiling for start in range(0, len(group), size)]


def group_of(rank: int, tiling: Tiling) -> range | None:
    return next((group for group in tiling if rank in group), None)


class MpiGroup:
    def __init__(self, comm: MPI.Comm, members: Sequence[int] | None = None) -> None:
        self.comm = comm
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        self.members = range(self.size) if members is None else members

    def allgather(self, value: T) -> list[T]:
        return self.comm.allgather(value)

    def gather(self, value: T) -> list[T] | None:
        """Every rank's value on rank 0, and None elsewhere."""
        return self.comm.gather(value)

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        result: T = self.comm.bcast(value)
        return result

    def barrier(self) -> None:
        self.comm.Barrier()

    def split(self, tiling: Tiling) -> MpiGroup:
        """Collective. This rank's group; one of its own if it is in none."""
        members = group_of(self.rank, tiling) or range(self.rank, self.rank + 1)
        return MpiGroup(self.comm.Split(members[0], self.rank), members)

    def close(self) -> None:
        self.comm.Free()

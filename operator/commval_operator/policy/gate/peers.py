"""The clique-mates that a gate reserves, so that a backlog cannot refill them before a run."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from commval_operator.model.snapshot import Node
from commval_operator.model.usage import Tenancy, Tenant

ENOUGH_NODES = 3
"""Between two, a slow path cannot be pinned on either end."""


class Peers(NamedTuple):
    """The clique-mates that could serve a batch, the best first."""

    free: Sequence[str] = ()
    jobs: Mapping[str, Tenant] = {}
    taken: Sequence[str] = ()
    """By another validation."""

    def to_reserve(self, nodes: Mapping[str, Node], was: Callable[[str], bool]) -> list[str]:
        """All, as any may be the first to come free. Of those that have idle GPUs, only enough.

        One that `was` reserved stays so while it drains.
        """
        leaving = [name for name, each in self.jobs.items() if each.tenancy is Tenancy.LEAVING]
        in_use = [name for name in self.jobs if name not in leaving]
        partly = [name for name in in_use if self.jobs[name].gpus < nodes[name].allocatable_gpus]
        spared = {name for name in partly[ENOUGH_NODES - 1 :] if not was(name)}
        return [*leaving[: ENOUGH_NODES - 1], *self.taken, *(n for n in in_use if n not in spared)]


def within_cap(wanted: Mapping[str, Sequence[str]], most: int) -> dict[str, str]:
    """By peer, the tray that it is reserved for. Each tray gets one before any gets two."""
    turns = sorted((n, tray, peer) for tray, own in wanted.items() for n, peer in enumerate(own))
    return {peer: tray for _, tray, peer in turns[:most]}

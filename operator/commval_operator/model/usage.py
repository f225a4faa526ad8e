"""Other people's pods, and the nodes that they have or are about to come back to."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

ALL_GPUS = 1 << 16
"""For a pod that leaves a run no room, however many GPUs the node has."""


class Tenancy(IntEnum):
    """How a job has a node. Of several jobs on one node, the highest counts."""

    LEAVING = 1
    """Its pods have all gone without succeeding. A restart of the whole job would show soon."""
    RESTARTING = 2
    """Its pod here has gone, and others still run."""
    RUNNING = 3
    RETURNING = 4
    """Its pod here has gone, and one waits for a node."""


class Tenant(NamedTuple):
    job: str
    """As NAMESPACE/NAME."""
    tenancy: Tenancy = Tenancy.RUNNING
    priority: int = 0
    gpus: int = ALL_GPUS
    until: datetime | None = None
    """When the job loses the node, if no pod has come to it."""
    is_short: bool = False
    """Whether the job has a pod that waits for a node."""

    def yields_to(self, priority: int | None) -> bool:
        """Whether the scheduler would evict it for a pod that preempts at this priority."""
        return priority is not None and self.priority < priority


Usage = Mapping[str, Tenant]
"""By node."""


def jobs_on(nodes: Iterable[str], usage: Usage, preempts_at: int | None) -> dict[str, Tenant]:
    """The tenants of these nodes, but for filler that the scheduler would evict for a run."""
    return {n: usage[n] for n in nodes if n in usage and not usage[n].yields_to(preempts_at)}

"""Remembers which job a node was, for as long as a pod of it may restart there.

A node whose pod has just failed looks idle. A run that took it would leave the job short.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from commval_operator.kube.tenants import Claims, GpuPod, placed, tenant_of, usage_of
from commval_operator.model.snapshot import Node
from commval_operator.model.usage import Tenancy, Tenant, Usage

# A Job replaces a failed pod after 10 s, and then after 20, 40 and 80.
_PATIENCE = {Tenancy.LEAVING: timedelta(seconds=15), Tenancy.RESTARTING: timedelta(seconds=90)}


class _Stay(NamedTuple):
    pod: GpuPod
    job_size: int
    """How many pods its job had on nodes while this one was well."""
    missed_since: datetime | None = None


class Tenancies:
    def __init__(self) -> None:
        self._stays: dict[str, _Stay] = {}

    @property
    def is_waiting(self) -> bool:
        """Whether time alone may free a node."""
        return any(stay.missed_since for stay in self._stays.values())

    def usage(
        self, pods: Collection[GpuPod], claims: Claims, nodes: Mapping[str, Node], now: datetime
    ) -> Usage:
        running, before = list(placed(pods, claims)), self._stays
        sizes = Counter(pod.job for pod in running if not pod.deleting)
        self._stays = {
            pod.uid: _Stay(pod, before[pod.uid].job_size)
            if pod.deleting and pod.uid in before
            else _Stay(pod, sizes[pod.job] + pod.deleting)
            for pod in running
        }
        refilled = {pod.node for pod in running if pod.uid not in before}
        # A pod that is still there has not failed, even if its claims turn out to hold no GPU.
        done = {pod.uid for pod in pods if pod.phase != "Failed"}
        missed = [
            stay
            for uid, stay in before.items()
            if uid not in done and sizes[stay.pod.job] < stay.job_size
            if stay.pod.node not in refilled and _is_open(nodes.get(str(stay.pod.node)))
        ]
        waiting = {pod.job for pod in pods if pod.is_waiting}
        return usage_of(running, claims, list(self._absent(missed, waiting, sizes, now)))

    def _absent(
        self,
        missed: list[_Stay],
        waiting: set[str | None],
        sizes: Mapping[str | None, int],
        now: datetime,
    ) -> Iterator[tuple[str, Tenant]]:
        for pod, size, since in missed:
            tenancy = Tenancy.RESTARTING if sizes[pod.job] else Tenancy.LEAVING
            until = None if pod.job in waiting else (since or now) + _PATIENCE[tenancy]
            if until is None or now < until:
                self._stays[pod.uid] = _Stay(pod, size, since or now)
                tenancy = tenancy if until else Tenancy.RETURNING
                yield str(pod.node), tenant_of(pod)._replace(tenancy=tenancy, until=until)


def _is_open(node: Node | None) -> bool:
    """Whether a pod could come back to it."""
    return node is not None and not node.is_out

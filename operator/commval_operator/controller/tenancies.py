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

_PATIENCE = {
    # A Job replaces a failed pod after 10 s, and then after 20, 40 and 80.
    Tenancy.LEAVING: timedelta(seconds=15),
    Tenancy.RESTARTING: timedelta(seconds=90),
    # A pod that has not taken a free node by then waits for something else, such as a held tray.
    Tenancy.RETURNING: timedelta(minutes=3),
}


class _Stay(NamedTuple):
    pod: GpuPod
    job_size: int
    """The most pods that its job has had on nodes beside this one."""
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
        peaks = {uid: stay.job_size for uid, stay in before.items()}
        self._stays = {
            pod.uid: _Stay(pod, max(sizes[pod.job], peaks.get(pod.uid, 1))) for pod in running
        }
        waiting = {pod.job for pod in pods if pod.is_waiting}
        # One that is deleted may well exit with 0. One that is still there may hold no GPU.
        lost = (pod for pod in pods if pod.phase == "Failed" or (pod.deleting and pod.has_ended))
        done = {pod.uid for pod in pods} - {pod.uid for pod in lost}
        missed = [
            stay
            for uid, stay in before.items()
            if uid not in done and _is_open(nodes.get(str(stay.pod.node)))
            if sizes[stay.pod.job] < stay.job_size or stay.pod.job in waiting
        ]
        usage = usage_of(running, claims, list(self._absent(missed, waiting, sizes, now)))
        short = {node: each for node, each in usage.items() if each.job in waiting}
        return usage | {node: each._replace(is_short=True) for node, each in short.items()}

    def _absent(
        self,
        missed: list[_Stay],
        waiting: set[str | None],
        sizes: Mapping[str | None, int],
        now: datetime,
    ) -> Iterator[tuple[str, Tenant]]:
        for pod, size, since in missed:
            tenancy = Tenancy.RESTARTING if sizes[pod.job] else Tenancy.LEAVING
            tenancy = Tenancy.RETURNING if pod.job in waiting else tenancy
            if now < (until := (since or now) + _PATIENCE[tenancy]):
                self._stays[pod.uid] = _Stay(pod, size, since or now)
                yield str(pod.node), tenant_of(pod)._replace(tenancy=tenancy, until=until)


def _is_open(node: Node | None) -> bool:
    """Whether a pod could come back to it."""
    return node is not None and not node.is_out

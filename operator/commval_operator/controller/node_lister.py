"""Brings the nodes up to a known moment, on a thread, whenever a decision wants them fresh.

Their watch can lag, and a turn given from old labels would test the wrong group.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from commval_operator.controller.dispatch import after_failure
from commval_operator.controller.tenancies import Tenancies
from commval_operator.kube.cache import Cache
from commval_operator.kube.client import Client
from commval_operator.kube.kinds import NODES, PODS, SLICES
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.slices import SliceMerger, parse_slice
from commval_operator.kube.tenants import (
    Claims,
    GpuPod,
    parse_gpu_pod,
    placed,
    read_claims,
    usage_of,
)
from commval_operator.model.snapshot import Fleet, Node, RetryState
from commval_operator.model.usage import Usage
from commval_operator.settings import Settings

_FRESH = timedelta(seconds=5)
"""How long turns may be given from one listing, on top of three times what it took."""


class NodeLister:
    """Only the loop's thread calls it."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        clock: Callable[[], datetime],
        wake: Callable[[], None],
    ) -> None:
        self.fleet: Fleet | None = None
        self.retry: RetryState | None = None
        self.errors = 0
        self._client, self._settings, self._clock, self._wake = client, settings, clock, wake
        self.cache = Cache(client, None, NODES, parse_node)
        self.slices = Cache(client, None, SLICES, parse_slice)
        self.pods = Cache(client, None, PODS, partial(parse_gpu_pod, settings.namespaces))
        self._claims = Claims({}, {})
        self._tenancies = Tenancies()
        self._usage: Usage = {}
        self._usage_from: object = None
        self._merger = SliceMerger()
        self._thread = ThreadPoolExecutor(1, "nodes")
        self._listing: Future[None] | None = None
        self._listed: Fleet | None = None
        self._changed_at = clock()

    def watched(self) -> dict[str, Node] | None:
        """None until both kinds are listed: without its slices, a node seems to have no GPUs."""
        if not self.cache.listed_version or (self.slices.served and not self.slices.listed_version):
            return None
        return self._merger.merged(self.cache.objects(), self.slices.objects().values())

    def usage(self, nodes: Mapping[str, Node], now: datetime) -> Usage | None:
        """From the pods as the watch last told of them, and the claims as they were last listed."""
        if not self.pods.listed_version:
            return None
        source = self.pods.changes, self._claims
        if source != self._usage_from or self._tenancies.is_waiting:
            self._usage = self._tenancies.usage(self._gpu_pods(), source[1], nodes, now)
            self._usage_from = source
        return self._usage

    def _gpu_pods(self) -> list[GpuPod]:
        return list(filter(None, self.pods.objects().values()))

    def start(self, *, usage: bool) -> None:
        if not (self._listing or (self.retry and self.retry.is_resting(self._clock()))):
            self._listing = self._thread.submit(self._list, usage)
            self._listing.add_done_callback(lambda _: self._wake())

    def invalidate(self) -> None:
        """No turn is given from a listing that began before now."""
        self._changed_at = self._clock()

    def collect(self) -> None:
        now = self._clock()
        if self._listing and self._listing.done():
            error, self._listing = self._listing.exception(), None
            self.errors += error is not None
            self.retry = after_failure(self.retry, (Fleet, error), now) if error else None
            if fleet := self._listed:
                self.fleet = replace(fleet, fresh_until=now + _FRESH + 3 * (now - fleet.read_at))
        if self.fleet and self.fleet.read_at < self._changed_at:
            self.fleet = replace(self.fleet, fresh_until=None)

    def _list(self, usage: bool) -> None:
        self._listed = None
        # If the usage cannot be read, the validations that need none still get the nodes.
        began = self._clock()
        self.cache.resync()
        self.slices.resync()
        nodes = SliceMerger().merged(self.cache.objects(), self.slices.objects().values())
        self._listed = Fleet(nodes, began)
        if usage:
            self.pods.resync()
            pods = self._gpu_pods()
            claims = self._claims = read_claims(self._client, pods, self._settings.namespaces)
            self._listed = Fleet(nodes, began, usage_of(placed(pods, claims), claims))

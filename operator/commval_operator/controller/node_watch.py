"""Keeps nodes, slices and all pods current, to act as soon as a node reboots or a job ends.

It is a plain watch, since kopf took 40 s to take in 2,520 nodes.
"""

import logging
import time
from collections.abc import Callable
from typing import Any

from commval_operator.kube.cache import Cache
from commval_operator.kube.client import ApiError, Client

_log = logging.getLogger(__name__)
_RESYNC_SECONDS = 120
_RESTART_SECONDS = 5


def keep_current(client: Client, cache: Cache[Any], wake: Callable[[], None]) -> None:
    while True:
        try:
            cache.resync()
            wake()
            if not cache.served:
                time.sleep(_RESYNC_SECONDS)
                continue
            for event in client.watch(cache.kind, cache.listed_version, _RESYNC_SECONDS):
                name = cache.key(event["object"])
                before = cache.get(name)
                cache.on_event(event["object"], deleted=event["type"] == "DELETED")
                # Most events are a kubelet's heartbeat.
                if cache.get(name) != before:
                    wake()
        except Exception as error:
            trace = not isinstance(error, ApiError)
            _log.warning(
                "the watch of %s will start again: %s", cache.kind.plural, error, exc_info=trace
            )
            time.sleep(_RESTART_SECONDS)

"""Run before the chart is removed. Results stay.

Runs, finalizers, conditions and reservations go.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from commval_operator.controller.loop import Controller
from commval_operator.handlers import start_watching
from commval_operator.kube.client import ApiError, Client, tolerating
from commval_operator.kube.kinds import DEPLOYMENTS, NODES, PODS, VALIDATIONS
from commval_operator.kube.marks import mark_node, remove_condition
from commval_operator.kube.parsing import parse_meta, parse_node
from commval_operator.kube.storage import set_finalizer
from commval_operator.model import names
from commval_operator.model.actions import MarkNode
from commval_operator.model.snapshot import Meta, Snapshot
from commval_operator.model.taints import reservation_by
from commval_operator.settings import Settings

_log = logging.getLogger(__name__)
_STOP_SECONDS = 45
_DRAIN_SECONDS = 150
_RELEASE_SECONDS = 30
_AT_ONCE = 16


def uninstall(client: Client, settings: Settings, namespace: str, deployment: str) -> bool:
    """Whether every finalizer is gone."""
    if not _keep_trying(lambda: _stop_operator(client, namespace, deployment), _STOP_SECONDS):
        _log.warning("the operator's pod has not stopped; going on without waiting for it")
    if not _keep_trying(lambda: not _holders(client, settings), 0):
        deadline = time.monotonic() + _DRAIN_SECONDS
        controller = Controller(client, settings)
        start_watching(controller)
        controller.run(until=lambda snapshot: _is_drained(snapshot) or time.monotonic() > deadline)
    if not _keep_trying(lambda: remove_conditions(client, settings), 0):
        _log.warning("some nodes keep a condition that nothing will update")
    if not _keep_trying(lambda: remove_reservations(client, settings), _RELEASE_SECONDS):
        _log.warning("some nodes stay reserved; `commval release --all-holds` frees them")
    return _keep_trying(lambda: _release(client, settings), _RELEASE_SECONDS)


def _keep_trying(attempt: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            if attempt():
                return True
        except ApiError as error:
            _log.warning("%s", error)
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.5)


def _stop_operator(client: Client, namespace: str, deployment: str) -> bool:
    with tolerating(404):
        scale = client.patch(DEPLOYMENTS, namespace, deployment, {"spec": {"replicas": 0}}, "scale")
        pods = client.items(PODS, namespace, labels=scale["status"]["selector"])
        return all(pod["status"].get("phase") in ("Succeeded", "Failed") for pod in pods)
    return True


def _is_drained(snapshot: Snapshot) -> bool:
    return not snapshot.unread and not any(
        names.FINALIZER in validation.meta.finalizers for validation in snapshot.validations
    )


def _holders(client: Client, settings: Settings) -> list[Meta]:
    served = (name for name in settings.namespaces if client.serves(VALIDATIONS, name))
    found = (parse_meta(item) for name in served for item in client.items(VALIDATIONS, name))
    return [meta for meta in found if names.FINALIZER in meta.finalizers]


def remove_conditions(client: Client, settings: Settings) -> bool:
    """Takes ours off the nodes, where they would go on saying what was once true."""
    nodes = map(parse_node, client.items(NODES))
    ours = [n for n in nodes if n.condition and n.condition.namespace in settings.namespaces]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for removal in [pool.submit(remove_condition, client, node) for node in ours]:
            removal.result()
    return True


def remove_reservations(client: Client, settings: Settings) -> bool:
    """Lets jobs back on the peers that a gate was keeping for a run."""
    ours = set(map(reservation_by, settings.namespaces))
    for node in (each for each in map(parse_node, client.items(NODES)) if each.reservation in ours):
        mark_node(client, node, replace(MarkNode.of(node), reservation=None))
    return True


def _release(client: Client, settings: Settings) -> bool:
    for meta in _holders(client, settings):
        set_finalizer(client, meta, held=False)
    return True

"""Reads how far the running launchers have come, for the status alone.

It goes through them one by one and tells of all at the end. So a validation's status is written
at most once a sweep, and not at all if nothing has moved. Nothing is stored: a restart reads again.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from commval.api.status import GroupProgress
from commval.evidence.progress import last_progress
from commval_operator.kube.client import ApiError, Client
from commval_operator.model import names
from commval_operator.model.snapshot import Pod, Snapshot, Validation

_BETWEEN_SWEEPS = timedelta(seconds=3)
_BETWEEN_READS_SECONDS = 0.2
_TAIL_LINES = 50


class ProgressReader:
    def __init__(
        self, client: Client, wake: Callable[[], None], pause: Callable[[float], object]
    ) -> None:
        """`pause` returns something true to end a sweep."""
        self._client, self._wake, self._pause = client, wake, pause
        self._by_launcher: dict[str, GroupProgress] = {}
        self._began_at: datetime | None = None
        self.sweeper: threading.Thread | None = None

    def added_to(self, validation: Validation) -> Validation:
        known = self._by_launcher
        if not known or validation.status.phase.is_final:
            return validation
        launchers = _running(validation).items()
        found = {name: known[pod.uid] for name, (pod, _) in launchers if pod.uid in known}
        return replace(validation, progress=found)

    def start(self, snapshot: Snapshot) -> None:
        """Begins a sweep, unless one is under way or has just begun."""
        too_soon = self._began_at and abs(snapshot.now - self._began_at) < _BETWEEN_SWEEPS
        if too_soon or (self.sweeper and self.sweeper.is_alive()):
            return
        self._began_at = snapshot.now
        launchers = [
            (each.meta.namespace, *launcher)
            for each in snapshot.validations
            for launcher in _running(each).values()
        ]
        if launchers or self._by_launcher:
            self.sweeper = threading.Thread(target=self._sweep, args=[launchers], daemon=True)
            self.sweeper.start()

    def _sweep(self, launchers: list[tuple[str, Pod, list[str]]]) -> None:
        found = {}
        for namespace, pod, nodes in launchers:
            log = b""
            with suppress(ApiError):  # Judging will say why, if it lasts.
                log = self._client.log_tail(namespace, pod.name, names.LAUNCHER, _TAIL_LINES)
            if progress := last_progress(log, nodes) or self._by_launcher.get(pod.uid):
                found[pod.uid] = progress
            if self._pause(_BETWEEN_READS_SECONDS):
                return
        if found != self._by_launcher:
            self._by_launcher = found
            self._wake()


def _running(validation: Validation) -> dict[str, tuple[Pod, list[str]]]:
    """By group, its launcher and its nodes."""
    return {
        name: (launcher, group.run.nodes)
        for name, group in validation.groups.items()
        if group.run and group.run.running_since and not group.result
        if (launcher := group.children.launcher) and not launcher.ended
    }

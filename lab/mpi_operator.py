"""The real mpi-operator. It listens on :8080 on every interface, so it only runs isolated."""

import contextlib
import threading
from pathlib import Path

from lab import programs, tools
from lab.api import ApiError
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.processes import Process

LEASE = ("Lease", "mpi-operator", "kube-system")


class MpiOperator:
    """Keeps it running, as its Deployment would: it exits whenever it cannot renew its lease."""

    def __init__(self, plane: ControlPlane, log: Path) -> None:
        if reason := tools.why_no_mpi_operator():
            raise LabError(f"the real mpi-operator cannot run here: {reason}")
        self._api = plane.api
        self._log = log
        self._command = [
            *programs.command("isolate"),
            str(plane.port),
            str(tools.build_mpi_operator()),
            f"--kubeConfig={plane.kubeconfig}",
            "--lock-namespace=kube-system",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]
        self._stopped = threading.Event()
        self._api.delete(*LEASE)
        self._process = Process(self._command, log)
        self._process.wait_until(lambda: self._api.find(*LEASE), "mpi-operator")
        self._keeper = threading.Thread(target=self._keep_running, daemon=True)
        self._keeper.start()

    def stop(self) -> None:
        self._stopped.set()
        self._keeper.join()
        self._process.kill()

    def _keep_running(self) -> None:
        while not self._stopped.wait(1):
            if self._process.exit_code is not None:
                with contextlib.suppress(ApiError):
                    self._api.delete(*LEASE)  # or its successor would wait for it to expire
                    self._process = Process(self._command, self._log)

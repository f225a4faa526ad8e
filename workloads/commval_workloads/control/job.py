"""What one mpirun's ranks are to do, and how a rank answers."""

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

from pydantic import BaseModel

from commval.api.model import Model
from commval.catalogue.plan import Plan
from commval.drill import INJECT_VARIABLE, Drill, parse_drill
from commval.errors import InputError
from commval.evidence.framing import from_environment, to_environment
from commval_workloads.control.position import Phase, PositionWriter
from commval_workloads.control.watchdog import FDS_VARIABLE
from commval_workloads.errors import RankError, SetupError

_JOB_VARIABLE = "COMMVAL_JOB"


class Job(Model):
    plan: Plan
    """Cut down to this launch's nodes, in rank order, and to its cases."""
    drill: str | None = None
    """By this launch's world rank."""
    node_environments: dict[str, dict[str, str]] = {}
    first: bool = False
    """Whether it is the run's first launch, which alone waits for links to come up."""
    health_only: bool = False
    """Read NVML, and open no GPU."""

    def to_environment(self) -> dict[str, str]:
        return to_environment(_JOB_VARIABLE, self.model_dump_json(exclude_none=True).encode())


class Line:
    """A rank's end of the line to the supervisor."""

    def __init__(self) -> None:
        position_fd, messages_fd = map(int, os.environ.pop(FDS_VARIABLE).split())
        os.set_inheritable(messages_fd, False)
        self._messages = os.fdopen(messages_fd, "w")
        self._lock = threading.Lock()
        self.progress = PositionWriter(position_fd)
        self.job = Job.model_validate_json(from_environment(_JOB_VARIABLE, os.environ))
        self.rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        os.environ.update(self.job.node_environments.get(self.node, {}))

    @property
    def node(self) -> str:
        return self.job.plan.nodes[self.rank // self.job.plan.ranks_per_node]

    def drill(self) -> Drill | None:
        """The drill that this rank is to carry out, if any."""
        if self.job.drill and (drill := parse_drill(self.job.drill)).rank == self.rank:
            return drill
        if not (text := os.environ.get(INJECT_VARIABLE)):
            return None
        try:
            drill = parse_drill(text)
        except InputError as error:
            raise SetupError(f"{INJECT_VARIABLE}: {error}") from error
        per_node = self.job.plan.ranks_per_node
        if drill.rank >= per_node:
            raise SetupError(f"{INJECT_VARIABLE}={text}: a node has ranks 0 to {per_node - 1}")
        if drill.rank != self.rank % per_node:
            return None
        return Drill(drill.kind, self.rank, drill.factor)

    def report(self, event: str, items: Sequence[BaseModel] = (), workload: int = -1) -> None:
        """All ranks may call it; rank 0 speaks for them."""
        if self.rank == 0:
            data = [item.model_dump(mode="json", exclude_defaults=True) for item in items]
            self._send(event=event, items=data, workload=workload)

    def report_xid(self, xid: int, pci_address: str | None) -> None:
        """Each rank speaks for itself, and at once: it may be about to die."""
        self._send(event="xid", xid=xid, pci_address=pci_address)
        sys.stderr.write(f"NVML reports Xid (PCI:{pci_address or 0}): {xid}, on {self.node}\n")

    def fail(self, error: BaseException) -> NoReturn:
        """Reports, then waits to be ended: leaving would give the other ranks errors too."""
        known = isinstance(error, RankError)
        self._send(
            event="error",
            type="SetupError" if isinstance(error, SetupError) else type(error).__name__,
            message=str(error) if known else f"{type(error).__name__}: {error}",
            ranks=error.ranks if isinstance(error, RankError) else [],
            trace="" if known else "".join(traceback.format_exception(error, limit=-6)),
        )
        while True:
            signal.pause()

    def finish(self) -> NoReturn:
        """Skips the interpreter's teardown, which takes torch a second and releases nothing."""
        self.progress.enter(Phase.FINISHED, "finished")
        os._exit(0)

    def _send(self, **message: object) -> None:
        with self._lock:
            print(json.dumps(message), file=self._messages, flush=True)

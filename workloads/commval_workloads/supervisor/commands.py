"""Runs a `command` workload on the hosts, and hands its output to the importers."""

import json
import signal
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from commval import limits
from commval.api.model import Launch
from commval.catalogue.plan import CommandPlan, Plan, WorkloadPlan
from commval.errors import InputError
from commval.evidence.framing import to_environment
from commval.evidence.model import CommandResult, Fault, FaultKind, WorkloadEvidence
from commval.judge import signature_keywords
from commval.units import format_duration
from commval.words import some
from commval_workloads.control import program
from commval_workloads.control.output import Lines
from commval_workloads.control.wire import Decoder, Message
from commval_workloads.supervisor.mpi.config import Deadline, LaunchConfig
from commval_workloads.supervisor.mpi.diagnosis import EXCERPT_CHARACTERS
from commval_workloads.supervisor.mpi.hosts import Host
from commval_workloads.supervisor.mpi.launch import time_fault
from commval_workloads.supervisor.mpi.process import SWEEP_SECONDS, MpiProcess, default_environment
from commval_workloads.supervisor.mpi.secrecy import learn_from_workers
from commval_workloads.supervisor.mpi.watch import SETTLE_SECONDS

_TAIL_CHARACTERS = 2000
_MPIRUN_LINES = 40
# Beside the known failures: an Xid, and a setting that may excuse a slow table.
_KEYWORDS = ("xid (", "nccl_")


@dataclass
class _Process:
    node: str
    hostname: str = ""
    output: list[str] = field(default_factory=list)
    rest: str = ""
    """What follows `output`: an unfinished line, or a digest of all beyond the limit."""
    over_limit: bool = False
    pieces_heard: int = 0
    ending: Message = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join([*self.output, self.rest])

    @property
    def cut(self) -> bool:
        lost_on_the_way = self.pieces_heard < self.ending.get("pieces", 0)
        return self.over_limit or lost_on_the_way or self.ending.get("unread", False)


def run_command(
    plan: Plan,
    workload: WorkloadPlan,
    config: LaunchConfig,
    hosts: Sequence[Host],
    deadline: Deadline,
) -> tuple[WorkloadEvidence, Fault | None]:
    """Its evidence, and the fault that ends the whole run, if there is one."""
    assert workload.command
    evidence = WorkloadEvidence(
        index=workload.index, type=workload.type, started_at=datetime.now(UTC)
    )
    run, ending = _CommandRun(plan, workload.command, config, hosts), None
    lost = run.run(deadline) if deadline.left else {}
    if lost:
        # What the others said about their peer's absence would only mislead.
        message = f"Lost {some(list(lost))} mid-run: {next(iter(lost.values())).rstrip('.')}."
        ending = Fault(kind=FaultKind.WORKER_LOST, message=message, nodes=list(lost))
    elif missing := run.missing_program():
        evidence.faults = [missing]
    else:
        evidence.command = run.result(workload)
        if not deadline.left and not run.has_ended:
            ending = time_fault(deadline)
    evidence.ended_at = datetime.now(UTC)
    return evidence, ending


class _CommandRun:
    def __init__(
        self, plan: Plan, command: CommandPlan, config: LaunchConfig, hosts: Sequence[Host]
    ) -> None:
        self._plan, self._command, self._config, self._hosts = plan, command, config, hosts
        self._is_one_job = command.launch is Launch.MPI
        self._per_node = plan.ranks_per_node if self._is_one_job else 1
        self._processes = [_Process(host.node) for host in hosts for _ in range(self._per_node)]
        self._failed: list[_Process] = []
        self._decoder = Decoder()
        self._mpirun_lines = Lines()
        self._mpirun_said = deque[str](maxlen=_MPIRUN_LINES)
        self._overran = False

    @property
    def has_ended(self) -> bool:
        return all(process.ending for process in self._processes)

    def run(self, deadline: Deadline) -> dict[str, str]:
        """Returns the hosts that went away."""
        self._config.observer.position(f"command: {self._command.name}")
        orders = to_environment(program.ORDERS_VARIABLE, json.dumps(self._orders()).encode())
        with tempfile.TemporaryDirectory(prefix="commval-", ignore_cleanup_errors=True) as folder:
            mpirun = MpiProcess(
                self._config, self._hosts, self._per_node, program.__name__, orders, Path(folder)
            )
            try:
                self._follow(mpirun, deadline)
            finally:
                mpirun.stop()
                lost = mpirun.sweep()  # Even after exit 0: it may have left children on the GPUs.
        # A mounted Secret may have been renewed meanwhile.
        reached = [host for host in self._hosts if host.node not in lost]
        learn_from_workers(self._plan, self._config, reached)
        for place, process in enumerate(self._processes):
            self._show(place, process.rest)
        return lost

    def _follow(self, mpirun: MpiProcess, deadline: Deadline) -> None:
        ends = time.monotonic() + self._command.seconds
        for _ in mpirun.listen(self._hear_processes, self._hear_mpirun):
            now = time.monotonic()
            if self._failed and self._is_one_job:  # The others would wait for it for ever.
                ends = min(ends, now + SETTLE_SECONDS)
            if self.has_ended or not deadline.left:
                break
            if now >= ends:
                self._overran = True
                break
        self._hear_mpirun(b"")

    def _orders(self) -> program.Orders:
        config, count = self._config, len(self._processes)
        by_process = [dict(config.node_environments.get(p.node, {})) for p in self._processes]
        if self._plan.share_gpu:  # NCCL refuses two ranks on one GPU of one host.
            for place, variables in enumerate(by_process):
                variables["NCCL_HOSTID"] = f"commval-rank-{place}"
        # In an MPI job the first process prints the results.
        first = limits.COMMAND_OUTPUT_BYTES // (min(count, 4) if self._is_one_job else count)
        return program.Orders(
            arguments=self._command.arguments,
            alone=not self._is_one_job,
            in_worker=config.in_workers,
            defaults=default_environment(self._hosts) | config.mpirun.rank_defaults(),
            overrides=config.environment,
            by_process=by_process,
            output_bytes=[first, (limits.COMMAND_OUTPUT_BYTES - first) // max(1, count - 1)],
            keywords=[*signature_keywords(), *_KEYWORDS],
            lifetime_seconds=self._command.seconds + SWEEP_SECONDS,
        )

    def _hear_processes(self, data: bytes) -> None:
        for item in self._decoder.feed(data):
            if isinstance(item, bytes):
                self._hear_mpirun(item + b"\n")
                continue
            process, message = self._processes[item[0]], item[1]
            process.pieces_heard += message["event"] in ("output", "rest", "cut")
            match message["event"]:
                case "started":
                    process.hostname = message["hostname"]
                case "output":
                    process.output.append(message["text"])
                    process.rest = ""
                    self._show(item[0], message["text"])
                case "rest":
                    process.rest = message["text"]
                case "cut":
                    process.over_limit = True
                case _:
                    process.ending = message
                    if message.get("status") != 0:
                        self._failed.append(process)

    def _show(self, place: int, text: str) -> None:
        if text:
            who = place if self._is_one_job else self._processes[place].node
            self._config.observer.output(f"{self._command.name} {who}", text.removesuffix("\n"))

    def _hear_mpirun(self, data: bytes) -> None:
        if text := self._mpirun_lines.feed(data).decode(errors="replace"):
            self._mpirun_said += (line[:_TAIL_CHARACTERS] for line in text.splitlines())
            self._config.observer.output("mpirun", text)

    def missing_program(self) -> Fault | None:
        reasons = {p.node: p.ending["reason"] for p in self._failed if "reason" in p.ending}
        if not reasons:
            return None
        return Fault(
            kind=FaultKind.SETUP,
            message=f"The command {self._command.name} cannot start {self._command.arguments[0]!r} "
            f"on {some(list(reasons))}: {next(iter(reasons.values()))}.",
            next_step="Use an image that has the program, on its PATH or at that path. Give the "
            "program and each argument as an item of its own: no shell splits them.",
            nodes=list(reasons),
        )

    def result(self, workload: WorkloadPlan) -> CommandResult:
        # Loading the importers takes a time that runs without a command need not spend.
        from commval.importers.commands import Printed, read_command

        printed = [Printed(p.node, p.hostname, p.text) for p in self._processes]
        try:
            result = read_command(self._plan, workload, printed)
        except InputError as error:
            failure = f"printed more than can be read: {error}"
            result = CommandResult(failure=failure, output_cut=True)
        result.output_cut |= any(process.cut for process in self._processes)
        if ending := self._failure():
            result.failure, result.log_excerpt = ending[0], ending[1].strip() or None
        return result

    def _failure(self) -> tuple[str, str] | None:
        if self._failed:
            ending, said = self._failed[0].ending, self._failed[0].text[-_TAIL_CHARACTERS:]
            alike = (p.node for p in self._failed if p.ending["status"] == ending["status"])
            return f"{_how(ending['status'])} on {some(list(dict.fromkeys(alike)))}", said
        if not (left := [process for process in self._processes if not process.ending]):
            return None
        said = left[0].text[-EXCERPT_CHARACTERS:]
        if self._overran:
            nodes = some(list(dict.fromkeys(process.node for process in left)))
            timeout = format_duration(self._command.seconds)
            return f"had not ended on {nodes} at its timeout of {timeout}", said
        return "was stopped before it had ended", "\n".join([said, *self._mpirun_said])


def _how(status: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with {status}"

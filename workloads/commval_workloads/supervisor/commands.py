"""Runs a `command` workload on the hosts, and hands its output to the importers."""

import json
import signal
import tempfile
import time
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
from commval.evidence.redaction import RedactedLines
from commval.units import format_duration
from commval_workloads.control import program
from commval_workloads.control.wire import Decoder, Message
from commval_workloads.supervisor.mpi.config import Deadline, LaunchConfig
from commval_workloads.supervisor.mpi.diagnosis import EXCERPT_CHARACTERS, some
from commval_workloads.supervisor.mpi.hosts import Host
from commval_workloads.supervisor.mpi.launch import time_fault
from commval_workloads.supervisor.mpi.process import SWEEP_SECONDS, MpiProcess, default_environment
from commval_workloads.supervisor.mpi.secrecy import guarded_environment, own_redactor
from commval_workloads.supervisor.mpi.watch import SETTLE_SECONDS


@dataclass
class _Process:
    node: str
    hostname: str = ""
    output: list[str] = field(default_factory=list)
    cut: bool = False
    ending: Message = field(default_factory=dict)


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
        self._mpirun_lines = RedactedLines(own_redactor(plan, config))
        self._mpirun_text = ""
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
            overrides=guarded_environment(self._plan, config),
            by_process=by_process,
            output_bytes=[first, (limits.COMMAND_OUTPUT_BYTES - first) // max(1, count - 1)],
            lifetime_seconds=self._command.seconds + SWEEP_SECONDS,
        )

    def _hear_processes(self, data: bytes) -> None:
        for item in self._decoder.feed(data):
            if isinstance(item, bytes):
                self._hear_mpirun(item + b"\n")
                continue
            process, message = self._processes[item[0]], item[1]
            if message["event"] == "started":
                process.hostname = message["hostname"]
            elif message["event"] == "output":
                process.output.append(message["text"])
                process.cut |= message["cut"]
                source = f"{self._command.name} {item[0] if self._is_one_job else process.node}"
                self._config.observer.output(source, message["text"].removesuffix("\n"))
            else:
                process.ending = message
                if message.get("status") != 0:
                    self._failed.append(process)

    def _hear_mpirun(self, data: bytes) -> None:
        if text := self._mpirun_lines.feed(data).decode(errors="replace"):
            self._mpirun_text = (self._mpirun_text + text)[-EXCERPT_CHARACTERS:]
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

        printed = [Printed(p.node, p.hostname, "".join(p.output)) for p in self._processes]
        try:
            result = read_command(self._plan, workload, printed)
        except InputError as error:
            result = CommandResult(failure=f"printed more than can be read: {error}")
        result.output_cut = any(process.cut for process in self._processes)
        if failure := self._failure():
            result.failure, result.log_excerpt = failure[0], failure[1].strip() or None
        return result

    def _failure(self) -> tuple[str, str] | None:
        if self._failed:
            ending = self._failed[0].ending
            alike = (p.node for p in self._failed if p.ending["status"] == ending["status"])
            return f"{_how(ending['status'])} on {some(list(dict.fromkeys(alike)))}", ending["tail"]
        if not (left := [process for process in self._processes if not process.ending]):
            return None
        said = "".join(left[0].output[-8:])[-EXCERPT_CHARACTERS:]
        if self._overran:
            nodes = some(list(dict.fromkeys(process.node for process in left)))
            timeout = format_duration(self._command.seconds)
            return f"had not ended on {nodes} at its timeout of {timeout}", said
        return "was stopped before it had ended", f"{said}\n{self._mpirun_text}"


def _how(status: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with {status}"

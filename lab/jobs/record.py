"""Runs the scenarios' jobs, and saves each one's logs, flight-recorder dumps and RAS reports.

    python -m lab.loopback python -m lab.jobs.record FOLDER SCENARIO...

NCCL jobs run on the one-GPU rack, which needs root. Gloo jobs run on this machine's CPU.
"""

import argparse
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from lab import programs
from lab.jobs.scenarios import SCENARIOS, TIMEOUT_S
from lab.rack.trays import Hardware, Rack, Tray

START_S = 90
RAS_AFTER_S = 6
# The watchdog ends its process four of these after the timeout.
DUMP_WAIT_S = 3


class Job:
    """A scenario's running ranks."""

    def __init__(self, name: str, home: Path, port: int, hardware: Hardware | None) -> None:
        self.name, self.scenario = name, SCENARIOS[name]
        self._home, self._port, self._hardware = home, port, hardware
        home.mkdir()
        if hardware:
            Rack(hardware, home, [Tray()] * self.scenario.ranks)
        self._processes = [self._start(rank) for rank in range(self.scenario.ranks)]

    def ready(self) -> bool:
        return len(list(self._home.glob("ready-*"))) == self.scenario.ranks

    def running(self) -> int:
        return sum(process.poll() is None for process in self._processes)

    def watch(self) -> None:
        """Lets the faults happen, and waits until the watchdogs have ended the waiting ranks."""
        (self._home / "go").touch()
        deadline = time.monotonic() + TIMEOUT_S + 4 * DUMP_WAIT_S + 8
        time.sleep(RAS_AFTER_S)
        if self.scenario.dump == "pipe":
            for pipe in self._home.glob("*.pipe"):
                pipe.write_text("1\n")
            deadline = time.monotonic() + 8
        if self._hardware:
            for form, name in (("text", "ras.txt"), ("json", "ras.json")):
                try:
                    (self._home / name).write_bytes(ras_report(self._port + 1, form))
                except OSError as error:
                    print(f"{self.name}: no {name}: {error}")
        wait(lambda: not self.running(), deadline - time.monotonic())

    def stop(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                # torchrun's worker has a process group of its own, and only torchrun knows it.
                os.killpg(process.pid, signal.SIGTERM if self.scenario.torchrun else signal.SIGKILL)
        for process in self._processes:
            process.wait()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for pattern in ("*.log", "trace_*", "ras.*"):
            for path in self._home.glob(pattern):
                shutil.copy(path, folder)

    def _start(self, rank: int) -> subprocess.Popen[bytes]:
        scenario = self.scenario
        command = ["-m", "lab.jobs.train", self.name, str(self._home)]
        variables = self._variables()
        if scenario.torchrun:
            place = [f"--nnodes={scenario.ranks}", f"--node-rank={rank}"]
            master = ["--master-addr=127.0.0.1", f"--master-port={self._port}"]
            command = ["-m", "torch.distributed.run", *place, *master, *command]
        else:
            variables |= {"RANK": rank, "WORLD_SIZE": scenario.ranks}
            variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self._port}
        settings = [f"{name}={value}" for name, value in variables.items()]
        command = ["env", *settings, sys.executable, *command]
        if self._hardware:
            login = [*programs.command("tray"), str(self._home), f"tray-{rank}"]
            command = [*login, f"exec {shlex.join(command)}"]
        log = self._home / ("console.log" if scenario.torchrun else f"train-{rank}.log")
        with log.open("ab") as output:
            return subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

    def _variables(self) -> dict[str, object]:
        prefix = "unused_" if self.scenario.dump == "json" else "trace_"
        variables: dict[str, object] = {
            "PYTHONPATH": Path(__file__).parents[2],
            "OMP_NUM_THREADS": 1,
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_RAS_ADDR": f"127.0.0.1:{self._port + 1}",
            "NCCL_MAX_NCHANNELS": 2,
            "TORCH_FR_DUMP_TEMP_FILE": self._home / prefix,
            "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": DUMP_WAIT_S * 1000,
        }
        if self.scenario.dump == "pipe":
            variables["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"] = self._home / "dump"
        if self._hardware:
            libraries = [str(self._hardware.nvml_library.parent), os.environ.get("LD_LIBRARY_PATH")]
            variables["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
        return variables | dict(self.scenario.variables)


def ras_report(port: int, form: str) -> bytes:
    """What `ncclras -v -f FORM` prints."""
    with (
        socket.create_connection(("127.0.0.1", port), 15) as server,
        server.makefile("rb") as reply,
    ):
        server.sendall(f"SET FORMAT {form}\n".encode())
        reply.readline()
        server.sendall(b"VERBOSE STATUS\n")
        return reply.read()


def wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def waves(names: list[str], most_ranks: int) -> Iterator[list[str]]:
    wave: list[str] = []
    for name in names:
        if wave and sum(SCENARIOS[each].ranks for each in [*wave, name]) > most_ranks:
            yield wave
            wave = []
        wave.append(name)
    yield wave


def record(jobs: list[Job], folder: Path) -> None:
    """Faults wait until every job is ready, as a hung job's kernels slow the others' start."""
    started = time.monotonic()
    try:
        wait(
            lambda: all(job.ready() or job.running() < job.scenario.ranks for job in jobs), START_S
        )
        ready = [job for job in jobs if job.ready()]
        print(f"{len(ready)} of {len(jobs)} ready in {time.monotonic() - started:.0f} s")
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(Job.watch, ready))
    finally:
        for job in jobs:
            with suppress(ProcessLookupError):
                job.stop()
            job.save(folder / (job.name if job.ready() else f"{job.name}.failed"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS, metavar="SCENARIO")
    parser.add_argument("--ranks-at-once", type=int, default=40)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="jobs-") as temporary:
        home = Path(temporary)
        on_rack = [name for name in arguments.scenarios if SCENARIOS[name].backend == "nccl"]
        hardware = Hardware.prepare(home) if on_rack else None
        ports = {name: 29500 + 2 * number for number, name in enumerate(SCENARIOS)}
        for wave in waves(arguments.scenarios, arguments.ranks_at_once):
            jobs = [
                Job(name, home / name, ports[name], hardware if name in on_rack else None)
                for name in wave
            ]
            record(jobs, arguments.folder)


if __name__ == "__main__":
    main()

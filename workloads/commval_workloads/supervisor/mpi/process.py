"""mpirun as a process: starting it, hearing it, and leaving nothing of it on any host."""

import os
import secrets
import selectors
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from commval.units import KIB
from commval_workloads.control.watchdog import RUN_VARIABLE
from commval_workloads.supervisor.mpi.config import LaunchConfig
from commval_workloads.supervisor.mpi.hosts import Host, Unreachable, ask_agents, is_this_machine

SWEEP_SECONDS = 15.0
_POLL_SECONDS = 0.025
_STOP_SECONDS = 2.0

Listener = Callable[[bytes], None]


def default_environment(hosts: Sequence[Host]) -> dict[str, str]:
    defaults = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # A suspect's number is then nvidia-smi's.
    if all(is_this_machine(host.address) for host in hosts):
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return defaults


class MpiProcess:
    """Runs a Python module `per_node` times on each host."""

    def __init__(
        self,
        config: LaunchConfig,
        hosts: Sequence[Host],
        per_node: int,
        module: str,
        variables: Mapping[str, str],
        folder: Path,
    ) -> None:
        self._config, self._hosts = config, hosts
        self._run = secrets.token_hex(16)
        exported = {**variables, RUN_VARIABLE: self._run}
        self._process = subprocess.Popen(
            config.mpirun.command(hosts, per_node, list(exported), folder, module),
            env=config.mpirun.environment(hosts, exported, folder),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Ctrl-C is for the supervisor, which then stops the ranks in order.
            start_new_session=True,
        )

    def listen(self, on_stdout: Listener, on_stderr: Listener) -> Iterator[None]:
        """Yields many times a second, until mpirun has quit and all that it said is heard."""
        process = self._process
        assert process.stdout
        assert process.stderr
        with selectors.DefaultSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ, on_stdout)
            pipes.register(process.stderr, selectors.EVENT_READ, on_stderr)
            while True:
                # An ssh that outlives mpirun holds the pipes open, so their end is no sign.
                has_quit = process.poll() is not None
                ready = pipes.select(0 if has_quit else _POLL_SECONDS)
                for key, _ in ready:
                    if data := os.read(key.fd, 64 * KIB):
                        key.data(data)
                    else:
                        pipes.unregister(key.fd)
                if has_quit and not ready:
                    return
                yield

    def stop(self) -> int:
        """SIGTERM first, so that mpirun removes its shared memory and session folders."""
        with self._process as process:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        return process.returncode

    def sweep(self) -> dict[str, str]:
        """Ends what is left of the launch on every host, and says which hosts are gone."""
        # This machine too: an ssh to a dead host may outlive mpirun.
        addresses = [None, *(host.address for host in self._hosts)]
        answers = ask_agents(addresses, self._config.mpirun.remote_shell, SWEEP_SECONDS, self._run)
        lost = {}
        for host in self._hosts:
            answer = answers[host.address]
            if isinstance(answer, Unreachable):
                if not is_this_machine(host.address):
                    lost[host.node] = answer.reason
            elif host.instance and answer.instance != host.instance:
                lost[host.node] = "it was started anew"
            elif answer.survivors:
                self._config.observer.note(f"a rank on {host.node} is still there after SIGKILL")
        return lost

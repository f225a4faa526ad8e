"""The hosts of a run: who they are, and whether they are still there."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from commval import limits
from commval.errors import InputError
from commval.hosts import expand_hosts
from commval_workloads.agent import ANSWER_PREFIX

_HOST_LINE = re.compile(r"([^\s:]+)(?::([0-9]{1,6}))?((?:\s+[\w-]+\s*=\s*\S+)*)", re.ASCII)
_HOST = re.compile(r"\w[\w.@-]*", re.ASCII)
_SLOTS = re.compile(r"\sslots\s*=\s*(\S+)")
_PARALLEL_SESSIONS = 64
_LISTED_HOSTS = 100_000  # with repeats: a line for each rank is a usual form


@dataclass(frozen=True)
class Host:
    node: str
    """Its name in the plan."""
    address: str | None = None
    """Its name for mpirun. None for a real or pretend node on this machine."""
    instance: str | None = None
    """Set for a worker pod: which start of the worker this is."""


@dataclass(frozen=True)
class Answer:
    version: str
    instance: str | None
    node: str | None
    survivors: int


@dataclass(frozen=True)
class Unreachable:
    reason: str


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Each host's slots, where stated. A host that is listed again has a slot for each line."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(limits.SPEC_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the hostfile: {error.strerror}") from error
    if len(text) > limits.SPEC_FILE_BYTES:
        raise InputError(f"{path}: the hostfile is over the limit of 1Mi")
    hosts: dict[str, int | None] = {}
    listed = 0
    for number, raw_line in enumerate(text.splitlines(), start=1):
        if not (line := raw_line.partition("#")[0].strip()):
            continue
        try:
            names, count = _read_line(line)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        if (listed := listed + len(names)) > _LISTED_HOSTS:
            raise InputError(f"{path}: the hostfile lists more than {_LISTED_HOSTS:,} hosts")
        for host in names:
            hosts[host] = (hosts[host] or 1) + (count or 1) if host in hosts else count
    if not hosts:
        raise InputError(f"{path}: the hostfile names no host")
    return hosts


def _read_line(line: str) -> tuple[list[str], int | None]:
    match = _HOST_LINE.fullmatch(line)
    stated = _SLOTS.search(line)
    slots = stated[1] if stated else match and match[2]
    names = expand_hosts(match[1]) if match else []
    if not (names and all(map(_HOST.fullmatch, names))) or (
        slots and not re.fullmatch("[1-9][0-9]{0,5}", slots)
    ):
        raise InputError(f"expected HOST or HOST slots=N, found {line[:80]!r}")
    return names, int(slots) if slots else None


def ask_agents(
    addresses: Sequence[str | None],
    remote_shell: Sequence[str],
    timeout: float,
    end_run: str | None = None,
) -> dict[str | None, Answer | Unreachable]:
    agent = ["commval_workloads.agent", *(["--end", end_run] if end_run else [])]
    replies = run_on_hosts(addresses, remote_shell, agent, ANSWER_PREFIX, timeout)
    return {address: _answer(reply) for address, reply in replies.items()}


def _answer(reply: str | Unreachable) -> Answer | Unreachable:
    try:
        return reply if isinstance(reply, Unreachable) else Answer(**json.loads(reply))
    except (ValueError, TypeError):
        return Unreachable("its commval is of another version")


def run_on_hosts(
    addresses: Sequence[str | None],
    remote_shell: Sequence[str],
    module: Sequence[str],
    prefix: str,
    timeout: float,
) -> dict[str | None, str | Unreachable]:
    """Runs a Python module on each host, by mpirun's way in. Returns what follows its `prefix`."""
    command = [sys.executable, "-P", "-m", *module]
    distinct = list(dict.fromkeys(addresses))
    with ThreadPoolExecutor(_PARALLEL_SESSIONS) as pool:
        commands = [_on_host(address, remote_shell, command) for address in distinct]
        answers = pool.map(lambda each: _ask(each, prefix, timeout), commands)
        return dict(zip(distinct, answers, strict=True))


def is_this_machine(address: str | None) -> bool:
    """mpirun uses no ssh for its own host, which may well run no sshd."""
    name = socket.gethostname()
    return address in (None, "localhost", "127.0.0.1", name, name.partition(".")[0])


def _on_host(address: str | None, remote_shell: Sequence[str], command: list[str]) -> list[str]:
    if address is None or is_this_machine(address):
        return command
    agent = os.environ.get("OMPI_MCA_plm_rsh_agent", "").partition(":")[0].split()  # noqa: SIM112
    arguments = os.environ.get("OMPI_MCA_plm_rsh_args", "").split()  # noqa: SIM112
    return [*(remote_shell or [*(agent or ["ssh"]), *arguments]), address, shlex.join(command)]


def _ask(command: list[str], prefix: str, timeout: float) -> str | Unreachable:
    try:
        session = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return Unreachable(f"cannot run {command[0]}: {error.strerror}")
    with session:
        try:
            lines = session.communicate(timeout=timeout)[0].strip().splitlines()
        except subprocess.TimeoutExpired:
            os.killpg(session.pid, signal.SIGKILL)
            return Unreachable(f"no answer in {timeout:.0f} s")
    for line in lines:
        if line.startswith(prefix):
            return line.removeprefix(prefix)
    return Unreachable(lines[-1][:300] if lines else f"exit status {session.returncode}")

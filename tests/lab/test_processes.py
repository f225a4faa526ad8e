"""Nothing that the lab starts outlives it, and nothing that listens widely gets the network."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lab import programs, tools
from lab.errors import LabError
from lab.processes import Ports, Process
from lab.waiting import wait_for

# A daemon leaves its parent and its session, as Open MPI's do.
DAEMON = "(setsid sh -c 'echo $$; exec sleep 600' &)"


def daemon_of(log):
    return Path("/proc", wait_for(lambda: log.exists() and log.read_text().strip(), "a daemon"))


def test_killing_a_process_kills_its_daemons(tmp_path):
    process = Process(["sh", "-c", f"{DAEMON}; sleep 600"], tmp_path / "log")
    daemon = daemon_of(process.log)
    assert daemon.exists()
    process.kill()
    assert not daemon.exists()
    assert process.exit_code == 137


def test_daemons_end_with_the_command(tmp_path):
    process = Process(["sh", "-c", f"{DAEMON}; sleep 600"], tmp_path / "log")
    daemon = daemon_of(process.log)
    process.signal(signal.SIGTERM)
    assert wait_for(lambda: process.exit_code, "its exit") == 143
    assert not daemon.exists()


def test_processes_end_when_the_lab_is_killed(tmp_path):
    owner_code = (
        "import pathlib, signal, sys; from lab.processes import Process;"
        "Process(['sh', '-c', sys.argv[1]], pathlib.Path(sys.argv[2])); signal.pause()"
    )
    command = [sys.executable, "-c", owner_code, f"{DAEMON}; sleep 600", tmp_path / "log"]
    with subprocess.Popen(command, cwd=tools.REPOSITORY) as owner:
        try:
            daemon = daemon_of(tmp_path / "log")
            assert daemon.exists()
        finally:
            owner.kill()
    wait_for(lambda: not daemon.exists(), "the daemon to die")


def test_a_program_that_dies_at_start_is_reported_with_its_log(tmp_path):
    process = Process(["no-such-program"], tmp_path / "log")
    with pytest.raises(LabError, match=r"etcd exited with code 127:\n.*no-such-program"):
        process.wait_until(lambda: False, "etcd")


def test_a_reserved_port_is_for_its_server_only():
    ports = Ports()
    address = ("127.0.0.1", ports.reserve())
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(address)
    socket.create_server(address).close()
    ports.close()


def test_an_isolated_command_reaches_one_port_and_no_other():
    client = """
import socket, sys
relayed, other = (("127.0.0.1", int(port)) for port in sys.argv[1:])
print(socket.create_connection(relayed).recv(5), socket.socket().connect_ex(other) != 0)
"""
    with (
        socket.create_server(("127.0.0.1", 0)) as relayed,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        ports = [str(server.getsockname()[1]) for server in (relayed, other)]
        isolate = [*programs.command("isolate"), ports[0]]
        if subprocess.run([*isolate, "true"]).returncode != 0:
            pytest.skip("this machine does not let users make network namespaces")
        command = [*isolate, sys.executable, "-c", client, *ports]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as isolated:
            relayed.settimeout(60)
            with relayed.accept()[0] as connection:
                connection.sendall(b"hello")
            assert isolated.communicate()[0] == "b'hello' True\n"

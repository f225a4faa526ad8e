import os
import subprocess
import sys

import pytest

from lab import tools

PROGRAM = """
import os, socket
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()
print(os.getuid(), os.readlink("/proc/self/ns/net"))
"""


def test_a_command_keeps_its_user_and_gets_a_loopback_of_its_own():
    command = [sys.executable, "-m", "lab.loopback", sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=tools.REPOSITORY, capture_output=True, text=True)
    if "no network namespace" in result.stderr:
        pytest.skip(result.stderr.strip())
    user, network = result.stdout.split()
    assert int(user) == os.getuid()
    assert network != os.readlink("/proc/self/ns/net")

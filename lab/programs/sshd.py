"""Stands in for a worker's sshd, on a Unix socket in the pod's folder.

As with the real one, a session's processes belong to the pod and get none of the container's
environment.
"""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
from pathlib import Path


def main() -> None:
    pod = Path(os.environ["LAB_POD"])
    environment = json.loads((pod / "login.json").read_text()) | set_env(sys.argv[1:])
    os.chdir(pod)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("starting.sock")
        listener.listen()
        os.rename("starting.sock", "sshd.sock")  # the readiness probe looks for this name
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=serve, args=(connection, environment), daemon=True).start()


def set_env(arguments: list[str]) -> dict[str, str]:
    """The variables of `-o SetEnv=A=1 B=2`. As in sshd, only the first such option counts."""
    for argument in arguments:
        if argument.startswith(("SetEnv=", "SetEnv ")):
            pairs = shlex.split(argument[len("SetEnv=") :])
            return dict(pair.split("=", 1) for pair in pairs)
    return {}


def serve(connection: socket.socket, environment: dict[str, str]) -> None:
    with connection, contextlib.suppress(ConnectionError):
        _, streams, _, _ = socket.recv_fds(connection, 1, 3)
        with connection.makefile("rb") as request:
            command = request.read()
        session = subprocess.Popen(
            [b"/bin/sh", b"-c", command],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            env=environment,
            cwd=environment["HOME"],
            start_new_session=True,
        )
        for stream in streams:
            os.close(stream)
        code = session.wait()
        connection.sendall(bytes([code if code >= 0 else 255]))


if __name__ == "__main__":
    main()

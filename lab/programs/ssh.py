"""Stands in for ssh: runs a command in the pod that has the given host name."""

import getopt
import os
import socket
import sys
from pathlib import Path

OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:"
FAILED = 255


def main(hosts: Path, arguments: list[str]) -> int:
    _, (destination, *rest) = getopt.getopt(arguments, OPTIONS)
    _, command = getopt.getopt(rest, OPTIONS)  # ssh takes options after the host too
    host = destination.rpartition("@")[2]
    pod = hosts / host.removesuffix(".cluster.local")
    if not pod.exists():
        return fail(f"ssh: Could not resolve hostname {host}: Name or service not known")
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            os.chdir(pod)  # a socket's path must be short
            connection.connect("sshd.sock")
        except OSError:
            return fail(f"ssh: connect to host {host} port 2222: Connection refused")
        try:
            socket.send_fds(connection, [b"\0"], [0, 1, 2])
            connection.sendall(os.fsencode(" ".join(command)))
            connection.shutdown(socket.SHUT_WR)
            status = connection.recv(1)
        except OSError:
            status = b""
    return status[0] if status else fail(f"Connection to {host} closed by remote host.")


def fail(message: str) -> int:
    print(message, file=sys.stderr)
    return FAILED


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))

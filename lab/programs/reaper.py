"""Runs a command as a container's first process does: nothing that it starts outlives it.

Each byte on standard input is a signal for the command. The end of standard input kills the
whole tree, so the tree also ends when the lab does, however the lab ends.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
NOT_FOUND = 127


def main(command: list[str]) -> int:
    # Daemons such as Open MPI's leave their session; as orphans they become our children.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signalled, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setsigdef=[signal.SIGPIPE, signal.SIGINT],
            setpgroup=0,
        )
    except OSError as error:
        print(f"exec: {command[0]}: {error.strerror}", file=sys.stderr)
        return NOT_FOUND
    try:
        return follow(child, signalled)
    finally:
        kill_descendants()


def follow(child: int, signalled: int) -> int:
    """Passes signals on until the command ends, and returns its exit code as a shell would."""
    while True:
        readable, _, _ = select.select([0, signalled], [], [])
        if signalled in readable and signal.SIGTERM in os.read(signalled, 4096):
            os.kill(child, signal.SIGTERM)
        if 0 in readable:
            request = os.read(0, 1)
            if not request:
                return 128 + signal.SIGKILL
            os.kill(child, request[0])
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code


def kill_descendants() -> None:
    """Kills one generation at a time; the next becomes our children when its parents die."""
    while generation := children():
        for pid in generation:
            os.kill(pid, signal.SIGKILL)
        for pid in generation:
            os.waitpid(pid, 0)


def children() -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            after_name = Path(f"/proc/{entry}/stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == os.getpid():
                found.append(int(entry))
    return found


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

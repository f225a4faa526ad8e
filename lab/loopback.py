"""`python -m lab.loopback COMMAND...` runs a command with no network but its own loopback.

Open MPI listens on every interface whatever it is told, so the tests and the demo run in here.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from lab.programs.isolate import CLONE_NEWNET, CLONE_NEWUSER, IFF_UP, SIOCSIFFLAGS

_TRIAL = "from lab.loopback import enter; enter()"


def enter() -> None:
    """Moves this process, which must have one thread, and keeps its user."""
    user, group = os.getuid(), os.getgid()
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    if unshare(CLONE_NEWNET) != 0:
        if unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main(command: list[str]) -> None:
    # A half-made namespace cannot be left again, so another process tries first.
    trial = subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True, text=True)
    if trial.returncode == 0:
        enter()
    else:
        reason = trial.stderr.strip().rpartition("\n")[2]
        print(
            f"lab: no network namespace ({reason}), so Open MPI will listen on every interface.",
            file=sys.stderr,
        )
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])

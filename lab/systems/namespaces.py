"""A private view of this machine, in which the unpacked packages seem installed.

Whatever is mounted, written to the system's folders or started in there ends with it.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from lab.systems import packages

_VARIABLE = "COMMVAL_LAB_SYSTEMS"
_NAMESPACES = ("--mount", "--pid", "--ipc", "--uts", "--kill-child", "--mount-proc")


def run(command: Sequence[str], *, network: bool = False) -> int:
    """Only what fetches is given the machine's network. The rest has a loopback of its own."""
    unshare = ["unshare", *_NAMESPACES, *([] if network else ["--net"])]
    return subprocess.run([*unshare, sys.executable, "-m", __name__, *command]).returncode


def is_inside() -> bool:
    return os.environ.get(_VARIABLE) == os.readlink("/proc/self/ns/mnt")


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _furnish() -> None:
    for folder in ("/run", "/dev/shm"):
        mount("--types=tmpfs", "tmpfs", folder)
    for name in ("usr", "etc"):
        changes, work = Path("/run/overlay", name), Path("/run/overlay", f"{name}.work")
        changes.mkdir(parents=True)
        work.mkdir()
        layers = f"lowerdir=/{name}:{packages.ROOT / name},upperdir={changes},workdir={work}"
        mount("--types=overlay", f"--options={layers}", "overlay", f"/{name}")
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ[_VARIABLE] = os.readlink("/proc/self/ns/mnt")


def _be_init(command: Sequence[str]) -> int:
    """Process 1 inherits every orphan, and has to collect them."""
    child = os.posix_spawnp(command[0], list(command), os.environ)
    while True:
        try:
            pid, status = os.wait()
        except KeyboardInterrupt:
            continue  # the command got it too
        if pid == child:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("This mounts over /usr and /etc. Use `python -m lab.systems run COMMAND`.")
    _furnish()
    sys.exit(_be_init(sys.argv[1:]))

"""What the kernel says about this host, where names do not: a rehearsal's nodes share one."""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path

ROUTES = Path("/proc/net/route")
_DEFAULT_ROUTE = re.compile(r"^(\S+)\t0{8}\t", re.MULTILINE)


def local_network_id() -> str:
    """Equal for processes that share a loopback interface and Unix socket names."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"


def own_address() -> str | None:
    """What this host's name resolves to, unless that is loopback, as on Debian and Ubuntu."""
    with suppress(OSError):
        if not (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            return address
    return None


def gloo_interface() -> str | None:
    """gloo offers its peers what the host's name resolves to. If useless: the default route's."""
    with suppress(OSError):
        if own_address() is None and (route := _DEFAULT_ROUTE.search(ROUTES.read_text())):
            return route[1]
    return None


def throttled_periods() -> int:
    """How often this container has run into its CPU limit; 0 where the kernel does not say."""
    for path in ("/sys/fs/cgroup/cpu.stat", "/sys/fs/cgroup/cpu/cpu.stat"):
        with suppress(OSError):
            if found := re.search(r"^nr_throttled (\d+)", Path(path).read_text(), re.MULTILINE):
                return int(found[1])
    return 0

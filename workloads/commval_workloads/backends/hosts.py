"""What the kernel says about this host, where names do not: a rehearsal's nodes share one."""

import os
import re
from contextlib import suppress
from pathlib import Path


def local_network_id() -> str:
    """Equal for processes that share a loopback interface and Unix socket names."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"


def throttled_periods() -> int:
    """How often this container has run into its CPU limit; 0 where the kernel does not say."""
    for path in ("/sys/fs/cgroup/cpu.stat", "/sys/fs/cgroup/cpu/cpu.stat"):
        with suppress(OSError):
            if found := re.search(r"^nr_throttled (\d+)", Path(path).read_text(), re.MULTILINE):
                return int(found[1])
    return 0

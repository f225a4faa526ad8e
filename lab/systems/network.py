"""Interfaces and hosts inside the tests' own network namespace."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


@contextmanager
def bridge(name: str, *addresses: str) -> Iterator[None]:
    # Without a MAC of its own a bridge takes a port's, and changes it when that port goes.
    ip(f"link add {name} address 02:00:00:00:00:01 type bridge")
    try:
        for address in addresses:
            ip(f"address add {address} dev {name}")
        ip(f"link set {name} up")
        yield
    finally:
        ip(f"link delete {name}")


@contextmanager
def host(name: str, address: str, on_bridge: str) -> Iterator[list[str]]:
    """Gives the words that run a command on it, under its own host name."""
    ip(f"netns add {name}")
    try:
        ip(f"link add {name} up master {on_bridge} type veth peer eth0 netns {name}")
        ip(f"-netns {name} address add {address} dev eth0")
        ip(f"-netns {name} link set eth0 up")
        ip(f"-netns {name} link set lo up")
        named = ["sh", "-c", 'hostname "$0" && exec "$@"', name]
        yield ["nsenter", f"--net=/run/netns/{name}", "unshare", "--uts", *named]
    finally:
        ip(f"link delete {name}")
        ip(f"netns delete {name}")

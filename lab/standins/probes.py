"""A container's probes."""

from pathlib import Path

import urllib3

from lab.api import Object
from lab.processes import LOOPBACK

SSHD_PORT = 2222


def passes(container: Object, probe_name: str, pod_folder: Path) -> bool:
    """Whether the probe succeeds now. A container without that probe passes."""
    probe = container.get(probe_name)
    if probe is None:
        return True
    try:
        if check := probe.get("httpGet"):
            url = f"http://{LOOPBACK}:{port(container, check['port'])}{check.get('path', '/')}"
            return urllib3.request("GET", url, timeout=30, retries=False).status < 400
        if (check := probe.get("tcpSocket")) and port(container, check["port"]) == SSHD_PORT:
            return (pod_folder / "sshd.sock").exists()
    except (OSError, urllib3.exceptions.HTTPError):
        pass
    return False


def port(container: Object, number_or_name: int | str) -> int:
    if isinstance(number_or_name, int):
        return number_or_name
    named = {entry.get("name"): entry["containerPort"] for entry in container["ports"]}
    return int(named[number_or_name])

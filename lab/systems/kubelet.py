"""A real node: kubelet, containerd and runc, in a mount namespace of their own.

It enforces no cgroup limit, because cgroups are the whole machine's.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from lab import tools
from lab.api import Object
from lab.processes import Process
from lab.systems import images
from lab.systems.namespaces import mount

BRIDGE = "pods"
GATEWAY = "10.96.0.1"
"""Also the address of the `kubernetes` Service, for which the API server's certificate is made."""
_SOCKET = "/run/containerd/containerd.sock"
# A kubelet sets these for the whole machine, unless they read so already.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{folder}/runtime-spec.json"
options = {{ BinaryName = "{folder}/runc" }}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "healthzPort": 0,
    "clusterDNS": [GATEWAY],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
}


def start_node(
    name: str, number: int, labels: Mapping[str, str], kubeconfig: Path, folder: Path
) -> Process:
    """Its pods get addresses in 10.96.`number`.0/24, on the bridge."""
    (folder / "cni").mkdir(parents=True)
    images.copy_store(folder / "containerd")
    (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, pause=images.PAUSE))
    (folder / "runc").write_text('#!/bin/sh\nexec runc --rootless=true "$@"\n')
    (folder / "runc").chmod(0o755)
    for file, content in (
        ("cni/pods.conflist", _pod_network(number)),
        ("runtime-spec.json", _runtime_spec()),
        ("kubelet.json", _KUBELET | {"port": 10250 + number}),
    ):
        (folder / file).write_text(json.dumps(content))
    kubelet = [
        str(tools.BIN / "kubelet"),
        f"--config={folder / 'kubelet.json'}",
        f"--kubeconfig={kubeconfig}",
        f"--hostname-override={name}",
        f"--node-ip={GATEWAY}",
        f"--node-labels={','.join(f'{key}={value}' for key, value in labels.items())}",
    ]
    boot = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", sys.executable, "-m"]
    environment = {"PATH": "/usr/sbin:/usr/bin", "PYTHONPATH": str(tools.REPOSITORY)}
    return Process([*boot, __name__, *kubelet], folder / "node.log", environment)


def _pod_network(number: int) -> Object:
    addresses = {
        "subnet": "10.96.0.0/16",
        "rangeStart": f"10.96.{number}.1",
        "rangeEnd": f"10.96.{number}.254",
    }
    ipam = {"type": "host-local", "ranges": [[addresses]]}
    plugin = {"type": "bridge", "bridge": BRIDGE, "ipam": ipam}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]}


def _runtime_spec() -> Object:
    spec: Object = json.loads(subprocess.check_output(["ctr", "oci", "spec"]))
    del spec["process"]["rlimits"], spec["linux"]["cgroupsPath"]
    # containerd's CRI leaves this out too: it would hide the service account's folder.
    spec["mounts"] = [each for each in spec["mounts"] if each["destination"] != "/run"]
    return spec


def _shield_the_machine() -> None:
    for folder in ("/run", "/var/lib", "/var/log"):
        mount("--types=tmpfs", "tmpfs", folder)
    for name, value in _SYSCTLS.items():
        private = Path("/run", name.replace("/", "."))
        private.write_text(f"{value}\n")
        mount("--bind", private, f"/proc/sys/{name}")
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, folder, kind, *_ = line.split()
        if kind in ("cgroup", "cgroup2"):
            mount("--options=remount,bind,ro", folder)
    mount("--make-rshared", "/")


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("This mounts over /run and /var/lib. Only `start_node` may run it.")
    _shield_the_machine()
    # The shell, as process 1, collects the shims. The node's end is the end of all its pods.
    script = f'containerd -c containerd.toml & until [ -S {_SOCKET} ]; do sleep 0.1; done; "$@"'
    os.execvp("sh", ["sh", "-c", f"{script}; exit", "node", *sys.argv[1:]])

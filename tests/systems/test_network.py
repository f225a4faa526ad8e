"""network-bandwidth between hosts that are network namespaces, with a bridge for each rail."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.systems

HOSTS = [f"nic-host-{number}" for number in range(3)]
RAILS = ["rail0", "rail1"]
NETWORKS = ["control", *RAILS]
# As ssh would, it runs a command line on the named host.
AGENT = """#!/bin/sh
host=$1; shift
export TMPDIR="$(dirname "$0")/$host"; mkdir -p "$TMPDIR"
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""
SPEC = """
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata: {name: nics}
spec:
  backend: cpu
  target: {groupBy: all}
  workloads: [{type: network-bandwidth}]
  env: [{name: GLOO_SOCKET_IFNAME, value: "rail0,rail1"}]
"""


def sh(line):
    subprocess.run(line.split(), check=True)


@pytest.fixture
def hosts():
    """The bridges and the launcher are in a namespace too, so nothing is left behind."""
    sh("ip netns add nic-switch")
    sh("ip -n nic-switch link set lo up")
    for subnet, network in enumerate(NETWORKS):
        sh(f"ip -n nic-switch link add {network} up type bridge")
        sh(f"ip -n nic-switch address add 10.77.{subnet}.254/24 dev {network}")
    for number, host in enumerate(HOSTS):
        sh(f"ip netns add {host}")
        sh(f"ip -n {host} link set lo up")
        for subnet, network in enumerate(NETWORKS):
            port = f"{network}-{number}"
            sh(f"ip -n nic-switch link add {port} type veth peer name {network} netns {host}")
            sh(f"ip -n nic-switch link set {port} master {network} up")
            sh(f"ip -n {host} address add 10.77.{subnet}.{number + 1}/24 dev {network}")
            sh(f"ip -n {host} link set {network} up")
    yield
    for name in ("nic-switch", *HOSTS):
        sh(f"ip netns delete {name}")


def validate(folder):
    (folder / "agent").write_text(AGENT)
    (folder / "agent").chmod(0o755)
    (folder / "hosts").write_text("".join(f"{host} slots={len(RAILS)}\n" for host in HOSTS))
    (folder / "spec.yaml").write_text(SPEC)
    settings = {"plm_rsh_agent": str(folder / "agent"), "if_base_do_not_resolve": "1"}
    settings |= {"oob_tcp_if_include": "control", "btl_tcp_if_include": "control", "rtc": "^hwloc"}
    command = ["ip", "netns", "exec", "nic-switch", sys.executable, "-m", "commval", "run"]
    ended = subprocess.run(
        [*command, "spec.yaml", "--hostfile", "hosts", "-o", "json"],
        cwd=folder,
        env=os.environ | {f"OMPI_MCA_{name}": value for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    assert ended.stdout, ended.stderr
    return json.loads(ended.stdout)["groups"][0]


def test_the_interface_that_tc_slows_is_named_and_no_other(hosts, tmp_path):
    healthy = validate(tmp_path)
    assert (healthy["verdict"], healthy["findings"]) == ("Passed", [])
    nics = healthy["workloads"][0]["measurements"][0]["nics"]
    assert [(each["node"], each["nic"], each["portGBps"]) for each in nics] == [
        (host, rail, 1.25) for host in HOSTS for rail in RAILS
    ]

    sh(f"tc -n {HOSTS[1]} qdisc add dev rail1 root tbf rate 200mbit burst 64kb latency 100ms")
    (finding,) = validate(tmp_path)["findings"]
    assert finding["kind"] == "LowBandwidth"
    assert finding["suspects"] == [{"node": HOSTS[1], "gpu": 1, "rank": 3, "nic": "rail1"}]
    assert "is slow sending:" in finding["message"]

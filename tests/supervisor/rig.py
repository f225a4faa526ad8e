"""Pretend worker pods on this machine, and the real launcher in front of them."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from commval.catalogue.plan import build_plan
from commval.evidence.framing import NODE_VARIABLE, plan_environment, read_evidence
from commval.loading.loader import parse_spec

FAKE_RANK = (sys.executable, str(Path(__file__).with_name("fake_rank.py")))
TWO_WORKLOADS = [{"type": "allreduce", "sizes": [1024, 2048]}, {"type": "tp-cycle"}]
LOOPBACK = {
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "OMPI_MCA_rtc": "^hwloc",
}
# Like sshd, it gives the session none of the caller's environment.
SSH = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do [ "$1" = -o ] && shift; shift; done
pod=PODS/$1; shift
[ -d "$pod" ] || { echo "ssh: Could not resolve hostname ${pod##*/}" >&2; exit 255; }
exec env -i HOME="$pod" TMPDIR="$pod" PATH=/usr/bin:/bin sh -c "$*"
"""


def make_plan(nodes=2, per_node=2, stall=60, workloads=TWO_WORKLOADS, run=300, **spec):
    timeouts = {"stall": stall, "run": run}
    spec = {"backend": "cpu", "profile": "quick", "workloads": workloads, **spec}
    return build_plan(
        parse_spec({**spec, "timeouts": timeouts}),
        group="rack",
        nodes=[f"tray-{place}" for place in range(nodes)],
        ranks_per_node=per_node,
    )


def wait_for(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def processes_with(text):
    """The live processes with this in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if str(text).encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.pods = folder / "pods"
        self.log = folder / "log"
        self.hostfile = folder / "hostfile"
        self.launcher = None
        for name, text in (
            ("ssh", SSH.replace("PODS", shlex.quote(str(self.pods)))),
            ("sshd", "#!/bin/sh\n"),
        ):
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        self.path = f"{folder}:{os.environ['PATH']}"

    def address(self, place):
        return f"job-worker-{place}.job.default.svc"

    def start_worker(self, place, node, **environment):
        starting = self.pods / f"starting-{place}"
        starting.mkdir(parents=True)
        environment |= {"PATH": self.path, "TMPDIR": str(starting), NODE_VARIABLE: node}
        environment["FAKE_LAUNCHES"] = str(self.folder / "launches")
        command = [sys.executable, "-m", "commval_workloads.worker"]
        subprocess.run(command, env=environment, check=True)
        pod = self.pods / self.address(place)
        saved = next(starting.glob("*.json"))
        saved.write_text(saved.read_text().replace(str(starting), str(pod)))
        starting.rename(pod)

    def start_workers(self, plan, script=None, **environment):
        """In the reverse of the plan's order: the scheduler promises none."""
        for place, node in enumerate(reversed(plan.nodes)):
            self.start_worker(place, node, FAKE_SCRIPT=json.dumps(script or {}), **environment)

    def start_launcher(self, plan, *arguments):
        self.hostfile.write_text(
            "".join(
                f"{self.address(place)} slots={plan.ranks_per_node}\n"
                for place in range(len(plan.nodes))
            )
        )
        program = f"from commval_workloads.supervisor.launcher import main; main({FAKE_RANK!r})"
        environment = {
            **plan_environment(plan),
            **LOOPBACK,
            "PATH": self.path,
            "HOME": str(self.folder),
            "OMPI_MCA_orte_default_hostfile": str(self.hostfile),
            "OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=10",
        }
        with self.log.open("wb") as log:
            self.launcher = subprocess.Popen(
                [sys.executable, "-c", program, *arguments], env=environment, stdout=log, stderr=log
            )

    def wait_for_log(self, text):
        wait_for(lambda: text.encode() in self.log.read_bytes() or self.launcher.poll() is not None)
        assert text.encode() in self.log.read_bytes(), self.log.read_text()

    def finish(self):
        """The evidence, once the launcher has ended well and left nothing behind."""
        assert self.launcher.wait(240) == 0, self.log.read_text()
        wait_for(lambda: not processes_with(self.folder), 20)
        return read_evidence(self.log.read_bytes())

    def run(self, plan, script=None, **environment):
        self.start_workers(plan, script, **environment)
        self.start_launcher(plan)
        return self.finish()

    def launches(self):
        return list(map(json.loads, (self.folder / "launches").read_text().splitlines()))

    def close(self):
        if self.launcher and self.launcher.poll() is None:
            self.launcher.terminate()
            self.launcher.wait()

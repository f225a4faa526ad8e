"""`make demo` and `make lab`: two pretend racks, one with a faulty node."""

import shlex
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from commval_operator.model.names import QUARANTINE_KEY
from lab import tools
from lab.cluster import Lab
from lab.errors import LabError
from lab.nodes import RACK_LABEL
from lab.standins.kubelet import FAULT_ANNOTATION
from lab.tidy import describe
from lab.waiting import wait_for

VALIDATION = "rehearsal"
EXPECTED = {"rack-a": "Passed", "rack-b": "Failed"}
FAULTY_NODE = "rack-b-tray-2"
FAULT = "bitflip:rank=1"
QUERY = "commval_group_verdict == 1"
CHART_VALUES = {
    "nodeActions": {"enabled": True},
    "defaults": {"rackLabel": RACK_LABEL},
    "trustRehearsals": True,
}
START = "kubectl apply -f lab/demo.yaml"
REPORT = f"commval report {VALIDATION} --wait"
QUARANTINED = f"kubectl get nodes -l {QUARANTINE_KEY}"
REPAIR = f"kubectl annotate node {FAULTY_NODE} {FAULT_ANNOTATION}-"
RETEST = f"commval retest {FAULTY_NODE}"

REHEARSAL = """\
This was a CPU rehearsal: no GPU and no NVLink was tested.
  Real:      etcd, the API server, scheduler and controller manager, kubectl, Helm, the chart and
             its operator, Open MPI, the workloads and their checks, Prometheus.
  Stand-ins: the nodes (local processes), the ComputeDomain driver, the MPIJob controller, and
             shared memory in place of NVLink. The fault was put in on purpose, and the chart was
             told to trust rehearsals, which otherwise touch no node."""


def run_demo() -> None:
    with _two_racks() as lab:
        _heading("Validating both racks")
        _show(lab, START)
        _show(lab, REPORT, exits=1)
        _show(lab, "kubectl get cv")
        _heading("The faulty tray is in quarantine")
        _show(lab, QUARANTINED)
        _expect(lab, [FAULTY_NODE], _quarantined(lab))
        _show(lab, "commval status", exits=1)
        _heading(f"Prometheus, asked for: {QUERY}")
        _expect(lab, EXPECTED, _show_query(lab))
        _heading("Repairing it, which here is taking the fault away")
        _show(lab, REPAIR)
        _heading("Retesting what failed")
        _show(lab, RETEST)
        _heading("The tray is released")
        _expect(lab, [], _quarantined(lab))
        _show(lab, "commval status")
        _show(lab, f"commval history {FAULTY_NODE}")
        _heading("Stopping the lab")
    _say(REHEARSAL)


def stay_up() -> None:
    with _two_racks() as lab:
        _heading("The lab is up until Ctrl-C. In another terminal:")
        search = f"{tools.BIN}:{tools.REPOSITORY / '.venv' / 'bin'}"
        _say(f"export KUBECONFIG={shlex.quote(str(lab.kubeconfig))}")
        _say(f"export PATH={shlex.quote(search)}:$PATH")
        _say(f"cd {shlex.quote(str(tools.REPOSITORY))}")
        for command in (START, REPORT, "commval status", f"{REPAIR}   # repairs it", RETEST):
            _say(command)
        _say(f"\nPrometheus: {lab.prometheus.url}\nLogs:       {lab.folder}")
        while True:
            signal.pause()


@contextmanager
def _two_racks() -> Iterator[Lab]:
    _heading("Starting a Kubernetes control plane on loopback")
    with Lab() as lab:
        _heading("Adding two pretend racks of 2 nodes × 2 ranks, which run on this machine's CPUs")
        for rack in EXPECTED:
            _say(f"{rack}: {', '.join(lab.nodes.add_rack(rack))}")
        lab.nodes.set_fault(FAULTY_NODE, FAULT)
        _say(f"{FAULTY_NODE} is faulty ({FAULT}). Neither the operator nor its judge is told.")
        _heading("Installing charts/commval with Helm, and starting Prometheus")
        lab.prometheus.start({"commval": lab.operator.metrics_address})
        lab.operator.install(CHART_VALUES)
        yield lab


def _quarantined(lab: Lab) -> list[str]:
    return [node["metadata"]["name"] for node in lab.api.list("Node", labels=QUARANTINE_KEY)]


def _expect(lab: Lab, wanted: object, found: object) -> None:
    if found != wanted:
        raise LabError(f"expected {wanted}, got {found}\n{describe(lab)}")


def _show_query(lab: Lab) -> dict[str, str]:
    wait_for(lambda: len(lab.prometheus.query(QUERY)) == len(EXPECTED), "Prometheus to scrape")
    verdicts = {}
    for labels, value in lab.prometheus.query(QUERY):
        shown = ", ".join(f'{key}="{labels[key]}"' for key in ("group", "backend", "verdict"))
        _say(f"{labels['__name__']}{{{shown}}} {value:g}")
        verdicts[labels["group"]] = labels["verdict"]
    return verdicts


def _show(lab: Lab, command: str, exits: int = 0) -> None:
    """Runs a command on the user's terminal."""
    _say(f"$ {command}")
    words = shlex.split(command)
    done = subprocess.run(words, env=lab.environment(), cwd=tools.REPOSITORY, timeout=900)
    _expect(lab, f"exit code {exits}", f"exit code {done.returncode}")


def _heading(text: str) -> None:
    _say(f"\n==> {text}")


def _say(text: str) -> None:
    print(text, flush=True)

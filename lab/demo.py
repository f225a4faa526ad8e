"""`make demo` and `make lab`: two pretend racks, one with a faulty node."""

import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from commval_operator.model.names import GROUP_LABEL, LAUNCHER, ROLE_LABEL
from lab import tools
from lab.api import ApiError, Object, condition
from lab.cluster import Lab
from lab.errors import LabError
from lab.standins.kubelet import FAULT_ANNOTATION
from lab.tidy import describe
from lab.waiting import wait_for

EXAMPLE = "examples/rehearsal.yaml"
VALIDATION = "rehearsal"
EXPECTED = {"rack-a": "Passed", "rack-b": "Failed"}
FAULTY_NODE = "rack-b-tray-2"
FAULT = "bitflip:rank=1"
PROGRESS_PREFIX = "[commval] "
QUERY = "commval_group_verdict == 1"

REHEARSAL = """\
This was a CPU rehearsal: no GPU and no NVLink was tested.
  Real:      etcd, the API server, scheduler and controller manager, kubectl, Helm, the chart and
             its operator, Open MPI, the workloads and their checks, Prometheus.
  Stand-ins: the nodes (local processes), the ComputeDomain driver, the MPIJob controller, and
             shared memory in place of NVLink. The fault was put in on purpose."""


def run_demo() -> None:
    with _two_racks() as lab:
        _heading("Applying a validation")
        _show(lab, "kubectl", "apply", "-f", EXAMPLE)
        verdicts = _follow(lab)
        _heading("The verdict")
        _show(lab, "kubectl", "get", "cv")
        _heading("The report")
        _show(lab, "commval", "report", VALIDATION)
        _heading(f"Prometheus, asked for: {QUERY}")
        scraped = _show_query(lab)
        if not verdicts == scraped == EXPECTED:
            raise LabError(f"expected {EXPECTED}, got {verdicts}\n{describe(lab)}")
        _heading("Stopping the lab")
    _say(REHEARSAL)


def stay_up() -> None:
    with _two_racks() as lab:
        _heading("The lab is up until Ctrl-C. In another terminal:")
        search = f"{tools.BIN}:{tools.REPOSITORY / '.venv' / 'bin'}"
        _say(f"export KUBECONFIG={shlex.quote(str(lab.kubeconfig))}")
        _say(f"export PATH={shlex.quote(search)}:$PATH")
        _say(f"kubectl apply -f {EXAMPLE}")
        _say(f"commval report {VALIDATION} --wait")
        _say(f"kubectl annotate node {FAULTY_NODE} {FAULT_ANNOTATION}-   # repairs it")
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
        lab.operator.install()
        yield lab


def _follow(lab: Lab) -> dict[str, str]:
    """Prints each group's progress until the validation is complete, and returns the verdicts."""
    started = time.monotonic()
    shown: set[tuple[str, str]] = set()
    phases: dict[str, str] = {}

    def complete() -> Object | None:
        validation = lab.api.get("CommValidation", VALIDATION)
        phases.update(
            (g["name"], g["phase"]) for g in validation.get("status", {}).get("groups", [])
        )
        for group, step in [*_launcher_progress(lab), *phases.items()]:
            if (group, step) not in shown:
                shown.add((group, step))
                _say(f"{time.monotonic() - started:4.0f} s  {group}  {step}")
        return condition(validation, "Complete")

    wait_for(complete, "the validation to end", timeout=900, interval=0.5)
    return phases


def _launcher_progress(lab: Lab) -> Iterator[tuple[str, str]]:
    for pod in lab.api.list("Pod", labels=f"{ROLE_LABEL}={LAUNCHER}"):
        with suppress(ApiError):  # it has not started yet, or has just been removed
            for line in lab.api.log(pod["metadata"]["name"]).decode(errors="replace").splitlines():
                if line.startswith(PROGRESS_PREFIX):
                    yield pod["metadata"]["labels"][GROUP_LABEL], line.removeprefix(PROGRESS_PREFIX)


def _show_query(lab: Lab) -> dict[str, str]:
    wait_for(lambda: len(lab.prometheus.query(QUERY)) == len(EXPECTED), "Prometheus to scrape")
    verdicts = {}
    for labels, value in lab.prometheus.query(QUERY):
        shown = ", ".join(f'{key}="{labels[key]}"' for key in ("group", "backend", "verdict"))
        _say(f"{labels['__name__']}{{{shown}}} {value:g}")
        verdicts[labels["group"]] = labels["verdict"]
    return verdicts


def _show(lab: Lab, *command: str) -> None:
    """Runs a command on the user's terminal."""
    _say(f"$ {shlex.join(command)}")
    code = subprocess.run(command, env=lab.environment(), cwd=tools.REPOSITORY).returncode
    # `commval report` exits with the verdict.
    if code not in ((0, 1, 3) if command[0] == "commval" else (0,)):
        raise LabError(f"{shlex.join(command)} exited with code {code}")


def _heading(text: str) -> None:
    _say(f"\n==> {text}")


def _say(text: str) -> None:
    print(text, flush=True)

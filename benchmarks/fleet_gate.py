"""`commval status` and a rolling reboot, on a fleet that has just been validated."""

import json
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.fleet_rig import FAULTY_RACK, NAMESPACE, RACKS_REBOOTING, TRAYS, Rig
from benchmarks.fleet_run import (
    IDLE_SECONDS,
    PATIENCE,
    QUIET_SECONDS,
    list_in_pages,
    say,
    writes_in,
)
from commval_operator.model import names
from lab.api import UNREACHABLE, ApiError, Object
from lab.waiting import wait_for

GATE = "CommValidationGate"
WINDOW = "2m"
"""The default."""
STATUS_RUNS = 2


@dataclass
class Reboot:
    validations: int
    idle_writes: int


def time_status(rig: Rig, racks: int) -> float:
    """The whole command, start-up included, over a listing of the nodes and records."""
    bare, command = [], []
    for _ in range(STATUS_RUNS):
        began = time.monotonic()
        list_in_pages(rig.api, "/api/v1/nodes")
        records = f"{names.STORES_LABEL}=record"
        list_in_pages(rig.api, f"/api/v1/namespaces/{NAMESPACE}/configmaps", records)
        bare.append(time.monotonic() - began)
        shown = rig.commval("status", "-o", "json")
        command.append(time.monotonic() - began - bare[-1])
    states = [node["state"] for node in json.loads(shown.stdout or "{}").get("nodes", [])]
    if (shown.returncode, states.count("fit")) != (1, racks * TRAYS - 1):
        raise SystemExit(f"status does not show one failed tray and the rest fit: {shown.stderr}")
    print(f"commval status took {min(command):.1f} s (a bare listing: {min(bare):.1f} s)")
    return min(command) / min(bare)


def _status(rig: Rig) -> Object:
    return dict(rig.api.get(GATE, "gate").get("status", {}))


def follow(rig: Rig, kind: str, heard: Callable[[str, Object], None]) -> None:
    def watch(version: str) -> None:
        try:
            while True:  # The API server may end a watch at any time.
                for change, item in rig.api.watch(kind, version):
                    version = item["metadata"]["resourceVersion"]
                    heard(change, item)
        except ApiError as error:
            if error.status != UNREACHABLE:  # as it is once the benchmark has ended
                raise

    since = rig.api.snapshot(kind)[1]
    threading.Thread(target=watch, args=(since,), daemon=True).start()


def rolling_reboot(rig: Rig, racks: int) -> Reboot:
    """Each rack's trays come back one after another, and the next goes down once it has passed."""
    spec = {"template": {"spec": {"profile": "quick"}}, "batchWindow": WINDOW}
    head = {"apiVersion": "commval.dev/v1alpha1", "kind": GATE, "metadata": {"name": "gate"}}
    rig.api.create(head | {"spec": spec})
    wait_for(lambda: _status(rig), "the gate", PATIENCE)
    made: set[str] = set()
    passed = {f"rack-{number:04}": threading.Event() for number in range(racks)}

    def run(change: str, job: Object) -> None:
        if change == "ADDED":
            rig.start_pods(job, workers=False, mended=True)
            rig.end_launcher(job["metadata"]["name"])

    def note(_: str, validation: Object) -> None:
        made.add(validation["metadata"]["name"])
        if validation.get("status", {}).get("phase") == "Passed":
            passed[validation["status"]["groups"][0]["name"]].set()

    def reboot(rack: str) -> float:
        for tray in range(TRAYS):
            rig.reboot(f"{rack}-tray-{tray:02}")
        back = time.monotonic()
        if not passed[rack].wait(PATIENCE):
            raise SystemExit(f"{rack} did not pass its gate")
        return time.monotonic() - back

    say("Rebooting")
    follow(rig, "MPIJob", run)
    follow(rig, "CommValidation", note)
    began, cpu = time.monotonic(), rig.operator_cpu_seconds()
    with ThreadPoolExecutor(RACKS_REBOOTING) as pool:
        waits = list(pool.map(reboot, passed))
    wait_for(lambda: _status(rig)["waitingNodes"] <= 1, "the holds to be lifted", PATIENCE, 1)
    print(
        f"{racks:,} racks rebooted and passed in {time.monotonic() - began:.0f} s, with "
        f"{len(made)} validations and {rig.operator_cpu_seconds() - cpu:.0f} s of CPU; "
        f"a rack passed {statistics.median(waits):.0f} s after its last tray was back",
        flush=True,
    )
    wait_for(lambda: not writes_in(rig, QUIET_SECONDS), "the last conditions", PATIENCE)
    _check_outcome(rig)
    return Reboot(len(made), writes_in(rig, IDLE_SECONDS))


def _check_outcome(rig: Rig) -> None:
    """The gate's quick profile is weaker than the run that found the fault."""
    held = [
        node["metadata"]["name"]
        for node in rig.api.list("Node")
        if any(taint["key"] == names.HOLD_KEY for taint in node["spec"].get("taints", []))
    ]
    status = _status(rig)
    if (held, status["waitingNodes"]) != ([f"{FAULTY_RACK}-tray-07"], 1):
        raise SystemExit(f"wrong outcome: {held[:5]} are held, and the gate says {status}")

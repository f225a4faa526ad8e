"""A gate through driver rollouts over full racks. Exits with 1 if a safety check fails."""

import argparse
import math
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from benchmarks import rollout_stage as sim
from benchmarks.fleet_rig import TRAYS, Rig
from benchmarks.fleet_run import say
from benchmarks.rollout_audit import (
    ENOUGH_TRAYS,
    IDLE,
    RESTART_GRACE_SECONDS,
    RUN_MINUTES,
    Audit,
    Change,
    Use,
)
from benchmarks.rollout_kubelets import Kubelets
from benchmarks.rollout_stage import Stage
from benchmarks.rollout_tenants import DELETED_SHARE, SIZES, Tenants
from benchmarks.rollout_upgrades import UpgradeController
from lab.standins.compute_domains import ComputeDomainDriver
from lab.standins.controller import Listener
from lab.standins.mpi_jobs import MpiJobController
from lab.waiting import wait_for

GATE = Path(__file__).parents[1] / "examples" / "gate.yaml"
SCENARIOS = {"one": "One node at a time", "quarter": "A quarter at a time"}
COMPRESSION = {"one": 60, "quarter": 20}
"""As low as ten minutes allow, since the real parts' delays count so many times."""
AIM = 2
PATIENCE = 100
"""Simulated minutes after the latest upgrade at which a rollout counts as stalled."""
SETTLE = 3 * sim.BATCH_WINDOW
"""For so long nothing may happen at the end, in case commval holds or frees a tray late."""

METHOD = f"""\
Real: the API server, the scheduler, the Job and claim controllers, and commval's operator.
Simulated: the nodes, their evidence, the tenants, mpi-operator and NVIDIA's controllers.
In simulated time:
  an upgrade takes {sim.UPGRADE[0]} to {sim.UPGRADE[1]} min, and about half the driver labels \
change {sim.LABEL_LAG[0] * 60:g} to {sim.LABEL_LAG[1] * 60:g} s after the uncordon
  a pod starts in {sim.POD_START * 60:g} s and stops in {sim.POD_STOP * 60:g} s; \
a run takes {sim.RUN} min; batchWindow is {sim.BATCH_WINDOW} min
  a job has {min(SIZES)} to {max(SIZES)} trays for {sim.JOB[0]} to {sim.JOB[1]} min; \
{DELETED_SHARE:.0%} end by deletion; an evicted one is requeued whole
  every {sim.FAILURE_INTERVAL} min a pod fails, as does one on a reserved tray; \
each is replaced {sim.RESTART_DELAY * 60:g} s later
Idle: an uncordoned tray with no job's pod, and with a taint or a worker of commval's.
Least: {RUN_MINUTES:.1f} min, for starting the pods and running, on each tray of each run that \
showed something new.
  Peers count only where they bring a run up to {ENOUGH_TRAYS} trays."""


def set_up(rig: Rig, stage: Stage, racks: int, seed: int) -> UpgradeController:
    """Fills the racks with jobs, under a gate that has seen their old driver."""
    rig.add_racks(racks)
    rig.add_namespace(sim.TENANTS)
    nodes, domains = rig.api.list("Node"), ComputeDomainDriver(rig.api, stage.closed)
    for node in nodes:
        domains.offer_channel(node)
    upgrades = UpgradeController(stage, [node["metadata"]["name"] for node in nodes], seed)
    tenants = Tenants(stage, len(nodes), seed)
    Kubelets(stage, rig, domains)
    MpiJobController(rig.api, stage.pods, stage.closed).loop.resume()
    stage.nodes.start()
    stage.pods.start()
    rig.start_operator()
    gate = yaml.safe_load(GATE.read_text())
    gate["spec"]["batchWindow"] = f"{sim.seconds(sim.BATCH_WINDOW):g}s"
    name = rig.api.create(gate)["metadata"]["name"]
    wait_for(lambda: "conditions" in rig.api.get(gate["kind"], name)["status"], "the gate", 30)
    stage.spawn(tenants.run)

    def running() -> int:
        return sum(pod["status"]["phase"] == "Running" for pod in stage.pods.objects())

    wait_for(lambda: stage.errors or running() >= len(nodes), "the racks to fill", 30)
    return upgrades


def is_over(stage: Stage) -> bool:
    """Whether all nodes are upgraded, and commval keeps none but the broken one."""
    pods = (pod for pod in stage.pods.objects() if pod["metadata"]["namespace"] != sim.TENANTS)
    return not any(map(sim.is_live, pods)) and all(
        (sim.label(node, sim.STATE_LABEL), sim.label(node, sim.DRIVER_LABEL))
        == (sim.DONE, sim.NEW_DRIVER)
        and (sim.annotation(node, sim.BROKEN) or not sim.commval_taints(node))
        for node in stage.nodes.objects()
    )


def await_end(stage: Stage, upgrades: UpgradeController) -> bool:
    """Whether the rollout ends by itself, and does not stall."""
    busy_at = sim.clock()
    while sim.clock() < busy_at + SETTLE:
        if stage.errors:
            raise stage.errors[0]
        if not is_over(stage):
            busy_at = sim.clock()
        if busy_at > upgrades.moved_at + PATIENCE:
            return False
        time.sleep(0.2)
    return True


def roll_out(scenario: str, racks: int, seed: int, keep: Path | None) -> bool:
    """Runs one scenario on a fresh control plane, and says whether it was safe."""
    trays, changes = racks * TRAYS, []
    slots = 1 if scenario == "one" else math.ceil(trays / 4)

    def recorder(kind: str) -> Listener:
        return lambda item, gone: changes.append(Change(sim.clock(), kind, item, gone))

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="commval-")))
        rig = Rig(stack, folder)
        stage = Stage(rig.api)
        stack.callback(stage.closed.set)
        stage.nodes.listeners.append(recorder("Node"))
        stage.pods.listeners.append(recorder("Pod"))
        upgrades = set_up(rig, stage, racks, seed)
        say(f"Upgrading {trays} trays, {slots} at a time")
        began = sim.clock()
        upgrades.start(slots)
        ended_itself = await_end(stage, upgrades)
        ended = sim.clock()
        audit = Audit(list(changes), began, ended)
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / "operator.log", keep / f"{scenario}-operator.log")
            (keep / f"{scenario}-timeline.txt").write_text("\n".join([*audit.timeline, ""]))
    print(f"\n{SCENARIOS[scenario]}: {trays} trays, {ended - began:.0f} simulated minutes")
    # Larger batches seldom need peers, so nothing may be reserved for them.
    safe = show_checks(audit, ended_itself, expects_reservations=slots == 1)
    show_idle(audit, trays)
    return safe


def show_checks(audit: Audit, ended_itself: bool, expects_reservations: bool) -> bool:
    met = sum(restart.met_taint for restart in audit.restarts)
    checks = {"it ends by itself": [] if ended_itself else ["it had stalled, and was stopped"]}
    checks |= {str(check): breaches for check, breaches in audit.breaches.items()}
    if expects_reservations:
        checks["some pod restarts on a reserved tray"] = [] if met else ["none did"]
    for check, breaches in checks.items():
        more = f"; and {len(breaches) - 2} more" if len(breaches) > 2 else ""
        print(f"FAIL {check}: {'; '.join(breaches[:2])}{more}" if breaches else f"ok   {check}")
    longest = max((restart.waited_seconds for restart in audit.restarts), default=0)
    print(
        f"     {met} of {len(audit.restarts)} restarts met a taint; the longest wait was "
        f"{longest:.2f} real seconds (at most {RESTART_GRACE_SECONDS})"
    )
    print(f"     runs: {', '.join(f'{n} {how}' for how, n in audit.runs.items()) or 'none'}")
    return not any(checks.values())


def show_idle(audit: Audit, trays: int) -> None:
    idle, least = sum(audit.minutes[use] for use in IDLE), audit.least_minutes
    ratio = idle / least if least else math.inf
    print(
        f"{'ok' if ratio <= AIM else 'MISS':<5}commval kept {idle:.0f} tray-minutes idle, and its "
        f"runs need at least {least:.0f}: {ratio:.2f} x (the aim is at most {AIM})"
    )
    for use in IDLE:
        print(f"{audit.minutes[use]:10.0f}  {use}")
    floor = trays * RUN_MINUTES
    print(
        f"     One run for each tray, with no peers, would need {floor:.0f}: {idle / floor:.2f} x"
    )
    others = (f"{audit.minutes[use]:.0f} {use}" for use in Use if use not in IDLE)
    print(f"     Not counted: {'; '.join(others)}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=4)
    parser.add_argument("--only", choices=SCENARIOS, help="one node at a time, or a quarter")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the operator's log and a timeline")
    parser.add_argument("--compression", type=int, choices=(60, 30, 20, 15, 5))
    given, began = parser.parse_args(), time.monotonic()
    if given.racks < 1:
        parser.error("--racks must be at least 1")
    print(METHOD, flush=True)
    scenarios = [given.only] if given.only else SCENARIOS
    results = []
    for each in scenarios:
        sim.compression = factor = given.compression or COMPRESSION[each]
        print(f"\nTime runs {factor} times as fast, so the real parts' delays count as many times.")
        results.append(roll_out(each, given.racks, given.seed, given.keep))
    print(f"\nThe benchmark took {(time.monotonic() - began) / 60:.1f} minutes.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The operator against 140 racks on a real API server. Exits with 1 if a target is missed.

python -m benchmarks.fleet               140 racks, each with its 18 worker pods
python -m benchmarks.fleet --ten-times   also 140 against 1,400 racks, with launcher pods only
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.fleet_rig import FAULTY_RACK, TRAYS, Rig, in_parallel
from lab.api import Api, Object
from lab.waiting import wait_for

RACKS = 140
ENDINGS_PER_SECOND = 2
"""Launchers end at this pace, 70 of them. All the others then end at once."""
PACED = 70
IDLE_SECONDS = 12
PATIENCE = 3600


@dataclass
class Figures:
    launch_seconds: float = 0
    bare_seconds: float = 0
    verdict_seconds: float = 0
    burst_seconds: float = 0
    finish_seconds: float = 0
    burst_racks: int = 0
    idle_writes: int = 0
    scrape_seconds: float = 0
    samples: int = 0
    peak_megabytes: float = 0
    status_kibibytes: float = 0
    cpu_seconds: float = 0
    requests: int = 0


class StatusWatch:
    """When each verdict showed in the validation's status."""

    def __init__(self, api: Api) -> None:
        self.status: Object = {}
        self.verdict_times: list[float] = []
        self.largest_bytes = 0
        since = api.snapshot("CommValidation")[1]
        threading.Thread(target=self._follow, args=(api, since), daemon=True).start()

    def _follow(self, api: Api, since: str) -> None:
        for _, item in api.watch("CommValidation", since, 4 * PATIENCE):
            self.status = status = item.get("status", {})
            counts = status.get("counts", {})
            judged = sum(counts.get(key, 0) for key in ("passed", "failed", "inconclusive"))
            self.verdict_times += [time.monotonic()] * (judged - len(self.verdict_times))
            self.largest_bytes = max(self.largest_bytes, len(json.dumps(status)))
            if "completionTime" in status:
                return


def total(metrics: str, series: str) -> float:
    return sum(map(float, re.findall(rf"^{series}\S* (\S+)$", metrics, re.MULTILINE)))


def writes(rig: Rig) -> int:
    return int(total(rig.scrape()[0], r'commval_operator_api_requests_total\{\S*method="[^G]'))


def writes_while_idle(rig: Rig) -> int:
    before = writes(rig)
    time.sleep(IDLE_SECONDS)
    return writes(rig) - before


def launch(rig: Rig, racks: int) -> float:
    """Seconds from apply to the last MPIJob."""
    since, began, seen = rig.api.snapshot("MPIJob")[1], time.monotonic(), 0
    rig.api.create(
        {
            "apiVersion": "commval.dev/v1alpha1",
            "kind": "CommValidation",
            "metadata": {"name": "fleet"},
            "spec": {
                "target": {"rackLabel": "rack"},
                "maxParallelGroups": racks,
                "timeouts": {"scheduling": "3h", "run": "3h"},
            },
        }
    )
    for change, _ in rig.api.watch("MPIJob", since, PATIENCE):
        if (seen := seen + (change == "ADDED")) == racks:
            return time.monotonic() - began
    raise SystemExit(f"only {seen} of {racks} MPIJobs appeared")


def bare_client(rig: Rig) -> float:
    """Seconds to list the nodes and create copies of the operator's objects, one by one."""
    api, copies = rig.api, []
    rig.add_namespace("bare")
    for version, kind in (
        ("v1", "ConfigMap"),
        ("resource.nvidia.com/v1beta1", "ComputeDomain"),
        ("kubeflow.org/v2beta1", "MPIJob"),
    ):
        for item in api.list(kind, labels="commval.dev/validation"):
            metadata = {key: item["metadata"][key] for key in ("name", "labels")}
            metadata["namespace"] = "bare"
            copies.append(item | {"apiVersion": version, "kind": kind, "metadata": metadata})
    began, query = time.monotonic(), {"limit": 500, "continue": ""}
    while True:
        page = api.request("GET", f"/api/v1/nodes?{urlencode(query)}").json()
        if not (token := page["metadata"].get("continue")):
            break
        query["continue"] = token
    for copy in copies:
        api.create(copy)
    return time.monotonic() - began


def await_quiet(rig: Rig, watch: StatusWatch, phase: str) -> None:
    """Until the operator has nothing left to write about a fleet in this phase."""
    wait_for(
        lambda: {g["phase"] for g in watch.status.get("groups", [])} == {phase}, phase, PATIENCE
    )
    before = -1
    while before != (before := writes(rig)):
        time.sleep(5)


def measure(racks: int, *, workers: bool) -> Figures:
    figures = Figures()
    with ExitStack() as stack:
        rig = Rig(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="commval-"))))
        say(f"Creating {racks * TRAYS:,} nodes")
        rig.add_racks(racks)
        rig.start_operator()
        watch = StatusWatch(rig.api)
        say("Launching")
        figures.launch_seconds = launch(rig, racks)
        await_quiet(rig, watch, "Scheduling")
        figures.bare_seconds = bare_client(rig)

        say("Starting pods")
        jobs = rig.api.list("MPIJob")
        in_parallel(lambda job: rig.start_pods(job, workers=workers), jobs)
        await_quiet(rig, watch, "Running" if workers else "Scheduling")
        figures.idle_writes = writes_while_idle(rig)

        say("Ending launchers")
        names, endings = [job["metadata"]["name"] for job in jobs], []
        paced, rest = names[: min(PACED, racks // 2)], names[min(PACED, racks // 2) :]
        for name in paced:
            endings.append(time.monotonic())
            rig.end_launcher(name)
            time.sleep(max(0, endings[-1] + 1 / ENDINGS_PER_SECOND - time.monotonic()))
        wait_for(lambda: len(watch.verdict_times) >= len(paced), "the verdicts", PATIENCE)
        delays = [at - ended for at, ended in zip(watch.verdict_times, endings, strict=True)]
        figures.verdict_seconds = statistics.median(delays)
        began = time.monotonic()
        in_parallel(rig.end_launcher, rest)
        wait_for(lambda: "completionTime" in watch.status, "the validation to end", PATIENCE)
        figures.burst_racks, figures.burst_seconds = len(rest), watch.verdict_times[-1] - began
        figures.finish_seconds = time.monotonic() - began

        counts = watch.status["counts"]
        if (counts["passed"], watch.status.get("suspects")) != (
            racks - 1,
            f"{FAULTY_RACK}-tray-07 GPU 2",
        ):
            raise SystemExit(f"wrong verdicts: {watch.status['message']}")
        time.sleep(2)
        figures.idle_writes += writes_while_idle(rig)
        scrapes = [rig.scrape() for _ in range(5)]
        metrics = scrapes[-1][0]
        figures.scrape_seconds = statistics.median(seconds for _, seconds in scrapes)
        figures.samples = metrics.count("\ncommval_")
        figures.cpu_seconds = total(metrics, "process_cpu_seconds_total")
        figures.requests = int(total(metrics, "commval_operator_api_requests_total"))
        figures.peak_megabytes = rig.operator_peak_bytes() / 1e6
        figures.status_kibibytes = watch.largest_bytes / 1024
    describe(racks, workers, figures)
    return figures


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def describe(racks: int, workers: bool, figures: Figures) -> None:
    print(
        f"{racks:,} racks, {'with' if workers else 'without'} worker pods: "
        f"launched in {figures.launch_seconds:.1f} s "
        f"(a bare client: {figures.bare_seconds:.1f} s); "
        f"{figures.burst_racks:,} launchers that ended at once were judged in "
        f"{figures.burst_seconds:.1f} s and cleared away in {figures.finish_seconds:.1f} s; "
        f"{figures.samples:,} samples a scrape in "
        f"{figures.scrape_seconds:.2f} s; {figures.peak_megabytes:.0f} MB, "
        f"{figures.cpu_seconds:.0f} s of CPU and {figures.requests:,} requests in all",
        flush=True,
    )


def meets(what: str, value: float, target: float) -> bool:
    verdict = "ok" if value <= target else "MISS"
    print(f"{verdict:<5}{what}: {value:.2f} (at most {target:g})", flush=True)
    return value <= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=RACKS, help="at least 8")
    parser.add_argument("--ten-times", action="store_true", help="also check how time grows")
    arguments = parser.parse_args()
    if arguments.racks < 8:
        parser.error("--racks must be at least 8")
    fleet = measure(arguments.racks, workers=True)
    results = [
        meets(
            "apply to all MPIJobs, over a bare client", fleet.launch_seconds / fleet.bare_seconds, 3
        ),
        meets("launcher's end to verdict, median s", fleet.verdict_seconds, 2),
        meets("operator's peak memory, MB", fleet.peak_megabytes, 200),
        meets("scrape, s", fleet.scrape_seconds, 1),
        meets("writes while idle", fleet.idle_writes, 0),
    ]
    if arguments.ten_times:
        small, large = (measure(n * arguments.racks, workers=False) for n in (1, 10))
        # The last verdict leaves more of a small burst's teardown undone than of a large one's.
        # Only at the validation's end have both done the same work for each rack.
        judging = [each.burst_seconds / each.burst_racks for each in (small, large)]
        finishing = [each.finish_seconds / each.burst_racks for each in (small, large)]
        print(f"     time to the last verdict at ten times: {10 * judging[1] / judging[0]:.2f}")
        results += [
            meets(
                "launch time at ten times the racks",
                large.launch_seconds / small.launch_seconds,
                10,
            ),
            meets("time to finish at ten times the racks", 10 * finishing[1] / finishing[0], 10),
            meets("status at ten times the racks, KiB", large.status_kibibytes, 512),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

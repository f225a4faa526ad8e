"""One validation of a whole fleet on a fresh control plane, and what it took."""

import os
import re
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.fleet_history import store_history
from benchmarks.fleet_rig import FAULTY_RACK, TRAYS, Rig, in_parallel
from commval_operator.controller.observe import RESYNC
from commval_operator.model.names import QUARANTINE_KEY
from lab.api import Api, Object
from lab.waiting import wait_for

ENDINGS_PER_SECOND = 1
"""The control plane takes about half of the 2 cores. On slow ones, twice this pace queues."""
IDLE_SECONDS = RESYNC.total_seconds() + 1
QUIET_SECONDS = 3
QUIET_ATTEMPTS = 60
SCRAPES = 5
SCRAPE_INTERVAL_SECONDS = 3
PATIENCE = 900


@dataclass
class Figures:
    launch_seconds: float = 0
    bare_seconds: float = 0
    verdict_seconds: float = 0
    finish_seconds: float = 0
    """From when the remaining launchers end, all at once, to the validation's end."""
    idle_writes: int = 0
    scrape_seconds: float = 0
    busy_scrape_seconds: float = 0
    samples: int = 0
    peak_megabytes: float = 0
    cpu_seconds: float = 0


class StatusWatch:
    """When each verdict showed in the validation's status."""

    def __init__(self, api: Api) -> None:
        self.status: Object = {}
        self.verdict_times: list[float] = []
        since = api.snapshot("CommValidation")[1]
        threading.Thread(target=self._follow, args=(api, since), daemon=True).start()

    def _follow(self, api: Api, since: str) -> None:
        for _, item in api.watch("CommValidation", since, 4 * PATIENCE):
            self.status = status = item.get("status", {})
            counts = status.get("counts", {})
            judged = sum(counts.get(key, 0) for key in ("passed", "failed", "inconclusive"))
            self.verdict_times += [time.monotonic()] * (judged - len(self.verdict_times))
            if "completionTime" in status:
                return


def total(metrics: str, series: str) -> float:
    if not (values := re.findall(rf"^{series}\S* (\S+)$", metrics, re.MULTILINE)):
        raise SystemExit(f"the metrics have no {series}")
    return sum(map(float, values))


def writes(rig: Rig) -> int:
    metrics, requests = rig.scrape()[0], "commval_operator_api_requests_total"
    return int(total(metrics, requests) - total(metrics, requests + r'\{\S*method="GET"'))


def writes_in(rig: Rig, seconds: float) -> int:
    before = writes(rig)
    time.sleep(seconds)
    return writes(rig) - before


def apply(rig: Rig, name: str, **spec: object) -> None:
    kind = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidation"}
    rig.api.create(kind | {"metadata": {"name": name}, "spec": spec})


def launch(rig: Rig, racks: int) -> float:
    """Seconds from apply to the last MPIJob."""
    since, began, seen = rig.api.snapshot("MPIJob")[1], time.monotonic(), 0
    apply(
        rig,
        "fleet",
        maxParallelGroups=racks,
        onFailure={"action": "Taint"},
        timeouts={"scheduling": "3h", "run": "3h"},
    )
    for change, _ in rig.api.watch("MPIJob", since, PATIENCE):
        if (seen := seen + (change == "ADDED")) == racks:
            return time.monotonic() - began
    raise SystemExit(f"only {seen} of {racks} MPIJobs appeared")


def list_in_pages(api: Api, path: str, labels: str = "") -> None:
    query = {"limit": 500, "labelSelector": labels, "continue": ""}
    while True:
        page = api.request("GET", f"{path}?{urlencode(query)}").json()
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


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
    began = time.monotonic()
    list_in_pages(api, "/api/v1/nodes")
    for copy in copies:
        api.create(copy)
    return time.monotonic() - began


def await_quiet(rig: Rig, watch: StatusWatch, phase: str) -> None:
    """Until the operator has nothing left to write about a fleet in this phase."""
    wait_for(
        lambda: {g["phase"] for g in watch.status.get("groups", [])} == {phase}, phase, PATIENCE
    )
    for _ in range(QUIET_ATTEMPTS):
        if not writes_in(rig, QUIET_SECONDS):
            return
    raise SystemExit(f"MISS the operator never stops writing while groups are {phase}")


def end_one_by_one(rig: Rig, watch: StatusWatch, names: list[str]) -> float:
    """The median seconds from a launcher's end to its verdict."""
    endings = []
    for name in names:
        endings.append(time.monotonic())
        rig.end_launcher(name)
        time.sleep(max(0, endings[-1] + 1 / ENDINGS_PER_SECOND - time.monotonic()))
    wait_for(lambda: len(watch.verdict_times) >= len(names), "the verdicts", PATIENCE)
    return statistics.median(
        at - ended for at, ended in zip(watch.verdict_times, endings, strict=True)
    )


def check_outcome(rig: Rig, status: Object, racks: int) -> None:
    tray = f"{FAULTY_RACK}-tray-07"
    held = [node["metadata"]["name"] for node in rig.api.list("Node", labels=QUARANTINE_KEY)]
    found = (status["counts"]["passed"], status.get("suspects"), held)
    if found != (racks - 1, f"{tray} GPU 2", [tray]):
        raise SystemExit(f"wrong outcome {found}: {status['message']}")


@contextmanager
def scraping(rig: Rig, figures: Figures) -> Iterator[None]:
    """As Prometheus does, whatever the operator is busy with."""
    done = threading.Event()

    def slowest() -> float:
        seconds = [rig.scrape()[1]]
        while not done.wait(SCRAPE_INTERVAL_SECONDS):
            seconds.append(rig.scrape()[1])
        return max(seconds)

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(slowest)
        try:
            yield
        finally:
            done.set()
    figures.busy_scrape_seconds = result.result()


def stored_samples(metrics: str) -> set[str]:
    """Those that a restart must bring back. A node's time out of service grows meanwhile."""
    return set(re.findall(r"^commval_(?!operator_|week_out_of_service).*", metrics, re.MULTILINE))


def check_restart(rig: Rig, before: str) -> None:
    rig.restart_operator()
    if changed := stored_samples(rig.scrape()[0]) ^ stored_samples(before):
        raise SystemExit(f"a restart changed {len(changed)} samples, such as {min(changed)}")


def check_metrics(metrics: str, racks: int) -> None:
    if total(metrics, "commval_node_passed") != racks * TRAYS - 1:
        raise SystemExit("the metrics do not show every node but one as passed")


@contextmanager
def fleet(racks: int) -> Iterator[Rig]:
    """Its nodes have a year of history, and its operator is ready."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="commval-")))
        rig = Rig(stack, folder)
        say(f"Creating {racks * TRAYS:,} nodes and their records")
        rig.add_racks(racks)
        store_history(rig, racks)
        rig.start_operator()
        yield rig


def measure(rig: Rig, racks: int) -> Figures:
    """A fifth of the launchers end one by one, and all the others then end at once."""
    figures, paced = Figures(), racks // 5
    watch = StatusWatch(rig.api)
    say("Launching")
    figures.launch_seconds = launch(rig, racks)
    await_quiet(rig, watch, "Scheduling")
    with rig.operator_paused():
        figures.bare_seconds = bare_client(rig)

    say("Starting pods")
    jobs = rig.api.list("MPIJob")
    in_parallel(rig.start_pods, jobs)
    await_quiet(rig, watch, "Running")
    figures.idle_writes = writes_in(rig, IDLE_SECONDS)

    say("Ending launchers")
    names = [job["metadata"]["name"] for job in jobs]
    with scraping(rig, figures):
        own, all_ = rig.operator_cpu_seconds(), machine_cpu_seconds()
        figures.verdict_seconds = end_one_by_one(rig, watch, names[:paced])
        own, all_ = rig.operator_cpu_seconds() - own, machine_cpu_seconds() - all_
        print(f"CPU a launcher: the operator {own / paced:.2f} s, all {all_ / paced:.2f} s")
        began = time.monotonic()
        in_parallel(rig.end_launcher, names[paced:])
        wait_for(lambda: "completionTime" in watch.status, "the validation to end", PATIENCE)
        figures.finish_seconds = time.monotonic() - began
    check_outcome(rig, watch.status, racks)

    say("Scraping and restarting")
    scrapes = [rig.scrape() for _ in range(SCRAPES)]
    metrics = scrapes[-1][0]
    check_metrics(metrics, racks)
    figures.scrape_seconds = statistics.median(seconds for _, seconds in scrapes)
    figures.samples = metrics.count("\ncommval_")
    figures.cpu_seconds = rig.operator_cpu_seconds()
    check_restart(rig, rig.scrape()[0])
    time.sleep(IDLE_SECONDS)
    figures.idle_writes += writes(rig)
    figures.peak_megabytes = rig.operator_peak_bytes() / 1e6
    describe(racks, figures)
    return figures


def machine_cpu_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def say(text: str) -> None:
    print(f"{time.strftime('%X')} {text}", file=sys.stderr, flush=True)


def describe(racks: int, figures: Figures) -> None:
    print(
        f"{racks:,} racks: launched in {figures.launch_seconds:.1f} s "
        f"(a bare client: {figures.bare_seconds:.1f} s); "
        f"a verdict took {figures.verdict_seconds:.2f} s; "
        f"the rest were judged and cleared away in {figures.finish_seconds:.1f} s; "
        f"a scrape of {figures.samples:,} samples took {figures.scrape_seconds:.2f} s; "
        f"{figures.peak_megabytes:.0f} MB and {figures.cpu_seconds:.0f} s of CPU",
        flush=True,
    )

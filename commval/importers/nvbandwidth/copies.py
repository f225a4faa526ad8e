"""An nvbandwidth run as `mnnvl-bandwidth` workloads."""

import re
from collections import Counter
from statistics import median

from commval.api.model import Direction, Engine, WorkloadType
from commval.catalogue.case import Case
from commval.evidence.model import CaseResult, Fault, PairMatrix
from commval.importers.caveats import lacks_switch
from commval.importers.runs import CopyRun, CopyTest, Device
from commval.importers.workloads import WHOLE_OUTPUT, Workload
from commval.units import MIB

# Other test cases print GPU-by-GPU tables too, of latency or of copies to the host, and titles
# are wrong in places. Only the name tells them apart.
_PAIR_TEST = re.compile(
    r"(?:multinode_)?device_to_device_(?P<both>bidirectional_)?memcpy"
    r"_(?P<direction>read|write)_(?P<engine>ce|sm)"
)
_SLOWEST_SWITCHED_GBPS = 100


def is_pair_test(run: CopyRun, test: CopyTest) -> bool:
    size = len(test.cells)
    return (
        _PAIR_TEST.fullmatch(test.name) is not None
        and test.finished
        and size > 1
        and all(len(row) == size for row in test.cells)
        and any(cell is not None for row in test.cells for cell in row)
        and not _without_switch(run, test)
    )


def _without_switch(run: CopyRun, test: CopyTest) -> bool:
    """A paste may leave out the GPUs' names, and then only their speed tells."""
    if any(device.name for device in run.devices) or not _PAIR_TEST.fullmatch(test.name):
        return lacks_switch(run.devices)
    cells = [cell for row in test.cells for cell in row if cell is not None]
    return bool(cells) and median(cells) < _SLOWEST_SWITCHED_GBPS


def no_pairs(runs: list[CopyRun]) -> tuple[str, str] | None:
    """Why runs that went well say nothing about the fabric, if so, and the next step."""
    if not all(run.ended for run in runs):
        return None
    if any(is_pair_test(run, test) for run in runs for test in run.tests):
        return None
    if any(_without_switch(run, test) for run in runs for test in run.tests):
        message = (
            "By their names or speed these GPUs have no NVSwitch, "
            "so pairs differ by design and are not compared."
        )
        return message, "Run nccl-tests on them, and give a bound with --min-bandwidth."
    return (
        "No GPU pair was measured.",
        "Run nvbandwidth -t device_to_device_memcpy_read_ce, or its multinode_ form under mpirun.",
    )


def name_every_gpu(run: CopyRun) -> bool:
    """Gives each row of the matrices a device. Returns whether some had to go by rank alone.

    With several hosts, the JSON lists only the first one's GPUs, and not which ranks they are.
    """
    size = max((len(test.cells) for test in run.tests if is_pair_test(run, test)), default=0)
    if size in (0, len(run.devices)):
        return False
    model = run.devices[0].name if run.devices else ""
    run.devices = [Device(rank, f"host-of-rank-{rank}", 0, model) for rank in range(size)]
    return True


def buffer_size(run: CopyRun) -> int:
    """The output never states it, so this is the version's default; 0 if it said otherwise."""
    if run.small_buffer:
        return 0
    return (64 if re.match(r"v?0\.[1-6]\b", run.versions.get("nvbandwidth", "")) else 512) * MIB


def copy_workloads(run: CopyRun, failures: list[Fault]) -> list[Workload]:
    """The one-way pair matrices, which thresholds describe, and then everything else."""
    pairs = Workload(WorkloadType.MNNVL_BANDWIDTH)
    others = Workload(WorkloadType.MNNVL_BANDWIDTH, takes_thresholds=False)
    seen: Counter[str] = Counter()
    for test in run.tests:
        name = test.name or test.title or "unnamed test"
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        kind = _PAIR_TEST.fullmatch(test.name)
        if test.wrong_data:
            others.add_wrong_data(name, 1, test.wrong_data)
        elif kind and is_pair_test(run, test) and len(test.cells) == len(run.devices):
            _add_matrix(others if kind["both"] else pairs, run, test, name, kind)
        elif kind and test.finished and not _without_switch(run, test):
            others.add_gap(f"{name} does not hold a figure for each pair of GPUs.", WHOLE_OUTPUT)
        elif test.finished:
            _add_figure(others, test, name)
    unfinished = [t.name or t.title for t in run.tests if not (t.finished or t.wrong_data)]
    if run.damage and not failures:
        others.add_gap(f"Part of the output cannot be read: {run.damage}.", WHOLE_OUTPUT)
    elif not run.ended and not any(test.wrong_data for test in run.tests):
        where = f" in {unfinished[0]}" if unfinished else ""
        others.add_cut_off(f"The run is cut off{where}.", failures)
    return [workload for workload in (pairs, others) if workload.cases or workload.faults]


def _add_matrix(
    workload: Workload, run: CopyRun, test: CopyTest, name: str, kind: re.Match[str]
) -> None:
    direction = Direction(kind["direction"])
    # The row is the GPU that issues the copy, whichever way the title's arrow points.
    flows = zip(*test.cells, strict=True) if direction is Direction.READ else test.cells
    gbps = [
        [None if source == destination else cell for destination, cell in enumerate(row)]
        for source, row in enumerate(flows)
    ]
    measured = [cell for row in gbps for cell in row if cell is not None]
    size = buffer_size(run)
    case = Case(
        name=name,
        size_bytes=size,
        direction=direction,
        engine=Engine.COPY_ENGINE if kind["engine"] == "ce" else Engine.KERNEL,
        headline=not kind["both"],
        no_baseline=bool(kind["both"]) or not size,
    )
    result = CaseResult(
        name=name,
        checked=True,
        size_bytes=size,
        bus_bandwidth_gbps=median(measured) if measured else None,
        matrix=PairMatrix(gbps=gbps, loaded=False),
    )
    workload.add(case, result)


def _add_figure(workload: Workload, test: CopyTest, name: str) -> None:
    """Its worst cell, for the reader. It proves nothing about the fabric."""
    cells = [cell for row in test.cells for cell in row if cell is not None]
    result = CaseResult(name=name, checked=True)
    if cells and ("latency" in test.name or test.title.endswith("(ns)")):
        result.time_us = max(cells) / 1000
    elif cells:
        result.bus_bandwidth_gbps = min(cells)
    workload.add(Case(name=name, no_baseline=True), result)

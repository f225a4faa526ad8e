"""A run of nvbandwidth or nvloom as `mnnvl-bandwidth` workloads."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from statistics import median

from commval.api.model import WorkloadType
from commval.catalogue.case import Case
from commval.evidence.model import CaseResult, Fault, PairMatrix
from commval.importers.model import hosts
from commval.importers.model.caveats import lacks_switch
from commval.importers.model.runs import CopyRun, CopyTest, Device, PairCopy
from commval.importers.model.workloads import WHOLE_OUTPUT, Workload
from commval.units import format_size

# Under this, GPUs without names are taken to be joined by PCIe or a bridge, and uneven by design.
_SLOWEST_SWITCHED_GBPS = 100
# A GPU's own memory is about four times as fast as its links.
_LOCAL_COPY_RATIO = 2
_PAIR_COMMANDS = {
    "nvbandwidth": "nvbandwidth -t device_to_device_memcpy_read_ce, or its multinode_ form under "
    "mpirun",
    "nvloom": "nvloom_cli -s pairwise",
}


def is_pair_test(run: CopyRun, test: CopyTest) -> bool:
    size = len(test.cells)
    return (
        test.pairs is not None
        and test.finished
        and size > 1
        and all(len(row) == size for row in test.cells)
        and bool(_measured(test))
        and not _without_switch(run, test)
    )


def _measured(test: CopyTest) -> list[float]:
    """Old versions print 0.00 for a GPU with itself."""
    return [
        cell
        for row, cells in enumerate(test.cells)
        for column, cell in enumerate(cells)
        if cell is not None and (row != column or test.pairs is None)
    ]


def _without_switch(run: CopyRun, test: CopyTest) -> bool:
    """A paste may leave out the GPUs' names, and then only their speed tells."""
    if any(device.name for device in run.devices) or test.pairs is None:
        return lacks_switch(run.devices)
    cells = _measured(test)
    return bool(cells) and median(cells) < _SLOWEST_SWITCHED_GBPS


def no_pairs(runs: list[CopyRun]) -> tuple[str, str] | None:
    """Why runs that went well say nothing about the fabric, if so, and the next step."""
    if not all(run.ended and not run.between_racks for run in runs):
        return None
    tests = [(run, test) for run in runs for test in run.tests]
    if any(is_pair_test(run, test) or (test.pairs and test.summary_only) for run, test in tests):
        return None
    if any(_without_switch(run, test) for run, test in tests):
        message = (
            "By their names or speed these GPUs have no NVSwitch, "
            "so pairs differ by design and are not compared."
        )
        return message, "Run nccl-tests on them, and give a bound with --min-bandwidth."
    return "No GPU pair was measured.", f"Run {_PAIR_COMMANDS[runs[0].tool]}."


def name_every_gpu(run: CopyRun) -> bool:
    """Gives each row of the matrices a device. Returns whether some had to go by rank alone.

    With several hosts, v0.8's JSON lists only the first one's GPUs, and not which ranks they are.
    """
    matrices = [test for test in run.tests if is_pair_test(run, test)]
    size = max((len(test.cells) for test in matrices), default=0)
    if size not in (0, len(run.devices)):
        model = run.devices[0].name if run.devices else ""
        run.devices = [Device(rank, f"host-of-rank-{rank}", 0, model) for rank in range(size)]
        return True
    if not run.shares_gpus and not any(_has_local_copies(run, test) for test in matrices):
        hosts.tell_apart(run)
    return False


def _has_local_copies(run: CopyRun, test: CopyTest) -> bool:
    """Too many processes on one host are listed just as hosts that share a name are."""
    ranks_by_gpu: dict[object, list[int]] = {}
    for rank, device in enumerate(run.devices[: len(test.cells)]):
        ranks_by_gpu.setdefault((device.host, device.gpu), []).append(rank)
    twins = [pair for ranks in ranks_by_gpu.values() for pair in combinations(ranks[:2], 2)]
    speeds = [speed for row, column in twins if (speed := test.cells[row][column])]
    return bool(speeds) and median(speeds) > _LOCAL_COPY_RATIO * median(_measured(test))


def notes(run: CopyRun) -> Iterator[str]:
    if not any(is_pair_test(run, test) for test in run.tests):
        return
    if run.limit:
        yield f"No baseline describes a run with {run.limit}."
    if run.tool == "nvbandwidth":
        size = format_size(run.buffer_size)
        buffer = f"its default {size}B buffer and " if run.buffer_assumed else ""
        if run.checked:
            yield f"nvbandwidth does not print its options; assumed: {buffer}its data check."
    elif run.buffer_assumed:
        yield f"The buffer's size is not shown; assumed: {format_size(run.buffer_size)}B."
    if repeats := max(test.repeats for test in run.tests) - 1:
        yield f"The last {repeats + 1:,} repeats of a test count as one, at their slowest."


def copy_workloads(run: CopyRun, failures: list[Fault]) -> list[Workload]:
    """The one-way pair matrices, which thresholds describe, and then everything else."""
    pairs = Workload(WorkloadType.MNNVL_BANDWIDTH)
    others = Workload(WorkloadType.MNNVL_BANDWIDTH, takes_thresholds=False)
    seen: Counter[str] = Counter()
    for test in run.tests:
        name = test.name or test.title or "unnamed test"
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        if test.wrong_data:
            others.add_wrong_data(name, 1, test.wrong_data)
        elif test.pairs and is_pair_test(run, test) and len(test.cells) == len(run.devices):
            _add_matrix(others if test.pairs.two_way else pairs, run, test, name, test.pairs)
        elif test.summary_only:
            _add_figure(others, test, name)
        elif test.pairs and test.finished and not _without_switch(run, test):
            others.add_gap(f"{name} does not hold a figure for each pair of GPUs.", WHOLE_OUTPUT)
        elif test.finished:
            _add_figure(others, test, name)
    _add_gaps(others, run, failures)
    return [workload for workload in (pairs, others) if workload.cases or workload.faults]


def _add_gaps(workload: Workload, run: CopyRun, failures: list[Fault]) -> None:
    if any(test.summary_only and test.pairs for test in run.tests):
        workload.add_gap(
            f"Only {run.tool}'s summary lines are here, which cannot show a slow GPU or pair.",
            "Analyze the whole output, with its list of GPUs and its matrices.",
        )
    if run.between_racks:
        workload.add_gap(
            "Nothing says how fast pairs in different racks should be, so only the slowest is "
            "shown. Each rack is judged as a group of its own.",
            "Compare it with the figures within the racks, and with the design of their links.",
        )
    unfinished = [t.name or t.title for t in run.tests if not (t.finished or t.wrong_data)]
    if run.damage and not failures:
        workload.add_gap(f"Part of the output cannot be read: {run.damage}.", WHOLE_OUTPUT)
    elif not run.ended and not any(test.wrong_data for test in run.tests):
        where = f" in {unfinished[0]}" if unfinished else ""
        workload.add_cut_off(f"The run is cut off{where}.", failures)


def _add_matrix(
    workload: Workload, run: CopyRun, test: CopyTest, name: str, copy: PairCopy
) -> None:
    flows = test.cells if copy.rows_send else zip(*test.cells, strict=True)
    gbps = [
        [None if source == destination else cell for destination, cell in enumerate(row)]
        for source, row in enumerate(flows)
    ]
    measured, size = _measured(test), run.buffer_size
    case = Case(
        name=name,
        size_bytes=size,
        direction=copy.direction,
        engine=copy.engine,
        both_ways=copy.summed or None,
        headline=not copy.two_way,
        # One direction of two has the other's acknowledgements in its way.
        no_baseline=bool(run.limit) or copy.unusual or copy.two_way != copy.summed,
    )
    result = CaseResult(
        name=name,
        checked=run.checked,
        size_bytes=size,
        bus_bandwidth_gbps=median(measured),
        matrix=PairMatrix(gbps=gbps, loaded=False),
    )
    ranks = len(gbps)
    if run.tool == "nvbandwidth" and len(measured) <= ranks * (ranks - 1) - ranks:
        workload.add_gap(*_chosen_pairs(run, gbps, len(measured)), case=name)
        if len(measured) < ranks:
            result.matrix = None
    workload.add(case, result)


def _chosen_pairs(run: CopyRun, gbps: list[list[float | None]], count: int) -> tuple[str, str]:
    ends = {
        end
        for source, row in enumerate(gbps)
        for destination, cell in enumerate(row)
        if cell is not None
        for end in (source, destination)
    }
    if len(ends) == 2:
        pair = " and ".join(f"{run.devices[e].host} GPU {run.devices[e].gpu}" for e in sorted(ends))
        message = f"Only the pair of {pair} was measured, so the other GPUs were not tested."
        return message, "Run nvbandwidth without --pair to measure every pair."
    return (
        f"Only {count:,} of the {len(gbps) * (len(gbps) - 1):,} paths between GPUs were measured.",
        "Run nvbandwidth without --targetNumPairs or --pair. If neither was given, the other "
        "pairs have no peer access: see nvidia-smi topo -p2p n.",
    )


def _add_figure(workload: Workload, test: CopyTest, name: str) -> None:
    """Its worst cell, for the reader. It proves nothing about the fabric."""
    cells = [cell for row in test.cells for cell in row if cell is not None]
    if not test.summary_only:
        cells = _measured(test)
    result = CaseResult(name=name, checked=True)
    if cells and ("latency" in test.name or test.title.endswith("(ns)")):
        result.time_us = max(cells) / 1000
    elif cells:
        result.bus_bandwidth_gbps = min(cells)
    workload.add(Case(name=name), result)

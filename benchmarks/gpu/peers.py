"""The figures that `commval run` reports, beside those of the stock tools on the same GPUs."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.gpu.row import Row
from benchmarks.gpu.validation import two_ranks, validate
from commval.report.model import Measurement, Report
from commval.units import KIB, MIB
from commval_workloads.supervisor.mpi.mpirun import find_mpirun

COPY_BYTES = 512 * MIB
ALLREDUCE_BYTES = (KIB, 128 * KIB, 16 * MIB)
ITERATIONS = 20


def beside_nvbandwidth(binary: Path) -> Iterator[Row]:
    """Two ranks on GPU 0, so that a pair's copy is the local copy that nvbandwidth times."""
    command = [str(binary), "--testcase", "device_local_copy", "--json"]
    output = json.loads(subprocess.check_output([*command, "-b", str(COPY_BYTES // MIB)]))
    theirs = float(output["nvbandwidth"]["testcases"][0]["bandwidth_matrix"][0][0])
    spec: dict[str, object] = {
        "env": [{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}],
        "workloads": [{"type": "mnnvl-bandwidth", "sizes": [COPY_BYTES], "iterations": 15}],
    }
    for each in _measurements(validate(spec, *two_ranks(gpus=1))):
        ours = each.alone_bandwidth_gbps or float("nan")
        what = f"mnnvl-bandwidth, {each.direction}, {each.engine} / nvbandwidth"
        yield Row(what, ours / theirs, f"{ours:.0f} and {theirs:.0f} GB/s", 0.98, 1.02)


def beside_nccl_tests(binary: Path, gpus: int) -> Iterator[Row]:
    workload = {"type": "allreduce", "sizes": ALLREDUCE_BYTES, "iterations": 5 * ITERATIONS}
    workload |= {"collectives": ["allreduce"], "modes": ["eager"], "dtypes": ["float32"]}
    report = validate({"workloads": [workload]}, *two_ranks(gpus))
    times = _nccl_tests_us(binary, share_gpu=gpus < 2)
    for each in _measurements(report):
        ours, theirs = each.time_us or float("nan"), times[each.size_bytes]
        detail = f"{ours:.0f} and {theirs:.0f} µs, over {', '.join(each.transports)}"
        what = f"allreduce time, {each.size_bytes // KIB:,} KiB / nccl-tests"
        yield Row(what, ours / theirs, detail, 0.95, 1.05)


def _measurements(report: Report) -> list[Measurement]:
    found = [each for workload in report.groups[0].workloads for each in workload.measurements]
    if not found or report.verdict == "Failed":
        raise SystemExit(f"the run gave no figures to compare: {report.groups[0].findings}")
    return found


def _nccl_tests_us(binary: Path, *, share_gpu: bool) -> dict[int, float]:
    """In place and by the slowest rank, as commval times it; the median of five sweeps."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        test = [str(binary), "-b", str(ALLREDUCE_BYTES[0]), "-e", str(ALLREDUCE_BYTES[-1])]
        test += ["-f", "128", "-n", str(ITERATIONS), "-a", "3", "-N", "5", "-J", str(results)]
        command = [find_mpirun().path, "--allow-run-as-root", "--bind-to", "none"]
        for rank in range(2):
            sharing = [f"NCCL_HOSTID=rank-{rank}", "NCCL_TESTS_DEVICE=0", "NCCL_IB_DISABLE=1"]
            command += [":"] * rank + ["-np", "1", "env", *sharing * share_gpu, *test]
        environment = {"NCCL_SOCKET_IFNAME": "lo", **os.environ}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        rows = json.loads(results.read_text())["results"]
    return {
        size: median(row["in_place"]["time"] for row in rows if row["size"] == size)
        for size in ALLREDUCE_BYTES
    }

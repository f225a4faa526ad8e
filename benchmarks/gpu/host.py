"""`host-bandwidth` as `commval run` reports it, beside nvbandwidth on the same GPU."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu.row import Row
from benchmarks.gpu.validation import two_ranks, validate
from commval.api.model import Direction

_TESTS = {Direction.WRITE: "device_to_host_memcpy_ce", Direction.READ: "host_to_device_memcpy_ce"}


def beside_nvbandwidth(binary: Path, gpus: int) -> Iterator[Row]:
    """Each with its own defaults, on GPU 0."""
    output = subprocess.check_output([str(binary), "--json", "--testcase", *_TESTS.values()])
    testcases = json.loads(output)["nvbandwidth"]["testcases"]
    figures = {each["name"]: float(each["bandwidth_matrix"][0][0]) for each in testcases}
    report = validate({"workloads": [{"type": "host-bandwidth"}]}, *two_ranks(gpus))
    measurements = report.groups[0].workloads[-1].measurements
    if report.verdict == "Failed" or len(measurements) != len(_TESTS):
        raise SystemExit(f"the run gave no figures to compare: {report.groups[0].findings}")
    for each in measurements:
        assert each.gpus
        assert each.direction
        ours, theirs = each.gpus[0].gbps or float("nan"), figures[_TESTS[each.direction]]
        detail = f"{ours:.1f} and {theirs:.1f} GB/s"
        yield Row(f"host-bandwidth, {each.case} / nvbandwidth", ours / theirs, detail, 0.97, 1.03)

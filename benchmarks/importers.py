"""Whether `commval analyze` reads a file at its size limit in bounded memory and linear time.

    python -m benchmarks.importers

Each shape is analyzed at a quarter of the size and at the whole, in a process of its own. Time is
CPU time, less that of an almost empty file. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from commval import limits
from commval.units import MIB

MOST_TIME_RATIO = 6.0
"""Four times the bytes take four times as long if time is linear, and 16 if it is quadratic."""
MOST_GROWTH_MIB = 16
MOST_MEMORY_MIB = 150
SHORTEST_TIMING = 0.5
"""Seconds. A shorter time is mostly noise, and counts as this in the ratio."""

_DEVICES = "".join(
    f"#  Rank {rank:2} Group  0 Pid {4000 + rank} on tray-{rank // 4:02} device {rank % 4} "
    "[0008:01:00] NVIDIA GB200\n"
    for rank in range(72)
)
_HEAD = (
    f"# Collective test starting: all_reduce_perf\n# Using devices\n{_DEVICES}"
    "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
)
_ROW = "  8589934592  2147483648  float  sum  -1" + "  20216.3  424.90  838.00  0" * 2 + "\n"
_FOOT = "\n# Out of bounds values : 0 OK\n"
_LOG = (
    "2026-01-15T02:00:01.123456789Z [1,0]<stdout>:tray-00:4000:4000 [0] NCCL INFO AllReduce: "
    "8589934592 Bytes -> Algo NVLS proto SIMPLE channel{Lo..Hi}={0..31}\n"
)
_HALF = {"time": 20216.3, "alg_bw": 424.9, "bus_bw": 838.0, "nwrong": 0}
_RESULT = json.dumps({"size": 1 << 33, "type": "float", "redop": "sum", "out_of_place": _HALF})
_JSON_HEAD = f'{{"args":["all_reduce_perf"],"results":[{_RESULT}'
_JSON_FOOT = '],"out_of_bounds":{"count":0}}'


@dataclass(frozen=True)
class Shape:
    head: str
    filler: str
    foot: str
    exit_code: int
    """What the file must get. Most have their ending last, to show that all of it was read."""


SHAPES = {
    "log lines in a table": Shape(_HEAD + _ROW, _LOG, _FOOT, 0),
    "table rows": Shape(_HEAD, _ROW, _FOOT, 0),
    "whole runs": Shape("", _HEAD + _ROW + _FOOT, "", 0),
    "failure lines": Shape("", "ssh: Could not resolve hostname worker-5: Try again\n", "", 3),
    "JSON results": Shape(_JSON_HEAD, f",{_RESULT}", _JSON_FOOT, 0),
    "JSON iteration times": Shape(_JSON_HEAD + '],"times_us":[1', ",20216.312500", _JSON_FOOT, 0),
    "one endless JSON string": Shape(_JSON_HEAD + '],"env":["A=', "x", '"' + _JSON_FOOT, 3),
    "one endless line": Shape(_HEAD + _ROW, "1 2 [", _FOOT, 0),
    "blank lines": Shape(_HEAD + _ROW, "\n", _FOOT, 0),
}


def write(path: Path, shape: Shape, size: int) -> None:
    repeats = max(1, (size - len(shape.head) - len(shape.foot)) // len(shape.filler))
    batch = max(1, MIB // len(shape.filler))
    with path.open("w") as file:
        file.write(shape.head)
        for done in range(0, repeats, batch):
            file.write(shape.filler * min(batch, repeats - done))
        file.write(shape.foot)


def measure(path: Path, shape: Shape, size: int) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    write(path, shape, size)
    # The JSON lists no GPUs, so only a bound lets it pass.
    command = [sys.executable, "-m", "commval", "analyze", str(path), "--min-bandwidth", "8Gi=750"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != shape.exit_code:
        sys.exit(f"expected exit code {shape.exit_code}, and got {process.returncode}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, peak_bytes / MIB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=limits.ANALYZE_FILE_BYTES // MIB)
    parser.add_argument("--shape", action="append", choices=SHAPES)
    arguments = parser.parse_args()
    size, missed = arguments.mib * MIB, False
    print(f"{f'{arguments.mib} MiB of':<26}seconds   MiB/s  x a quarter  peak MiB  growth")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "output.txt")
        start_up, _ = measure(path, SHAPES["table rows"], 0)
        for name in arguments.shape or SHAPES:
            quarter_seconds, quarter_peak = measure(path, SHAPES[name], size // 4)
            seconds, peak = measure(path, SHAPES[name], size)
            ratio = (seconds - start_up) / max(quarter_seconds - start_up, SHORTEST_TIMING)
            growth = peak - quarter_peak
            met = ratio <= MOST_TIME_RATIO and growth <= MOST_GROWTH_MIB and peak <= MOST_MEMORY_MIB
            missed |= not met
            print(
                f"{name:<26}{seconds:7.1f}{arguments.mib / seconds:8.1f}{ratio:13.1f}"
                f"{peak:10.0f}{growth:+8.0f}{'' if met else '  MISSED'}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

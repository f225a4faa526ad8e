"""Times `commval --help`, beside a bare interpreter. Exits 1 if the median misses the target."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

TARGET_SECONDS = 0.3
RUNS = 21


def seconds(*command: str | Path) -> list[float]:
    times = []
    for _ in range(RUNS + 1):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return times[1:]  # the first run compiles and fills the caches


def main() -> int:
    bare = statistics.median(seconds(sys.executable, "-c", "pass"))
    times = seconds(Path(sys.executable).with_name("commval"), "--help")
    median = statistics.median(times)
    met = median <= TARGET_SECONDS
    print(
        f"commval --help: median {median:.3f} s, slowest {max(times):.3f} s of {RUNS} runs; "
        f"bare Python {bare:.3f} s; target {TARGET_SECONDS} s: {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

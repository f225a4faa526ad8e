"""How long the quick profile takes on CPU ranks, against just starting those ranks.

    python -m benchmarks.quick_overhead [--ranks 8] [--repeats 3]

The floor is mpirun, importing torch, joining a gloo group and one allreduce. Exits 1 on a miss.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commval_workloads.supervisor.mpi.mpirun import find_mpirun

TARGET_RATIO = 2.5
QUICK = Path(__file__).parents[1] / "examples" / "quick.yaml"

BARE_RANK = """
import os, sys, torch, torch.distributed as dist
torch.set_num_threads(1)
rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=size)
dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
"""
ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
}


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    ended = subprocess.run(command, env=os.environ | ON_LOOPBACK, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"{command[0]} exited with {ended.returncode}:\n{ended.stdout}{ended.stderr}")
    return time.perf_counter() - started


def bare_start(ranks: int) -> float:
    mpirun = [find_mpirun().path, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    with tempfile.TemporaryDirectory() as folder:
        rank = [sys.executable, "-c", BARE_RANK, f"{folder}/store"]
        return seconds([*mpirun, "-np", str(ranks), *rank])


def quick_profile(ranks: int) -> float:
    run = [sys.executable, "-m", "commval", "run", str(QUICK)]
    return seconds([*run, "--backend", "cpu", "--ranks", str(ranks)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    ranks = arguments.ranks
    # In turns, so that a change in the machine's load hits both alike.
    runs = [(bare_start(ranks), quick_profile(ranks)) for _ in range(arguments.repeats)]
    bare, quick = map(statistics.median, zip(*runs, strict=True))
    print(f"{ranks} ranks on {len(os.sched_getaffinity(0))} cores, median of {len(runs)}")
    print(f"bare start-up  {bare:6.1f} s")
    print(f"quick profile  {quick:6.1f} s")
    print(f"ratio          {quick / bare:6.2f}   (target: at most {TARGET_RATIO})")
    return int(quick / bare > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())

"""How often `commval diagnose` names exactly a simulated job's faulty ranks, and what it costs.

    python -m benchmarks.diagnose [--only accuracy|cost] [--times 5] [--alone]

PyTorch's `fr_trace` gets the same dumps. It counts as right if any fair reading of what it printed
is, even before a crash. Jobs on which it reaches its cap are left out of its score.
Exits 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.diagnose_fr_trace import MOST_MEMORY_MIB, fr_trace
from commval.diagnosis import diagnose_paths
from commval.units import MIB
from lab.jobs.program import Layout
from lab.jobs.recorder import Recorder
from lab.jobs.simulate import Job, simulate

EXACT_TARGET = 0.99
MOST_SECONDS, MOST_BYTES = 60, 10**9
MOST_GROWTH = 1.5
"""Of the time for each dump, from 128 dumps to 1,024: 1 if linear, and 8 if quadratic."""

JOBS_BY_RANKS = {8: 120, 16: 60, 24: 32, 64: 20, 256: 8, 1024: 4, 4096: 2}
FAULTS = (3, 0, 1, 2)
FULL_DUMPS = (128, 256, 512, 1024)
FR_TRACE_SECONDS = 5
"""For each job of the accuracy table. For full dumps it gets our own target."""

# A child's peak memory starts at its parent's, so a small process starts the command.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def score(job: Job, label: str, alone: bool) -> Counter[str]:
    kind = "faulty" if job.faulty else "healthy"
    counts = Counter([kind])
    with tempfile.TemporaryDirectory() as name:
        job.write(Path(name))
        named = sorted(diagnose_paths([Path(name)]).ranks)
        counts["every fault"] += bool(job.faulty) and named == job.faulty
        if job.is_answered_by(named):
            counts[f"our {kind}"] += 1
        else:
            done = ", ".join(f"{fault.rank} {fault.kind}" for fault in job.faults) or "nothing"
            print(f"  {label}: named {named[:8]} for {done}", file=sys.stderr)
        if not alone:
            theirs = fr_trace(Path(name), FR_TRACE_SECONDS)
            counts[theirs.ending] += 1
            if theirs.ending != "capped":
                counts[f"tried {kind}"] += 1
                counts[f"their {kind}"] += theirs.answers(job)
    return counts


def print_scores(label: object, counts: Counter[str]) -> None:
    cells = [f"{counts[f'our {kind}']}/{counts[kind]}" for kind in ("faulty", "healthy")]
    cells += [f"{counts[f'their {k}']}/{counts[f'tried {k}']}" for k in ("faulty", "healthy")]
    cells += [str(counts["crashed"]), str(counts["capped"])]
    print(f"{label!s:>7}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def accuracy(times: int, first_seed: int, alone: bool) -> bool:
    print(f"{'':7}{'commval is right':>24}{'fr_trace is right':>24}")
    heads = ("faulty", "healthy", "faulty", "healthy", "crashed", f"over {FR_TRACE_SECONDS} s")
    print("  ranks" + "".join(f"{head:>12}" for head in heads))
    total: Counter[str] = Counter()
    one_stage: Counter[str] = Counter()
    for ranks, jobs in JOBS_BY_RANKS.items():
        counts: Counter[str] = Counter()
        for seed in range(first_seed, first_seed + jobs * times):
            faults = FAULTS[seed % len(FAULTS)]
            job = simulate(seed, ranks, faults)
            scored = score(job, f"simulate({seed}, {ranks}, {faults})", alone)
            counts += scored
            if job.layout.pipeline == 1:
                one_stage += scored
        print_scores(ranks, counts)
        total += counts
    print_scores("all", total)
    print_scores("1 stage", one_stage)
    exact, accused = total["our faulty"] / total["faulty"], total["healthy"] - total["our healthy"]
    print(f"exact in {exact:.1%} of faulty jobs (target: at least {EXACT_TARGET:.0%})")
    print(f"also every fault that waits behind another in {total['every fault']:,} of them")
    print(f"a rank named in {accused} healthy jobs (target: none)\n")
    return exact >= EXACT_TARGET and not accused


def run_command(folder: Path) -> tuple[list[int], float, int]:
    """The ranks that it names, its seconds and its peak bytes."""
    command = [sys.executable, "-m", "commval", "diagnose", str(folder), "-o", "json"]
    started = time.perf_counter()
    ended = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True)
    seconds = time.perf_counter() - started
    if not ended.stdout:
        sys.exit(f"commval diagnose printed nothing:\n{ended.stderr.decode()}")
    peak = int(ended.stderr.split()[-1]) * 1024
    return json.loads(ended.stdout)["diagnosis"]["ranks"], seconds, peak


def cost(alone: bool) -> bool:
    print(f"{'':16}{'commval':>26}{'fr_trace':>26}")
    print(" dumps  disk MiB" + "   seconds  peak MiB exact" * 2)
    each, right, skip = [], True, alone
    for ranks in FULL_DUMPS:
        layout = Layout(8, ranks // 32, 4, microbatches=4, layers=2, sequence_parallel=True)
        recorder = Recorder(entries=2000, earlier_steps=10_000)
        job = simulate(0, ranks, kinds=["sleep"], layout=layout, recorder=recorder)
        with tempfile.TemporaryDirectory() as name:
            job.write(folder := Path(name))
            disk = sum(path.stat().st_size for path in folder.iterdir())
            named, seconds, peak = run_command(folder)
            exact = sorted(named) == job.faulty
            row = f"{ranks:6}{disk / MIB:10.0f}{seconds:10.1f}{peak / MIB:10.0f}{exact!s:>6}"
            if not skip:
                theirs = fr_trace(folder, MOST_SECONDS)
                row += f"{theirs.seconds:10.1f}{theirs.peak_mib:10.0f}"
                row += f"{theirs.answers(job)!s:>6}  {theirs.ending}"
                skip = theirs.ending == "capped"
        print(row, flush=True)
        each.append(seconds / ranks)
        right &= exact
    growth = each[-1] / each[0]
    print(f"targets: under {MOST_SECONDS} s and {MOST_BYTES / MIB:.0f} MiB")
    print(f"time for each dump grows {growth:.2f} times (target: at most {MOST_GROWTH})")
    print(f"fr_trace is stopped at {MOST_SECONDS} s or {MOST_MEMORY_MIB} MiB, and then left out.")
    print("It gives up early on send and recv, so its time is mostly that of loading.")
    return right and seconds < MOST_SECONDS and peak < MOST_BYTES and growth <= MOST_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "cost"])
    parser.add_argument("--times", type=int, default=1, help="multiplies the number of jobs")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="leaves fr_trace out")
    arguments = parser.parse_args()
    met = True
    if arguments.only != "cost":
        met &= accuracy(arguments.times, arguments.first_seed, arguments.alone)
    if arguments.only != "accuracy":
        met &= cost(arguments.alone)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

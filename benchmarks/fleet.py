"""The operator against 140 racks, and ten times as many. Exits with 1 if a target is missed."""

import argparse
import statistics
import sys
from operator import attrgetter

from benchmarks.fleet_run import Figures, measure

RACKS = 140
RUNS = 3
GROWTH = 10


def meets(what: str, value: float, target: float) -> bool:
    verdict = "ok" if value <= target else "MISS"
    print(f"{verdict:<5}{what}: {value:.2f} (at most {target:g})", flush=True)
    return value <= target


def check_fleet(racks: int) -> list[bool]:
    fleet = measure(racks, workers=True, paced=racks // 2)
    return [
        meets(
            "apply to all MPIJobs, over a bare client", fleet.launch_seconds / fleet.bare_seconds, 3
        ),
        meets("launcher's end to verdict, median s", fleet.verdict_seconds, 2),
        meets("operator's peak memory, MB", fleet.peak_megabytes, 200),
        meets("scrape, s", fleet.scrape_seconds, 1),
        meets("writes while idle", fleet.idle_writes, 0),
    ]


def check_growth(racks: int, runs: int, *, workers: bool) -> list[bool]:
    """One timing varies by a tenth, so the two sizes take turns and their medians are compared."""
    small: list[Figures] = []
    large: list[Figures] = []
    for _ in range(runs):
        small.append(measure(racks, workers=workers))
        large.append(measure(GROWTH * racks, workers=workers))

    def growth(figure: str) -> float:
        before, after = (statistics.median(map(attrgetter(figure), of)) for of in (small, large))
        print(f"     {figure}, median of {runs}: {before:.2f} and {after:.2f}")
        return float(after / before)

    print(f"     growth of the bare client's time: {growth('bare_seconds'):.2f}")
    # At the last verdict, more of a small burst's teardown is left undone than of a large one's.
    # Only at the validation's end have both done the same work for each rack.
    print(f"     growth of the time to the last verdict: {growth('burst_seconds'):.2f}")
    return [
        meets("growth of the time to launch", growth("launch_seconds"), GROWTH),
        meets("growth of the time to finish", growth("finish_seconds"), GROWTH),
        meets("largest status, KiB", max(each.status_kibibytes for each in large), 512),
        meets("writes while idle", sum(each.idle_writes for each in large), 0),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=RACKS, help="at least 8")
    parser.add_argument(
        "--runs", type=int, default=RUNS, help="of each size, to see how time grows; 0 skips that"
    )
    parser.add_argument("--workers", action="store_true", help="give those runs worker pods too")
    arguments = parser.parse_args()
    if arguments.racks < 8 or arguments.runs < 0:
        parser.error("--racks must be at least 8, and --runs at least 0")
    results = check_fleet(arguments.racks)
    if arguments.runs:
        results += check_growth(arguments.racks, arguments.runs, workers=arguments.workers)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

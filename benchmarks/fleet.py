"""The operator against 140 racks, and ten times as many. Exits with 1 if a target is missed."""

import argparse
import statistics
import sys
from operator import attrgetter

from benchmarks.fleet_run import Figures, measure

RACKS = 140
RUNS = 3
GROWTH = 10
GAUGE_DRIFT = 1.1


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
        meets("first scrape after a restart, s", fleet.first_scrape_seconds, 1),
        meets("scrape after a new result, s", fleet.news_scrape_seconds, 1),
        meets("later scrape, s", fleet.scrape_seconds, 1),
        meets("slowest scrape while launchers end, s", fleet.busy_scrape_seconds, 1),
        meets("writes while idle", fleet.idle_writes, 0),
    ]


def check_growth(racks: int, runs: int, *, workers: bool) -> list[bool]:
    """A small run varies more than a large one, so there is one before and after each."""
    paced = max(1, racks // 20)

    def run(times: int) -> Figures:
        return measure(times * racks, workers=workers, paced=times * paced, gauged=True)

    small, large = [run(1)], []
    for _ in range(runs):
        large.append(run(GROWTH))
        small.append(run(1))

    def growth(figure: str) -> float:
        sizes = [sorted(map(attrgetter(figure), of)) for of in (small, large)]
        before, after = map(statistics.median, sizes)
        spans = (f"{statistics.median(of):.4g} ({of[0]:.4g}-{of[-1]:.4g})" for of in sizes)
        print(f"     {figure}: {' and '.join(spans)}, a ratio of {after / before:.2f}")
        return float(after / before)

    for figure in ("bare", "launch", "burst", "finish", "first_scrape", "cpu"):
        growth(f"{figure}_seconds")
    growth("requests")
    drift = max(growth(f"{phase}_gauge_ms") for phase in ("launch", "finish", "scrape"))
    return [
        # Should a large run itself slow the gauge, the correction would hide that.
        meets("correction for the machine's speed", drift, GAUGE_DRIFT),
        meets("growth of the time to launch", growth("corrected_launch"), GROWTH),
        meets("growth of the time to a verdict", growth("verdict_seconds"), GROWTH),
        # At the last verdict, more of a small burst's teardown is left undone than of a large
        # one's. Only at the validation's end have both done the same work for each rack.
        meets("growth of the time to finish", growth("corrected_finish"), GROWTH),
        meets("growth of the first scrape", growth("corrected_first_scrape"), GROWTH),
        meets("growth of a scrape after a new result", growth("news_scrape_seconds"), GROWTH),
        meets("growth of a later scrape", growth("scrape_seconds"), GROWTH),
        meets("largest status, KiB", max(each.status_kibibytes for each in large), 512),
        meets("writes while idle", sum(each.idle_writes for each in large), 0),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=RACKS, help="at least 8")
    parser.add_argument(
        "--runs", type=int, default=RUNS, help="at ten times, to see how time grows; 0 skips that"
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

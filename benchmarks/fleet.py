"""The operator against 300 racks, and a tenth as many. Exits with 1 if a target is missed."""

import argparse
import sys
import time

import yaml

from benchmarks import fleet_gate, fleet_history
from benchmarks.fleet_rig import Rig
from benchmarks.fleet_run import Figures, fleet, measure
from commval.units import parse_size
from lab.release import CHART

RACKS = 300
GROWTH_LIMIT = 20
"""At ten times the racks. Linear is 10, and quadratic 100."""
RECORD_KILOBYTES = 100


def meets(what: str, value: float, target: float) -> bool:
    verdict = "ok" if value <= target else "MISS"
    print(f"{verdict:<5}{what}: {value:.2f} (at most {target:g})", flush=True)
    return value <= target


def check_gate(rig: Rig, racks: int) -> list[bool]:
    status, reboot = fleet_gate.time_status(rig, racks), fleet_gate.rolling_reboot(rig, racks)
    return [
        meets("commval status, over a bare listing", status, 3),
        meets("validations a rack in a rolling reboot", reboot.validations / racks, 1.1),
        meets("writes while the gate is idle", reboot.idle_writes, 0),
        meets("peak memory with the gate, MB", rig.operator_peak_bytes() / 1e6, 500),
    ]


def chart_limit_megabytes() -> float:
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    return parse_size(values["operator"]["resources"]["limits"]["memory"]) / 1e6


def check(small: Figures, large: Figures) -> list[bool]:
    grown = {
        "the time to launch": large.launch_seconds / small.launch_seconds,
        "the time to a verdict": large.verdict_seconds / small.verdict_seconds,
        "the time to finish": large.finish_seconds / small.finish_seconds,
        "a scrape": large.scrape_seconds / small.scrape_seconds,
        "CPU time": large.cpu_seconds / small.cpu_seconds,
        "memory": large.peak_megabytes / small.peak_megabytes,
    }
    return [
        meets("launch, over a bare client", large.launch_seconds / large.bare_seconds, 3),
        meets("launcher's end to verdict, median s", large.verdict_seconds, 3),
        meets("scrape of all results, median s", large.scrape_seconds, 3),
        meets("slowest scrape while launchers end, s", large.busy_scrape_seconds, 3),
        meets("peak memory, MB", large.peak_megabytes, min(500, chart_limit_megabytes())),
        meets("writes while idle", small.idle_writes + large.idle_writes, 0),
        *(meets(f"growth of {what}", ratio, GROWTH_LIMIT) for what, ratio in grown.items()),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=RACKS, help="at least 50")
    racks, began = parser.parse_args().racks, time.monotonic()
    if racks < 50:
        parser.error("--racks must be at least 50")
    kilobytes = fleet_history.rack_bytes() / 1000
    results = [meets("a rack's record after a year of nights, KB", kilobytes, RECORD_KILOBYTES)]
    with fleet(racks // 10) as rig:
        small = measure(rig, racks // 10)
    with fleet(racks) as rig:
        results += check(small, measure(rig, racks))
        results += check_gate(rig, racks)
    print(f"The benchmark took {(time.monotonic() - began) / 60:.1f} minutes.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

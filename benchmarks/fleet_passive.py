"""What a passive schedule stores for 300 racks, at its worst: every link's errors grow.

Exits with 1 if a target is missed.
"""

import argparse
import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from benchmarks.fleet import RACKS, RECORD_KILOBYTES, chart_limit_megabytes, meets
from benchmarks.fleet_gate import follow
from benchmarks.fleet_rig import TRAYS, Rig, for_rack
from benchmarks.fleet_run import PATIENCE, fleet
from commval.evidence.framing import serialise
from commval.evidence.model import Evidence, GpuHealth
from commval_operator.model import names
from commval_operator.model.stored import binary_size
from lab.api import Object
from lab.simulated_rack import rack_evidence, rack_plan
from lab.waiting import wait_for

READINGS = 2
COUNT_KILOBYTES = 20
"""What a rack's counts may add to its record."""
REPORT_KILOBYTES = 10


@cache
def _printed(tray: int, reading: int) -> str:
    """What the reader of this tray prints, in any rack."""
    rack, chance = rack_evidence(rack_plan()), random.Random(tray)
    gpus: list[GpuHealth] = []
    for health, rank in list(zip(rack.health_after, rack.ranks, strict=True))[4 * tray :][:4]:
        for link in health.links:
            link.counters = {"receive": chance.randrange(10**7) + reading}
        changes = {"rank": None, "imex_channel": None, "gpu": rank.gpu, "uptime_seconds": 86400}
        gpus.append(health.model_copy(update=changes))
    return serialise(Evidence(health_after=gpus, complete=True)).decode()


def _play_kubelets(rig: Rig, pool: ThreadPoolExecutor) -> None:
    seen: set[str] = set()
    readings: dict[str, itertools.count[int]] = {}

    def heard(_: str, pod: Object) -> None:
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        if node and name not in seen:
            seen.add(name)
            rack, _, tray = node.partition("-tray-")
            text = _printed(int(tray), next(readings.setdefault(node, itertools.count())))
            rig.write_log(name, for_rack(text, rack).encode())
            pool.submit(rig.end_pod, name, names.READER)

    follow(rig, "Pod", heard)


def _kilobytes(rig: Rig, stores: str) -> list[float]:
    return [
        (
            sum(len(key) + len(text) for key, text in item.get("data", {}).items())
            + sum(map(binary_size, item.get("binaryData", {}).values()))
        )
        / 1000
        for item in rig.api.list("ConfigMap", labels=f"{names.STORES_LABEL}={stores}")
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=RACKS)
    racks = parser.parse_args().racks
    with fleet(racks) as rig, ThreadPoolExecutor(4) as pool:
        _play_kubelets(rig, pool)
        spec = {"schedule": "* * * * *", "template": {"spec": {"profile": "passive"}}}
        kind = {"apiVersion": "commval.dev/v1alpha1", "kind": "CommValidationSchedule"}
        rig.api.create(kind | {"metadata": {"name": "passive"}, "spec": spec})

        def ended() -> list[str]:
            runs = (each.get("status", {}) for each in rig.api.list("CommValidation"))
            return [each["phase"] for each in runs if "completionTime" in each]

        wait_for(lambda: rig.api.list("CommValidation"), "the first reading", PATIENCE, 1)
        began, cpu = time.monotonic(), rig.operator_cpu_seconds()
        wait_for(ended, "the first reading to end", 4 * PATIENCE, 1)
        seconds, cpu = time.monotonic() - began, rig.operator_cpu_seconds() - cpu
        print(f"A reading of {racks * TRAYS:,} nodes took {seconds:.0f} s, and {cpu:.0f} s of CPU.")
        wait_for(lambda: len(ended()) >= READINGS, "the other readings", 4 * PATIENCE, 1)
        if set(ended()) != {"Passed"}:
            raise SystemExit(f"the readings ended as {ended()}")
        records, reports = _kilobytes(rig, "record"), _kilobytes(rig, "report")
        print(f"Records take {sum(records) / 1000:.0f} MB, and reports {sum(reports) / 1000:.1f}.")
        results = [
            meets("a rack's record, KB", max(records), RECORD_KILOBYTES + COUNT_KILOBYTES),
            meets("a rack's report, KB", max(reports), REPORT_KILOBYTES),
            meets("peak memory, MB", rig.operator_peak_bytes() / 1e6, chart_limit_megabytes()),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Each GPU's NVML readings, as the checks compare them."""

from commval.evidence.model import GpuHealth
from commval.judge.model.run import GroupRun


def first_and_last(run: GroupRun) -> dict[int, tuple[GpuHealth, GpuHealth]]:
    """By rank, of the readings that list links. With only one, both are the same."""
    readings: dict[int, tuple[GpuHealth, GpuHealth]] = {}
    for each in (*run.evidence.health_before, *run.evidence.health_after):
        if each.links and each.rank in run.roster.ranks:
            readings[each.rank] = readings.get(each.rank, (each,))[0], each
    return readings

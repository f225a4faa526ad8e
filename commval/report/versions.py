"""The software and firmware that a report's ranks ran, and where they differ."""

from collections import defaultdict
from collections.abc import Iterable

from commval.evidence.model import RankInfo
from commval.hosts import natural
from commval.report.model import GroupReport
from commval.versions import odd_ones_out

_NAMES = {"nccl": "NCCL", "cuda": "CUDA", "mpi": "MPI"}


def versions_of(ranks: Iterable[RankInfo]) -> dict[str, str]:
    """Each version and the VBIOS. Where the ranks differ, all their values."""
    values: dict[str, set[str]] = defaultdict(set)
    for rank in ranks:
        for name, value in {**rank.versions, "VBIOS": rank.gpu and rank.gpu.vbios}.items():
            if value:
                values[_NAMES.get(name, name)].add(value)
    return {name: " and ".join(sorted(seen, key=natural)) for name, seen in values.items()}


def driver_notes(groups: Iterable[GroupReport]) -> list[str]:
    """Names the groups whose driver is not that of the others."""
    drivers = {each.name: {"driver": versions_of(each.ranks).get("driver", "")} for each in groups}
    return odd_ones_out(drivers)

"""What a vendor asks to see: the GPUs' identities, their links, and the software on them."""

from dataclasses import dataclass

from commval.evidence.model import Conditions, GpuHealth, RankInfo, XidEvent
from commval.report.model import GroupReport
from commval.report.render.wording import some, vendor_details

_NAMES = {"nccl": "NCCL", "cuda": "CUDA", "mpi": "MPI"}


@dataclass(frozen=True)
class LinkNote:
    rank: RankInfo
    link: int
    what: str
    before: str
    after: str


@dataclass(frozen=True)
class GpuTable:
    columns: list[str]
    rows: list[tuple[RankInfo, dict[str, str]]]


def identities(ranks: list[RankInfo]) -> GpuTable:
    rows = [(rank, vendor_details(rank)) for rank in ranks]
    return GpuTable(list(dict.fromkeys(key for _, details in rows for key in details)), rows)


def conditions(group: GroupReport) -> GpuTable:
    """Temperatures and clocks as they were under heat, if it ran; the rest as the run left them."""
    last = _by_rank([*group.health_before, *group.health_after])
    shown = (each for workload in group.workloads for each in workload.measurements)
    heated = {gpu.rank: gpu for each in shown for gpu in each.gpus or () if gpu.tflops}
    rows = []
    for rank in group.ranks:
        after = (last[rank.rank].conditions if rank.rank in last else None) or Conditions()
        hot = heated.get(rank.rank)
        load = (hot and hot.conditions) or after
        details = {
            "TFLOP/s": hot and round(hot.tflops or 0),
            "°C": load.temperature_c,
            "W": load.power_w,
            "SM MHz": load.sm_clock_mhz,
            "held back by": ", ".join(load.throttle_reasons or ()) or None,
            "ECC corrected": after.ecc_corrected,
            "ECC uncorrected": after.ecc_uncorrected,
            "remapped rows": after.remapped_rows,
            "PCIe lanes": after.pcie_width,
            "C2C GB/s": after.c2c_gbps,
        }
        rows.append((rank, {key: str(each) for key, each in details.items() if each is not None}))
    return GpuTable(list(dict.fromkeys(key for _, details in rows for key in details)), rows)


def link_notes(group: GroupReport) -> list[LinkNote]:
    """Links that were down, and error counters that moved during the run."""
    before, after = _by_rank(group.health_before), _by_rank(group.health_after)
    notes = []
    for rank in group.ranks:
        earlier, later = (
            {state.link: state for state in health[rank.rank].links} if rank.rank in health else {}
            for health in (before, after)
        )
        for link in sorted(earlier.keys() | later.keys()):
            old, new = earlier.get(link), later.get(link)
            states = ["" if s is None else "up" if s.active else "down" for s in (old, new)]
            if "down" in states:
                notes.append(LinkNote(rank, link, "state", *states))
            if old and new:
                notes += [
                    LinkNote(rank, link, name, f"{old.counters[name]:,}", f"{value:,}")
                    for name, value in new.counters.items()
                    if old.counters.get(name, value) != value
                ]
    return notes


def xids(group: GroupReport) -> list[tuple[RankInfo, XidEvent]]:
    ranks = {rank.rank: rank for rank in group.ranks}
    events = {
        (health.rank, event.xid, event.time): (ranks[health.rank], event)
        for health in (*group.health_before, *group.health_after)
        if health.rank in ranks
        for event in health.xids
    }
    return list(events.values())


def software(group: GroupReport) -> dict[str, str]:
    """Each version and NCCL setting, with every value that some rank had."""
    values: dict[str, dict[str, None]] = {}
    for rank in group.ranks:
        for name, value in (rank.versions | rank.nccl_settings).items():
            values.setdefault(_NAMES.get(name, name), {})[value] = None
    return {name: some(list(seen), 4) for name, seen in values.items()}


def _by_rank(readings: list[GpuHealth]) -> dict[int, GpuHealth]:
    return {reading.rank: reading for reading in readings}

"""What a vendor asks to see: the GPUs' identities, conditions and Xids, and their software."""

from collections.abc import Mapping
from dataclasses import dataclass

from commval.evidence.model import Conditions, XidEvent
from commval.report.model import GroupReport
from commval.report.render.gpus import Gpu, gpus_of
from commval.words import some

_NAMES = {"nccl": "NCCL", "cuda": "CUDA", "mpi": "MPI"}


@dataclass(frozen=True)
class GpuTable:
    rows: list[tuple[Gpu, dict[str, str]]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for _, details in self.rows for key in details))


def vendor_details(gpu: Gpu) -> dict[str, str]:
    if (info := gpu.info) is None:
        return {}
    details = {
        "UUID": info.uuid,
        "PCI address": info.pci_address,
        "serial": info.serial,
        "VBIOS": info.vbios,
        "chassis serial": info.chassis_serial,
        "slot": info.slot,
        "tray index": info.tray_index,
        "module ID": info.module_id,
    }
    return _known(details)


def identities(gpus: list[Gpu]) -> GpuTable:
    return GpuTable([(gpu, vendor_details(gpu)) for gpu in gpus])


def conditions(group: GroupReport) -> GpuTable:
    """Temperatures and clocks as they were under heat, if it ran; the rest as the run left them."""
    shown = (each for workload in group.workloads for each in workload.measurements)
    heated = {gpu.rank: gpu for each in shown for gpu in each.gpus or () if gpu.tflops}
    rows = []
    for gpu in gpus_of(group):
        after = (gpu.readings[-1].conditions if gpu.readings else None) or Conditions()
        hot = None if gpu.rank is None else heated.get(gpu.rank)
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
        rows.append((gpu, _known(details)))
    return GpuTable(rows)


def xids(group: GroupReport) -> list[tuple[Gpu, XidEvent]]:
    events = {
        (gpu, event.xid, event.time): (gpu, event)
        for gpu in gpus_of(group)
        for reading in gpu.readings
        for event in reading.xids
    }
    return list(events.values())


def software(group: GroupReport) -> dict[str, str]:
    """Each version and NCCL setting, with every value that some rank had."""
    values: dict[str, dict[str, None]] = {}
    for rank in group.ranks:
        for name, value in (rank.versions | rank.nccl_settings).items():
            values.setdefault(_NAMES.get(name, name), {})[value] = None
    return {name: some(list(seen), 4) for name, seen in values.items()}


def _known(details: Mapping[str, object]) -> dict[str, str]:
    return {label: str(value) for label, value in details.items() if value is not None}

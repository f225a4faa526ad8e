"""`nvidia-smi -q`, whole or cut down with grep: the fabric, and what is wrong with the memory."""

import re
from dataclasses import dataclass, field
from typing import Any

from commval.importers.logs.failures import Failures
from commval.importers.status.machines import Machines, begin

_GPU = re.compile(r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)")
_STATES = {"not started": 1, "in progress": 2, "completed": 3}
_SUMMARIES = {"healthy": 1, "unhealthy": 2, "limited capacity": 3}
_NOT_SHOWN = ("n/a", "not supported", "unknown", "")
_UNKNOWN_ERROR = 999
# The shift of each two-bit field in NVML's health mask, and the field's values.
_SHIFTS = {
    "Bandwidth": 0,
    "Route Recovery in progress": 2,
    "Route Unhealthy": 4,
    "Access Timeout Recovery": 6,
    "Partition Assigned": 12,
}
_FLAGS = {"true": 1, "degraded": 1, "false": 2, "full": 2}
_MISCONFIGURED = 2 << 8
_FABRIC = ("Fabric", "Health")
_UNCORRECTED = re.compile(r"[SD]RAM Uncorrectable(?: Parity| SEC-DED)?")
_MENDING = ("Remapped Rows", "Retired Pages")
_ALARMS = ("Remapping Failure Occurred", "SRAM Threshold Exceeded", "Reset Required")


@dataclass
class _Block:
    pci_address: str | None = None
    name: str = ""
    uuid: str | None = None
    fabric: dict[str, Any] | None = None
    alarms: dict[str, str] = field(default_factory=dict)


class SmiQuery:
    def __init__(self, machines: Machines, failures: Failures, host: str) -> None:
        self._machines, self._failures, self._host = machines, failures, host
        self._block: _Block | None = None
        self._section = ""
        self._attached = 0
        self._shown: list[str | None] = []
        """The GPUs of this dump so far. nvidia-smi lists them in the order of their numbers."""

    def feed(self, line: str) -> bool:
        key, colon, value = line.partition(" :")
        if "NVSMI LOG" in line:
            self.finish()
        elif heading := _GPU.fullmatch(line):
            if heading[1] in self._shown or (self._block and self._block.pci_address == heading[1]):
                self.finish()
            self._begin(_Block(heading[1]))
        elif line == "Fabric" or key == "Product Name":
            self._begin_without_heading(fabric=line == "Fabric")
            self._read(key, value.strip()) if colon else self._enter(line)
        elif key == "Attached GPUs" and value.strip().isdecimal():
            self._attached = int(value[:6])
        elif self._block is not None and value.strip(" []") == "GPU requires reset":
            self._block.alarms["Reset Required"] = "Yes"
        elif self._block is not None:
            self._read(key, value.strip()) if colon else self._enter(line)
            return False
        else:
            return False
        return True

    def finish(self) -> None:
        self._commit(alone=not self._shown and self._attached != 1)
        self._shown, self._attached = [], 0

    def _begin_without_heading(self, *, fabric: bool) -> None:
        block = self._block
        if block is None or block.fabric is not None or (block.name and not fabric):
            self._begin(_Block())

    def _begin(self, block: _Block) -> None:
        self._commit(alone=False)
        self._block, self._section = block, ""

    def _enter(self, section: str) -> None:
        assert self._block is not None
        if section != "Health" or self._section == "Fabric":
            self._section = section
        if section == "Fabric":
            self._block.fabric = {}

    def _read(self, key: str, value: str) -> None:
        block = self._block
        assert block is not None
        if key == "Product Name":
            block.name = value[:80]
        elif key == "GPU UUID":
            block.uuid = value[:80]
        elif self._section in _FABRIC and block.fabric is not None:
            _read_fabric(block.fabric, key, value)
        if value == "Yes" and self._section in _MENDING and key.startswith("Pending"):
            where = " of ".join(filter(None, [block.pci_address or "A GPU", self._host]))
            self._failures.note(
                "smi-pending", f"{where} takes bad memory out of use at its next reset."
            )
        if (
            (key in _ALARMS and value == "Yes")
            or (key == "GPU Recovery Action" and value.lower() not in (*_NOT_SHOWN, "none"))
            or (self._section == "Volatile" and _UNCORRECTED.fullmatch(key) and _is_count(value))
        ):
            block.alarms[key] = value[:40]

    def _commit(self, *, alone: bool) -> None:
        block, self._block = self._block, None
        if block is None:
            return
        gpu = self._machines.with_uuid(self._host, block.uuid) if alone else None
        if gpu is None:
            gpu = self._machines.gpu(self._host, len(self._shown), block.uuid)
            gpu.numbered = not alone or gpu.has_readings
        self._shown.append(block.pci_address)
        gpu.name, gpu.pci_address = block.name or gpu.name, block.pci_address or gpu.pci_address
        if block.fabric and "fabric_state" in block.fabric:
            begin(gpu.fabric, block.fabric)
        who = f"GPU {gpu.index}" if gpu.numbered else "a GPU"
        for key, value in block.alarms.items():
            said = f"nvidia-smi shows for {who}: {key}: {value}"
            self._failures.feed(said, host=self._machines.host_of(gpu))


def _is_count(value: str) -> bool:
    return value.isdecimal() and bool(value.strip("0"))


def _read_fabric(fabric: dict[str, Any], key: str, value: str) -> None:
    word = value.lower()
    if word in _NOT_SHOWN:
        return
    if key == "State" and word in _STATES:
        fabric["fabric_state"] = _STATES[word]
    elif key == "Status" and word in ("success", "nvml_success"):
        fabric["fabric_status"] = 0
    elif key == "Status":
        fabric.update(fabric_status=_UNKNOWN_ERROR, fabric_status_text=value[:80])
    elif key == "CliqueId" and value.isdecimal():
        fabric["clique_id"] = int(value[:10])
    elif key == "ClusterUUID":
        fabric["cluster_uuid"] = value[:80]
    elif key == "Summary":
        fabric["health_summary"] = _SUMMARIES.get(word)
    elif key in _SHIFTS:
        fabric["health_mask"] = fabric.get("health_mask", 0) | _FLAGS.get(word, 0) << _SHIFTS[key]
    elif key == "Incorrect Configuration" and word not in ("none", "false"):
        fabric["health_mask"] = fabric.get("health_mask", 0) | _MISCONFIGURED

"""What NVML knows about one GPU: which part it is, and how its links and its fabric are."""

import ctypes
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pynvml

from commval.baselines.gpus import with_model
from commval.evidence.bit_errors import unpacked_rate
from commval.evidence.model import (
    Conditions,
    GpuHealth,
    GpuInfo,
    LinkState,
    RecoveryAction,
    XidEvent,
)
from commval_workloads.backends.base import XidListener
from commval_workloads.backends.cuda.conditions import read_conditions
from commval_workloads.backends.cuda.imex import has_imex_channel

_LINK_COUNT = 91
_LINK_STATE = 165
_LINK_MBPS = 164
_COMMON_MBPS = 90  # that of all active links, for drivers that give none for each
_WORKING_LINK_STATES = (1, 2)  # active, or asleep until there is traffic
_COUNTERS = {
    161: "replay", 162: "recovery", 163: "crc",
    206: "malformed", 207: "overrun", 208: "receive", 209: "remote", 210: "general",
    211: "integrity", 212: "discards", 219: "effective", 221: "symbol",
    213: "recovery_succeeded", 214: "recovery_failed", 215: "recovery_total",
}  # fmt: skip
_EFFECTIVE_BER, _SYMBOL_BER = 220, 222
_NO_PCI_DEVICE = 0xFF
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
# By layout, the newest first. Older drivers have only the call without a version.
_FABRIC_READERS = {
    "c_nvmlGpuFabricInfo_v3_t": pynvml.nvmlDeviceGetGpuFabricInfoV,
    "c_nvmlGpuFabricInfoV_t": pynvml.nvmlDeviceGetGpuFabricInfoV,
    "c_nvmlGpuFabricInfo_t": pynvml.nvmlDeviceGetGpuFabricInfo,
}
_REPEATS_OF_AN_XID = 4
_XID_WAIT_MS = 200
_CPU_MASK_WORDS = 64

_NOT_REPORTED = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_DEPRECATED,
)


def _if_reported(function: Callable[..., Any], *arguments: object) -> Any:
    """None where this GPU or driver has no such thing. A lost GPU still raises."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _NOT_REPORTED:
            return None
        raise


class GpuMonitor:
    """Never raises: what cannot be read is left out, and `health` says why."""

    def __init__(self, gpu: str | int | None, on_xid: XidListener | None) -> None:
        """`gpu` is a UUID, or NVML's own index. Without `on_xid`, no Xid is listened for."""
        self.uuid = gpu if isinstance(gpu, str) else None
        self._on_xid = on_xid
        self._undo = ExitStack()
        self._device: Any = None
        self._pci_address: str | None = None
        self._device_id: int | None = None
        self._error: str | None = None
        self._unread: str | None = None
        self._refused_until_reset = False
        self._xids: list[XidEvent] = []
        self._switches: dict[int, str | None] = {}
        try:
            pynvml.nvmlInit()
            self._undo.callback(pynvml.nvmlShutdown)
            if gpu is None:
                self._error = "NVML lists no GPU for this rank"
            else:
                self._open(gpu)
        except pynvml.NVMLError as error:
            self._error = self._noted(error)

    def name(self, from_cuda: str | None = None) -> str | None:
        """CUDA's name for it or else NVML's, with its model if that name lacks it."""
        name = from_cuda or self._ask(pynvml.nvmlDeviceGetName)
        return name and with_model(name, self._device_id)

    def identify(self, index: int, name: str) -> GpuInfo:
        return GpuInfo(
            index=index,
            name=name,
            uuid=self.uuid,
            pci_address=self._pci_address,
            serial=self._ask(pynvml.nvmlDeviceGetSerial),
            vbios=self._ask(pynvml.nvmlDeviceGetVbiosVersion),
            **(self._ask(_place_in_rack) or {"module_id": self._ask(pynvml.nvmlDeviceGetModuleId)}),
        )

    def driver_version(self) -> str | None:
        version: str | None = self._ask(lambda _: pynvml.nvmlSystemGetDriverVersion())
        return version

    def has_mig(self) -> bool:
        modes = self._ask(pynvml.nvmlDeviceGetMigMode)
        return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)

    def pin_to_nearby_cpus(self) -> None:
        """Within the cpuset. Threads that start later inherit it."""
        words = self._ask(pynvml.nvmlDeviceGetCpuAffinity, _CPU_MASK_WORDS) or ()
        mask = sum(word << 64 * position for position, word in enumerate(words))
        if nearby := {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1}:
            os.sched_setaffinity(0, nearby)

    def health(self, rank: int | None) -> GpuHealth:
        facts: dict[str, Any] = {"error": self._error, "time": datetime.now(UTC)}
        for read in (self._fabric, self._links) if self._device else ():
            try:
                facts |= read()
            except pynvml.NVMLError as error:
                facts["error"] = self._noted(error)
        self._unread = None
        facts["conditions"] = self.conditions()
        facts["error"] = facts["error"] or self._unread
        return GpuHealth(rank=rank, imex_channel=has_imex_channel(), xids=list(self._xids), **facts)

    def conditions(self) -> Conditions | None:
        found = read_conditions(self._ask, partial(self._ask, needed=True), self._fields)
        if self._refused_until_reset:
            found = found or Conditions()
            if found.recovery_action in (None, RecoveryAction.NONE):
                found.recovery_action = RecoveryAction.RESET
        return found

    def log_xid(self, xid: int) -> None:
        """Passes it on at once, since an Xid may end this rank before its next reading."""
        if self._on_xid:
            self._on_xid(xid, self._pci_address)
        self._xids.append(XidEvent(xid=xid, time=datetime.now(UTC)))

    def close(self) -> None:
        with suppress(pynvml.NVMLError):
            self._undo.close()
        self._device = None

    def _open(self, gpu: str | int) -> None:
        if isinstance(gpu, str):
            self._device = pynvml.nvmlDeviceGetHandleByUUID(gpu)
        else:
            self._device = pynvml.nvmlDeviceGetHandleByIndex(gpu)
            self.uuid = self._ask(pynvml.nvmlDeviceGetUUID)
        if pci := self._ask(pynvml.nvmlDeviceGetPciInfo):
            self._pci_address, self._device_id = pci.busId, pci.pciDeviceId >> 16
        if self._on_xid:
            with suppress(pynvml.NVMLError):
                self._watch_xids()

    def _ask(self, function: Callable[..., Any], *arguments: object, needed: bool = False) -> Any:
        """The call's answer for this GPU, or None. If a `needed` call fails, so does the reading.

        A GPU or driver that has no such call is no failure.
        """
        try:
            return _if_reported(function, self._device, *arguments) if self._device else None
        except pynvml.NVMLError as error:
            words = self._noted(error)
            if needed:
                self._unread = words
            return None

    def _noted(self, error: pynvml.NVMLError) -> str:
        """The error in words. Any call may be the one to say that the GPU needs a reset."""
        self._refused_until_reset |= error.value == pynvml.NVML_ERROR_RESET_REQUIRED
        return f"NVML: {error}"

    def _watch_xids(self) -> None:
        events = pynvml.nvmlEventSetCreate()
        self._undo.callback(pynvml.nvmlEventSetFree, events)
        pynvml.nvmlDeviceRegisterEvents(self._device, pynvml.nvmlEventTypeXidCriticalError, events)
        stop = threading.Event()
        watcher = threading.Thread(target=self._note_xids, args=(events, stop), daemon=True)
        watcher.start()
        self._undo.callback(watcher.join)
        self._undo.callback(stop.set)

    def _note_xids(self, events: object, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                xid = pynvml.nvmlEventSetWait_v2(events, _XID_WAIT_MS).eventData
            except pynvml.NVMLError_Timeout:
                continue
            except pynvml.NVMLError:
                stop.wait(_XID_WAIT_MS / 1000)
                continue
            # One error may come for each of a job's channels, and must not crowd out the next.
            if sum(each.xid == xid for each in self._xids) < _REPEATS_OF_AN_XID:
                self.log_xid(xid)

    def _fabric(self) -> dict[str, Any]:
        for layout, read in _FABRIC_READERS.items():
            if not hasattr(pynvml, layout):
                continue
            info = getattr(pynvml, layout)()
            if _if_reported(read, self._device, ctypes.byref(info)) is None:
                continue
            if info.state != pynvml.NVML_GPU_FABRIC_STATE_COMPLETED:
                return {"fabric_state": info.state}
            cluster = _member(info, "clusterUuid")
            return {
                "fabric_state": info.state,
                "fabric_status": info.status,
                "cluster_uuid": str(uuid.UUID(bytes=cluster)) if any(cluster) else None,
                "clique_id": info.cliqueId,
                "health_mask": getattr(info, "healthMask", None),
                "health_summary": getattr(info, "healthSummary", None),
            }
        return {}

    def _links(self) -> dict[str, Any]:
        common = self._fields([_LINK_COUNT, _COMMON_MBPS], 0)
        count = common.get(_LINK_COUNT, pynvml.NVML_NVLINK_MAX_LINKS)
        links = (self._link(link, common.get(_COMMON_MBPS)) for link in range(count))
        return {"links": [link for link in links if link]}

    def _link(self, link: int, common_mbps: int | None) -> LinkState | None:
        asked = [_LINK_STATE, _LINK_MBPS, _EFFECTIVE_BER, _SYMBOL_BER, *_COUNTERS]
        fields = self._fields(asked, link)
        state = fields.get(_LINK_STATE)
        if state is None:
            state = _if_reported(pynvml.nvmlDeviceGetNvLinkState, self._device, link)
        if state is None:
            return None
        active = state in _WORKING_LINK_STATES
        mbps = fields.get(_LINK_MBPS) or common_mbps
        return LinkState(
            link=link,
            active=active,
            rate_gbps=mbps / 1000 if mbps and active else None,
            counters={name: fields[field] for field, name in _COUNTERS.items() if field in fields},
            effective_ber=unpacked_rate(fields.get(_EFFECTIVE_BER)),
            symbol_ber=unpacked_rate(fields.get(_SYMBOL_BER)),
            switch_address=self._switch_of(link, active),
        )

    def _switch_of(self, link: int, active: bool) -> str | None:
        """Remembered, since wiring does not change and a link that drops may forget its far end."""
        if link not in self._switches:
            address = self._ask(_switch_address, link)
            if address or active:
                self._switches[link] = address
        return self._switches.get(link)

    def _fields(self, fields: list[int], link: int) -> dict[int, int]:
        """Those that could be read. Raises if each one failed, as a call would."""
        asked = [(field, link) for field in fields]
        answers = _if_reported(pynvml.nvmlDeviceGetFieldValues, self._device, asked) or ()
        codes = [answer.nvmlReturn for answer in answers]
        if codes and {pynvml.NVML_SUCCESS, *_NOT_REPORTED}.isdisjoint(codes):
            raise pynvml.NVMLError(codes[0])
        return {
            answer.fieldId: int(getattr(answer.value, _VALUE_MEMBERS[answer.valueType]))
            for answer in answers
            if answer.nvmlReturn == pynvml.NVML_SUCCESS
        }


def _switch_address(device: object, link: int) -> str | None:
    """The PCI address of the link's far end, if that is an NVSwitch of this machine."""
    pci = pynvml.nvmlDeviceGetNvLinkRemotePciInfo(device, link)
    # Blackwell and some VMs give FFFFFFFF:FF:FF.0, and an address that was not filled in is zero.
    if pci.device >= _NO_PCI_DEVICE or not (pci.domain or pci.bus or pci.device):
        return None
    kind = pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(device, link)
    return str(pci.busId) if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH else None


def _place_in_rack(device: object) -> dict[str, Any]:
    """Empty for a GPU that is in no rack's chassis."""
    info = pynvml.c_nvmlPlatformInfo_v2_t()
    pynvml.nvmlDeviceGetPlatformInfo(device, ctypes.byref(info))
    serial = _member(info, "chassisSerialNumber").partition(b"\0")[0]
    if not (chassis := serial.decode(errors="replace").strip()):
        return {}
    return {
        "chassis_serial": chassis,
        "slot": ord(_member(info, "slotNumber")),
        "tray_index": ord(_member(info, "trayIndex")),
        "module_id": ord(_member(info, "moduleId")),
    }


def _member(struct: ctypes.Structure, name: str) -> bytes:
    """A member's own bytes. pynvml would decode them as text, which fails for one over 127."""
    member = getattr(type(struct), name)
    return bytes(struct)[member.offset :][: member.size]

"""A GPU's temperature, clocks, memory errors and link to its host, as NVML gives them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from commval.evidence.model import Conditions

# The other reasons, such as being idle, hold nothing back.
_THROTTLE_REASONS = {
    0x04: "power-cap",
    0x08: "hw-slowdown",
    0x20: "sw-thermal",
    0x40: "hw-thermal",
    0x80: "power-brake",
}
_C2C_LINKS, _C2C_LINK_IS_UP, _C2C_LINK_MBPS = 170, 171, 172
_CORRECTED, _UNCORRECTED = 0, 1

Fields = Callable[[list[int], int], dict[int, int]]


def read_conditions(ask: Callable[..., Any], fields: Fields) -> Conditions | None:
    """`ask` calls an NVML function on the GPU, and gives None if that fails."""
    reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
    milliwatts = ask(pynvml.nvmlDeviceGetPowerUsage)
    ecc, volatile = pynvml.nvmlDeviceGetTotalEccErrors, pynvml.NVML_VOLATILE_ECC
    found = Conditions(
        temperature_c=ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
        power_w=milliwatts and milliwatts // 1000,
        sm_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
        max_sm_clock_mhz=ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        ecc_corrected=ask(ecc, _CORRECTED, volatile),
        ecc_uncorrected=ask(ecc, _UNCORRECTED, volatile),
        pcie_generation=ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration),
        pcie_max_generation=ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration),
        pcie_width=ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth),
        pcie_max_width=ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth),
    )
    if reasons is not None:
        found.throttle_reasons = [name for bit, name in _THROTTLE_REASONS.items() if reasons & bit]
    if rows := ask(pynvml.nvmlDeviceGetRemappedRows):
        correctable, uncorrectable, pending, failed = rows
        found.remapped_rows = correctable + uncorrectable
        found.remap_pending, found.remap_failed = bool(pending), bool(failed)
    if links := ask(lambda _: _c2c_links(fields)):
        found.c2c_gbps = round(sum(gbps for gbps, is_up in links if is_up), 1)
        found.c2c_max_gbps = round(max(gbps for gbps, _ in links) * len(links), 1)
    return found if found.model_dump(exclude_none=True) else None


def _c2c_links(fields: Fields) -> list[tuple[float, bool]]:
    with suppress(KeyError):
        count = fields([_C2C_LINKS], 0)[_C2C_LINKS]
        links = [fields([_C2C_LINK_IS_UP, _C2C_LINK_MBPS], link) for link in range(count)]
        return [(each.get(_C2C_LINK_MBPS, 0) / 1000, each[_C2C_LINK_IS_UP] == 1) for each in links]
    return []

"""NCCL settings that slow healthy hardware or take it off NVLink."""

from collections.abc import Iterable, Mapping

Harmful = Mapping[str, set[str] | None]
"""Each variable with its harmful values, or None where any is."""

NO_NVLINK: Harmful = {
    "NCCL_P2P_DISABLE": {"1"},
    "NCCL_P2P_LEVEL": {"0", "LOC"},
    "NCCL_MNNVL_ENABLE": {"0"},
    "NCCL_CUMEM_ENABLE": {"0"},
}
NO_NVLS: Harmful = {**NO_NVLINK, "NCCL_NVLS_ENABLE": {"0"}}
TCP_ON_PURPOSE: Harmful = {"NCCL_NET": {"SOCKET"}, "NCCL_IB_DISABLE": {"1"}}
LIMITING: Harmful = {
    **NO_NVLS,
    **dict.fromkeys(("NCCL_ALGO", "NCCL_PROTO", "NCCL_MAX_CTAS", "NCCL_MAX_NCHANNELS")),
}


def in_force(harmful: Harmful, settings: Iterable[Mapping[str, str]]) -> list[str]:
    """As `NAME=value`, over the settings of all ranks."""
    return sorted(
        {
            f"{name}={value}"
            for of_rank in settings
            for name, value in of_rank.items()
            if name in harmful
            and ((values := harmful[name]) is None or value.strip().upper() in values)
        }
    )

"""The least that healthy hardware reaches, as a share of its links' nominal rate.

Each floor lies at least 10% under the lowest published healthy figure, which
docs/reference/baselines.md lists. Where none is published there is no floor, or a tentative one.
"""

from dataclasses import dataclass

from commval.api.model import Collective, Engine
from commval.catalogue.case import Case
from commval.units import GIB, MIB

REFERENCE_NIC = "one 400 Gb/s NIC a GPU"
PORT_SHARE = 0.7
"""For one NIC to another. Healthy ones have reached 94% of their rate, and spread by 13%."""
_REFERENCE_NIC_GBPS = 50
_NIC_SHARE = 0.6
# About what PCIe carries, so it tells only that traffic took another path.
_MIDDLING_SHARE = 0.1
_RINGS = (Collective.ALLREDUCE, Collective.ALLGATHER, Collective.REDUCESCATTER)
_GATHERS = (Collective.ALLGATHER, Collective.REDUCESCATTER)
_ONE_BOARD = 8
_FEWEST_PUBLISHED_RANKS = 4


@dataclass(frozen=True)
class Floor:
    share: float
    tentative: str | None = None
    """Why a miss proves nothing against the hardware."""


def at_least(size: int, nominal: int) -> bool:
    """Collectives round each rank's share down."""
    return size >= 0.99 * nominal


def copy_floor(case: Case, size: int, *, loaded: bool) -> Floor | None:
    """For one pair's copies, alone or while all ranks copy."""
    if case.own_kernel or not at_least(size, 64 * MIB):
        return None
    ways = 2 if case.both_ways else 1
    if loaded or case.both_ways or not at_least(size, 512 * MIB):
        return Floor(0.5 * ways, "no healthy figure is published for such copies")
    return Floor(0.7 if case.engine is Engine.COPY_ENGINE else 0.65)


def collective_floor(case: Case, size: int, ranks: int, algorithm: str | None) -> Floor | None:
    """For NCCL inside one NVLink domain. `algorithm` is the one that really ran."""
    forces_nvls = (case.algorithm or "").upper() == "NVLS"
    if _is_middling(case, size):
        return Floor(_MIDDLING_SHARE, "no healthy figure is published under 512 MiB")
    if case.own_kernel or not at_least(size, 512 * MIB) or (forces_nvls and ranks < _ONE_BOARD):
        return None
    large, few = at_least(size, 8 * GIB), ranks <= _ONE_BOARD
    if case.collective is Collective.ALLREDUCE:
        share = (0.72 if algorithm == "NVLS" and ranks >= _ONE_BOARD else 0.6) if large else 0.5
    elif case.collective in _GATHERS and (large or few):
        share = 0.6 if large else 0.5
    elif case.collective is Collective.ALLTOALL and (large or few):
        share = 0.55 if large else 0.4
    else:
        return None
    if ranks < _FEWEST_PUBLISHED_RANKS:
        return Floor(share, f"no healthy figure is published for {ranks} GPUs")
    if case.algorithm and not forces_nvls:
        return Floor(share, f"{case.algorithm} was forced, which may be slower than NCCL's choice")
    return Floor(share)


def network_floor_gbps(case: Case, size: int, gpus_per_node: int) -> float | None:
    """A ring leaves a node by all its NICs. In an exchange, each GPU has only its own."""
    nics = gpus_per_node if case.collective in _RINGS and case.group_size is None else 1
    if at_least(size, 256 * MIB):
        return nics * _REFERENCE_NIC_GBPS * _NIC_SHARE
    return nics * _REFERENCE_NIC_GBPS * _MIDDLING_SHARE if _is_middling(case, size) else None


def _is_middling(case: Case, size: int) -> bool:
    """Where many sweeps end: nccl-tests' own example stops at 128 MiB, and its default at 32."""
    is_nccls = case.collective is not None and not case.own_kernel
    return is_nccls and at_least(size, 32 * MIB) and not at_least(size, 256 * MIB)

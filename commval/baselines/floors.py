"""The least that healthy hardware reaches, as a share of its links' nominal rate.

Each floor lies at least 10% under the lowest published healthy figure, which
docs/reference/baselines.md lists. Where none is published the floor is tentative, or there is only
a loose bound: a floor for inference kernels, or a ceiling on a call's time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from commval.api.model import Collective, Engine
from commval.baselines.gpus import lacks_switch, nvlink_of
from commval.catalogue.case import Case
from commval.units import GIB, MIB

REFERENCE_NIC = "one 400 Gb/s NIC a GPU"
PORT_SHARE = 0.7
"""For one NIC to another. Healthy ones have reached 94% of their rate, and spread by 13%."""
_REFERENCE_NIC_GBPS = 50
_NIC_SHARE = 0.6
# About what PCIe carries, so it tells only that traffic took another path.
_SHORT_SHARE = 0.1
# An A100's, for a model whose links are not known. Those before it have no more than a V100's.
_USUAL_NVLINK_GBPS = 300
_OLD_NVLINK_GBPS = 150
_RINGS = (Collective.ALLREDUCE, Collective.ALLGATHER, Collective.REDUCESCATTER)
_GATHERS = (Collective.ALLGATHER, Collective.REDUCESCATTER)
ONE_BOARD = 8
_FEWEST_PUBLISHED_RANKS = 4
# Published MoE exchanges reach 47% to 69% without their local tokens, and 80% with them.
_KERNEL_SHARE = 0.42
_LARGE_EXCHANGE_BYTES = 56 * MIB
# Published sums of 1 KiB take up to 38 µs, and a launch from Python may take 100.
_LAUNCH_US = 200
# An exchange is timed alone, and in a library it takes several launches.
_EXCHANGE_LAUNCH_US = 500
# NCCL's ring passes each rank twice, in up to 4 µs each time. A kernel writes to all at once.
_RING_RANK_US, _KERNEL_RANK_US = 10, 1
_CEILING_SHARE = 0.05
_SLOWEST_GBPS = 0.001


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
    forces_nvls = case.forces_nvls
    if case.own_kernel or not at_least(size, 512 * MIB) or (forces_nvls and ranks < ONE_BOARD):
        return None
    large, few = at_least(size, 8 * GIB), ranks <= ONE_BOARD
    if case.collective is Collective.ALLREDUCE:
        share = (0.72 if algorithm == "NVLS" and ranks >= ONE_BOARD else 0.6) if large else 0.5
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
    return nics * _REFERENCE_NIC_GBPS * _SHORT_SHARE if at_least(size, 32 * MIB) else None


def short_sweep_floor_gbps(gpu_name: str, size: int, ranks: int) -> float | None:
    """For NCCL under 256 MiB, where nccl-tests' own example and its default both end."""
    rate = _likely_gbps(gpu_name)
    if not (rate and at_least(size, 4 * MIB)) or at_least(size, 256 * MIB):
        return None
    # Fewer GPUs may split their links among absent peers, and more take longer to fill them.
    is_full_board = ranks == ONE_BOARD and at_least(size, 64 * MIB)
    gbps = (0.25 if is_full_board else _SHORT_SHARE) * rate
    if at_least(size, 32 * MIB):
        return gbps
    # Latency counts here, so a call may take as long as one of 32 MiB, and in a rack twice that.
    return gbps * size / (32 * MIB) / (1 if ranks <= ONE_BOARD else 2)


def kernel_floor_share(case: Case, size: int, ranks: int) -> float | None:
    """For a large pair copy, MoE exchange or sum in the switch, by our kernels or a library's.

    Also for NCCL with NVLS forced, on fewer GPUs than its figures are published for.
    """
    if case.engine is Engine.KERNEL:
        return _KERNEL_SHARE if at_least(size, 256 * MIB) else None
    few = min(ranks, ONE_BOARD)
    if _is_exchange(case):
        # Fewer ranks keep more of their tokens, and may take as long as eight.
        sent = Collective.ALLTOALL.bus_factor(few) / Collective.ALLTOALL.bus_factor(ONE_BOARD)
        return _KERNEL_SHARE * sent if at_least(size, _LARGE_EXCHANGE_BYTES) else None
    forced_on_few = case.forces_nvls and ranks < ONE_BOARD
    # On few GPUs each sums a large slice, and torch's eight blocks then set the pace.
    by_a_kernel = case.own_kernel or (case.library and ranks >= ONE_BOARD)
    if case.collective is Collective.ALLREDUCE and (by_a_kernel or forced_on_few):
        scale = _nvls_gain(few) / _nvls_gain(ONE_BOARD)
        return _KERNEL_SHARE * scale if at_least(size, 256 * MIB) else None
    return None


def ceiling_us(
    gpu_name: str, case: Case, size: int, ranks: int, accepted: Sequence[float]
) -> float | None:
    """The longest that a collective or a pair's copy may take inside one NVLink domain.

    `accepted` are the GB/s that the user lets pass at this workload's large sizes.
    """
    if not (rate := _likely_gbps(gpu_name)):
        return None
    launch = _EXCHANGE_LAUNCH_US if _is_exchange(case) else _LAUNCH_US
    gbps = min([_CEILING_SHARE * rate, *(each / 2 for each in accepted)])
    moving = size / max(gbps, _SLOWEST_GBPS) / 1000
    if case.collective is None:
        return launch + moving
    waiting = ranks * (_KERNEL_RANK_US if _is_kernel(case) else _RING_RANK_US)
    return launch + waiting + moving * case.collective.bus_factor(ranks)


def _nvls_gain(ranks: int) -> float:
    """Bus bandwidth over a link's speed. Each GPU sends its buffer, and then its slice's sum."""
    return Collective.ALLREDUCE.bus_factor(ranks) / (1 + 1 / ranks)


def _is_kernel(case: Case) -> bool:
    return case.own_kernel or case.library is not None


def _is_exchange(case: Case) -> bool:
    return _is_kernel(case) and case.collective is Collective.ALLTOALL


def _likely_gbps(gpu_name: str) -> float | None:
    """The rate of its links, or a low guess. None for a card, which may have none."""
    if lacks_switch(gpu_name) and "SXM" not in gpu_name:
        return None
    if nvlink := nvlink_of(gpu_name):
        return nvlink.gbps
    return _OLD_NVLINK_GBPS if lacks_switch(gpu_name) else _USUAL_NVLINK_GBPS

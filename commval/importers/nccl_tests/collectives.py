"""Which collective a sweep ran. Older nccl-tests do not print the program's name."""

import math
import re

from commval.api.model import Collective
from commval.importers.model import hosts
from commval.importers.model.runs import Row, RowKey, Sweep

_PROGRAMS = {
    "all_reduce": Collective.ALLREDUCE,
    "all_gather": Collective.ALLGATHER,
    "reduce_scatter": Collective.REDUCESCATTER,
    "alltoall": Collective.ALLTOALL,
    "broadcast": Collective.BROADCAST,
    "sendrecv": Collective.SENDRECV,
}
_PROGRAM = re.compile(r"\b([a-z_]{1,32})_perf(?:_mpi)?\b")
_OWN_KERNELS = re.compile(r"(?:^| )(?:-D ?|--device_implementation[ =])[1-9]")
# NCCL refuses two ranks on one GPU without one of these.
_SHARING_A_GPU = {"NCCL_HOSTID", "NCCL_MULTI_RANK_GPU_ENABLE"}
_PRINTED_STEP = 0.01


def program_name(text: str) -> str | None:
    found = _PROGRAM.search(text.rpartition("/")[2])
    return found[1] if found else None


def uses_own_kernels(arguments: str) -> bool:
    return _OWN_KERNELS.search(arguments) is not None


def identify(sweep: Sweep) -> None:
    """Sets the collective and the hosts, and drops a device list that cannot be the whole one."""
    if [device.rank for device in sweep.devices] != list(range(len(sweep.devices))):
        sweep.devices = []
    if not _SHARING_A_GPU & sweep.settings.keys():
        hosts.tell_apart(sweep)
    ranks = sweep.split_size or len(sweep.devices)
    fastest = max(sweep.rows.items(), key=lambda item: item[1].timing.bus_gbps or 0, default=None)
    if sweep.program:
        sweep.collective = _PROGRAMS.get(sweep.program)
    elif fastest:
        sweep.collective = _deduced(*fastest, ranks)
    if fastest and sweep.collective and ranks > 1:
        # A paste that ends the list early would be held to a smaller system's baseline.
        lowest, _ = _bus_factor(fastest[1])
        if lowest > 1.01 * sweep.collective.bus_factor(ranks):
            sweep.devices = []


def _bus_factor(row: Row) -> tuple[float, float]:
    """The range that busbw over algbw can lie in, given their rounding."""
    bus, algorithm = row.timing.bus_gbps or 0, row.timing.algorithm_gbps or 0
    if algorithm <= _PRINTED_STEP:
        return 0, math.inf
    step = _PRINTED_STEP if max(bus, algorithm) < 1000 else 10 * _PRINTED_STEP
    return (bus - step) / (algorithm + step), (bus + step) / (algorithm - step)


def _deduced(key: RowKey, row: Row, ranks: int) -> Collective | None:
    """The only collective that fits the columns and the bus factor, if there is just one."""
    reduces, rooted = key.operation != "none", key.root >= 0
    # These two cannot check their in-place results.
    exchange = not row.in_place_checked
    in_place = row.in_place_checked or not row.checked
    columns_fit = {
        Collective.ALLREDUCE: reduces and not rooted and in_place,
        Collective.REDUCESCATTER: reduces and not rooted and in_place,
        Collective.ALLGATHER: not reduces and not rooted and in_place,
        Collective.ALLTOALL: not reduces and not rooted and exchange,
        Collective.SENDRECV: not rooted and exchange,
        Collective.BROADCAST: not reduces and rooted,
    }
    lowest, highest = _bus_factor(row)

    def factor_fits(collective: Collective) -> bool:
        fewest, most = 2, 1 << 20
        if ranks > 1 and collective is not Collective.ALLREDUCE:
            fewest = most = ranks
        return collective.bus_factor(fewest) <= highest and lowest <= collective.bus_factor(most)

    fitting = [each for each, fits in columns_fit.items() if fits and factor_fits(each)]
    return fitting[0] if len(fitting) == 1 else None

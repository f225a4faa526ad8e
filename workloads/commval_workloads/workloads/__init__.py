"""One file for each workload that moves data. Each runs one case, on every rank at once."""

from collections.abc import Callable

from commval.api.model import WorkloadType
from commval_workloads.context import Context
from commval_workloads.workloads import (
    allreduce,
    custom_allreduce,
    mnnvl_bandwidth,
    mnnvl_memory,
    moe_alltoall,
    nvls_allreduce,
    tp_cycle,
)

WORKLOADS: dict[WorkloadType, Callable[[Context], None]] = {
    WorkloadType.MNNVL_MEMORY: mnnvl_memory.run,
    WorkloadType.MNNVL_BANDWIDTH: mnnvl_bandwidth.run,
    WorkloadType.MOE_ALLTOALL: moe_alltoall.run,
    WorkloadType.NVLS_ALLREDUCE: nvls_allreduce.run,
    WorkloadType.CUSTOM_ALLREDUCE: custom_allreduce.run,
    WorkloadType.ALLREDUCE: allreduce.run,
    WorkloadType.TP_CYCLE: tp_cycle.run,
}

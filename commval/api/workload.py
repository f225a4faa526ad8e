"""One entry of a spec's `workloads`."""

from typing import Self

from pydantic import Field, model_validator

from commval import limits
from commval.api.kubernetes import cel
from commval.api.model import (
    Bootstrap,
    Collective,
    Direction,
    Dtype,
    Engine,
    Mode,
    Model,
    WorkloadType,
)
from commval.units import Size

_NEEDS_A_BOUND = "a threshold needs minBusBandwidthGBps or maxLatencyUs"


class Threshold(Model):
    model_config = cel(("has(self.minBusBandwidthGBps) || has(self.maxLatencyUs)", _NEEDS_A_BOUND))

    size: Size
    """The message size that it judges, which the workload must run."""
    collective: Collective | None = None
    """Judges only this collective. If left out, all that the workload runs."""
    min_bus_bandwidth_gbps: float | None = Field(default=None, gt=0)
    """The lowest bus bandwidth that passes, in GB/s."""
    max_latency_us: float | None = Field(default=None, gt=0)
    """The longest time per call that passes, in microseconds."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min_bus_bandwidth_gbps is None and self.max_latency_us is None:
            raise ValueError(_NEEDS_A_BOUND)
        return self


class WorkloadSpec(Model):
    type: WorkloadType
    """The workload. An option left out takes the profile's cases."""
    sizes: list[Size] | None = Field(
        default=None, min_length=1, max_length=limits.CASES_PER_WORKLOAD
    )
    """Message sizes in bytes. Units are powers of 1024: 1G, 1Gi and 1GiB are the same."""
    thresholds: list[Threshold] | None = Field(default=None, max_length=limits.CASES_PER_WORKLOAD)
    """Speeds to meet. They outrank baselines."""
    iterations: int | None = Field(default=None, ge=1, le=100_000)
    """Timed calls in each case."""
    collectives: list[Collective] | None = Field(default=None, min_length=1, max_length=6)
    """The collectives to sweep; allreduce if left out."""
    dtypes: list[Dtype] | None = Field(default=None, min_length=1, max_length=4)
    """Element types."""
    modes: list[Mode] | None = Field(default=None, min_length=1, max_length=2)
    """Whether calls are launched one by one or replayed as a CUDA graph."""
    directions: list[Direction] | None = Field(default=None, min_length=1, max_length=2)
    """Whether a GPU writes to its peer or reads from it."""
    engines: list[Engine] | None = Field(default=None, min_length=1, max_length=2)
    """Whether the copy engine or a kernel moves the data."""
    bootstrap: Bootstrap | None = None
    """What carries the memory handles between ranks."""

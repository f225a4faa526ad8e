"""Figures from healthy hardware, each with its source."""

from typing import Literal, Self

from pydantic import Field, model_validator

from commval.api.kubernetes import cel
from commval.api.model import Collective, Direction, Dtype, Engine, Mode, Model, WorkloadType
from commval.units import Size

_NEEDS_A_FIGURE = "a baseline needs busBandwidthGBps or timeUs"
_NEEDS_RANKS = "a baseline needs ranks, unless it is for mnnvl-bandwidth"


class Baseline(Model):
    model_config = cel(
        ("has(self.busBandwidthGBps) || has(self.timeUs)", _NEEDS_A_FIGURE),
        ("has(self.ranks) || self.workload == 'mnnvl-bandwidth'", _NEEDS_RANKS),
    )

    gpu: str = Field(min_length=1, max_length=64)
    """The GPU model, such as GB200."""
    workload: WorkloadType
    """The workload that the figure is for."""
    ranks: int | None = Field(default=None, ge=2)
    """The rank count. Only a pair figure may leave it out."""
    size: Size
    """The message size."""
    collective: Collective | None = None
    """The collective, where the workload has one."""
    algorithm: str | None = Field(default=None, max_length=64)
    """The forced algorithm; left out for NCCL's own choice."""
    dtype: Dtype | None = None
    """The element type; left out for any."""
    mode: Mode | None = None
    """Eager or graph; left out for either."""
    case: str | None = Field(default=None, max_length=256)
    """One case by its name, where nothing else tells a workload's cases apart."""
    across_cliques: bool = False
    """Whether the figure is for a group that spans cliques, over the network."""
    direction: Direction | None = None
    """For a pair figure: which end issues the copy."""
    engine: Engine | None = None
    """For a pair figure: what does the copy."""
    loaded: bool = False
    """For a pair figure: whether all ranks copied at once."""
    bus_bandwidth_gbps: float | None = Field(default=None, gt=0)
    """Healthy bus bandwidth in GB/s."""
    time_us: float | None = Field(default=None, gt=0)
    """Healthy latency in microseconds."""
    source: str = Field(min_length=1, max_length=512)
    """Where the figure comes from."""
    nccl_version: str | None = Field(default=None, max_length=32)
    """The NCCL version behind the figure, if known."""

    @model_validator(mode="after")
    def _can_judge_something(self) -> Self:
        if self.bus_bandwidth_gbps is None and self.time_us is None:
            raise ValueError(_NEEDS_A_FIGURE)
        if self.ranks is None and self.workload is not WorkloadType.MNNVL_BANDWIDTH:
            raise ValueError(_NEEDS_RANKS)
        return self


class BaselineFile(Model):
    schema_version: Literal[1] = 1
    baselines: list[Baseline]

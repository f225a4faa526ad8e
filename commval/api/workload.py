"""One entry of a spec's `workloads`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from commval import limits
from commval.api.kubernetes import ARGUMENT_PATTERN, NAME_PATTERN, cel
from commval.api.model import (
    Bootstrap,
    Collective,
    Direction,
    Dtype,
    Engine,
    Launch,
    Library,
    Mode,
    Model,
    WorkloadType,
)
from commval.units import Duration, Size

DEFAULT_COMMAND_SECONDS = 600
Argument = Annotated[str, Field(max_length=limits.ARGUMENT_CHARACTERS, pattern=ARGUMENT_PATTERN)]

_NEEDS_A_PROGRAM = "a command needs name, and command with a program first"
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
    model_config = cel(
        (
            "self.type != 'command' || (has(self.name) && has(self.command) "
            "&& size(self.command) > 0 && size(self.command[0]) > 0)",
            _NEEDS_A_PROGRAM,
        )
    )

    type: WorkloadType
    """The workload. An option left out takes the profile's cases."""
    library: Library | None = None
    """An inference library of the image, to run in place of commval's own kernels."""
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
    """Whether a GPU writes to its peer, or to host memory, or reads from it."""
    engines: list[Engine] | None = Field(default=None, min_length=1, max_length=2)
    """Whether the copy engine or a kernel moves the data."""
    bootstrap: Bootstrap | None = None
    """What carries the memory handles between ranks."""
    name: str | None = Field(default=None, max_length=63, pattern=NAME_PATTERN)
    """What reports call this command."""
    command: list[Argument] | None = Field(
        default=None, min_length=1, max_length=limits.COMMAND_ARGUMENTS
    )
    """A program of the image, and its arguments. No shell reads them, and reports show them."""
    launch: Launch | None = None
    """mpi starts one process for each GPU, as one MPI job; perNode starts one on each node, each
    by itself. mpi if left out."""
    timeout: Duration | None = None
    """How long the command may take; 10m if left out. It is added to timeouts.run."""

    @model_validator(mode="after")
    def _has_a_program(self) -> Self:
        has_program = self.name and self.command and self.command[0]
        if self.type is WorkloadType.COMMAND and not has_program:
            raise ValueError(_NEEDS_A_PROGRAM)
        return self

    @property
    def command_seconds(self) -> int:
        return (self.timeout or DEFAULT_COMMAND_SECONDS) if self.command else 0

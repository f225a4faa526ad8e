"""What a workload says about itself. Nothing outside its own file asks for it by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from commval.api.model import Library
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.shape import Shape


@dataclass(frozen=True)
class Workload:
    cases: Callable[[WorkloadSpec, Shape], list[Case]]
    """Raises InputError, with a path relative to the workload, for an option that cannot run."""
    options: tuple[str, ...] = ()
    """The fields of WorkloadSpec that it honours. Others are refused, not ignored."""
    standard_options: Mapping[str, object] = field(default_factory=dict)
    """What the profiles other than `quick` set."""
    in_profiles: bool = True
    """Whether the profiles list it."""
    between_gpus: bool = True
    """Its cases move data between GPUs. If not, NVLink's bounds do not judge them."""
    libraries: tuple[Library, ...] = ()
    """Those that can take the place of its kernels."""
    pairwise: bool = False
    """Each case copies between every pair of ranks, without NCCL, and must report that matrix."""
    always_nccl: bool = False
    """NCCL moves its data, though its cases name no one collective."""
    needs_nics: bool = False
    """It tests the NICs, also inside a rack. Its pods must be given them."""
    stock_benchmark: bool = False
    """It measures what nccl-tests or nvbandwidth does.

    A baseline then names its cases by their options, and its speed is the group's in the status.
    """

    @property
    def timed(self) -> bool:
        return "thresholds" in self.options

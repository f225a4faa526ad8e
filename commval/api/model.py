"""The base of every model that users write or store, and the words they share."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict


def to_camel(name: str) -> str:
    """`bus_bandwidth_gbps` is `busBandwidthGBps`: a small b would mean bits."""
    first, *rest = name.split("_")
    return first + "".join("GBps" if word == "gbps" else word.capitalize() for word in rest)


class Model(BaseModel):
    """snake_case in Python, camelCase in YAML and JSON. An unknown field is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Backend(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"


class Profile(StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    BURN_IN = "burn-in"
    PASSIVE = "passive"


class WorkloadType(StrEnum):
    # In the order that profiles run them: a fault in plain copies explains the ones after it.
    FABRIC_HEALTH = "fabric-health"
    MNNVL_MEMORY = "mnnvl-memory"
    MNNVL_BANDWIDTH = "mnnvl-bandwidth"
    MOE_ALLTOALL = "moe-alltoall"
    NVLS_ALLREDUCE = "nvls-allreduce"
    CUSTOM_ALLREDUCE = "custom-allreduce"
    ALLREDUCE = "allreduce"
    TP_CYCLE = "tp-cycle"
    NETWORK_BANDWIDTH = "network-bandwidth"
    HOST_BANDWIDTH = "host-bandwidth"
    HEAT = "heat"
    COMMAND = "command"


class Library(StrEnum):
    """An inference library, by the name that Python imports."""

    TORCH = "torch"
    FLASHINFER = "flashinfer"
    MSCCLPP = "mscclpp"
    SGLANG = "sglang"
    TOKENSPEED = "tokenspeed"


class Collective(StrEnum):
    ALLREDUCE = "allreduce"
    ALLGATHER = "allgather"
    REDUCESCATTER = "reducescatter"
    ALLTOALL = "alltoall"
    BROADCAST = "broadcast"
    SENDRECV = "sendrecv"

    def bus_factor(self, ranks: int) -> float:
        """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
        if self in (Collective.BROADCAST, Collective.SENDRECV):
            return 1.0
        share = (ranks - 1) / ranks
        return 2 * share if self is Collective.ALLREDUCE else share


class Dtype(StrEnum):
    INT32 = "int32"
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"

    @property
    def itemsize(self) -> int:
        return 4 if self in (Dtype.INT32, Dtype.FLOAT32) else 2


class Mode(StrEnum):
    EAGER = "eager"
    GRAPH = "graph"


class Bootstrap(StrEnum):
    MPI = "mpi"
    TORCH = "torch"


class Direction(StrEnum):
    """Whether the GPU that issues a copy sends (write) or receives (read)."""

    WRITE = "write"
    READ = "read"


class Engine(StrEnum):
    COPY_ENGINE = "copy-engine"
    KERNEL = "kernel"


class Launch(StrEnum):
    MPI = "mpi"
    PER_NODE = "perNode"


class HandleType(StrEnum):
    AUTO = "auto"
    FABRIC = "fabric"
    POSIX = "posix"

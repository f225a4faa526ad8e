"""Facts about the NICs: which each rank used, what their ports say, and how fast they were."""

from commval.api.model import Model


class Port(Model):
    """A NIC's port, as the kernel shows it after a case."""

    name: str
    model: str = ""
    """The adapter's type. Ports of one model should have one rate."""
    active: bool = True
    rate_gbps: float | None = None
    """In GB/s, so 50 for a 400 Gb/s port."""
    errors: dict[str, int] = {}
    """The counters that grew during the case, and by how much."""


class RailSurvey(Model):
    """A rail is the GPUs that have the same place on their nodes."""

    nics: list[list[str]] = []
    """By rank, the NICs that its data went through."""
    staged: list[int] = []
    """The ranks whose data went through host memory, without GPUDirect RDMA."""
    ports: dict[str, list[Port]] = {}
    """By node, whether or not a rank used them."""
    transfers: list[tuple[int, int, float]] = []
    """(source, destination, GB/s). A pair may be measured in several rounds."""

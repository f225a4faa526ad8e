"""Why a user's job stopped, as `commval diagnose` adds it to a report."""

from enum import StrEnum

from commval.api.model import Model


class Cause(StrEnum):
    HARDWARE = "Hardware"
    SETUP = "Setup"
    JOB = "Job"
    UNKNOWN = "Unknown"
    NONE = "None"


class RankDetail(Model):
    rank: int
    host: str | None = None
    """Its node, or else its pod or address."""
    gpu: int | None = None
    pci_address: str | None = None
    local_rank: int | None = None
    pid: int | None = None
    doing: str
    """What it was last doing."""


class NodeDetail(Model):
    node: str
    state: str
    """As `commval status` gives it."""
    reason: str
    history: list[str] = []
    """Its latest failures."""


class UnreadFile(Model):
    file: str
    reason: str


class Diagnosis(Model):
    cause: Cause
    ranks: list[int] = []
    """The global ranks that held the job up."""
    summary: str
    next_step: str
    command: str | None = None
    """Tests the suspects, once their GPUs are free."""
    details: list[RankDetail] = []
    nodes: list[NodeDetail] = []
    """With --pods: the suspects' nodes, and the job's other nodes that have a failure."""
    unread: list[UnreadFile] = []
    notes: list[str] = []

"""Facts about a user's own job, from its logs, flight-recorder dumps and RAS reports.

Ranks are global unless a field says otherwise.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

WORLD = "0"
"""The name of PyTorch's default group, which holds every rank."""
SEND, RECEIVE = "send", "recv"


class Call(NamedTuple):
    """A collective, a send or a receive, as one rank issued it."""

    group: str
    number: int
    """Its place among the group's collectives. 0 for a send or a receive."""
    name: str
    elements: int | None = None
    """None where it is not known, or may differ between ranks."""
    dtype: str | None = None
    peer: int | None = None
    """The other end of a send or a receive, by its rank in the group."""
    started: bool = False
    """Whether the GPU had begun it. That is recorded only with TORCH_NCCL_ENABLE_TIMING."""
    site: str | None = None
    """The line of the job's own code that made it."""


@dataclass
class Trace:
    """How far one rank got."""

    issued: dict[str, int] = field(default_factory=dict)
    """By group, the number of its last collective."""
    pending: list[Call] = field(default_factory=list)
    """The calls that had not finished, the oldest first."""
    waits_in: int = 1
    """How many of those it was in together, as a batch of sends and receives."""
    finished: list[Call] = field(default_factory=list)
    """The last few of each group, the oldest first."""
    calls: int = 0
    """How many it has made in all. 0 for a trace from a log, which shows only a few."""
    left_its_pattern: bool = False
    """Whether its latest calls came in an order that it had not used before."""
    just_finished: bool = False
    """Whether a call had finished moments before the dump."""
    tells_completion: bool = True
    """False for gloo, which records a call that timed out as finished."""
    seconds: tuple[float, float] = (0, 0)
    """From its oldest call until its newest would time out."""


class Group(NamedTuple):
    title: str
    members: tuple[int, ...] = ()
    """Empty if not known."""


class Dump(Enum):
    """What became of a rank's dump, where it gives no trace."""

    EMPTY = auto()
    DAMAGED = auto()


class Process(NamedTuple):
    """As NCCL's RAS knows it."""

    address: str
    pid: int
    gpu: int | None


@dataclass
class Communicator:
    size: int = 0
    processes: dict[int, Process] = field(default_factory=dict)
    """By rank in the communicator. A text report names only the odd ones."""
    launched: dict[str, dict[int, int]] = field(default_factory=dict)
    """By operation and rank."""
    others_launched: dict[str, list[int]] = field(default_factory=dict)
    """By operation, the counts of the ranks that a text report does not name."""


@dataclass
class RasReport:
    gpus: int = 0
    """Of the whole job."""
    communicators: dict[int, Communicator] = field(default_factory=dict)
    """By their hashes."""
    unresponsive: set[Process] = field(default_factory=set)
    names_all: bool = False
    source: object = field(default=None, compare=False)
    """Only those of one source are known to be in the order of their times."""
    trouble: str = ""
    """The first sign of it that names no rank behind, such as an error or a cut."""


@dataclass
class Place:
    host: str | None = None
    writer: str | None = None
    """The host or pod that its lines came from. It is `host` too, unless a line names that."""
    address: str | None = None
    pid: int | None = None
    gpu: int | None = None
    pci_address: str | None = None
    local_rank: int | None = None


class Ending(NamedTuple):
    """How a rank's process ended."""

    exit_code: int | None = None
    exception: str | None = None
    site: str | None = None


@dataclass
class Job:
    size: int = 0
    """Its number of ranks, or 0 if nothing says."""
    groups: dict[str, Group] = field(default_factory=dict)
    dumps: dict[int, Trace | Dump] = field(default_factory=dict)
    timeouts: dict[int, Trace] = field(default_factory=dict)
    """The ranks whose watchdogs logged that they wait."""
    checked: dict[int, Trace] = field(default_factory=dict)
    """What PyTorch's own checks, or `fr_trace`, said about a collective."""
    reports: list[RasReport] = field(default_factory=list)
    ranks_of: dict[Process, int] = field(default_factory=dict)
    """The reports' processes, where their ranks are known."""
    endings: dict[int, Ending] = field(default_factory=dict)
    has_every_log: bool = False
    holds_gil: set[int] = field(default_factory=set)
    places: dict[int, Place] = field(default_factory=dict)
    """Every rank that a log or a report names."""

    def place(self, rank: int) -> Place:
        return self.places.setdefault(rank, Place())

    @property
    def ranks(self) -> range:
        """As far as the files show. Silent ranks beyond the last known one go unnoticed."""
        known = (self.dumps, self.timeouts, self.checked, self.places)
        return range(max(self.size, *(max(each, default=-1) + 1 for each in known)))

"""Why a job stopped, as far as its ranks show it. Nothing here blames hardware."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from commval.evidence.job import Call


class Reason(Enum):
    """Each is a row of signatures.yaml. The most telling comes first."""

    RAISED = "rank-raised"
    MISMATCH = "collective-mismatch"
    DEADLOCK = "deadlock"
    KILLED = "rank-killed"
    DIED = "rank-died"
    GPU_STOPPED = "gpu-stopped"
    LATE = "rank-late"
    SILENT = "rank-silent"
    ALL_ARRIVED = "all-arrived"
    UNCLEAR = "collective-timeout"
    NO_HANG = "no-hang"


class Culprit(NamedTuple):
    reason: Reason
    call: Call | None = None
    """The one that it is in, or else its last."""
    instead_of: Call | None = None
    """What the others called, or wait in."""
    said: str = ""
    """What a log or a report adds, as a clause that follows "it"."""


@dataclass
class Hang:
    culprits: dict[int, Culprit] = field(default_factory=dict)
    fallback: Reason = Reason.UNCLEAR
    """What to say if there are none."""
    stuck_in: Call | None = None
    among: list[int] = field(default_factory=list)
    """The ranks of the calls that all arrived at, and none finished."""
    waiting: int = 0
    unheard: list[int] = field(default_factory=list)
    """Ranks without a trace, which are not named for that."""
    remark: str = ""

"""What `commval diff` found, as `-o json` prints it."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from commval.api.findings import Verdict
from commval.api.model import Model
from commval.diff.noise import Kind


class State(StrEnum):
    REGRESSED = "regressed"
    INCONCLUSIVE = "inconclusive"
    """The run after shows less than the run before, and blames no hardware for it."""
    IMPROVED = "improved"
    UNCHANGED = "unchanged"
    NOT_COMPARED = "not-compared"

    @property
    def exit_code(self) -> int:
        return {State.REGRESSED: 1, State.INCONCLUSIVE: 3, State.NOT_COMPARED: 3}.get(self, 0)


class Source(Model):
    name: str
    verdict: Verdict
    ended_at: datetime | None = None
    running: bool | None = None


class Change(Model):
    """One figure before and after."""

    case: str
    kind: Kind
    state: State
    before: float
    after: float
    unit: str
    change_percent: float
    limit_percent: float
    """The loss of bandwidth, or the rise in latency, from which it counts."""
    node: str | None = None
    gpu: int | None = None


class FleetChange(Change):
    """One case over all racks of a shape. Its figures are those of the median rack."""

    shape: str
    new_versions: bool
    """Racks whose versions changed are taken apart from those whose did not."""
    racks: int
    rack_limit_percent: float
    """The limit for one rack by itself."""


class RackDiff(Model):
    name: str
    name_before: str | None = None
    """Set if it had another name."""
    state: State = State.NOT_COMPARED
    verdict_before: Verdict | None = None
    verdict_after: Verdict | None = None
    reason: str | None = None
    """Why its speeds were not compared."""
    shared_gpus: int | None = None
    """Set if it ran at two sizes. Only pair copies were compared, on so many GPUs."""
    new_findings: list[str] = []
    changes: list[Change] = []
    """Those beyond the noise, worst first."""
    only_before: list[str] = []
    only_after: list[str] = []
    """The cases that have a figure on that side alone."""


class SetupChange(Model):
    what: str
    """A version's name, VBIOS, an NCCL variable, or GPUs."""
    before: str
    after: str
    racks: list[str]


class Diff(Model):
    schema_version: Literal[1] = 1
    state: State
    before: Source
    after: Source
    setup: list[SetupChange] = []
    cases: list[FleetChange] = []
    """Every case that was compared, worst first."""
    racks: list[RackDiff] = []
    notes: list[str] = []

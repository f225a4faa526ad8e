"""A node's record, which owns its health, and the quarantine that shows it on the Node."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import Field

from commval.api.model import Backend
from commval_operator.model import names
from commval_operator.model.base import IF_ANY, Stored
from commval_operator.model.failure import Failure, Mark
from commval_operator.model.history import HistoryEvent, Part
from commval_operator.model.holds import Hold, Machine
from commval_operator.model.requirement import Interconnect
from commval_operator.model.spells import SPELLS_PATTERN

UNTESTED = datetime.fromtimestamp(0, UTC)


class NodeRecord(Stored):
    version: Literal[2] = 2
    origins: list[str] = []
    """Where it and its ancestors were begun. Of two entries with the same, the newer counts."""
    group: str
    reach: Interconnect | None = None
    """The path of its last pass, or without one, the best that has been tested."""
    backend: Backend = Backend.CUDA
    tested_at: datetime = UNTESTED
    """Of the latest result. Every other change moves it on a little, so it orders the copies."""
    last_result: str | None = None
    """Tells a commit that is repeated from a new one."""
    was_quarantined: Annotated[bool, IF_ANY] = False
    """When that result came. By the time that its commit is repeated, the marks may be gone."""
    system_uuid: str | None = None
    """By which its machine is known under another name."""
    last_pass: datetime | None = None
    machine: Machine | None = None
    """What the last pass was of."""
    failed_at: datetime | None = None
    """When a failure last showed, whether or not it still stands."""
    retested_at: datetime | None = None
    """When a failure was last waived, or the run began that cleared one. A reading from before is
    out of date."""
    doubted_at: datetime | None = None
    """When its rack last showed a shared fault in a run that it had no part in."""
    failures: Annotated[list[Failure], IF_ANY] = []
    gate_passes: Annotated[dict[str, datetime], IF_ANY] = {}
    """By gate, when its latest run began that was enough to make the node fit."""
    hold: Hold | None = None
    """A person's."""
    lifted: datetime | None = None
    """A person has lifted the operator's holds that began up to then."""
    ended: datetime | None = None
    """The same for people's own holds, which go by other clocks."""
    may_uncordon: Annotated[bool, IF_ANY] = False
    """A cordon has no owner, so only a person's run or release lifts ours."""
    parts: Annotated[list[Part], IF_ANY] = []
    events: Annotated[list[HistoryEvent], IF_ANY] = []
    spells: Annotated[str, IF_ANY, Field(pattern=SPELLS_PATTERN)] = ""
    """Its latest times out of service. Kept apart, so that reboots push no failure out."""
    versions: Annotated[dict[str, str], IF_ANY] = {}
    """Keyed driver, vbios and nccl, as a run last saw each."""
    counted_boot: Annotated[str, IF_ANY] = ""
    """The boot that its parts' `link_errors` are of."""
    unreadable: str | None = None
    """The entry that was here and could not be read. It may have held a failure."""

    @property
    def marks(self) -> set[Mark]:
        return {mark for failure in self.failures for mark in failure.marks}

    @property
    def is_taken_out(self) -> bool:
        """Whether a failure asks for a mark that keeps jobs off it, which a label does not."""
        return bool(self.marks - {Mark.LABEL})

    @property
    def fitted_gpus(self) -> int:
        return sum(not part.removed for part in self.parts)

    @property
    def is_sound(self) -> bool:
        """Whether it has passed, and nothing has been held against it since."""
        in_doubt = self.failures or self.unreadable is not None
        return not in_doubt and (self.last_pass or UNTESTED) > (self.failed_at or UNTESTED)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it has yet to pass since its rack failed, also if that failure has ended."""
        return self.doubted_at is not None and (self.last_pass or UNTESTED) <= self.doubted_at

    def has_lifted(self, hold: Hold) -> bool:
        return hold.since <= ((self.ended if hold.is_by_hand else self.lifted) or UNTESTED)

    def succeeds(self, other: Self) -> bool:
        """Whether it is a later copy, and so has all that the other knew."""
        return self.tested_at >= other.tested_at and set(other.origins) <= set(self.origins)

    def changed(self, **changes: object) -> Self:
        later = self.tested_at + timedelta.resolution
        return self.model_copy(update={"tested_at": later, **changes})

    def config_map_name(self, node: str) -> str:
        """Its group's. One over the network, or of no rack, can be a fleet, and so is spread."""
        spread = self.reach is Interconnect.NETWORK or self.group == names.NO_CLIQUE_GROUP
        return names.record_name(f"{self.group} {names.shard_of(node)}" if spread else self.group)


class Quarantine(Stored):
    """A node's annotation: what commval did to it, and why. It is read back if a record is lost."""

    version: Literal[2] = 2
    tainted: bool = False
    cordoned: bool = False
    failures: list[Failure] = []

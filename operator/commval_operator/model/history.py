"""What a node's record keeps of its past: the GPUs that it has had, and what happened to them."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from enum import StrEnum
from string import ascii_letters, digits
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from commval.api.findings import FindingKind
from commval.judge.checks.link_errors import ErrorCount
from commval_operator.model.base import IF_ANY, Stored
from commval_operator.model.failure import Failure

EVENTS_KEPT = 20
FORMER_PARTS_KEPT = 8
DAYS_KEPT = 7
MONTHS_KEPT = 18
REASON_CHARACTERS = 200
VERSIONED = {"driver": "driver", "vbios": "VBIOS", "nccl": "NCCL"}
"""What a record keeps the version of: each key, and its name in a sentence."""
_LINK = r"(\d+)=(\d+)(?:/(\d+))?(?:\+([\w-]))?(~)?"
_SIX_BITS = digits + ascii_letters + "_-"


class LinkCount(NamedTuple):
    errors: ErrorCount = ErrorCount()
    grew: int = 0
    """A bit for each of its last 6 readings, set if the errors had grown. The lowest is newest."""
    is_down: bool = False

    def __str__(self) -> str:
        (errors, crc), grew, is_down = self
        past = f"+{_SIX_BITS[grew]}" * bool(grew)
        return f"{errors}{f'/{crc}' * bool(crc)}{past}{'~' * is_down}"


class Part(Stored):
    """One GPU's stay in one node."""

    id: str
    """Its UUID. A serial number is a board's, and a board can carry two GPUs."""
    serial: str | None = None
    gpu: int
    """Its index in the node."""
    first_seen: datetime
    last_seen: datetime
    removed: Annotated[bool, IF_ANY] = False
    failed_at: Annotated[list[datetime], IF_ANY] = []
    """When its latest failures began, in any node."""
    cleared: Annotated[bool, IF_ANY] = False
    """Whether a pass has ever cleared a failure of it."""
    failures: Annotated[list[Failure], IF_ANY] = []
    """Those that stood when it was taken out or its node was released. They go with it."""
    bandwidth: str = ""
    """`DATE=GB/s` words. Text takes a tenth of the memory, and the operator holds a fleet's."""
    link_errors: Annotated[str, IF_ANY] = ""
    """When a scheduled reading last changed them, and then `LINK=ERRORS/CRC+GREW~` words.

    What is zero is left out, and `~` marks a link that was down.
    """

    @property
    def counted_at(self) -> int:
        """In seconds since 1970, or 0."""
        return int(self.link_errors.partition(" ")[0] or 0)

    @property
    def links(self) -> dict[int, LinkCount]:
        return {
            int(link): LinkCount(
                ErrorCount(int(errors), int(crc or 0)), _SIX_BITS.index(grew or "0"), bool(down)
            )
            for link, errors, crc, grew, down in re.findall(_LINK, self.link_errors)
        }

    @property
    def has_growth(self) -> bool:
        """Spares a scrape the parsing of a whole fleet's links."""
        return "+" in self.link_errors

    def with_links(self, links: Mapping[int, LinkCount], at: int) -> Self:
        words = (f"{link}={count}" for link, count in sorted(links.items()))
        return self.model_copy(update={"link_errors": " ".join([str(at), *words])})

    @property
    def readings(self) -> dict[date, float]:
        """Each of the latest days' lowest median pair bandwidth, and before them each month's."""
        words = (word.partition("=") for word in self.bandwidth.split())
        return {date.fromisoformat(day): float(gbps) for day, _, gbps in words}

    def with_reading(self, day: date, gbps: float) -> Self:
        readings = self.readings
        readings[day] = min(gbps, readings.get(day, gbps))
        points = sorted(readings.items())
        older = sorted(points[:-DAYS_KEPT], key=lambda point: -point[1])
        lowest = {point[0].replace(day=1): point for point in older}
        kept = sorted(lowest.values())[-MONTHS_KEPT:] + points[-DAYS_KEPT:]
        words = (f"{day:%Y%m%d}={gbps:.4g}" for day, gbps in kept)
        return self.model_copy(update={"bandwidth": " ".join(words)})


class Happening(StrEnum):
    FAILED = "Failed"
    CLEARED = "Cleared"
    REPLACED = "Replaced"
    HELD = "Held"
    RELEASED = "Released"
    """By hand."""


class HistoryEvent(Stored):
    at: datetime
    what: Happening
    gpu: int | None = None
    """None for the whole node."""
    nic: str | None = None
    """Set if the fault was that GPU's NIC's."""
    part: str | None = None
    kind: FindingKind | None = None
    named: Annotated[bool, Field(exclude_if=bool)] = True
    """False where the node's whole group failed, and no part was blamed."""
    validation: str | None = None
    """As NAMESPACE/NAME."""
    runs: Annotated[int, Field(exclude_if=lambda runs: runs == 1)] = 1
    """How many runs in a row found the same. `at` and `validation` are the latest's."""
    first_at: datetime | None = None
    reason: str | None = None
    by: str | None = None
    waived: Annotated[bool, IF_ANY] = False
    """Whether a release ended failures, and not only a hold."""

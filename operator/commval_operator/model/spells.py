"""A node's spells out of service, which its record keeps as text, apart from its events."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from string import ascii_uppercase
from typing import NamedTuple

SPELLS_KEPT = 16


class Cause(StrEnum):
    """What keeps a node out."""

    GATE = "gate"
    JOIN = "join"
    REBOOT = "reboot"
    DRIVER_CHANGE = "driver-change"
    GPU_CHANGE = "gpu-change"
    TAINT = "taint"
    """The hold's taint alone, as a kubelet registers with it."""
    PERSON = "person"
    FAILURE = "failure"
    RACK_FAILURE = "rack-failure"
    QUARANTINE = "quarantine"
    DEPARTED = "departed"
    """Its Node was deleted while it was out. That is no time that commval kept from jobs."""


_LETTERS = dict(zip(Cause, "GJRDUTPFKQX", strict=True))
_CAUSES = dict.fromkeys(ascii_uppercase, Cause.TAINT) | {v: k for k, v in _LETTERS.items()}
"""A later release may know more ways to hold a node."""


class Spell(NamedTuple):
    cause: Cause
    since: datetime
    until: datetime | None = None
    """Both are whole seconds. None while it lasts."""


SPELLS_PATTERN = r"^([A-Z][0-9]{1,10}\+[0-9]{0,10}( |$))*$"
"""`R1798882611+300` is a cause, a Unix time and the seconds that it lasted, if it has ended."""


def newest_first(text: str) -> Iterator[Spell]:
    """Reads no further than it is asked to, as a scrape goes through a whole fleet's."""
    for word in reversed(text.split()):
        start, _, length = word[1:].partition("+")
        until = datetime.fromtimestamp(int(start) + int(length), UTC) if length else None
        yield Spell(_CAUSES[word[0]], datetime.fromtimestamp(int(start), UTC), until)


def lasting_cause(text: str) -> Cause | None:
    """The cause of the spell that has yet to end."""
    return _CAUSES[text.rpartition(" ")[2][0]] if text.endswith("+") else None


def as_text(spells: Iterable[Spell]) -> str:
    """The latest of these. Each ends where the next begins at the latest, so none overlap."""
    words, following = list[str](), list[datetime]()
    for cause, since, until in sorted(spells, key=lambda each: each.since)[::-1]:
        end = min([until, *following] if until else following, default=None)
        if end is None or end > since:
            length = f"{(end - since).total_seconds():.0f}" if end else ""
            words.append(f"{_LETTERS[cause]}{since.timestamp():.0f}+{length}")
            following = [since]
    return " ".join(reversed(words[:SPELLS_KEPT]))

"""Small helpers for messages."""

import re
from collections.abc import Iterable

_MAX_LISTED = 8
_MAX_EXCERPT = 4000
# Control codes, what XML forbids, and the marks that reorder or break the text around them.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def some(
    items: Iterable[object], most: int = _MAX_LISTED, separator: str = ", ", last: str = ""
) -> str:
    """`a, b, c`, or `a, b and 5 more`. `last` goes before the last item of a whole list."""
    words = list(map(str, items))
    if len(words) > most:
        return f"{separator.join(words[:most])} and {len(words) - most:,} more"
    return (last or separator).join(filter(None, [separator.join(words[:-1]), *words[-1:]]))


def listed(items: Iterable[object]) -> str:
    """`a, b and c`, without repeats, and with a long list cut short."""
    words = dict.fromkeys(map(str, items))
    return some(words, _MAX_LISTED - (len(words) > _MAX_LISTED), last=" and ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def clipped(text: str, length: int = _MAX_EXCERPT) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def sentence(text: str) -> str:
    """Someone else's words on one line, ready to be followed by more."""
    text = clipped(" ".join(text.split()), 500)
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


def printable(text: str) -> str:
    """Spells out control characters, so that text from a node or a log is only ever text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")

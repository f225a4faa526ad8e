"""Small helpers for messages."""

from collections.abc import Iterable

_MAX_LISTED = 8
_MAX_EXCERPT = 4000


def listed(items: Iterable[object]) -> str:
    """`a, b and c`, with a long list cut short."""
    words = list(dict.fromkeys(map(str, items)))
    if len(words) > _MAX_LISTED:
        words[_MAX_LISTED - 1 :] = [f"{len(words) - _MAX_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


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

"""Sizes and durations as people write them."""

import re
from fractions import Fraction
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MAX_SIZE = 1 << 40
MAX_DURATION = 366 * 86400

# The API server matches these too, so they keep to what Go's regular expressions know.
SIZE_PATTERN = r"^([0-9]+(?:\.[0-9]+)?) ?(?:([kKmMgGtT])[iI]?)?[bB]?$"
DURATION_PATTERN = r"^(?:[0-9]+|(?:[0-9]+(?:\.[0-9]+)?[dhms])+)$"
_MAX_TEXT = 24
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _as_number(value: object) -> Fraction | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return Fraction(value) if abs(value) < float("inf") else None


def _match(pattern: str, value: object) -> re.Match[str] | None:
    if isinstance(value, str) and len(value) <= _MAX_TEXT:
        return re.fullmatch(pattern, value)
    return None


def parse_size(value: object) -> int:
    """Bytes. Every unit is a power of 1024, as in nccl-tests: 1G, 1Gi and 1GiB are the same."""
    amount = _as_number(value)
    if match := _match(SIZE_PATTERN, value):
        amount = Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
    if amount is None or amount <= 0:
        raise ValueError(f"{value!r} is not a size; write a positive one such as 4096, 64Ki or 1Gi")
    if amount.denominator != 1:
        raise ValueError(f"{value!r} is not a whole number of bytes")
    if amount > MAX_SIZE:
        raise ValueError(f"{value!r} is over the limit of {format_size(MAX_SIZE)}")
    return int(amount)


def format_size(size: int) -> str:
    """The shortest exact spelling, which `parse_size` reads back."""
    for power, unit in ((4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power}{unit}"
    return str(size)


def parse_duration(value: object) -> int:
    """Seconds, from `90`, `90s` or `1h30m`."""
    amount = _as_number(value)
    if match := _match(DURATION_PATTERN, value):
        parts = re.findall(r"([0-9.]+)([dhms]?)", match[0])
        amount = Fraction(sum(Fraction(count) * _SECONDS[unit or "s"] for count, unit in parts))
    if amount is None or amount < 1:
        raise ValueError(
            f"{value!r} is not a duration; write 1s or more, such as 90s, 15m or 1h30m"
        )
    if amount > MAX_DURATION:
        raise ValueError(f"{value!r} is over the limit of {format_duration(MAX_DURATION)}")
    return round(amount)


def format_duration(seconds: float) -> str:
    rest, text = round(seconds), ""
    for unit, length in _SECONDS.items():
        count, rest = divmod(rest, length)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def _int_or_string(pattern: str, maximum: int) -> WithJsonSchema:
    return WithJsonSchema(
        {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": pattern,
            "allOf": [{"pattern": "[1-9]"}],  # not zero, however it is spelt
            "maxLength": _MAX_TEXT,
            "minimum": 1,
            "maximum": maximum,
        }
    )


Size = Annotated[int, BeforeValidator(parse_size), _int_or_string(SIZE_PATTERN, MAX_SIZE)]
Duration = Annotated[
    int,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str, when_used="json"),
    _int_or_string(DURATION_PATTERN, MAX_DURATION),
]

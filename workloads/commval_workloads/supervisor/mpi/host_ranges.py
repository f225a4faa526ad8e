"""Lists of hosts as Slurm and pdsh write them: `rack[1-2]-tray-[01-09,12],spare`."""

import re
from collections.abc import Iterator
from itertools import islice, product

from commval import limits
from commval.errors import InputError

_NAME = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_NAME_CHARACTERS = 255


def expand_hosts(text: str) -> list[str]:
    names = _NAME.findall(text)
    if ",".join(names) != text or not names:
        raise InputError(f"{text[:80]!r} is not a list of hosts, such as tray-[01-18]")
    return _limited(host for name in names for host in _expand(name))


def _expand(name: str) -> Iterator[str]:
    pieces = _BRACKETS.split(name)
    if len(pieces) + sum(map(len, pieces[::2])) > _NAME_CHARACTERS:
        raise InputError(f"{name[:80]!r} is too long for a host's name")
    choices = [_limited(_numbers(piece)) if n % 2 else [piece] for n, piece in enumerate(pieces)]
    return map("".join, product(*choices))


def _numbers(spans: str) -> Iterator[str]:
    for span in spans.split(","):
        match = _SPAN.fullmatch(span)
        if match is None or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"[{span[:80]}] is not a rising range of numbers, such as [01-18]")
        first, last = match[1], match[2] or match[1]
        yield from (f"{number:0{len(first)}}" for number in range(int(first), int(last) + 1))


def _limited(names: Iterator[str]) -> list[str]:
    found = list(islice(names, limits.GROUPS + 1))
    if len(found) > limits.GROUPS:
        raise InputError(f"there are more hosts than the limit of {limits.GROUPS:,}")
    return found

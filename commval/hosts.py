"""Lists of hosts as Slurm and pdsh write them: `rack[1-2]-tray-[01-09,12],spare`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, product

from commval import limits
from commval.errors import InputError
from commval.words import counted

_NAME = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_DIGITS = re.compile(r"([0-9]{1,9})")
_NAME_CHARACTERS = 255
_FEWEST_FOLDED = 3
"""Two names are easier to read, and to search for, when they are written out."""


def natural(name: str) -> tuple[list[str | int], str]:
    """The sort key that puts tray-2 before tray-10."""
    return [int(piece) if n % 2 else piece for n, piece in enumerate(_DIGITS.split(name))], name


def short_host(host: str) -> str:
    """Without its domain. An address stays whole."""
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]


def fold_hosts(names: Iterable[str], most: int = 8) -> str:
    """The names in natural order, as up to `most` names or ranges and a count of the others."""
    pieces = {name: _DIGITS.split(name) for name in sorted(set(names), key=natural)}
    folds: dict[str, tuple[str, int]] = {}
    # The last number that varies is folded, as a cloud's names end in a region's.
    for place in range(max(map(len, pieces.values()), default=0) - 2, 0, -2):
        alike = defaultdict(list)
        for name, own in pieces.items():
            if name not in folds and place < len(own):
                alike["".join(own[:place]), "".join(own[place + 1 :])].append(name)
        for (head, tail), members in alike.items():
            if len(members) >= _FEWEST_FOLDED:
                spans = _spans([pieces[name][place] for name in members])
                folds |= dict.fromkeys(members, (f"{head}[{spans}]{tail}", len(members)))
    entries = list(dict.fromkeys(folds.get(name, (name, 1)) for name in pieces))
    shown, rest = ", ".join(text for text, _ in entries[:most]), entries[most:]
    return f"{shown} and {counted(sum(size for _, size in rest), 'other')}" if rest else shown


def _spans(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join(map("-".join, runs))


def expand_hosts(text: str) -> list[str]:
    names = _NAME.findall(text)
    if ",".join(names) != text or not names:
        raise InputError(f"{text[:80]!r} is not a list of hosts, such as tray-[01-18]")
    return _limited(host for name in names for host in _expand(name))


def expand_all(texts: Iterable[str] | None) -> list[str]:
    """The hosts of several lists, each once."""
    return list(dict.fromkeys(host for text in texts or () for host in expand_hosts(text)))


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

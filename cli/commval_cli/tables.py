"""Plain columns and paragraphs, as kubectl prints them, for `status` and `history`."""

import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from commval.hosts import fold_hosts
from commval.report.render import write_document
from commval.words import one_line
from commval_operator.model.history import VERSIONED

_WIDTH = 100


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "   ".join(map(str.ljust, line, widths)).rstrip()


def version_table(heading: str, found: Iterable[tuple[str, Mapping[str, str]]]) -> Iterator[str]:
    """A row for each set of versions, with the nodes or racks that have it. Empty if none has."""
    alike = defaultdict(list)
    for name, versions in (each for each in found if each[1]):
        alike[tuple(versions.get(key, "-") for key in VERSIONED)].append(name)
    rows = [(*versions, fold_hosts(names)) for versions, names in sorted(alike.items())]
    yield from table((*map(str.upper, VERSIONED), heading), rows) if rows else ()


def paragraph(text: str, indent: int = 0) -> list[str]:
    width = min(_WIDTH, shutil.get_terminal_size((_WIDTH, 0)).columns)
    return textwrap.wrap(
        text,
        max(width, 40),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def age(time: datetime | None, now: datetime) -> str:
    if time is None:
        return "-"
    seconds = max(0, int((now - time).total_seconds()))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next(
        (f"{seconds // n}{unit} ago" for unit, n in units if seconds >= 2 * n), f"{seconds}s ago"
    )


def write(lines: Iterable[str]) -> None:
    """A reason or a name may hold terminal escapes."""
    write_document("".join(f"{one_line(line)}\n" for line in lines), sys.stdout.encoding)

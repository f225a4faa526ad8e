"""A file as clean lines, however it was saved or collected, in bounded memory."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from commval import limits
from commval.errors import InputError
from commval.importers.input.host_labels import HostLabels
from commval.units import KIB, MIB, format_size

LONGEST_PIECE = 256 * KIB
"""A longer line comes in pieces. A matrix row of 4,096 GPUs is 40 KiB."""
_BLOCK = 64 * KIB
_GZIP_MAGIC = b"\x1f\x8b"

_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]{0,32}[A-Za-z]|\([A-Z]|\][^\x07\x1b\n]{0,256}\x07)")
# Open MPI tags each write, so a tag may stand in the middle of a row.
_MPI_TAG = re.compile(r"\[[\w.@-]{1,80},\d{1,9}\](?:\[[\w.:-]{1,280}\])?<std(?:out|err|diag)>:")
# So do MPICH and Intel MPI, with the rank alone.
_RANK_TAG_IN_ROW = re.compile(r"(?<=[\dA])\[\d{1,6}\](?= +[\dN])")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = rf"(?:(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}|\d{{10}}\.\d{{3,9}})"
_PREFIX = re.compile(
    r"(?:[ \t]{0,64}+(?:"
    rf"{_TIME}(?: std(?:out|err) [FP])?(?= |$)"  # kubectl --timestamps, CRI, ts
    rf"|\[{_TIME}\]"
    rf"|(?:[A-Z][a-z]{{2}} ){{2}}[ \d]\d {_CLOCK} \d{{4}}(?:<std\w{{3,4}}>:)?"  # mpirun
    r"|\[pod/[^\]\s]{1,600}\]"  # kubectl --prefix
    r"|\[(?:rank ?)?\d{1,6}\]:?"  # torchrun, MPICH
    r"|\d{1,6}:(?= |$)"  # srun --label
    r"|>(?= |$)"  # a quoted paste
    r")){1,6}"
)
_PASTED = {"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\ufeff": "", "\u200b": "", "\0": ""}


class Batch(NamedTuple):
    lines: list[str]
    """None is blank. An over-long line is cut short, and the rest follows in further batches."""
    hosts: list[str]
    """Of each line: the host that its label names, if any."""
    raw: list[str]
    """Each line with its prefixes, which few readers need."""
    continued: bool = False
    """Whether it holds only the next piece of such a line."""


def read_batches(stream: BinaryIO) -> Iterator[Batch]:
    rest, continued, labels = "", False, HostLabels()
    for text in _decode(stream):
        *lines, rest = (rest + text).split("\n")
        if lines and continued:
            yield _next_piece(lines.pop(0))
            continued = False
        yield _batch(lines, labels)
        if len(rest) > LONGEST_PIECE:
            yield _next_piece(rest) if continued else _batch([rest], labels)
            rest, continued = "", True
    yield _next_piece(rest) if continued else _batch([rest], labels)


def _next_piece(piece: str) -> Batch:
    return Batch([piece], [""], [""], continued=True)


def _batch(lines: list[str], labels: HostLabels) -> Batch:
    batch = Batch([], [], [])
    for raw in filter(str.strip, lines):
        line = _undecorated(raw)
        host, own = labels.split(line)
        if own := own if len(own) == len(line) else _undecorated(own):
            batch.lines.append(own)
            batch.hosts.append(host)
            batch.raw.append(raw)
    return batch


def _undecorated(line: str) -> str:
    if line.startswith('{"log":'):
        line = _docker_message(line)
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if "<std" in line:
        line = _MPI_TAG.sub(" ", line)
    if line.startswith("[") and "NCCL" not in line:
        line = _RANK_TAG_IN_ROW.sub("", line)
    prefix = _PREFIX.match(line)
    return (line[prefix.end() :] if prefix else line).lstrip()


def _docker_message(line: str) -> str:
    try:
        return str(json.loads(line)["log"]).rstrip("\r\n").encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return line


def _decode(stream: BinaryIO) -> Iterator[str]:
    data = io.BufferedReader(_Limited(stream), _BLOCK)
    try:
        if data.peek(2).startswith(_GZIP_MAGIC):
            data = io.BufferedReader(_Limited(gzip.GzipFile(fileobj=data)), _BLOCK)
        # Given three bytes, the library goes by the byte-order mark alone.
        file = io.TextIOWrapper(data, json.detect_encoding(data.peek(3)[:3]), errors="replace")
        while text := file.read(_BLOCK):
            for pasted, plain in _PASTED.items():
                text = text.replace(pasted, plain)
            yield text
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError("the gzip data is damaged or cut off; unpack it with zcat") from None


class _Limited(io.RawIOBase):
    """Counts what is read, since a pipe does not know its size."""

    def __init__(self, stream: BinaryIO | gzip.GzipFile) -> None:
        self._stream = stream
        self._total = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._stream.read(min(len(buffer), MIB))
        self._total += len(data)
        check_size(self._total)
        buffer[: len(data)] = data
        return len(data)


def check_size(size: int) -> None:
    if size > limits.ANALYZE_FILE_BYTES:
        raise InputError(
            f"the file is over the limit of {format_size(limits.ANALYZE_FILE_BYTES)}B; "
            "split it, or drop repeated lines with: grep -v 'Bytes -> Algo'"
        )

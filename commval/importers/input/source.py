"""A file as clean lines, however it was saved or collected, in bounded memory."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from commval import limits
from commval.errors import InputError
from commval.importers.input.host_labels import HostLabels, Source
from commval.units import KIB, format_size

LONGEST_PIECE = 256 * KIB
"""A longer line comes in pieces. A matrix row of 4,096 GPUs is 40 KiB."""
_BLOCK = 64 * KIB
_GZIP_MAGIC = b"\x1f\x8b"

_PASTED = {"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\ufeff": "", "\u200b": "", "\0": ""}


class Batch(NamedTuple):
    lines: list[str]
    """None is blank. An over-long line is cut short, and the rest follows in further batches."""
    sources: list[Source]
    ranks: list[int | None]
    """Those that PyTorch put before the lines."""
    continued: bool = False
    """Whether it holds only the next piece of such a line."""


def read_batches(stream: BinaryIO, labels: HostLabels) -> Iterator[Batch]:
    rest, continued = "", False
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
    return Batch([piece], [Source()], [None], continued=True)


def _batch(lines: list[str], labels: HostLabels) -> Batch:
    batch = Batch([], [], [])
    for raw in filter(str.strip, lines):
        line, source = labels.split(raw)
        if line:
            batch.lines.append(line)
            batch.sources.append(source)
            batch.ranks.append(labels.rank_of(raw) if "[rank" in raw else None)
    return batch


def unpacked(stream: BinaryIO) -> "io.BufferedReader[Any]":
    data: io.BufferedReader[Any] = io.BufferedReader(cast(io.RawIOBase, stream))
    is_packed = data.peek(2).startswith(_GZIP_MAGIC)
    return io.BufferedReader(gzip.GzipFile(fileobj=data)) if is_packed else data


def _decode(stream: BinaryIO) -> Iterator[str]:
    size = 0
    try:
        data = unpacked(stream)
        # Given three bytes, the library goes by the byte-order mark alone.
        decoder = codecs.getincrementaldecoder(json.detect_encoding(data.peek(3)[:3]))("replace")
        while block := data.read(_BLOCK):
            # Neither a pipe nor packed data knows its size.
            check_size(size := size + len(block))
            text = decoder.decode(block).replace("\r", "\n")
            for pasted, plain in _PASTED.items():
                text = text.replace(pasted, plain)
            yield text
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError("the gzip data is damaged or cut off; unpack it with zcat") from None


def check_size(size: int) -> None:
    if size > limits.ANALYZE_FILE_BYTES:
        raise InputError(
            f"the file is over the limit of {format_size(limits.ANALYZE_FILE_BYTES)}B; "
            "split it, or drop repeated lines with: grep -v 'Bytes -> Algo'"
        )

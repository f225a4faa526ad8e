"""Messages from ranks to the supervisor, over mpirun's output forwarding.

That needs no port of our own. But mpirun cuts and mixes the ranks' output at any byte, so it is
asked to tag each piece with its rank, and the pieces are put back together here.
"""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Message = dict[str, Any]

_TAG = re.compile(rb"\[[^\[\],\s]+,(\d+)\]<stdout>:")


def encode(message: Message) -> bytes:
    return b"!" + base64.b64encode(zlib.compress(json.dumps(message).encode(), 1)) + b";\n"


class Decoder:
    def __init__(self) -> None:
        self._unfinished_line = b""
        self._pieces: dict[int, bytearray] = defaultdict(bytearray)

    def feed(self, output: bytes) -> Iterator[tuple[int, Message] | bytes]:
        """Each whole message with its rank, and any output that came from no rank."""
        *lines, self._unfinished_line = (self._unfinished_line + output).split(b"\n")
        for line in lines:
            untagged, *tagged = _TAG.split(line)
            if untagged.strip():
                yield untagged
            for rank, piece in zip(map(int, tagged[::2]), tagged[1::2], strict=True):
                self._pieces[rank] += piece.strip()
                if b";" in piece:
                    yield from self._take(rank)

    def _take(self, rank: int) -> Iterator[tuple[int, Message]]:
        *texts, self._pieces[rank] = self._pieces[rank].split(b";")
        for text in texts:
            try:
                packed = base64.b64decode(text.rpartition(b"!")[2])
                yield rank, json.loads(zlib.decompress(packed))
            except (ValueError, zlib.error):
                continue  # A lost result shows as a case that was not tested.

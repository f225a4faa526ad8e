"""One page of a listing, decoded an item at a time. A whole page decoded is far larger."""

import json
import re
from collections.abc import Iterator
from typing import Any

_DECODER = json.JSONDecoder()
_MARK = re.compile(r"\s*([][{}:,]?)\s*")
_TAIL_BYTES = 64


class Page:
    def __init__(self, reply: bytes) -> None:
        # Most cuts show here, before an item is given out, so the page can be asked for again.
        if not reply[-_TAIL_BYTES:].rstrip().endswith(b"}"):
            raise ValueError("it has no closing brace")
        self._text, self._at = reply.decode(), 0
        self.token: str | None = None
        """Asks for the next page. It is known once every item has been taken."""

    def items(self) -> Iterator[dict[str, Any]]:
        """Raises ValueError at the first flaw, so a reply that is cut never looks whole."""
        metadata = None
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            if key == "items" and self._text.startswith("[", self._at):
                for _ in self._members("[", "]"):
                    yield self._value()
            elif key == "metadata":
                metadata = self._value()
            elif self._value() is not None and key == "items":
                raise ValueError("its items are not a list")
        if self._at < len(self._text) or not isinstance(metadata, dict):
            raise ValueError("it is not one list")
        self.token = metadata.get("continue")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member, for the caller to read it."""
        self._expect(opening)
        if self._take(closing):
            return
        yield
        while not self._take(closing):
            self._expect(",")
            yield

    def _value(self) -> Any:
        value, self._at = _DECODER.raw_decode(self._text, self._at)
        return value

    def _take(self, mark: str) -> bool:
        found = _MARK.match(self._text, self._at)
        if found is None or found[1] != mark:
            return False
        self._at = found.end()
        return True

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise json.JSONDecodeError(f"Expecting {mark!r}", self._text, self._at)

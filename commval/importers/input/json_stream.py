"""Reads JSON piece by piece, so that a huge or cut-off document costs no memory."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import ijson

from commval.units import MIB

_DEEPEST = 32
_LONGEST_VALUE = 1 * MIB
_LONGEST_KEY = 64
# How printf and Python spell what JSON cannot.
_NOT_A_NUMBER = re.compile(r'": ?(?:-?inf|-?Infinity|NaN)(?=[,}]|$)')
# Where Ansible and its like keep what a command printed.
_OUTPUT = ("stdout", "stderr", "stdout_lines/*", "stderr_lines/*")


class Listener(Protocol):
    """Paths are keys joined by `/`, with `*` for an item of a list: `/results/*/size`."""

    wanted: frozenset[str]
    """The paths of the values that it wants."""
    containers: frozenset[str]
    """The paths of the objects and lists whose end it wants."""
    subtrees: frozenset[str]
    """The top-level keys of which it wants everything, because the keys below them vary."""

    def value(self, path: str, value: object) -> None: ...

    def closed(self, path: str) -> None: ...

    def end(self, *, whole: bool) -> bool:
        """Called once for each document. Returns whether it was the listener's kind."""


class JsonStream:
    """Documents that follow each other, or a list of them, until something else turns up."""

    def __init__(self, listeners: Sequence[Listener], on_output: Callable[[str], None]) -> None:
        self._listeners, self._on_output = listeners, on_output
        self._values = {path: each for each in listeners for path in each.wanted}
        self._containers = {path: each for each in listeners for path in each.containers}
        self._subtrees = {path: each for each in listeners for path in each.subtrees}
        self._subtree: Listener | None = None
        self._events = ijson.sendable_list()
        self._parser: Any = ijson.basic_parse_coro(
            self._events, use_float=True, multiple_values=True
        )
        self._parents: list[str] = []
        self._path = ""
        self._unparsed = 0
        self.recognised = False

    @property
    def in_document(self) -> bool:
        return bool(self._parents)

    def feed(self, text: str) -> bool:
        """False once the text stops being JSON. The parser's message may quote a secret."""
        text = _NOT_A_NUMBER.sub('":null', text)
        valid = True
        try:
            self._parser.send(text.encode() or b" ")
        except (ijson.JSONError, UnicodeError, OverflowError):
            valid = False
        self._unparsed = 0 if self._events or text.isspace() else self._unparsed + len(text)
        valid &= self._dispatch() and self._unparsed <= _LONGEST_VALUE
        self._events.clear()
        return valid

    def close(self) -> None:
        if self._parents:
            self._end(whole=False)
        # The parser would otherwise complain of an unfinished document when it is collected.
        try:
            self._parser.close()
        except (ijson.JSONError, UnicodeError, OverflowError):
            self._events.clear()

    def _dispatch(self) -> bool:
        parents, values, path = self._parents, self._values, self._path
        for event, value in self._events:
            if event == "map_key":
                path = f"{parents[-1]}/{value[:_LONGEST_KEY].replace('/', ' ')}"
                if len(parents) == 1:
                    self._subtree = self._subtrees.get(path)
            elif event == "start_map" or (event == "start_array" and parents):
                if len(parents) == _DEEPEST:
                    return False
                parents.append(path)
                path += "/*"
            elif event in ("end_map", "end_array") and parents:
                path = parents.pop()
                if path in self._containers:
                    self._containers[path].closed(path)
                elif self._subtree:
                    self._subtree.closed(path)
                if not parents:
                    self._end(whole=True)
            elif path in values:
                values[path].value(path, value)
            elif self._subtree and parents:
                self._subtree.value(path, value)
            elif event == "string" and path.endswith(_OUTPUT):
                self._on_output(value)
        self._path = path
        return True

    def _end(self, *, whole: bool) -> None:
        self._parents.clear()
        self._subtree = None
        for listener in self._listeners:
            self.recognised |= listener.end(whole=whole)

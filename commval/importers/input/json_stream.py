"""Reads JSON piece by piece, so that a huge or cut-off document costs no memory."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import ijson

from commval.errors import InputError
from commval.importers.input.host_labels import Source
from commval.importers.parser import Found, Parser
from commval.units import MIB

CUT_OFF = "(cut off)"
"""A key that is added to a document which ends early or turns invalid."""
_DEEPEST = 32
_LONGEST_VALUE = 1 * MIB
_LONGEST_KEY = 64
_LONGEST_KEPT = 2000
_MOST_KEPT = 40 * MIB
_SIZE_OF_A_VALUE = 100
# How printf and Python spell what JSON cannot.
_NOT_A_NUMBER = re.compile(r'": ?(?:-?inf|-?Infinity|NaN)(?=[,}]|$)')
# NCCL 2.28's RAS leaves out the comma after this, for a rank that does not answer.
_NO_COMMA = re.compile(r'\n"nvml_dev": \d+\s*')
# Where Ansible and its like keep what a command printed.
_OUTPUT = ("stdout", "stderr", "stdout_lines/*", "stderr_lines/*")


class JsonStream:
    """Documents that follow each other, or a list of them, until something else turns up."""

    def __init__(self, kinds: Sequence[type[Parser]], found: Found, source: Source) -> None:
        self._kinds, self._found, self._source = kinds, found, source
        self._keys = {key for kind in kinds for key in kind.json_keys}
        self._items = {path: kind for kind in kinds for path in kind.json_items}
        self._events = ijson.sendable_list()
        self._parser: Any = ijson.basic_parse_coro(
            self._events, use_float=True, multiple_values=True
        )
        self._open: list[tuple[str, Any, int]] = []
        """Each open object or list: its path, itself, and how much was kept before it."""
        self._key = self._top_key = ""
        self._kept = self._unparsed = 0
        self.recognised = self._owes_comma = False

    @property
    def in_document(self) -> bool:
        return bool(self._open)

    def feed(self, text: str) -> bool:
        """False once the text stops being JSON. The parser's message may quote a secret."""
        text = _NOT_A_NUMBER.sub('":null', text)
        if self._owes_comma and text.startswith('\n"'):
            text = f",{text}"
        self._owes_comma = _NO_COMMA.fullmatch(text) is not None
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
        if self._open:
            self._end_document(self._open[0][1] | {CUT_OFF: True})
        # The parser would otherwise complain of an unfinished document when it is collected.
        try:
            self._parser.close()
        except (ijson.JSONError, UnicodeError, OverflowError):
            self._events.clear()

    def _dispatch(self) -> bool:
        for event, value in self._events:
            if not self._open:
                self._open = [("", {}, 0)] if event == "start_map" else []
            elif event == "map_key":
                self._key = value[:_LONGEST_KEPT]
                self._top_key = value if len(self._open) == 1 else self._top_key
            elif event in ("end_map", "end_array"):
                self._end(*self._open.pop())
            elif len(self._open) > _DEEPEST:
                return False
            else:
                self._add({} if event == "start_map" else [] if event == "start_array" else value)
        return True

    def _add(self, value: object) -> None:
        above, parent, _ = self._open[-1]
        key = "*" if isinstance(parent, list) else self._key
        path = f"{above}/{key[:_LONGEST_KEY]}"
        if isinstance(value, str):
            if path.endswith(_OUTPUT):
                self._found.failures.feed_all(value, self._source)
            value = value[:_LONGEST_KEPT]
        if isinstance(value, (dict, list)):
            self._open.append((path, value, self._kept))
        elif path in self._items:
            self._found.parser(self._items[path], self._source).read_item(path, value)
        if self._top_key in self._keys and path not in self._items and self._kept <= _MOST_KEPT:
            self._kept += _SIZE_OF_A_VALUE + len(f"{key}{value}")
            if isinstance(parent, list):
                parent.append(value)
            else:
                parent[key] = value

    def _end(self, path: str, value: Any, kept_before: int) -> None:
        if not self._open:
            self._end_document(value)
        elif path in self._items and self._kept <= _MOST_KEPT:
            self._kept = kept_before
            self._found.parser(self._items[path], self._source).read_item(path, value)

    def _end_document(self, document: dict[str, Any]) -> None:
        kinds = (kind for kind in self._kinds if not kind.json_keys.isdisjoint(document))
        known = [k for k in kinds if self._found.parser(k, self._source).read_json(document)]
        if known and self._kept > _MOST_KEPT:
            raise InputError("a tool's JSON is too large to be read whole; split it")
        self.recognised |= bool(known)
        if any(not kind.whole_job for kind in known):
            self._found.has_report = True
            if CUT_OFF in document:
                message = "A status tool's JSON is damaged or cut off, so it may hide a fault."
                self._found.failures.add_gap(message, "Give the tool's whole output, by itself.")
        self._open, self._kept = [], 0


def elements(value: object) -> list[Any]:
    """What a list holds. Anything else holds nothing."""
    return value if isinstance(value, list) else []


def members(value: object) -> dict[str, dict[str, Any]]:
    """The objects that an object holds, by their keys. Anything else holds none."""
    items = value.items() if isinstance(value, dict) else ()
    return {key: each for key, each in items if isinstance(each, dict)}


def objects_in(value: object) -> Iterator[dict[str, Any]]:
    """Every object in a value, at any depth, and the value itself if it is one."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in elements(value):
        yield from objects_in(each)

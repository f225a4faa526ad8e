"""Turns a user's file into YAML or JSON documents, however it was saved."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from commval.errors import InputError
from commval.units import format_size

_MAX_VALUES = 2_000_000
_PASTE_HINTS = {
    b"```": "remove the Markdown fence",
    b"\n\t": "indent with spaces, not tabs",
    "\u00a0".encode(): "the file has no-break spaces; replace them with plain ones",
}
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML keeps the last of two equal keys, which would drop a setting without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _text(loader: _Loader, node: Any) -> str:
    return str(loader.construct_scalar(node))


def _integer(loader: _Loader, node: Any) -> int | str:
    return _text(loader, node) if ":" in node.value else loader.construct_yaml_int(node)


# Kubernetes reads 2026-01-31 and 1:30 as text, where PyYAML sees a date and the number 90.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _text)
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """The file's content; `-` is standard input."""
    try:
        if str(path) == "-":
            raw = sys.stdin.buffer.read(max_bytes + 1)
        else:
            with path.open("rb") as file:
                raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path}: the file is over the limit of {format_size(max_bytes)}B")
    return raw


def read_documents(path: Path, max_bytes: int) -> list[Any]:
    """The file's non-empty documents."""
    # Files that were joined with `cat` carry a BOM at the start of each part.
    raw = read_bytes(path, max_bytes).replace("\n\ufeff".encode(), b"\n")
    try:
        documents = [document for document in _parse(raw) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(
            f"{path}{place}: not valid YAML: {error.problem}{_paste_hint(raw)}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: not valid YAML: nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if _expands_without_bound(documents):
        raise InputError(f"{path}: its aliases expand to over {_MAX_VALUES:,} values")
    return documents


def _paste_hint(raw: bytes) -> str:
    return next((f"; {hint}" for sign, hint in _PASTE_HINTS.items() if sign in raw), "")


def _parse(raw: bytes) -> list[Any]:
    try:
        return list(yaml.load_all(raw, _Loader))
    except yaml.scanner.ScannerError as yaml_error:
        # JSON may be indented with tabs, which YAML forbids.
        try:
            return [json.loads(raw)]
        except ValueError:
            raise yaml_error from None


def _expands_without_bound(documents: list[Any]) -> bool:
    pending, count = list(documents), 0
    while pending and count <= _MAX_VALUES:
        value = pending.pop()
        if isinstance(value, dict | list):
            count += len(value)
            pending.extend(value.values() if isinstance(value, dict) else value)
    return count > _MAX_VALUES

"""Words pydantic's errors for users: the field, what is wrong, and the nearest valid word."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TypeVar, get_args, overload

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from commval.api.kubernetes import PATTERN_WORDS
from commval.errors import InputError

_MAX_SHOWN = 20
_ModelT = TypeVar("_ModelT", bound=BaseModel)
_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "list_type": "a list",
    "string_type": "text in quotes",
}


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A clause to append to a message, or nothing if no choice is near."""
    by_folded = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower()[:100], by_folded, n=1)
    return f"; did you mean {by_folded[near[0]]}?" if near else ""


@overload
def validate(target: type[_ModelT], data: object, path: str = "") -> _ModelT: ...
@overload
def validate(target: Any, data: object, path: str = "") -> Any: ...
def validate(target: Any, data: object, path: str = "") -> Any:
    """`data` as `target`, or an InputError with a line for each problem."""
    try:
        # As JSON and strictly, so that `true` is no number here either, as in the API server.
        text = json.dumps(_without_nulls(data), default=repr)
        return _adapter(target).validate_json(text, strict=True, by_name=False)
    except ValidationError as error:
        lines = [_describe(target, details, path) for details in error.errors()]
    except TypeError as error:
        lines = [f"{path or 'the document'}: {error}"]
    except RecursionError:
        lines = [f"{path or 'the document'}: nested too deeply"]
    if len(lines) > _MAX_SHOWN:
        lines[_MAX_SHOWN:] = [f"and {len(lines) - _MAX_SHOWN} more problems"]
    raise InputError("\n".join(lines))


@cache
def _adapter(target: Any) -> TypeAdapter[Any]:
    return TypeAdapter(target)


def _without_nulls(data: object) -> object:
    """The API server reads `target:` with nothing after it as left out."""
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return [_without_nulls(item) for item in data] if isinstance(data, list) else data


def _describe(target: Any, details: ErrorDetails, path: str) -> str:
    for part in details["loc"]:
        if part != "[key]":
            path += f"[{part}]" if isinstance(part, int) else f".{part}"
    return f"{path.lstrip('.') or 'the document'}: {_reason(target, details)}"


def _reason(target: Any, details: ErrorDetails) -> str:
    kind, context = details["type"], details.get("ctx", {})
    found = repr(details["input"])
    found = found if len(found) <= 60 else f"{found[:57]}..."
    if kind == "extra_forbidden":
        *parents, name = details["loc"]
        known = _field_names(target, parents)
        hint = did_you_mean(str(name), known) or f"; the fields here are {', '.join(known)}"
        return f"unknown field{hint}"
    if kind in ("enum", "literal_error"):
        hint = did_you_mean(str(details["input"]), re.findall(r"'([^']*)'", context["expected"]))
        return f"{found} is not valid{hint or '; expected ' + context['expected']}"
    if kind == "value_error":
        return str(context["error"])
    if kind == "string_pattern_mismatch" and context["pattern"] in PATTERN_WORDS:
        return f"{found} is not {PATTERN_WORDS[context['pattern']]}"
    if kind == "missing":
        return "missing"
    if kind == "too_long":
        return f"has {context['actual_length']} items, over the limit of {context['max_length']}"
    if kind == "too_short":
        return "is empty; give at least one item, or leave it out"
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, found {found}"
    return f"{details['msg'].replace('Input should', 'should')}, found {found}"


def _field_names(target: Any, location: Iterable[int | str]) -> list[str]:
    fields = _fields(target)
    for part in location:
        if part in fields:
            fields = _fields(fields[str(part)])
    return list(fields)


def _fields(annotation: Any) -> dict[str, Any]:
    return {
        field.alias or name: field.annotation
        for model in _models(annotation)
        for name, field in model.model_fields.items()
    }


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)

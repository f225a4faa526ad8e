"""Finds a library's calls by name and argument. Their APIs move every few months."""

import inspect
from contextlib import suppress
from functools import reduce
from importlib import import_module, metadata
from typing import Any

from commval.api.model import Library

_DISTRIBUTIONS = {Library.FLASHINFER: "flashinfer-python"}


class UnknownApi(Exception):
    pass


def find(module: str, name: str, *keywords: str) -> Any:
    """`name` may be dotted. It must take each of `keywords`."""
    try:
        found: Any = reduce(getattr, name.split("."), import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # It is one of the library's own needs that is missing.
        raise UnknownApi(f"it has no {module}") from error
    except AttributeError as error:
        raise UnknownApi(f"it has no {module}.{name}") from error
    if keywords:
        try:
            inspect.signature(found).bind_partial(**dict.fromkeys(keywords))
        except TypeError as error:
            raise UnknownApi(f"{module}.{name} {error}") from error
    return found


def installed_versions() -> dict[str, str]:
    """It imports none of them."""
    versions = {}
    for library in Library:
        with suppress(metadata.PackageNotFoundError):
            versions[library.value] = metadata.version(_DISTRIBUTIONS.get(library, library))
    return versions

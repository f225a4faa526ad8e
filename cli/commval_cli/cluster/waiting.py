"""Waits for what the operator does, through an outage of the API server."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from commval.errors import InputError
from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import VALIDATIONS
from commval_operator.kube.parsing import parse_validation
from commval_operator.model.snapshot import Validation

_POLL_SECONDS = 1
_OUTAGE_SECONDS = 120
_REFUSED = (401, 403)

_T = TypeVar("_T")


def polled(read: Callable[[], _T], timeout: float | None) -> Iterator[_T]:
    """One reading a second, until the time is up."""
    began = heard_at = time.monotonic()
    while timeout is None or time.monotonic() - began < timeout:
        time.sleep(_POLL_SECONDS)
        try:
            reading = read()
        except ApiError as error:
            if error.code in _REFUSED or time.monotonic() - heard_at > _OUTAGE_SECONDS:
                raise
            continue
        heard_at = time.monotonic()
        yield reading


def follow(client: Client, validation: Validation, timeout: float | None) -> Iterator[Validation]:
    """The validation as it is, and then again and again until it ends or the time is up."""
    meta = validation.meta

    def read() -> Validation:
        item = client.get(VALIDATIONS, meta.namespace, meta.name)
        if item is None or item["metadata"]["uid"] != meta.uid:
            raise InputError(f"validation {meta} was deleted before its report was read")
        return parse_validation(item)

    for seen in itertools.chain([validation], polled(read, timeout)):
        yield seen
        if seen.status.phase.is_final:
            return

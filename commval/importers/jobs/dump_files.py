"""Loads flight-recorder dumps as plain data, in a process whose memory and time are limited.

A few damaged bytes can make Python's unpickler fill the machine's memory, or crash.
"""

import contextlib
import faulthandler
import gc
import io
import json
import pickle
import re
import resource
import signal
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

from commval import limits
from commval.errors import InputError
from commval.importers.input.source import unpacked
from commval.importers.jobs.flight_recorder import Recording, recording_of
from commval.units import format_size
from commval.words import clipped

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_JSON_DUMP = re.compile(r'\s*\{.{0,4000}?"(?:entries|pg_config|comm_lib_version)"\s*:', re.DOTALL)
_RANK_NAMED = re.compile(r"rank[-_=. ]?(\d{1,9})(?!\d)", re.IGNORECASE)
# A file manager numbers its copies.
_LAST_NUMBER = re.compile(r"(\d+)\D*?(?:\(\d+\)\D*)?$")
_LOOKS_LIKE_A_DUMP = re.compile(r"trace|dump", re.IGNORECASE)
_LOG_SUFFIXES = (".log", ".out", ".err", ".txt")


def is_dump(head: bytes, name: str) -> bool:
    """By a file's first bytes, or by its name if it has none."""
    if not head:
        return is_named_like_a_dump(name)
    text = head.decode(json.detect_encoding(head), "replace")
    return bool(_PICKLE.match(head) or _JSON_DUMP.match(text))


def is_named_like_a_dump(name: str) -> bool:
    return bool(_LOOKS_LIKE_A_DUMP.search(name)) and not name.endswith(_LOG_SUFFIXES)


def rank_of(path: Path) -> int | None:
    """A dump does not hold its rank. PyTorch puts it at the end of the file's name."""
    in_folder = _RANK_NAMED.search(path.parent.name)
    found = _RANK_NAMED.search(path.name) or _LAST_NUMBER.search(path.name) or in_folder
    return int(found[1]) if found and int(found[1]) < limits.JOB_RANKS else None


class DumpLoader(contextlib.ExitStack):
    _pool: ProcessPoolExecutor | None = None

    def load(self, path: Path) -> Recording:
        if self._pool is None:
            self._pool = self.enter_context(ProcessPoolExecutor(1, initializer=_confine))
        try:
            return self._pool.submit(_load, path).result()
        except BrokenExecutor:
            self._pool = None
            seconds = limits.DUMP_SECONDS
            raise InputError(f"is damaged: loading it crashed or took over {seconds} s") from None


def _confine() -> None:
    # Plain data has no cycles worth the collector's time.
    gc.disable()
    # A crash is expected here, and is reported with the file's name.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with contextlib.suppress(OSError, ValueError):  # Only Linux has these.
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + limits.DUMP_MEMORY_BYTES,) * 2)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        wanted = clipped(f"{module}.{name}", 100)
        raise InputError(f"is refused: it asks for {wanted}, and a dump holds only plain values")

    def persistent_load(self, pid: Any) -> NoReturn:
        raise InputError("is refused: it has a persistent ID, and a dump holds only plain values")


def _load(path: Path) -> Recording:
    signal.alarm(limits.DUMP_SECONDS)
    try:
        with path.open("rb") as stream:
            data = unpacked(stream).read(limits.DUMP_BYTES + 1)
        if len(data) > limits.DUMP_BYTES:
            raise InputError(f"is over the limit of {format_size(limits.DUMP_BYTES)}B for a dump")
        if not data:
            return Recording(None, {})
        if _PICKLE.match(data):
            return recording_of(_PlainUnpickler(io.BytesIO(data), encoding="utf-8").load())
        return recording_of(json.loads(data))
    except InputError:
        raise
    except Exception as error:  # The unpickler may raise anything, and so may a wrong type.
        reason = clipped(" ".join(f"{type(error).__name__}: {error}".split()).rstrip(":"), 120)
        raise InputError(f"is damaged or cut off ({reason})") from None
    finally:
        signal.alarm(0)

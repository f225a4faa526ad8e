"""Other tools' output, turned into a plan and evidence for the same judge as commval's runs."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from commval import limits
from commval.errors import InputError
from commval.importers.groups import Contents
from commval.importers.input.source import check_size
from commval.importers.outputs import Expectations, tool_output
from commval.importers.placement import Placement
from commval.importers.reader import read_contents
from commval.judge import FileOutput, judge_files
from commval.judge.hangs import find_hang
from commval.judge.hangs.failures import with_hang
from commval.judge.hangs.model import Hang
from commval.report.model import GroupReport

__all__ = ["Expectations", "add_hang", "analyze_files", "file_output"]


def analyze_files(paths: Iterable[Path], expected: Expectations) -> list[GroupReport]:
    """One group for each set of GPUs in each file, which is usually one. `-` is standard input."""
    files, groups = [], 0
    for path in dict.fromkeys(paths):
        files.append(_imported(path, expected))
        if (groups := groups + max(1, len(files[-1].tables))) > limits.GROUPS:
            raise InputError(f"the files are over the limit of {limits.GROUPS:,} groups")
    return judge_files(files, expected.thresholds)


def _imported(path: Path, expected: Expectations) -> FileOutput:
    name = "stdin" if str(path) == "-" else os.fsencode(path).decode(errors="replace")
    try:
        contents = _read(path)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    hang = find_hang(contents.job)
    # A test's table is not spoilt by a job that names nobody.
    add_hang(contents, hang if not contents.runs or (hang and hang.culprits) else None)
    if not (contents.runs or contents.failures or contents.log or contents.has_status):
        raise InputError(
            f"{name}: holds no nccl-tests, nvbandwidth or nvloom output, NCCL log, status dump or "
            "known failure message; flight-recorder dumps are for `commval diagnose`"
        )
    return file_output(name, contents, expected)


def add_hang(contents: Contents, hang: Hang | None) -> None:
    """Adds what held a job up to its failures."""
    if hang:
        contents.failures = with_hang(contents.failures, hang, contents.job)
        contents.log = None  # NCCL's lines are a job's, and no test of the path.


def file_output(name: str, contents: Contents, expected: Expectations) -> FileOutput:
    placed = Placement(contents)
    status, *tables = (tool_output(name, each, expected) for each in (placed.rest, *placed.tables))
    return FileOutput(tables, status, placed.homes)


def _read(path: Path) -> Contents:
    if str(path) == "-":
        return read_contents(sys.stdin.buffer)
    with path.open("rb") as stream:
        check_size(os.fstat(stream.fileno()).st_size)
        return read_contents(stream)

"""Other tools' output, turned into a plan and evidence for the same judge as commval's runs."""

import os
import sys
from pathlib import Path

from commval.errors import InputError
from commval.importers.groups import gather
from commval.importers.judging import Expectations, judge_imported
from commval.importers.reader import Contents, read_contents
from commval.importers.source import check_size
from commval.report.model import GroupReport

__all__ = ["Expectations", "analyze_file"]


def analyze_file(path: Path, expected: Expectations | None = None) -> list[GroupReport]:
    """One group for each set of GPUs in the file, which is usually one. `-` is standard input."""
    name = "stdin" if str(path) == "-" else os.fsencode(path).decode(errors="replace")
    try:
        contents = _read(path)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not (
        contents.sweeps or contents.copy_runs or contents.failures or contents.log or contents.xids
    ):
        raise InputError(
            f"{name}: holds no nccl-tests, nvbandwidth or nvloom output, NCCL log or known "
            "failure message"
        )
    groups = gather(contents)
    return [
        judge_imported(
            f"{name} ({number})" if len(groups) > 1 else name, group, expected or Expectations()
        )
        for number, group in enumerate(groups, 1)
    ]


def _read(path: Path) -> Contents:
    if str(path) == "-":
        return read_contents(sys.stdin.buffer)
    with path.open("rb") as stream:
        check_size(os.fstat(stream.fileno()).st_size)
        return read_contents(stream)

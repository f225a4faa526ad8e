"""Other tools' output, turned into a plan and evidence for the same judge as commval's runs."""

import os
import sys
from pathlib import Path

from commval.errors import InputError
from commval.importers.groups import gather
from commval.importers.judging import Expectations, findings_of, judge_imported
from commval.importers.placement import Placement
from commval.importers.reader import Contents, read_contents
from commval.importers.source import check_size
from commval.report.model import GroupReport, worst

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
    tables = gather(contents)
    if not (tables or contents.failures or contents.log or contents.has_status):
        raise InputError(
            f"{name}: holds no nccl-tests, nvbandwidth or nvloom output, NCCL log, GPU status or "
            "known failure message"
        )
    expected = expected or Expectations()
    placement = Placement(contents, tables)
    rest = judge_imported(name, placement.rest, expected)
    if not tables:
        return [rest]
    rest.findings = findings_of(rest)
    placement.hand_over(rest)
    reports = [judge_imported(name, group, expected) for group in tables]
    if rest.findings:
        rest.verdict = worst(finding.kind.verdict for finding in rest.findings)
        reports.append(rest)
    if len(reports) > 1:
        for number, report in enumerate(reports, 1):
            report.name = f"{name} ({number})"
    return reports


def _read(path: Path) -> Contents:
    if str(path) == "-":
        return read_contents(sys.stdin.buffer)
    with path.open("rb") as stream:
        check_size(os.fstat(stream.fileno()).st_size)
        return read_contents(stream)

"""Other tools' output, turned into a plan and evidence for the same judge as commval's runs."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from commval import limits
from commval.errors import InputError
from commval.importers.bound_use import flag_unused_bounds
from commval.importers.groups import gather
from commval.importers.input.source import check_size
from commval.importers.judging import Expectations, Judged, findings_of, judge_imported
from commval.importers.placement import Placement
from commval.importers.reader import Contents, read_contents
from commval.report.model import GroupReport, worst

__all__ = ["Expectations", "analyze_files"]


def analyze_files(paths: Iterable[Path], expected: Expectations) -> list[GroupReport]:
    """One group for each set of GPUs in each file, which is usually one. `-` is standard input."""
    groups: list[Judged] = []
    for path in dict.fromkeys(paths):
        groups += _analyze(path, expected)
        if len(groups) > limits.GROUPS:
            raise InputError(f"the files are over the limit of {limits.GROUPS:,} groups")
    flag_unused_bounds(groups, expected.thresholds)
    return [group.report for group in groups]


def _analyze(path: Path, expected: Expectations) -> list[Judged]:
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
    placement = Placement(contents, tables)
    rest = judge_imported(name, placement.rest, expected).report
    if not tables:
        return [Judged(rest, [])]
    rest.findings = findings_of(rest)
    placement.hand_over(rest)
    groups = [judge_imported(name, group, expected) for group in tables]
    if rest.findings:
        rest.verdict = worst(finding.kind.verdict for finding in rest.findings)
        groups.append(Judged(rest, []))
    if len(groups) > 1:
        for number, group in enumerate(groups, 1):
            group.report.name = f"{name} ({number})"
    return groups


def _read(path: Path) -> Contents:
    if str(path) == "-":
        return read_contents(sys.stdin.buffer)
    with path.open("rb") as stream:
        check_size(os.fstat(stream.fileno()).st_size)
        return read_contents(stream)

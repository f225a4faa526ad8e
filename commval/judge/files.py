"""Judges what the importers made of files: each file's tables, beside its logs and status dumps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from commval.api.workload import Threshold
from commval.evidence.model import Aspect, ToolOutput
from commval.judge.checks.speed import sized
from commval.judge.examination import Examination, examine
from commval.judge.group import group_report
from commval.judge.model.fact import Fact, fact
from commval.judge.model.observation import Note, Observation
from commval.judge.model.run import GroupRun, Origin
from commval.report.model import FindingKind, GroupReport
from commval.words import listed


class FileOutput(NamedTuple):
    tables: list[ToolOutput]
    status: ToolOutput
    """All hosts' dumps and Xids, which are judged together as one switch may serve them all."""
    homes: Mapping[str, Sequence[int]]
    """For each of those hosts, the places of the tables that it ran in. "" is an unknown host."""


def judge_files(files: Sequence[FileOutput], thresholds: Sequence[Threshold]) -> list[GroupReport]:
    """A report for each table, and one for a file's status if no table covers it."""
    used = [each for file in files for table in file.tables for each in _thresholds(table)]
    # A typo in a bound must not pass unnoticed.
    idle = [each for each in thresholds if each not in used]
    reports = []
    for file in files:
        examined = list(_examined(file))
        for number, (output, found) in enumerate(examined, 1):
            if idle:
                found.causes.append(fact("idle-bounds", options=list(map(_option, idle))))
            others = [each for each in thresholds if each not in (*_thresholds(output), *idle)]
            if others and output.plan.workloads:
                found.notes.add(f"Nothing here ran what {listed(map(_option, others))} names.")
            if not found.run.shows(Aspect.ONE_RACK) and any(each.fails for each in found.causes):
                found.notes.add("The hosts were taken to be one rack. If not, use --across-racks.")
            reports.append(group_report(found))
            reports[-1].name += f" ({number})" if examined[1:] else ""
    return reports


def _examined(file: FileOutput) -> Iterator[tuple[ToolOutput, Examination]]:
    runs = [GroupRun(table.plan, table.evidence, Origin.FILE) for table in file.tables]
    faults = [fault for run in runs for fault in run.all_faults]
    models = {gpu: model for run in runs for gpu, model in run.roster.models.items()}
    plan, evidence = file.status.plan, file.status.evidence
    run = GroupRun(plan, evidence, Origin.FILE, faults_beside=faults, models_beside=models)
    status, kept = examine(run, map(Note, file.status.notes)), []
    handed: list[list[Observation]] = [list(map(Note, table.notes)) for table in file.tables]
    for cause in status.causes:
        hosts = cause.blame.nodes or {gpu.node for gpu in cause.blame.gpus} or run.roster.gpus_of
        homes = {place for host in hosts for place in file.homes.get(host, ())}
        for place in homes:
            handed[place].append(_handed(cause, runs[place]))
        if not homes or not all(map(file.homes.get, cause.blame.nodes)):
            kept.append(cause)
    concerned = {place for homes in file.homes.values() for place in homes}
    for place in concerned or (() if kept else range(len(runs))):
        handed[place] += map(Note, status.notes)
    yield from zip(file.tables, map(examine, runs, handed), strict=True)
    if kept or not runs:
        yield file.status, replace(status, causes=kept or [fact("no-test")])


def _handed(cause: Fact, run: GroupRun) -> Fact:
    """A set-up mistake that a dump shows holds for every run, and so excuses its slowness."""
    spoilt = frozenset(run.everything if cause.kind is FindingKind.SETUP_ERROR else ())
    return replace(cause.renamed(run.roster.as_known_here), cases=spoilt, excuses=spoilt)


def _thresholds(output: ToolOutput) -> list[Threshold]:
    return [each for workload in output.plan.workloads for each in workload.thresholds]


def _option(threshold: Threshold) -> str:
    least, most, what = (
        threshold.min_bus_bandwidth_gbps,
        threshold.max_latency_us,
        sized(threshold, ":"),
    )
    return f"--min-bandwidth {what}={least:g}" if least else f"--max-latency {what}={most:g}"

"""Fits a group's report into the space that it is stored in. Findings always stay."""

import gzip
from collections.abc import Callable

from commval import limits
from commval.api.model import Backend
from commval.judge.stats.matrix import read_levels, summarised
from commval.report.model import GroupReport, Measurement, Verdict
from commval.words import clipped

_SHORT_TEXT = 200


def _gzipped_size(report: GroupReport) -> int:
    return len(gzip.compress(report.model_dump_json(exclude_none=True).encode(), compresslevel=6))


def shrink_report(
    report: GroupReport,
    limit: int = limits.STORED_REPORT_BYTES,
    size: Callable[[GroupReport], int] = _gzipped_size,
) -> GroupReport:
    """Gives up detail, least useful first, until `size` is within `limit`, and notes what went."""
    if size(report) <= limit:
        return report
    notes, dropped = report.notes, []
    report = report.model_copy(deep=True)
    for what, step in _STEPS:
        step(report)
        dropped.append(what)
        report.notes = [*notes[:20], f"Left out to fit the stored size: {', '.join(dropped)}."]
        if size(report) <= limit:
            break
    return report


def _measurements(report: GroupReport) -> list[Measurement]:
    return [each for workload in report.workloads for each in workload.measurements]


def _suspect_ranks(report: GroupReport) -> set[int]:
    nodes = {suspect.node for finding in report.findings for suspect in finding.suspects}
    nodes.update(node for e in report.findings if e.switch_side for node in e.switch_side.nodes)
    return {info.rank for info in report.ranks if info.node in nodes}


def _drop_rank_times(report: GroupReport) -> None:
    for measurement in _measurements(report):
        measurement.rank_times_us = []


def _drop_healthy_readings(report: GroupReport) -> None:
    wanted = _suspect_ranks(report)
    report.health_before = [each for each in report.health_before if each.rank in wanted]
    report.health_after = [each for each in report.health_after if each.rank in wanted]


def _summarise_matrices(report: GroupReport) -> None:
    nodes = [info.node for info in sorted(report.ranks, key=lambda info: info.rank)]
    for measurement in _measurements(report):
        if (matrix := measurement.matrix) and matrix.gbps:
            levels = read_levels(matrix, nodes, coarse=report.backend is Backend.CPU)
            measurement.matrix = (
                summarised(matrix, levels) if levels and not levels.is_sample else None
            )


def _drop_pair_samples(report: GroupReport) -> None:
    for measurement in _measurements(report):
        if matrix := measurement.matrix:
            matrix.samples, matrix.rechecks = [], matrix.rechecks and []


def _drop_ordinary_cases(report: GroupReport) -> None:
    for workload in report.workloads:
        kept = [m for m in workload.measurements if m.headline or m.verdict is not Verdict.PASSED]
        # A workload with no measurement would read as one that never ran.
        workload.measurements = kept or workload.measurements[:1]
        workload.not_applicable = [] if workload.applies else workload.not_applicable[:1]


def _drop_matrices(report: GroupReport) -> None:
    for measurement in _measurements(report):
        measurement.matrix = measurement.nics = None


def _drop_other_ranks(report: GroupReport) -> None:
    wanted = _suspect_ranks(report)
    for info in report.ranks[1:]:
        if info.rank not in wanted:
            info.versions, info.nccl_settings = {}, {}
            if info.gpu:
                info.gpu = type(info.gpu)(index=info.gpu.index, name=info.gpu.name)


def _drop_all_detail(report: GroupReport) -> None:
    report.ranks, report.health_before, report.health_after, report.isolation = [], [], [], []
    for workload in report.workloads:
        workload.measurements, workload.not_tested = workload.measurements[:1], []


def _clip_findings(report: GroupReport) -> None:
    for finding in report.findings:
        finding.message = clipped(finding.message, _SHORT_TEXT)
        finding.next_step = clipped(finding.next_step, _SHORT_TEXT)
        finding.log_excerpt = finding.reproduce = None


_STEPS: list[tuple[str, Callable[[GroupReport], None]]] = [
    ("each rank's times", _drop_rank_times),
    ("NVML readings of nodes that no finding names", _drop_healthy_readings),
    ("pairs measured alone or again", _drop_pair_samples),
    ("whole matrices", _summarise_matrices),
    ("passing cases other than the headline ones", _drop_ordinary_cases),
    ("matrix summaries and each NIC's speed", _drop_matrices),
    ("serials and versions of nodes that no finding names", _drop_other_ranks),
    ("nearly all other detail", _drop_all_detail),
    ("log excerpts and the ends of long messages", _clip_findings),
]

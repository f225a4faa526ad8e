"""Reduces a report to what is compared, so that two fleets' reports are never held at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC
from statistics import median
from typing import NamedTuple

from commval.api.findings import FindingKind, Verdict
from commval.api.model import Backend, Collective
from commval.catalogue import WORKLOADS
from commval.diff.model import Source
from commval.diff.noise import Kind
from commval.evidence.model import PairMatrix, RankInfo
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES
from commval.limits import LARGE_BYTES
from commval.report.model import Finding, GroupReport, Measurement, Report, WorkloadReport
from commval.report.versions import versions_of
from commval.words import counted, listed

REAL, DRILL = "a real run", "a drill"
# These say that something did not run, and not that it went wrong.
_ABSENCES = (FindingKind.NOT_TESTED, FindingKind.MISSING_NODES)


class Case(NamedTuple):
    title: str
    size_bytes: int
    group_size: int | None
    kind: Kind
    loaded: bool = False
    """Whether all GPUs copied at once, when each has a lasting speed of its own."""


class Gpu(NamedTuple):
    node: str
    number: int
    uuid: str | None


@dataclass
class Rack:
    name: str
    nodes: frozenset[str]
    verdict: Verdict | None = None
    """None if it was skipped."""
    mode: str = REAL
    shape: str | None = None
    """What must be alike for speeds to be compared. None if it never ran."""
    one_clique: bool = True
    problems: list[Finding] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    gpus: frozenset[Gpu] = frozenset()
    figures: dict[Case, float] = field(default_factory=dict)
    """In GB/s, or microseconds for a latency."""
    gpu_figures: dict[Case, dict[Gpu, float]] = field(default_factory=dict)


@dataclass
class Run:
    source: Source
    racks: list[Rack]


def run_of(report: Report, name: str) -> Run:
    ended = max((g.ended_at.astimezone(UTC) for g in report.groups if g.ended_at), default=None)
    source = Source(name=name, verdict=report.verdict, ended_at=ended, running=report.running)
    skipped = [Rack(group.name, frozenset(group.nodes)) for group in report.skipped]
    return Run(source, [*map(_rack, report.groups), *skipped])


def _rack(group: GroupReport) -> Rack:
    gpus = {info.rank: _gpu(info) for info in group.ranks}
    rack = Rack(
        name=group.name,
        nodes=frozenset(group.nodes),
        verdict=group.verdict,
        mode=_mode(group),
        shape=_shape(group),
        one_clique=group.one_clique,
        problems=[each for each in group.findings if each.kind not in _ABSENCES],
        versions=versions_of(group.ranks),
        settings={k: v for info in group.ranks for k, v in info.nccl_settings.items()},
        gpus=frozenset(gpus.values()),
    )
    for workload in group.workloads:
        for shown in workload.measurements:
            for case, value in _figures(group, workload, shown):
                # A spec may list a workload twice, with other settings.
                while case in rack.figures:
                    case = case._replace(title=f"{case.title}, again")
                rack.figures[case] = value
                if shown.matrix and case.loaded:
                    speeds = _by_rank(shown.matrix)
                    rack.gpu_figures[case] = {gpus[r]: speeds[r] for r in speeds if r in gpus}
    return rack


def _gpu(info: RankInfo) -> Gpu:
    if info.gpu is None:
        return Gpu(info.node, info.local_rank, None)
    return Gpu(info.node, info.gpu.index, info.gpu.uuid)


def _mode(group: GroupReport) -> str:
    if group.drill:
        return DRILL
    if group.backend is Backend.CPU:
        return "a rehearsal on CPUs"
    return "a rehearsal on a shared GPU" if group.share_gpu else REAL


def _shape(group: GroupReport) -> str | None:
    if not group.ranks and not any(each.measurements for each in group.workloads):
        return None
    models = listed(sorted({info.gpu.name for info in group.ranks if info.gpu})) or "GPU"
    shape = f"{len(group.ranks)} × {models} on {counted(len(group.nodes), 'node')}"
    shape += "" if group.one_clique else " across racks"
    # A burn-in reports its worst round, which is slower than a single one.
    return shape + (" in a burn-in" if any(each.rounds > 1 for each in group.workloads) else "")


def _figures(
    group: GroupReport, workload: WorkloadReport, shown: Measurement
) -> Iterator[tuple[Case, float]]:
    kind, title = _kind(group, workload, shown), f"{workload.title} ({shown.case})"
    if kind is Kind.LATENCY and shown.host_throttled:
        return
    loaded = shown.matrix.loaded if shown.matrix else shown.alone_bandwidth_gbps is not None
    case = Case(title, shown.size_bytes, shown.group_size, kind, loaded and kind is Kind.PAIR)
    value = shown.time_us if kind is Kind.LATENCY else shown.bus_bandwidth_gbps
    if value and value > 0:
        yield case, value
    if case.loaded and (alone := shown.alone_bandwidth_gbps) and alone > 0:
        yield case._replace(title=f"{title}, pairs alone", loaded=False), alone


def _kind(group: GroupReport, workload: WorkloadReport, shown: Measurement) -> Kind:
    traits = WORKLOADS[workload.type]
    if shown.size_bytes < BANDWIDTH_BOUND_BYTES and shown.time_us:
        return Kind.LATENCY
    if traits.needs_nics or shown.gpus:
        return Kind.HOST
    if not group.one_clique:
        return Kind.NETWORK
    # The narrow spreads are published for 512 MiB and up, which may be rounded down to the ranks.
    if shown.size_bytes <= LARGE_BYTES or shown.collective is Collective.ALLTOALL:
        return Kind.MEDIUM
    if traits.pairwise or shown.matrix:
        return Kind.PAIR
    return Kind.LARGE if shown.collective else Kind.MEDIUM


def _by_rank(matrix: PairMatrix) -> dict[int, float]:
    """Each rank's median as a sender or as a receiver, whichever is lower."""
    sends, receives = matrix.send_median_gbps, matrix.receive_median_gbps
    if matrix.gbps:
        sends, receives = (
            [median(list(filter(None, line)) or [0]) for line in lines]
            for lines in (matrix.gbps, zip(*matrix.gbps, strict=False))
        )
    slower = enumerate(map(min, sends, receives))
    return {rank: speed for rank, speed in slower if speed > 0}

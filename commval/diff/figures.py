"""Reduces a report to what is compared, so that two fleets' reports are never held at once."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from statistics import median
from typing import Any, NamedTuple

from commval.api.findings import Verdict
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

REAL, DRILL, PASSIVE = "a real run", "a drill", "a passive reading"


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
    """What must be alike for all speeds to be compared. None if it never ran."""
    burn_in: bool = False
    one_clique: bool = True
    findings: list[Finding] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    ranks: list[RankInfo] = field(default_factory=list)
    gpus: frozenset[Gpu] = frozenset()
    figures: dict[Case, float] = field(default_factory=dict)
    """In GB/s, or microseconds for a latency."""
    gpu_figures: dict[Case, dict[Gpu, float]] = field(default_factory=dict)
    cells: dict[Case, list[Sequence[float]]] = field(default_factory=dict)
    """Of the loaded matrices that were stored whole, by rank. 0 where not measured."""
    pair_figures: dict[Case, dict[tuple[Gpu, Gpu], float]] = field(default_factory=dict)
    """Of the pairs that were measured alone."""


@dataclass
class Run:
    source: Source
    racks: list[Rack]
    selection: dict[str, Any] | None = None
    """How a validation chose its nodes: empty for all. None if that is not known."""


def run_of(report: Report, name: str) -> Run:
    ended = max((g.ended_at.astimezone(UTC) for g in report.groups if g.ended_at), default=None)
    source = Source(name=name, verdict=report.verdict, ended_at=ended, running=report.running)
    skipped = [Rack(group.name, frozenset(group.nodes)) for group in report.skipped]
    return Run(source, [*map(_rack, report.groups), *skipped], _selection(report))


def _selection(report: Report) -> dict[str, Any] | None:
    target = (report.spec or {}).get("target")
    if not report.namespace or not isinstance(target, dict):
        return None
    return {key: target[key] for key in ("nodeSelector", "nodeNames", "groups") if target.get(key)}


def _rack(group: GroupReport) -> Rack:
    gpus = {info.rank: gpu_of(info) for info in group.ranks}
    rack = Rack(
        name=group.name,
        nodes=frozenset(group.nodes),
        verdict=group.verdict,
        mode=_mode(group),
        shape=_shape(group),
        one_clique=group.one_clique,
        burn_in=_is_burn_in(group),
        findings=group.findings,
        versions=versions_of(group.ranks),
        ranks=group.ranks,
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
                    speeds = by_rank(shown.matrix)
                    rack.gpu_figures[case] = {gpus[r]: speeds[r] for r in speeds if r in gpus}
                    rack.cells[case] = [
                        array("f", (cell or 0 for cell in row)) for row in shown.matrix.gbps
                    ]
                elif shown.matrix and case.kind is Kind.PAIR:
                    rack.pair_figures[case] = {
                        (gpus[each.source], gpus[each.destination]): speed
                        for each in shown.matrix.samples
                        if each.source in gpus and each.destination in gpus
                        if (speed := median(each.alone_gbps or [0])) > 0
                    }
    return rack


def gpu_of(info: RankInfo) -> Gpu:
    if info.gpu is None:
        return Gpu(info.node, info.local_rank, None)
    return Gpu(info.node, info.gpu.index, info.gpu.uuid)


def _mode(group: GroupReport) -> str:
    if group.drill:
        return DRILL
    if group.passive:
        return PASSIVE
    if group.backend is Backend.CPU:
        return "a rehearsal on CPUs"
    return "a rehearsal on a shared GPU" if group.share_gpu else REAL


def _shape(group: GroupReport) -> str | None:
    if not group.ranks and not any(each.measurements for each in group.workloads):
        return None
    models = listed(sorted({info.gpu.name for info in group.ranks if info.gpu})) or "GPU"
    shape = f"{len(group.ranks)} × {models} on {counted(len(group.nodes), 'node')}"
    shape += "" if group.one_clique else " across racks"
    return shape + (" in a burn-in" if _is_burn_in(group) else "")


def _is_burn_in(group: GroupReport) -> bool:
    """A burn-in reports its worst round, which is slower than a single one."""
    return any(each.rounds > 1 for each in group.workloads)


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


def by_rank(matrix: PairMatrix) -> dict[int, float]:
    """Each rank's median as a sender or as a receiver, whichever is lower."""
    sends, receives = matrix.send_median_gbps, matrix.receive_median_gbps
    if matrix.gbps:
        sends, receives = (
            [median(list(filter(None, line)) or [0]) for line in lines]
            for lines in (matrix.gbps, zip(*matrix.gbps, strict=False))
        )
    slower = enumerate(map(min, sends, receives))
    return {rank: speed for rank, speed in slower if speed > 0}

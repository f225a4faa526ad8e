"""Makes baselines out of runs that are known to be good."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from commval.api.baseline import Baseline
from commval.api.model import Backend
from commval.catalogue import WORKLOADS
from commval.errors import InputError
from commval.judge.bounds import HEALTHY_SHARE
from commval.judge.model.roster import common_gpu_model
from commval.judge.model.run import HEADLINE_BANDWIDTH_BYTES
from commval.report.model import GroupReport, Measurement, Verdict, WorkloadReport
from commval.words import clipped, counted, figure, listed

_MOST_IN_A_SPEC = 1024


@dataclass(frozen=True)
class _Figure:
    of: Baseline
    gbps: float
    group: GroupReport


def why_not_known_good(group: GroupReport) -> str | None:
    if group.backend is not Backend.CUDA:
        return "it was a rehearsal on CPUs"
    if group.passive:
        return "it was a passive reading, which times nothing"
    if group.drill:
        return "it was a drill"
    if group.share_gpu:
        return "its ranks shared a GPU"
    # The run that a first baseline comes from cannot have had one.
    reasons = [finding.message for finding in group.findings if finding.remedy != "bound"]
    if reasons or (group.verdict is not Verdict.PASSED and not group.findings):
        return f"it is {group.verdict}" + (f": {reasons[0]}" if reasons else "")
    if common_gpu_model(group.ranks) is None:
        return "its report does not name one GPU model for all ranks"
    return None


def make_baselines(groups: Iterable[GroupReport], source: str | None = None) -> list[Baseline]:
    """The median of each headline bandwidth, and of each that missed its loose floor."""
    alike: dict[str, list[_Figure]] = defaultdict(list)
    for group in groups:
        for workload in group.workloads:
            for measurement in workload.measurements:
                for each in _figures(group, workload, measurement):
                    alike[each.of.model_dump_json()].append(each)
    if not alike:
        raise InputError("the reports hold no headline bandwidth at 1Mi or more")
    if len(alike) > _MOST_IN_A_SPEC:
        raise InputError(f"that makes {len(alike)} baselines, over the limit of {_MOST_IN_A_SPEC}")
    return [_baseline(figures, source) for figures in alike.values()]


def _figures(group: GroupReport, workload: WorkloadReport, shown: Measurement) -> Iterator[_Figure]:
    # What requireBaseline asks for. A smaller message's speed is mostly the host's.
    is_asked_for = shown.headline and shown.size_bytes >= HEADLINE_BANDWIDTH_BYTES
    under_loose_floor = shown.is_loose and shown.is_floor and shown.verdict is not Verdict.PASSED
    if workload.library or not (is_asked_for or under_loose_floor):
        return
    key = Baseline(
        gpu=clipped(common_gpu_model(group.ranks) or "", 64),
        workload=workload.type,
        ranks=len(group.ranks),
        size=shown.size_bytes,
        collective=shown.collective,
        algorithm=shown.requested_algorithm,
        dtype=shown.dtype,
        case=None if WORKLOADS[workload.type].stock_benchmark else shown.case,
        across_cliques=not group.one_clique,
        direction=shown.direction,
        engine=shown.engine,
        loaded=shown.matrix.loaded if shown.matrix else shown.alone_bandwidth_gbps is not None,
        bus_bandwidth_gbps=1,
        source="to be filled in",
    )
    if shown.bus_bandwidth_gbps:
        yield _Figure(key, shown.bus_bandwidth_gbps, group)
    if key.loaded and shown.alone_bandwidth_gbps:
        yield _Figure(key.model_copy(update={"loaded": False}), shown.alone_bandwidth_gbps, group)


def _baseline(figures: list[_Figure], source: str | None) -> Baseline:
    figures = sorted(figures, key=lambda each: each.gbps)
    slowest, fastest = figures[0], figures[-1]
    if slowest.gbps < fastest.gbps * HEALTHY_SHARE:
        raise InputError(
            f"the groups disagree on {slowest.of.workload}: {slowest.group.name} reached "
            f"{figure(slowest.gbps)} GB/s and {fastest.group.name} {figure(fastest.gbps)} GB/s; "
            "leave out the runs that are not known to be good"
        )
    groups = [each.group for each in figures]
    days = sorted({f"{group.ended_at:%Y-%m-%d}" for group in groups if group.ended_at})
    versions = {group.ranks[0].versions.get("nccl") for group in groups}
    described = f"{counted(len(groups), 'run')} of {listed(sorted(each.name for each in groups))}"
    return slowest.of.model_copy(
        update={
            "bus_bandwidth_gbps": float(f"{median(each.gbps for each in figures):.4g}"),
            "source": clipped(source or described + (f" to {days[-1]}" if days else ""), 512),
            "nccl_version": clipped(", ".join(sorted(filter(None, versions))), 32) or None,
        }
    )

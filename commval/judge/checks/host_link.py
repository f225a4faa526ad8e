"""Each GPU's copies to and from host memory, against its peers and its link's rate.

Much that is no fault slows these copies: far or busy memory, an IOMMU, a slot that is narrow by
design. So a GPU is blamed only if its link is worse than a peer's too, or if it misses the user's
threshold. A link under its own maximum never passes, even if all are.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from statistics import median_high

from commval.api.model import WorkloadType
from commval.baselines.gpus import nvlink_of
from commval.evidence.model import GpuFigure
from commval.judge.bounds import THRESHOLD, thresholds_for, was_cut
from commval.judge.model.fact import Fact, Figures, Path, Role, fact
from commval.judge.model.measurement import measurement
from commval.judge.model.observation import Measured, Observation, Untested
from commval.judge.model.run import BANDWIDTH_BOUND_BYTES, GroupRun, PlannedCase
from commval.words import figure

# A link that loses a step of width or speed loses half. One C2C link is a fifth of a GB200's.
_PEER_SHARE = 0.85
_LINK_SHARE = 0.4
_PCIE_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}
_PEERS = "the other GPUs in the group"


def check_host_links(run: GroupRun) -> Iterator[Observation]:
    doubts = []
    for planned in run.cases.values():
        if planned.workload.type is WorkloadType.HOST_BANDWIDTH and planned.results:
            for each in _judge(run, planned):
                if isinstance(each, Fact) and each.role is Role.DOUBT:
                    doubts.append(each)
                else:
                    yield each
    if doubts:  # One speaks for all sizes and directions.
        yield doubts[0].with_effects(*doubts)


def _judge(run: GroupRun, planned: PlannedCase) -> Iterator[Observation]:
    figures = [gpu for result in planned.results for gpu in result.gpus if gpu.gbps]
    # A burn-in is as good as each GPU's worst round.
    gpus = {
        g.rank: g for g in sorted(figures, key=_gbps, reverse=True) if g.rank in run.roster.ranks
    }
    shown = measurement(planned)
    shown.gpus = [gpus[rank] for rank in sorted(gpus)]
    shown.bus_bandwidth_gbps = min(map(_gbps, gpus.values()), default=None)
    yield Measured(planned.key, shown)
    least = max((t.min_bus_bandwidth_gbps or 0 for t in thresholds_for(run, planned)), default=0)
    if len(gpus) < run.roster.size:
        yield Untested(planned.key, "not every GPU reported its speed")
        yield fact("host-speeds-missing", [planned.key])
    elif least and (was_cut(run, planned) or run.plan.share_gpu):
        reason = "its threshold is for a larger copy, or for a GPU that is not shared"
        yield from (Untested(planned.key, reason), fact("host-threshold-unfit", [planned.key]))
    elif least:
        shown.min_bus_bandwidth_gbps, shown.judged_by = least, THRESHOLD
        slow = [gpu for gpu in gpus.values() if _gbps(gpu) < least]
        yield from _too_slow(run, planned, slow, least, THRESHOLD)
    elif run.has_own_gpus and planned.moved_bytes >= BANDWIDTH_BOUND_BYTES:
        shown.judged_by = _PEERS
        yield from _against_peers(run, planned, shown.gpus)


def _against_peers(
    run: GroupRun, planned: PlannedCase, gpus: list[GpuFigure]
) -> Iterator[Observation]:
    degraded, downgraded, doubtful, expected = [], [], [], 0.0
    for gpu, usual, best in _with_peers(run, gpus):
        # Cards go into whatever slots a server has. The GPUs of an NVLink board are wired alike.
        wired_alike = nvlink_of(run.roster.model(gpu.rank)) is not None
        is_behind = _link_now(gpu) < _link_now(best) and _gbps(gpu) < _PEER_SHARE * _gbps(best)
        if _is_downgraded(gpu) and wired_alike and is_behind:
            degraded.append(gpu)
            expected = max(expected, _gbps(best))
        elif _is_downgraded(gpu):
            downgraded.append((gpu, _link_at_best(gpu), ""))
        elif _gbps(gpu) < _PEER_SHARE * usual:
            doubtful.append((gpu, usual, "of its peers"))
        elif _gbps(gpu) < _LINK_SHARE * (rate := _link_at_best(gpu)):
            doubtful.append((gpu, rate, "that its link can carry"))
    yield from _too_slow(run, planned, degraded, expected, _PEERS)
    for problem, seen in (("host-link-downgraded", downgraded), ("host-copies-slow", doubtful)):
        if seen:
            gpu, rate, of = min(seen, key=lambda each: _gbps(each[0]))
            blame = run.roster.shared(each[0].rank for each in seen)
            values = {"gbps": _gbps(gpu), "link": _link(gpu), "rate": rate, "of": of}
            yield fact(
                problem, [planned.key], blame, role=Role.DOUBT, title=planned.title, **values
            )


def _with_peers(
    run: GroupRun, gpus: list[GpuFigure]
) -> Iterator[tuple[GpuFigure, float, GpuFigure]]:
    """Each GPU with its peers' median speed, and a typical one of those with the best link.

    Its peers are those in the same slot of the other nodes, or all of its model if they are few.
    """
    by_model: dict[str, dict[int | None, list[GpuFigure]]] = defaultdict(lambda: defaultdict(list))
    for gpu in gpus:
        by_model[run.roster.model(gpu.rank)][run.roster.gpu(gpu.rank).gpu].append(gpu)
    for slots in by_model.values():
        for in_slot in slots.values():
            peers = in_slot if len(in_slot) > 2 else list(chain(*slots.values()))
            usual, best_link = median_high(map(_gbps, peers)), max(map(_link_now, peers))
            best = sorted((each for each in peers if _link_now(each) == best_link), key=_gbps)
            yield from ((gpu, usual, best[len(best) // 2]) for gpu in in_slot)


def _too_slow(
    run: GroupRun, planned: PlannedCase, slow: list[GpuFigure], expected: float, source: str
) -> Iterator[Fact]:
    roster, by_rank = run.roster, {gpu.rank: gpu for gpu in slow}
    blames = [roster.shared(by_rank)] if roster.is_widespread(by_rank) else roster.split(by_rank)
    for blame in blames:
        gpu = min((by_rank[rank] for rank in blame.ranks), key=_gbps)
        problem = "degraded-host-link" if blame.parts and _is_downgraded(gpu) else "slow-to-host"
        values = {"figures": Figures(_gbps(gpu), expected, "GB/s", source), "link": _link(gpu)}
        yield fact(problem, [planned.key], blame, path=Path.HOST, title=planned.title, **values)


def _gbps(gpu: GpuFigure) -> float:
    return gpu.gbps or 0


def _is_downgraded(gpu: GpuFigure) -> bool:
    """A copy that was faster than its link shows that the link was read once it had gone idle."""
    return _gbps(gpu) <= _link_now(gpu) < _link_at_best(gpu)


def _link_now(gpu: GpuFigure) -> float:
    """One way, or 0 if unknown."""
    if (seen := gpu.conditions) is None:
        return 0
    return seen.c2c_gbps or _PCIE_LANE_GBPS.get(seen.pcie_generation or 0, 0) * (
        seen.pcie_width or 0
    )


def _link_at_best(gpu: GpuFigure) -> float:
    if (seen := gpu.conditions) is None:
        return 0
    lane = _PCIE_LANE_GBPS.get(seen.pcie_max_generation or 0, 0)
    rate = seen.c2c_max_gbps or lane * (seen.pcie_max_width or 0)
    # A GPU that beats its link's rate has another way to its host, which NVML does not show.
    return rate if _gbps(gpu) <= rate else 0


def _link(gpu: GpuFigure) -> str:
    if (seen := gpu.conditions) is None or not (_link_now(gpu) and _link_at_best(gpu)):
        return ""
    if seen.c2c_gbps:
        return f" over C2C links of {figure(seen.c2c_gbps)} GB/s"
    return f" over PCIe {seen.pcie_generation}.0 x{seen.pcie_width}"

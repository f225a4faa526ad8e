"""What a case's speed is held to: a threshold, a baseline, a floor or else a loose bound."""

from collections import defaultdict
from dataclasses import replace

from commval.api.baseline import Baseline
from commval.api.model import Collective, WorkloadType
from commval.api.workload import Threshold
from commval.baselines import floors, matching
from commval.baselines.gpus import lacks_nvls, nvlink_of
from commval.evidence.model import Aspect, CaseResult
from commval.evidence.nccl_settings import LIMITING
from commval.judge.loose_bounds import or_loose
from commval.judge.model.bound import Bound, CaseBounds
from commval.judge.model.fact import Fact, Role, fact
from commval.judge.model.nics import Nics
from commval.judge.model.run import GroupRun, PlannedCase
from commval.limits import LARGE_BYTES
from commval.words import figure, listed

# Clears the few percent by which healthy hosts and NCCL versions differ.
HEALTHY_SHARE = 0.9
THRESHOLD = "the spec's threshold"
_OLD_NCCL = "this NCCL is too old for NVLS on these GPUs"
# Fewer GPUs than half a rack may be a few trays from each of two, which the network slows.
_SURELY_A_RACK = 36
# No call between GPUs is known to take less.
_SHORTEST_US = 1


def thresholds_for(run: GroupRun, planned: PlannedCase) -> list[Threshold]:
    thresholds = planned.workload.thresholds
    return [each for each in thresholds if matching.is_for(each, planned.case, run.roster.size)]


def was_cut(run: GroupRun, planned: PlannedCase) -> bool:
    asked = planned.case.requested_size_bytes or planned.case.size_bytes
    return matching.was_cut(planned.moved_bytes, asked, run.roster.size)


class Bounds:
    def __init__(self, run: GroupRun) -> None:
        self._run = run
        self._limits = run.nccl_settings(LIMITING) if run.shows(Aspect.PATH) else []
        versions = {info.versions.get("nccl") for info in run.evidence.ranks}
        self._could_have_nvls = not lacks_nvls(run.roster.gpu_model)
        self._old_nccl = self._could_have_nvls and any(map(self._is_old, versions))
        self._no_multicast = any(
            result.nvls_available is False for each in run.cases.values() for result in each.results
        ) or any(each.unsupported for each in run.cases.values() if each.case.forces_nvls)
        self._own = self._for_group(run.plan.baselines)
        self._published = self._for_group(matching.shipped_baselines())
        self._path_caveat = self._caveat_about_the_path()

    def of_all_cases(self) -> dict[PlannedCase, CaseBounds]:
        series: dict[object, dict[PlannedCase, CaseBounds]] = defaultdict(dict)
        for planned in self._run.transfers:
            if planned.results:
                series[planned.series][planned] = self._of(planned)
        firm = {
            planned: bounds
            for sizes in series.values()
            for planned, bounds in _tentative_only_at_the_top(sizes).items()
        }
        accepted: dict[int, list[float]] = defaultdict(list)
        for planned, gbps in _users_large_bounds(firm).items():
            accepted[planned.workload.index].append(gbps)
        return {
            planned: or_loose(self._run, planned, bounds, accepted[planned.workload.index])
            for planned, bounds in firm.items()
        }

    def own_baselines(self, planned: PlannedCase) -> list[Baseline]:
        return self._matching(self._own, planned)

    def _of(self, planned: PlannedCase) -> CaseBounds:
        result, caveat = planned.worst, self._caveat(planned)
        loaded = result.matrix is not None and result.matrix.loaded
        mistakes: list[Fact] = []

        def possible(bound: Bound | None, *, latency: bool = False) -> Bound | None:
            if bound and (mistake := self._mistake(planned, bound, latency=latency)):
                mistakes.append(mistake)
                return None
            return bound

        figures = [
            (each, True)
            for each in self.own_baselines(planned)
            if all(
                possible(bound, latency=latency)
                for latency in (False, True)
                if (bound := _from_baseline([(each, True)], latency=latency))
            )
        ]
        if not (caveat or self._path_caveat):
            figures += [(each, False) for each in self._matching(self._published, planned)]
        # Published pair figures are for one pair at a time, and judge only such measurements.
        alike = [each for each in figures if not result.matrix or each[0].loaded == loaded]
        least, most = self._thresholds(planned)
        least, most = possible(least) or _from_baseline(alike), possible(most, latency=True)
        alone = None
        if loaded and not least:
            alone = _from_baseline([each for each in figures if not each[0].loaded])
            alone = alone or self._floor(planned, result, caveat, loaded=False)
        if not (least or (most and most.from_user) or (alone and alone.from_user)):
            least = self._floor(planned, result, caveat, loaded=loaded)
        most = most or _from_baseline(alike, latency=True)
        return CaseBounds(least, most, alone, caveat, tuple(mistakes))

    def _mistake(self, planned: PlannedCase, bound: Bound, *, latency: bool) -> Fact | None:
        """Why a user's bound that was missed says nothing about the hardware, if it does not."""
        run, result = self._run, planned.worst
        gbps, time = result.bus_bandwidth_gbps or 0, result.time_us or 0
        if not run.has_own_gpus or (time <= bound.value if latency else gbps >= bound.value):
            return None
        asked = f"{figure(bound.value)} {'µs' if latency else 'GB/s'}, from {bound.source}"
        said = {"topic": bound.source, "title": planned.title, "asked": asked}
        rate, needed = (
            self._link_gbps(planned),
            gbps * time / bound.value if latency else bound.value,
        )
        if latency and bound.value < _SHORTEST_US:
            return fact("bound-too-short", [planned.key], **said)
        if rate and needed >= rate:
            return fact("bound-over-link-rate", [planned.key], rate=figure(rate), **said)
        # A collective's speed depends on the group's size, and a threshold names no size.
        for_any_size = latency or result.matrix or result.rails or bound.source != THRESHOLD
        if run.plan.part_of_clique and not for_any_size:
            return fact(
                "bound-of-a-rack", [planned.key], role=Role.DOUBT, gbps=figure(gbps), **said
            )
        return None

    def _link_gbps(self, planned: PlannedCase) -> float | None:
        """The nominal rate of the links that carry a case."""
        if rails := planned.worst.rails:
            return max(Nics(self._run.roster, rails).capacity_gbps.values(), default=None)
        if not (nvlink := nvlink_of(self._run.roster.gpu_model)):
            return None
        # No copy reaches the advertised rate. A sum in the switch can seem to.
        each = nvlink.least_link_gbps if planned.worst.matrix else nvlink.link_gbps
        return nvlink.links * each * (2 if planned.case.both_ways else 1)

    def _for_group(self, baselines: list[Baseline]) -> list[Baseline]:
        run = self._run
        if not (run.has_own_gpus and run.roster.gpu_model):
            return []
        return matching.for_group(
            baselines, run.roster.gpu_model, run.roster.size, run.plan.one_clique
        )

    def _matching(self, baselines: list[Baseline], planned: PlannedCase) -> list[Baseline]:
        found = matching.for_case(
            baselines,
            planned.workload.type,
            planned.case,
            planned.moved_bytes,
            self._run.roster.size,
        )
        if self._lacks_nvls(planned):
            found = [b for b in found if not b.nccl_version or self._is_old(b.nccl_version)]
        if planned.results and (matrix := planned.worst.matrix) and not matrix.loaded:
            return [each for each in found if not each.loaded]
        return found

    def _thresholds(self, planned: PlannedCase) -> tuple[Bound | None, Bound | None]:
        thresholds = [] if was_cut(self._run, planned) else thresholds_for(self._run, planned)
        least = max(filter(None, (each.min_bus_bandwidth_gbps for each in thresholds)), default=0)
        most = min(filter(None, (each.max_latency_us for each in thresholds)), default=0)
        return (
            Bound(least, THRESHOLD, from_user=True) if least else None,
            Bound(most, THRESHOLD, from_user=True) if most else None,
        )

    def _caveat(self, planned: PlannedCase) -> str | None:
        case = planned.case
        if planned.uses_nccl and self._limits:
            return f"NCCL ran under {listed(self._limits)}"
        if case.no_baseline and not case.library:
            return "its options or NCCL settings may slow healthy hardware"
        if not self._could_have_nvls:
            return None
        if self._lacks_nvls(planned):
            return _OLD_NCCL
        return "NVLS was not available" if self._no_multicast and _may_use_nvls(planned) else None

    def _lacks_nvls(self, planned: PlannedCase) -> bool:
        """By its version. In a rack, such an NCCL may not use NVLink between nodes at all."""
        in_a_rack = planned.uses_nccl and self._run.needs_fabric
        return self._old_nccl and (in_a_rack or _may_use_nvls(planned))

    def _is_old(self, nccl_version: str | None) -> bool:
        plan = self._run.plan
        return matching.predates_nvls(nccl_version, len(plan.nodes), one_clique=plan.one_clique)

    def _caveat_about_the_path(self) -> str | None:
        run = self._run
        if not run.plan.one_clique:
            return None
        if not run.shows(Aspect.ONE_RACK) and run.roster.size < _SURELY_A_RACK:
            return (
                "nothing shows that these hosts are one rack (say so with --one-clique, or "
                "else --across-racks)"
            )
        return None if run.behind_switch else "nothing shows that an NVSwitch joins these GPUs"

    def _floor(
        self, planned: PlannedCase, result: CaseResult, caveat: str | None, *, loaded: bool
    ) -> Bound | None:
        run, case, size = self._run, planned.case, planned.moved_bytes
        if not run.has_own_gpus or run.roster.size == 1 or result.bus_bandwidth_gbps is None:
            return None
        if case.library:  # The floors below are NCCL's and the copies'.
            return None
        if planned.workload.traits.needs_nics:
            return self._port_floor(planned, result)
        is_sweep = case.collective or planned.workload.type is WorkloadType.ALLREDUCE
        if not run.plan.one_clique and len(run.roster.by_node) > 1:
            has_floor = is_sweep or floors.at_least(size, LARGE_BYTES)
            return self._network_floor(planned, caveat) if has_floor else None
        model, ranks = run.roster.gpu_model or "", case.group_size or run.roster.size
        short = floors.short_sweep_floor_gbps(model, size, ranks)
        if is_sweep and short and not case.own_kernel:
            why = caveat or self._path_caveat or "no healthy figure is published under 512 MiB"
            source = "the floor for NVLink at this size"
            return Bound(round(short, 1), source, is_floor=True, tentative=why)
        if not (run.plan.one_clique and (nvlink := nvlink_of(model))):
            return None
        if result.matrix:
            floor = floors.copy_floor(case, size, loaded=loaded)
        else:
            floor = floors.collective_floor(case, size, ranks, result.algorithm)
        if floor is None:
            return None
        # Inside one node, Ring alone clears the floor.
        is_firm = caveat == _OLD_NCCL and not run.needs_fabric
        return Bound(
            round(floor.share * nvlink.gbps, 1),
            f"the floor, {floor.share:.0%} of NVLink's {figure(nvlink.gbps)} GB/s",
            is_floor=True,
            tentative=(None if is_firm else caveat) or self._path_caveat or floor.tentative,
        )

    def _port_floor(self, planned: PlannedCase, result: CaseResult) -> Bound | None:
        rates = Nics(self._run.roster, result.rails).capacity_gbps if result.rails else {}
        if not (rates and floors.at_least(planned.moved_bytes, LARGE_BYTES)):
            return None
        rate = min(rates.values())
        return Bound(
            round(floors.PORT_SHARE * rate, 1),
            f"the floor, {floors.PORT_SHARE:.0%} of the ports' {figure(rate)} GB/s",
            is_floor=True,
            tentative="PCIe and NCCL settings or an oversubscribed network slow all NICs alike",
        )

    def _network_floor(self, planned: PlannedCase, caveat: str | None) -> Bound | None:
        gpus = min(map(len, self._run.roster.by_node.values()))
        gbps = floors.network_floor_gbps(planned.case, planned.moved_bytes, gpus)
        if gbps is None or planned.case.own_kernel:
            return None
        return Bound(
            gbps,
            f"the floor for {floors.REFERENCE_NIC}",
            is_floor=True,
            tentative=caveat or "commval does not know these hosts' NICs",
        )


def _may_use_nvls(planned: PlannedCase) -> bool:
    free_to_choose = planned.uses_nccl and not planned.case.algorithm
    return planned.case.forces_nvls or (
        free_to_choose and planned.case.collective is Collective.ALLREDUCE
    )


def _users_large_bounds(cases: dict[PlannedCase, CaseBounds]) -> dict[PlannedCase, float]:
    large = (each for each in cases if floors.at_least(each.moved_bytes, LARGE_BYTES))
    return {e: least.value for e in large if (least := cases[e].bandwidth) and least.from_user}


def _tentative_only_at_the_top(
    sizes: dict[PlannedCase, CaseBounds],
) -> dict[PlannedCase, CaseBounds]:
    """A tentative floor asks only that a sweep gets there, and a user's bound answers for it."""
    least = {each: bounds.bandwidth for each, bounds in sizes.items() if bounds.bandwidth}
    answered = _users_large_bounds(sizes)
    top = max(planned.moved_bytes for planned in sizes)
    idle = [e for e in least if least[e].tentative and (answered or e.moved_bytes < top)]
    return sizes | {each: replace(sizes[each], bandwidth=None) for each in idle}


def _from_baseline(figures: list[tuple[Baseline, bool]], *, latency: bool = False) -> Bound | None:
    """`figures` has each baseline, and whether it is the user's. The first with a figure counts."""
    for baseline, from_user in figures:
        if healthy := baseline.time_us if latency else baseline.bus_bandwidth_gbps:
            version = f", NCCL {baseline.nccl_version}" if baseline.nccl_version else ""
            speed = f"{figure(healthy)} {'µs' if latency else 'GB/s'}"
            source = f"{HEALTHY_SHARE:.0%} of the baseline of {speed} from {baseline.source}"
            value = healthy / HEALTHY_SHARE if latency else healthy * HEALTHY_SHARE
            return Bound(round(value, 6), source + version, from_user=from_user)
    return None

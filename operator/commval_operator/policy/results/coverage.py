"""What a run covered, which decides what its failures require and what its pass proves."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from datetime import datetime

from commval.api.model import Backend, Profile, WorkloadType
from commval.api.spec import ValidationSpec
from commval.baselines.floors import at_least
from commval.catalogue import WORKLOADS
from commval.catalogue.plan import Plan, build_plan
from commval.judge.checks.link_errors import ErrorCount, error_counts
from commval.limits import LARGE_BYTES, RANKS_PER_GROUP
from commval.report.model import FindingKind, GroupReport, Measurement, Verdict, WorkloadReport
from commval.words import clipped
from commval_operator.model.history import VERSIONED
from commval_operator.model.holds import Machine
from commval_operator.model.requirement import (
    ANY_FIGURE,
    STANDARD,
    Checks,
    GpuSighting,
    Interconnect,
    RunCoverage,
    Strictness,
    left_out,
)
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import Run
from commval_operator.policy.results.summary import nodes_read, rank_bandwidths

MOST_NODES_TRACKED = 256
"""A larger group's GPUs and boot IDs would crowd its report out of the ConfigMap."""
_STRENGTH = {"profile", "workloads", "duration", "heat"}
_COMMAND = WorkloadType.COMMAND
_VERSION_LENGTH = 64


def planned_cases(plan: Plan) -> Checks:
    """With STANDARD where a workload has all its standard cases, for a group of this shape."""
    spec = ValidationSpec(profile=Profile.STANDARD, backend=plan.backend)
    shape = {"group", "nodes", "ranks_per_node", "one_clique"}
    standard = _cases_of(build_plan(spec, **plan.model_dump(include=shape, by_alias=False)))
    cases = _cases_of(plan)
    short = left_out(standard, cases)
    for workload in [*cases.keys() - short.keys(), *([] if short else [_COMMAND])]:
        cases[workload][STANDARD] = 1
    return dict(cases)


def _cases_of(plan: Plan) -> Checks:
    cases: Checks = defaultdict(dict)
    for workload in plan.workloads:
        # No library alone fails hardware, so none is needed to clear it.
        for case in (e for e in workload.cases if not (e.not_applicable or e.library)):
            known = cases[workload.type]
            known[case.name] = max(case.iterations, known.get(case.name, 0))
    return cases


def coverage_of(
    plan: Plan,
    report: GroupReport,
    validation: Validation,
    run: Run,
    suspects: Mapping[str, Machine],
    *,
    any_size: bool,
) -> RunCoverage:
    """`suspects` are as they are now: one may have rebooted after the group's turn."""
    cases, traffic = planned_cases(plan), _traffic_in(report)
    for workload, shown in _measurements(report):
        if workload.type is _COMMAND:
            name, known = _case_name(workload, shown), cases.setdefault(_COMMAND, {})
            # What a command's test lacks in iterations to compare, it has in GPUs.
            known[name] = max(shown.group_size or RANKS_PER_GROUP, known.get(name, 0))
    # Clean error counters prove nothing without traffic.
    cases |= {WorkloadType.FABRIC_HEALTH: {}} if traffic else {}
    heaviest = sorted(traffic, key=lambda each: -each[1].size_bytes)[:1]
    strength = validation.spec.model_dump_json(include=_STRENGTH, exclude_defaults=True)
    machines = run.machines | dict(suspects)
    tracked = report.nodes if len(report.nodes) <= MOST_NODES_TRACKED else suspects
    gpus, nics = _sightings(report, machines), defaultdict(set)
    for each in (nic for _, shown in _measurements(report) for nic in shown.nics or ()):
        nics[each.node].update(each.nic.split("+"))
    return RunCoverage(
        started_at=run.started_at,
        nodes=report.nodes,
        reach=run.reach,
        topology=run.topology,
        all_gpus=not run.spares_gpus,
        burn_in_seconds=plan.burn_in_seconds,
        cases=cases,
        speeds=speeds_in(report),
        large=passed_large(report, any_size=any_size),
        failed=failed_cases(report, cases),
        missed=speeds_in(report, only_missed=True),
        heaviest={w.type: _levels(cases, w, [_case_name(w, shown)]) for w, shown in heaviest},
        spec_digest=hashlib.sha256(strength.encode()).hexdigest()[:10],
        unattended=validation.is_unattended,
        gate=validation.gate,
        machines=machines,
        gpus={node: gpus[node] for node in tracked if node in gpus},
        nics={node: sorted(names) for node, names in nics.items()},
        versions=_versions(report, tracked),
    )


def coverage_of_reading(
    report: GroupReport,
    validation: Validation,
    run: Run,
    suspects: Mapping[str, Machine],
    read_at: dict[str, datetime],
) -> RunCoverage:
    """It has no cases, and so meets no requirement. What it finds takes pair copies to clear."""
    nodes, gpus = nodes_read(report), defaultdict(list)
    tracked = nodes if len(nodes) <= MOST_NODES_TRACKED else suspects
    for each in report.health_after:
        if (gpu := each.gpu) and gpu.uuid and each.node in tracked:
            counts = error_counts(each) if validation.is_unattended else {}
            sighting = GpuSighting(
                id=gpu.uuid,
                serial=gpu.serial,
                gpu=gpu.index,
                links_read=sum(1 << link for link in counts),
                link_errors={link: own for link, own in counts.items() if own != ErrorCount()},
            )
            gpus[each.node].append(sighting)
    return RunCoverage(
        started_at=run.started_at,
        read_at=read_at,
        nodes=nodes,
        # Whichever nodes were read together, the network had no part in it.
        reach=Interconnect.NODE if run.reach is Interconnect.NETWORK else run.reach,
        topology=run.topology,
        heaviest={WorkloadType.MNNVL_BANDWIDTH: {}},
        spec_digest=Profile.PASSIVE,
        unattended=validation.is_unattended,
        machines=run.machines | dict(suspects),
        gpus=gpus,
    )


def _versions(report: GroupReport, nodes: Container[str]) -> dict[str, dict[str, str]]:
    """By node, its driver, VBIOS and NCCL. Where its GPUs differ, all that they have."""
    seen: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for info in (each for each in report.ranks if each.node in nodes):
        own = {"vbios": info.gpu.vbios if info.gpu else None, **info.versions}
        for key in VERSIONED:
            if version := own.get(key):
                seen[info.node][key].add(version)
    return {
        node: {key: clipped("+".join(sorted(each)), _VERSION_LENGTH) for key, each in own.items()}
        for node, own in seen.items()
    }


def _measurements(report: GroupReport) -> Iterator[tuple[WorkloadReport, Measurement]]:
    own = (workload for workload in report.workloads if not workload.library)
    return ((workload, shown) for workload in own for shown in workload.measurements)


def _traffic_in(report: GroupReport) -> list[tuple[WorkloadReport, Measurement]]:
    """What used the group's own interconnect. In a clique, NICs are not that."""
    return [
        (workload, shown)
        for workload, shown in _measurements(report)
        if workload.moved_data and not (report.one_clique and WORKLOADS[workload.type].needs_nics)
    ]


def _case_name(workload: WorkloadReport, shown: Measurement) -> str:
    """A test that a command ran on one node is shown under that node's name."""
    return shown.case.rpartition(": ")[2] if workload.type is _COMMAND else shown.case


def _levels(cases: Checks, workload: WorkloadReport, names: list[str]) -> dict[str, int]:
    return {name: cases.get(workload.type, {}).get(name, 0) for name in names}


def failed_cases(report: GroupReport, cases: Checks) -> Checks:
    """Each workload's cases that did not pass, the largest first. One that hung has no figure."""
    failed: Checks = defaultdict(dict)
    for workload in (each for each in report.workloads if not each.library):
        by_size = sorted(workload.measurements, key=lambda each: -each.size_bytes)
        names = [e.case for e in workload.not_tested[:1] if e.case != workload.type]
        names += [_case_name(workload, m) for m in by_size if _must_pass_again(m)]
        failed[workload.type] |= _levels(cases, workload, names)
    return {workload: names for workload, names in failed.items() if names}


def _must_pass_again(shown: Measurement) -> bool:
    """Cases that only missed a loose bound could crowd out the one that failed."""
    if shown.is_loose:
        return shown.verdict is Verdict.FAILED
    return shown.verdict is not Verdict.PASSED


def _bounds(shown: Measurement) -> Iterator[tuple[str, Strictness, bool]]:
    """Each figure that was judged, how strictly, and whether it met its bound."""
    if shown.is_loose:  # It fails no node, so it makes none fit and clears no failure.
        return
    for figure, is_floor, less, more in (
        ("bandwidth", shown.is_floor, shown.min_bus_bandwidth_gbps, shown.bus_bandwidth_gbps),
        ("alone", shown.alone_is_floor, shown.min_alone_bandwidth_gbps, shown.alone_bandwidth_gbps),
        ("latency", False, shown.time_us, shown.max_latency_us),
    ):
        if less is not None and more is not None:
            yield figure, Strictness.FLOOR if is_floor else Strictness.FIGURE, less <= more


def speeds_in(report: GroupReport, *, only_missed: bool = False) -> Checks:
    speeds: Checks = defaultdict(dict)
    for workload, shown in _measurements(report):
        for figure, strictness, _ in (e for e in _bounds(shown) if not (only_missed and e[2])):
            known = speeds[workload.type]
            known[ANY_FIGURE] = max(strictness, known.get(ANY_FIGURE, 0))
            if workload.type is not _COMMAND:
                known[f"{shown.case}/{figure}"] = strictness
    if speeds and not only_missed:
        # The standard profile, which stands in for a command, must be judged as strictly.
        speeds.setdefault(_COMMAND, {ANY_FIGURE: max(e[ANY_FIGURE] for e in speeds.values())})
    return dict(speeds)


def passed_large(report: GroupReport, *, any_size: bool) -> bool:
    """Whether a node that no finding names has passed large transfers, with their speed judged."""
    cut_short = any(workload.not_tested for workload in report.workloads) or any(
        each.kind.verdict is Verdict.INCONCLUSIVE and each.kind is not FindingKind.MISSING_NODES
        for each in report.findings
    )
    if cut_short or not set(report.nodes) <= {info.node for info in report.ranks}:
        return False
    return any(
        (any_size or at_least(shown.size_bytes, LARGE_BYTES))
        and (shown.group_size or len(report.ranks)) == len(report.ranks)
        and {met for *_, met in _bounds(shown)} == {True}
        for workload, shown in _traffic_in(report)
        if not WORKLOADS[workload.type].needs_nics
    )


def _sightings(
    report: GroupReport, machines: Mapping[str, Machine]
) -> dict[str, list[GpuSighting]]:
    rehearsal = report.backend is Backend.CPU
    gbps = rank_bandwidths(report, smallest=0 if rehearsal else LARGE_BYTES)
    seen = defaultdict(list)
    for info in report.ranks:
        gpu, speed = info.gpu, gbps.get(info.rank)
        if gpu and gpu.uuid:
            seen[info.node].append(
                GpuSighting(id=gpu.uuid, serial=gpu.serial, gpu=gpu.index, gbps=speed)
            )
        elif rehearsal:
            host = machines.get(info.node, Machine()).system_uuid or info.node
            place = info.local_rank
            seen[info.node].append(GpuSighting(id=f"{host}/{place}", gpu=place, gbps=speed))
    return seen

"""A group as a plan and its evidence, which is all that the judge is given."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from commval.api.baseline import Baseline
from commval.api.model import Backend, Profile, WorkloadType
from commval.api.switches import SwitchTray
from commval.api.workload import Threshold
from commval.baselines.matching import rounds_to
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import (
    Aspect,
    Evidence,
    Fault,
    GpuInfo,
    RankInfo,
    ToolOutput,
    WorkloadEvidence,
)
from commval.importers import copies
from commval.importers.groups import Group, is_nameless
from commval.importers.model import caveats, hosts
from commval.importers.model.workloads import Workload
from commval.importers.nccl_tests import sweeps
from commval.importers.status import evidence as status
from commval.judge.advice.signatures import signatures
from commval.report.model import FindingKind


@dataclass(frozen=True)
class Expectations:
    """What the user knows that the files do not say."""

    baselines: Sequence[Baseline] = ()
    thresholds: Sequence[Threshold] = ()
    require_baseline: bool = False
    one_clique: bool | None = None
    """Whether NVLink should join all ranks. None: deduce it."""
    switch_map: list[SwitchTray] | None = None


def tool_output(
    name: str, group: Group, expected: Expectations, *, from_command: bool = False
) -> ToolOutput:
    """A file is meant to test the fabric. A command may be for anything, so less is no gap."""
    workloads = _workloads(group)
    only_copies = group.copy_runs and not (from_command or group.sweeps)
    if only_copies and (gap := copies.no_pairs(group.copy_runs)):
        workloads[-1].add_gap(*gap)
    one_clique = _one_clique(group) if expected.one_clique is None else expected.one_clique
    if group.machines:
        # Hosts that someone asked for their status need not be one clique.
        one_clique = bool(expected.one_clique) and status.all_show_the_fabric(group.machines)
    # Inside a workload, a set-up mistake excuses the slowness that it causes.
    handicaps = list(filter(_is_handicap, group.failures))
    for workload in workloads:
        workload.faults += [each for each in handicaps if each not in workload.faults]
        if group.ran_alone:
            workload.faults.append(caveats.RAN_ALONE)
        elif one_clique is None and not group.causes:
            workload.faults.append(caveats.UNEXPLAINED_PATH)
    plan = _plan(name, group, workloads, expected, one_clique=bool(one_clique))
    guessed = expected.one_clique is None and not any(s.log.clique_size for s in group.sweeps)
    made_up = hosts.made_up(group.runs)
    lacking = {
        Aspect.ONE_RACK: one_clique and guessed and group.sweeps and len(group.nodes) > 1,
        Aspect.HOST_NAMES: made_up or not group.nodes or any(map(is_nameless, plan.nodes)),
        Aspect.GPU_NUMBERS: not all(device.numbered for device in group.devices),
    }
    evidence = _evidence(group, workloads)
    evidence.cannot_show = list(filter(lacking.get, lacking))
    return ToolOutput(plan=plan, evidence=evidence, notes=list(dict.fromkeys(_notes(group))))


def _workloads(group: Group) -> list[Workload]:
    workloads = [sweeps.sweep_workload(sweep, group.causes) for sweep in group.sweeps]
    for run in group.copy_runs:
        workloads += copies.copy_workloads(run, group.causes)
    if group.log and not group.runs and not group.causes:
        workloads.append(sweeps.log_workload(group.log))
    return workloads


def _is_handicap(failure: Fault) -> bool:
    """Whether it is a set-up mistake that holds for every run."""
    cause = signatures().get(failure.cause or "")
    return cause is not None and cause.kind is FindingKind.SETUP_ERROR and cause.aftermath


def _one_clique(group: Group) -> bool | None:
    # A copy from GPU to GPU cannot leave its clique.
    if any(map(copies.pair_tests, group.copy_runs)):
        return True
    return caveats.one_clique(group.devices, [sweep.log for sweep in group.sweeps])


def _judges(threshold: Threshold, workload: Workload, ranks: int) -> bool:
    if workload.type is WorkloadType.MNNVL_BANDWIDTH and not threshold.min_bus_bandwidth_gbps:
        return False  # A matrix holds no times.
    return workload.takes_thresholds and any(
        rounds_to(case.size_bytes, threshold.size, ranks)
        and threshold.collective in (None, case.collective)
        for case in workload.cases
    )


def _plan(
    name: str, group: Group, workloads: list[Workload], expected: Expectations, *, one_clique: bool
) -> Plan:
    everyone = list(dict.fromkeys([*group.nodes, *group.logged_hosts, *group.bystanders]))
    ranks = len(group.devices)
    return Plan(
        group=name,
        backend=Backend.CUDA,
        profile=Profile.STANDARD,
        nodes=(group.runs and group.nodes) or everyone,
        ranks_per_node=max(Counter(device.host for device in group.devices).values(), default=1),
        one_clique=one_clique,
        share_gpu=caveats.share_a_gpu(group.devices),
        imported=True,
        workloads=[
            WorkloadPlan(
                index=index,
                type=workload.type,
                cases=workload.cases,
                thresholds=[each for each in expected.thresholds if _judges(each, workload, ranks)],
            )
            for index, workload in enumerate(workloads)
        ],
        run_seconds=0,
        stall_seconds=0,
        fabric_wait_seconds=0,
        require_baseline=expected.require_baseline,
        baselines=list(expected.baselines),
        switch_map=expected.switch_map,
    )


def _evidence(group: Group, workloads: list[Workload]) -> Evidence:
    placed = {id(fault) for workload in workloads for fault in workload.faults}
    return Evidence(
        ranks=list(_ranks(group)),
        workloads=[
            WorkloadEvidence(index=index, type=each.type, cases=each.results, faults=each.faults)
            for index, each in enumerate(workloads)
        ],
        faults=[each for each in group.failures if id(each) not in placed],
        health_before=status.readings(group.machines, last=False),
        health_after=status.readings(group.machines, last=True),
        xids=group.xids,
        pods=group.pods,
        # A run that was cut off says so itself, as a fault of its workload.
        complete=True,
    )


def _ranks(group: Group) -> Iterator[RankInfo]:
    versions = {name: value for run in group.runs for name, value in run.versions.items()}
    settings = {name: value for sweep in group.sweeps for name, value in sweep.settings.items()}
    on_host: Counter[str] = Counter()
    for device in group.devices:
        yield RankInfo(
            rank=device.rank,
            node=device.host,
            local_rank=on_host[device.host],
            gpu=GpuInfo(index=device.gpu, name=device.name, pci_address=device.pci_address),
            versions=dict(sorted(versions.items())),
            nccl_settings=settings,
        )
        on_host[device.host] += 1


def _notes(group: Group) -> Iterator[str]:
    yield from (*group.notes, *status.notes(group.machines), *hosts.made_up(group.runs))
    for log in filter(None, [group.log, *(sweep.log for sweep in group.sweeps)]):
        if log.mnnvl is not None:
            clique = f", a clique of {log.clique_size}" if log.mnnvl and log.clique_size else ""
            yield f"NCCL's log shows MNNVL {int(log.mnnvl)}{clique}."
        if log.warnings and not group.causes:
            yield f"NCCL warned: {log.warnings[0]}"
    if caveats.share_a_gpu(group.devices):
        yield "Ranks shared a GPU, so this says little about NVLink."
    for sweep in group.sweeps:
        yield from sweeps.notes(sweep)
    for run in group.copy_runs:
        yield from copies.notes(run)

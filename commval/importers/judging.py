"""A group as a plan and its evidence, and then the judge's verdict on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from commval.api.baseline import Baseline
from commval.api.model import Backend, Profile, WorkloadType
from commval.api.workload import Threshold
from commval.baselines.matching import rounds_to
from commval.catalogue.plan import Plan, WorkloadPlan
from commval.evidence.model import Evidence, Fault, FaultKind, WorkloadEvidence
from commval.importers import copies
from commval.importers.groups import Group
from commval.importers.input.host_labels import is_placeholder
from commval.importers.model import caveats
from commval.importers.model.workloads import Workload
from commval.importers.nccl_tests import sweeps
from commval.importers.nvbandwidth.testcases import UNNAMED_HOST
from commval.importers.status import evidence as status
from commval.judge import judge_group
from commval.report.model import Finding, GroupReport, Verdict

_NO_DATA = Fault(
    kind=FaultKind.GAP,
    message="The file shows no fault, but it holds no test either, so no data moved.",
    next_step="Run commval, nccl-tests or nvbandwidth on these nodes.",
)


@dataclass(frozen=True)
class Expectations:
    """What the user knows that the files do not say."""

    baselines: Sequence[Baseline] = ()
    thresholds: Sequence[Threshold] = ()
    require_baseline: bool = False
    one_clique: bool | None = None
    """Whether NVLink should join all ranks. None: deduce it."""


class Judged(NamedTuple):
    report: GroupReport
    thresholds: list[Threshold]
    """Those that fit one of its cases."""


def plan_and_evidence(
    name: str, group: Group, expected: Expectations, *, from_command: bool = False
) -> tuple[Plan, Evidence]:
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
    for workload in workloads:
        workload.faults += [each for each in group.handicaps if each not in workload.faults]
        if group.ran_alone:
            workload.faults.append(caveats.RAN_ALONE)
        elif one_clique is None and not group.failures and not group.handicaps:
            workload.faults.append(caveats.UNEXPLAINED_PATH)
    plan = _plan(name, group, workloads, expected, one_clique=bool(one_clique))
    guessed = expected.one_clique is None and not any(s.log.clique_size for s in group.sweeps)
    plan.clique_assumed = bool(one_clique and guessed and group.sweeps and len(group.hosts) > 1)
    plan.from_command = from_command or None
    evidence = _evidence(group, workloads)
    if not (workloads or from_command):
        evidence.faults.append(_NO_DATA)
    return plan, evidence


def judge_imported(name: str, group: Group, expected: Expectations) -> Judged:
    plan, evidence = plan_and_evidence(name, group, expected)
    report = judge_group(plan, evidence, findings=group.found)
    report.findings = findings_of(report) or report.findings
    if group.machines:
        status.drop_guesses(group.machines, report)
    report.notes = list(dict.fromkeys([*report.notes, *group.notes()]))
    if plan.clique_assumed and report.verdict is Verdict.FAILED:
        report.notes.append("The hosts were taken to be one rack. If not, use --across-racks.")
    renamed = group.by_rank_only or any(run.names_shared for run in group.runs)
    renamed = renamed or any(map(is_placeholder, plan.nodes))
    if renamed or group.hosts in ([], [UNNAMED_HOST]):
        for finding in report.findings:
            finding.reproduce = None
    return Judged(report, [each for workload in plan.workloads for each in workload.thresholds])


def findings_of(report: GroupReport) -> list[Finding]:
    """Without the one that says no more than that nothing was tested."""
    return [each for each in report.findings if each.message != _NO_DATA.message]


def _workloads(group: Group) -> list[Workload]:
    workloads = [sweeps.sweep_workload(sweep, group.failures) for sweep in group.sweeps]
    for run in group.copy_runs:
        workloads += copies.copy_workloads(run, group.failures)
    if group.bare_log and not group.runs and not group.failures:
        workloads.append(sweeps.log_workload(group.bare_log))
    return workloads


def _one_clique(group: Group) -> bool | None:
    # A copy from GPU to GPU cannot leave its clique.
    if any(copies.is_pair_test(run, test) for run in group.copy_runs for test in run.tests):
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
    failing_hosts = [host for failure in group.failures for host in failure.nodes]
    failing_hosts += [xid.node for xid in group.xids if xid.node]
    ranks = len(group.devices)
    return Plan(
        group=name,
        backend=Backend.CUDA,
        profile=Profile.STANDARD,
        nodes=(group.runs and group.hosts) or list(dict.fromkeys([*group.hosts, *failing_hosts])),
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
    )


def _evidence(group: Group, workloads: list[Workload]) -> Evidence:
    placed = {id(fault) for workload in workloads for fault in workload.faults}
    return Evidence(
        ranks=group.ranks(),
        workloads=[
            WorkloadEvidence(index=index, type=each.type, cases=each.results, faults=each.faults)
            for index, each in enumerate(workloads)
        ],
        faults=[each for each in group.failures if id(each) not in placed],
        health_before=status.readings(group.machines, last=False),
        health_after=status.readings(group.machines, last=True),
        xids=group.xids,
        # A run that was cut off says so itself, as a fault of its workload.
        complete=True,
    )

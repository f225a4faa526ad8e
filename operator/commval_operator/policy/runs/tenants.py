"""Keeps a run out of the way of other people's jobs, and of driver upgrades."""

from collections.abc import Mapping

from commval.api.model import Backend
from commval.api.spec import ValidationSpec
from commval.hosts import fold_hosts
from commval.report.model import Finding, FindingKind
from commval.words import some
from commval_operator.model.snapshot import Group, Node, Snapshot, Validation
from commval_operator.model.stored import Run
from commval_operator.model.usage import Tenancy, Tenant, jobs_on
from commval_operator.model.wording import setup_error
from commval_operator.policy.runs.diagnosis import Holdup


def waits_for_jobs(spec: ValidationSpec) -> bool:
    """Whether its workers are made only once all their GPUs are free. Kueue sees to its own."""
    return spec.backend is Backend.CUDA and not (spec.queue_name or spec.is_passive)


def in_the_way(
    validation: Validation, group: Group, run: Run, snapshot: Snapshot
) -> dict[str, Tenant]:
    """By node, the job that has GPUs which the run has yet to get."""
    if not waits_for_jobs(validation.spec) or run.running_since:
        return {}
    staffed, nodes = {pod.node for pod in group.children.workers}, snapshot.nodes or {}
    priority = snapshot.capabilities[validation.meta.namespace].preempts_at(validation.spec)
    return {
        name: tenant
        for name, tenant in jobs_on(run.nodes, snapshot.usage or {}, priority).items()
        if name not in staffed
        if name not in nodes or tenant.gpus + run.ranks_per_node > nodes[name].allocatable_gpus
    }


def must_start_over(
    validation: Validation, group: Group, run: Run, jobs: Mapping[str, Tenant]
) -> bool:
    """Whether a job came first: to a node of a launched run, or one that was chosen as idle."""
    if job := group.children.job:
        return bool(jobs) and not (job.finished or group.children.launcher)
    roster, all_idle = validation.roster, validation.spec.target.only_idle or validation.gate_uid
    named = roster.by_name[group.name].nodes if roster and not all_idle else ()
    return any(n not in named and each.tenancy is not Tenancy.LEAVING for n, each in jobs.items())


def lost_to_jobs(validation: Validation, jobs: Mapping[str, Tenant]) -> Finding | None:
    """A gate's run waits for no job: that would hold up the rest of its batch."""
    if not validation.gate_uid or all(e.tenancy is Tenancy.LEAVING for e in jobs.values()):
        return None
    return Finding(
        kind=FindingKind.MISSING_NODES,
        message=f"Not all of its nodes are free any more: {described(jobs)}.",
        next_step="The gate tries again.",
    )


def waits_for(
    validation: Validation, jobs: Mapping[str, Tenant], snapshot: Snapshot
) -> Holdup | None:
    """Why a run is not launched yet."""
    if not jobs and (snapshot.usage is not None or not waits_for_jobs(validation.spec)):
        return None
    what = described(jobs) or "the list of pods"
    return Holdup(
        f"Waiting for {what}, and taking no GPU until all are free",
        "Let the job end and keep the next off with `commval hold`, raise timeouts.scheduling, or "
        "test only idle nodes with onlyIdle.",
    )


def described(jobs: Mapping[str, Tenant]) -> str:
    """Such as "job team/train on tray-[01-16]"."""
    nodes: dict[str, list[str]] = {}
    for name, tenant in jobs.items():
        nodes.setdefault(tenant.job, []).append(name)
    return some([f"job {job} on {fold_hosts(own)}" for job, own in nodes.items()], 3, "; ")


def upgrade_due(run: Run, nodes: Mapping[str, Node] | None) -> Finding | None:
    """An upgrade fails on a pod that it may not evict, and gives no more warning than this."""
    due = [name for name in run.nodes if nodes and name in nodes and nodes[name].upgrade_state]
    if not due:
        return None
    return setup_error(
        f"The run made way for a driver upgrade of {fold_hosts(due)}",
        "Run it again once GPU Operator has labelled them upgrade-done.",
    )

"""Follows a group from its turn to its result: queue, scheduling, running, and their deadlines."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from commval.api.spec import ValidationSpec
from commval.api.status import GroupPhase
from commval.report.model import Finding
from commval.units import format_duration
from commval.words import counted
from commval_operator.model.actions import Abort, Action, Judge, Launch, PostEvent, SaveRun
from commval_operator.model.snapshot import Group, Pod, Snapshot
from commval_operator.model.stored import Run
from commval_operator.model.wording import setup_error
from commval_operator.policy.runs.diagnosis import Holdup, diagnose
from commval_operator.policy.runs.losses import how_it_ended, lost_nodes, lost_workers
from commval_operator.policy.runs.queueing import misplaced, never_admitted, why_queued
from commval_operator.policy.runs.tenants import upgrade_due

IDLE_SCHEDULING_SECONDS = 120
LAUNCHER_GRACE_SECONDS = 60
"""The launcher keeps its own deadline, and is given this long to write its evidence."""
_LOG_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Progress:
    phase: GroupPhase
    message: str | None = None
    actions: tuple[Action, ...] = ()


def scheduling_seconds(spec: ValidationSpec) -> int:
    limit = spec.timeouts.scheduling
    return (
        min(limit, IDLE_SCHEDULING_SECONDS) if spec.target.only_idle or spec.is_passive else limit
    )


def follow(
    spec: ValidationSpec, group: Group, run: Run, snapshot: Snapshot, waits: Holdup | None
) -> Progress:
    """`waits` is what keeps it from being launched, if anything."""
    children, fleet = group.children, snapshot.fleet
    job, launcher, now = children.job, children.launcher, children.seen_at
    # Deleting the job also kills its launcher, which may be seen first.
    ended_well = launcher is not None and launcher.ended and not _ended_badly(launcher)
    if run.launched and (job is None or job.deleting) and not ended_well:
        return _abort(
            spec,
            group,
            setup_error(
                f"MPIJob {group.object_name} was deleted before it ended",
                "Run it again. To stop a validation, suspend or delete the validation itself.",
            ),
        )
    if job and not run.launched:
        domain_uid = children.domain.uid if children.domain else None
        seen = run.model_copy(update={"launched": True, "domain_uid": domain_uid})
        message = (
            f"Group {group.name}: MPIJob {group.object_name} for {counted(len(run.nodes), 'node')}"
        )
        message += f"; {run.nics.summary}" if run.nics else ""
        phase = GroupPhase.QUEUED if job.suspended else GroupPhase.SCHEDULING
        return Progress(phase, None, (SaveRun(seen), PostEvent("GroupStarted", message)))
    if not (launcher and launcher.ended) and (finding := upgrade_due(run, snapshot.nodes)):
        return _abort(spec, group, finding)
    if job and job.suspended:
        return _queued(spec, group, run)
    if job and run.queued_since:
        waited = run.queued_seconds + round((now - run.queued_since).total_seconds())
        changes = {"queued_since": None, "queued_seconds": waited, "started_at": now}
        admitted = PostEvent("GroupAdmitted", f"Group {group.name} left the queue")
        return Progress(
            GroupPhase.SCHEDULING, None, (SaveRun(run.model_copy(update=changes)), admitted)
        )
    nodes = fleet.nodes if fleet and fleet.read_at > run.started_at else None
    loss = lost_nodes(run.nodes, nodes) if nodes is not None else None
    if run.launched and launcher and launcher.ended:
        return _ended(spec, group, run, launcher)
    if run.launched and (loss := loss or lost_workers(run, children) or _lost_domain(run, group)):
        return _abort(spec, group, loss)
    # Under Kueue, the launcher starts without waiting for the workers.
    staffed = sum(pod.started for pod in children.workers) >= len(run.nodes)
    if run.running_since or (run.launched and launcher and launcher.started and staffed):
        return _running(spec, group, run)
    if spec.queue_name and nodes and (finding := misplaced(run, group, nodes)):
        return _abort(spec, group, finding)
    return _scheduling(spec, group, run, None if job else waits)


def _is_past(now: datetime, start: datetime, seconds: float) -> bool:
    return now - start > timedelta(seconds=seconds)


def _ended_badly(launcher: Pod) -> bool:
    return launcher.phase == "Failed" or bool(launcher.reason)


def _lost_domain(run: Run, group: Group) -> Finding | None:
    domain = group.children.domain
    if run.compute_domain and (domain is None or domain.deleting):
        return setup_error(
            f"ComputeDomain {group.object_name} was deleted, which stops IMEX under the ranks",
            "Run it again.",
        )
    return None


def _judge(spec: ValidationSpec, group: Group, launcher: Pod, *findings: Finding) -> Progress:
    return judging(spec, group, Judge(launcher.name, findings))


def judging(spec: ValidationSpec, group: Group, judge: Judge) -> Progress:
    """Tries again for a while if a log cannot be read."""
    retry, patience = group.retry, min(_LOG_PATIENCE_SECONDS, spec.timeouts.stall)
    last_try = (
        retry is not None
        and retry.action is Judge
        and _is_past(group.children.seen_at, retry.since, patience)
    )
    if retry and last_try and retry.code is None:
        ours = setup_error(retry.message, "This is a fault in commval; its log has the details.")
        return Progress(GroupPhase.RUNNING, None, (Abort((*judge.findings, ours)),))
    return Progress(GroupPhase.RUNNING, None, (replace(judge, last_try=last_try),))


def _abort(spec: ValidationSpec, group: Group, finding: Finding) -> Progress:
    """What the launcher has already written still counts."""
    launcher = group.children.launcher
    if launcher and launcher.started:
        return _judge(spec, group, launcher, finding)
    return Progress(GroupPhase.SCHEDULING, finding.message, (Abort((finding,)),))


def _queued(spec: ValidationSpec, group: Group, run: Run) -> Progress:
    now, message = group.children.seen_at, why_queued(spec, group)
    if run.queued_since is None:
        # Kueue took its admission back, and the pods with it.
        again = run.model_copy(update={"queued_since": now, "running_since": None, "workers": {}})
        return Progress(GroupPhase.QUEUED, message, (SaveRun(again),))
    if finding := never_admitted(spec, group, now - run.queued_since, scheduling_seconds(spec)):
        return Progress(GroupPhase.QUEUED, message, (Abort((finding,)),))
    return Progress(GroupPhase.QUEUED, message)


def _scheduling(spec: ValidationSpec, group: Group, run: Run, waits: Holdup | None) -> Progress:
    children, holdup = group.children, waits or diagnose(run, group)
    job, limit = children.job, scheduling_seconds(spec)
    if holdup.hopeless:
        return _abort(spec, group, setup_error(holdup.message, holdup.next_step))
    if _is_past(children.seen_at, run.started_at, limit):
        message = f"The group did not start within {format_duration(limit)}. {holdup.message}"
        return _abort(spec, group, setup_error(message, holdup.next_step))
    if job and job.finished and children.launcher is None:
        return _abort(spec, group, _launcher_gone(group))
    leftovers = children.pods or (children.domain and children.domain.deleting)
    actions = () if job or leftovers or waits else (Launch(run),)
    return Progress(GroupPhase.SCHEDULING, holdup.message, actions)


def _launcher_gone(group: Group) -> Finding:
    job = group.children.job
    detail = f" ({job.failure})" if job and job.failure else ""
    return setup_error(
        f"The launcher pod was deleted, and its log with it{detail}",
        "Find out what removed it (a drain, a preemption, a clean-up job), and run it again.",
    )


def _running(spec: ValidationSpec, group: Group, run: Run) -> Progress:
    children = group.children
    launcher = children.launcher
    if launcher is None or launcher.deleting or not launcher.started:
        return _abort(spec, group, _launcher_gone(group))
    workers = {pod.node: pod.uid for pod in children.workers if pod.node}
    if run.running_since is None or not workers.keys() <= run.workers.keys():
        since = run.running_since or children.seen_at
        save = SaveRun(run.model_copy(update={"running_since": since, "workers": workers}))
        news = () if run.running_since else (PostEvent("GroupRunning", f"Group {group.name} runs"),)
        return Progress(GroupPhase.RUNNING, None, (save, *news))
    limit = spec.run_seconds
    if _is_past(children.seen_at, run.running_since, limit + LAUNCHER_GRACE_SECONDS):
        finding = setup_error(
            f"The launcher did not end within its {format_duration(limit)}",
            "Check the launcher's node, and that the image is of the operator's version.",
        )
        return _abort(spec, group, finding)
    return Progress(GroupPhase.RUNNING)


def _ended(spec: ValidationSpec, group: Group, run: Run, launcher: Pod) -> Progress:
    children = group.children
    cause = lost_workers(run, children)
    if cause is None and _ended_badly(launcher) and launcher.deleting:
        cause = _launcher_gone(group)
    if cause is None and _ended_badly(launcher):
        cause = setup_error(
            f"The launcher {how_it_ended(launcher)}",
            "Read the log excerpt, check that the image is a workloads image, and run it again.",
        )
    if cause is None and not all(pod.started for pod in children.workers):
        holdup = diagnose(run, group)
        cause = setup_error(holdup.message, holdup.next_step)
    cause = cause or _lost_domain(run, group)
    return _judge(spec, group, launcher, *filter(None, [cause]))

"""Which of a validation's waiting groups start now, and what the others wait for."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from commval.api.spec import ValidationSpec
from commval.api.status import GroupPhase
from commval_operator.model import names
from commval_operator.model.actions import Abort, BeginRun, Launch
from commval_operator.model.snapshot import Fleet, RetryState, Snapshot, Validation
from commval_operator.model.stored import RosterGroup
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.node_selection import needs_usage, select_nodes
from commval_operator.policy.placement.reservations import Reservations
from commval_operator.policy.runs.progress import Progress
from commval_operator.policy.runs.tenants import in_the_way, lost_to_jobs, waits_for_jobs

_BLIP = timedelta(seconds=5)


class Context(NamedTuple):
    """What all validations share in one pass, which goes through them oldest first."""

    snapshot: Snapshot
    reservations: Reservations
    health: FleetHealth


@dataclass
class Admission:
    progress: dict[str, Progress] = field(default_factory=dict)
    needs_fleet: bool = False
    needs_finalizer: bool = False


def usable_fleet(validation: Validation, snapshot: Snapshot) -> Fleet | None:
    fleet = snapshot.fleet
    if not (fleet and fleet.fresh_until and snapshot.now <= fleet.fresh_until):
        return None
    if fleet.read_at < validation.first_seen:
        return None
    return None if fleet.busy is None and minds_jobs(validation.spec) else fleet


def minds_jobs(spec: ValidationSpec) -> bool:
    """Whether a turn needs to know who uses the nodes."""
    return needs_usage(spec) or waits_for_jobs(spec)


def _persists(retry: RetryState | None, snapshot: Snapshot) -> bool:
    """Between its attempts, what cannot even be stored must not hold up other validations."""
    return retry is not None and snapshot.now - retry.since > _BLIP


def admit(validation: Validation, waiting: list[RosterGroup], context: Context) -> Admission:
    snapshot, reservations, health = context
    spec, meta = validation.spec, validation.meta
    if spec.is_passive:
        reservations = Reservations(())  # It stands in no line.
    fleet, capabilities = usable_fleet(validation, snapshot), snapshot.capabilities[meta.namespace]
    slots = spec.max_parallel_groups - sum(bool(g.run) for g in validation.groups.values())
    admission = Admission()
    at_limit = Progress(
        GroupPhase.WAITING, f"Waiting for a slot: maxParallelGroups is {spec.max_parallel_groups}"
    )
    for entry in waiting:
        group = validation.groups[entry.name]
        if slots <= 0 or reservations.closed_by:
            behind = Progress(
                GroupPhase.WAITING, f"Waiting for its turn after {reservations.closed_by}"
            )
            admission.progress[entry.name] = at_limit if slots <= 0 else behind
            continue
        retry = group.retry
        if retry and _persists(retry, snapshot) and retry.is_resting(snapshot.now):
            admission.progress[entry.name] = Progress(GroupPhase.WAITING)
            admission.needs_finalizer = True
            continue
        wanted = entry.nodes
        # onlyIdle waits for nobody: a node that another validation has is a busy one.
        reason = None if spec.target.only_idle else reservations.wait_for(wanted)
        progress = Progress(GroupPhase.WAITING, reason)
        if reason is None and fleet is None:
            admission.needs_fleet = True
            slots -= 1
        elif reason is None and fleet is not None:
            selection = select_nodes(
                spec, entry, fleet, capabilities, health, reservations, snapshot.now
            )
            run = selection.run
            jobs = in_the_way(validation, group, run, snapshot) if run else {}
            lost = lost_to_jobs(validation, jobs)
            if selection.short_of_peers and (reason := reservations.wait_for(entry.peers)):
                progress, wanted = Progress(GroupPhase.WAITING, reason), wanted + entry.peers
            elif run is None or lost or (selection.short_of_peers and validation.gate_uid):
                # A gate counts no run that is short of peers, and will make another.
                abort = Abort((*selection.findings, *filter(None, [lost])), len(selection.busy))
                progress, wanted = Progress(GroupPhase.WAITING, None, (abort,)), []
            else:
                slots, wanted = slots - 1, run.nodes
                admission.needs_finalizer = True
                if names.FINALIZER in meta.finalizers:
                    run = run.model_copy(update={"waits_for_jobs": bool(jobs)})
                    launch = () if group.children.exist or jobs else (Launch(run),)
                    progress = Progress(GroupPhase.WAITING, None, (BeginRun(run), *launch))
        admission.progress[entry.name] = progress
        if progress.actions or not _persists(validation.retry, snapshot):
            reservations.keep(wanted, meta)
    return admission

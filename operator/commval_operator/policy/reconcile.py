"""The whole decision: a pure function from what was observed to the steps to take."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from commval_operator.model.actions import Step
from commval_operator.model.snapshot import Meta, Snapshot
from commval_operator.policy.admission import Context, minds_jobs
from commval_operator.policy.gate.gate import reconcile_gate
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.marks import node_steps
from commval_operator.policy.health.upkeep import record_steps
from commval_operator.policy.placement.reservations import (
    Reservations,
    in_order_of_arrival,
    in_order_of_service,
)
from commval_operator.policy.schedule import reconcile_schedule
from commval_operator.policy.validation import reconcile_validation

_FLEET_SECONDS = 10
_NODES_READ_PER_SECOND = 50


@dataclass
class Decision:
    steps: list[Step] = field(default_factory=list)
    wake_times: list[datetime] = field(default_factory=list)
    """When time alone will change the decision about something that is otherwise idle."""
    wants_nodes: bool = False
    wants_usage: bool = False
    """These two ask for a later snapshot with a fresh listing of nodes, and of who uses them."""
    errors: list[tuple[Meta, Exception]] = field(default_factory=list)
    """Our own faults. One object's must not stop the others."""


def reconcile(snapshot: Snapshot) -> Decision:
    decision = Decision()
    validations = in_order_of_arrival(snapshot.validations)
    health = FleetHealth.in_snapshot(snapshot)
    context = Context(snapshot, Reservations(validations), health)
    by_schedule = defaultdict(list)
    for validation in validations:
        by_schedule[validation.schedule_uid].append(validation)
    for validation in in_order_of_service(validations):
        if validation.meta.namespace not in snapshot.capabilities:
            continue
        try:
            outcome = reconcile_validation(validation, context)
        except Exception as error:
            decision.errors.append((validation.meta, error))
            continue
        decision.steps += outcome.steps
        decision.wake_times += filter(None, [outcome.wake_at])
        if outcome.needs_fleet:
            decision.wants_nodes = True
            decision.wants_usage |= minds_jobs(validation.spec)
    if _must_list_nodes(snapshot):
        # No watch tells of the claims, and one may be all that a run waits for.
        groups = ((v, group) for v in validations for group in v.groups.values() if group.run)
        decision.wants_usage |= any(minds_jobs(v.spec) and not g.children.job for v, g in groups)
        decision.wants_nodes = True

    for schedule in [] if snapshot.settings.draining else snapshot.schedules:
        if schedule.acting or schedule.meta.namespace not in snapshot.capabilities:
            continue
        try:
            actions, due = reconcile_schedule(
                schedule, by_schedule[schedule.meta.uid], snapshot.now, health.cited
            )
        except Exception as error:
            decision.errors.append((schedule.meta, error))
            continue
        decision.steps += [Step(tuple(actions), schedule)] if actions else []
        decision.wake_times += filter(None, [due])

    for gate in [] if snapshot.settings.draining else snapshot.gates:
        if gate.acting or gate.meta.namespace not in snapshot.capabilities:
            continue
        try:
            gated = reconcile_gate(gate, [v for v in validations if v.gate == gate.key], context)
        except Exception as error:
            decision.errors.append((gate.meta, error))
            continue
        decision.steps += [Step(tuple(gated.actions), gate)] if gated.actions else []
        decision.wake_times += gated.wake_times
        decision.wants_nodes |= gated.wants_usage
        decision.wants_usage |= gated.wants_usage

    decision.steps += node_steps(snapshot, health)
    decision.steps += record_steps(snapshot, health) if snapshot.upkeep_is_due else []
    return decision


def _must_list_nodes(snapshot: Snapshot) -> bool:
    """A silent watch must not hide that a run has lost a node, or that its nodes are free."""
    if not any(group.run for each in snapshot.validations for group in each.groups.values()):
        return False
    if snapshot.fleet is None:
        return True
    seconds = max(_FLEET_SECONDS, len(snapshot.fleet.nodes) / _NODES_READ_PER_SECOND)
    return snapshot.now - snapshot.fleet.read_at > timedelta(seconds=seconds)

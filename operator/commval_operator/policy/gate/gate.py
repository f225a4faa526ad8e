"""A gate's next steps: note what happened to its nodes, test them, and say where they stand."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from commval.api.gate import GateStatus, WaitingNode
from commval.api.model import Backend
from commval.api.status import READY
from commval.hosts import fold_hosts, natural
from commval.judge.fitness import why_never_fit
from commval.words import clipped, counted, some
from commval_operator.model.actions import (
    Action,
    DeleteValidation,
    PostEvent,
    WriteLedger,
    WriteStatus,
)
from commval_operator.model.holds import GateEntry
from commval_operator.model.snapshot import NEVER, Gate, Node, Validation
from commval_operator.policy.admission import Context
from commval_operator.policy.gate.batches import Batcher, Batching
from commval_operator.policy.gate.triggers import changed, observed_ledger
from commval_operator.policy.status import condition

_VALIDATIONS_KEPT = 20
_NODES_IN_STATUS = 50


@dataclass
class GateOutcome:
    actions: list[Action] = field(default_factory=list)
    wake_times: list[datetime] = field(default_factory=list)
    wants_usage: bool = False


def reconcile_gate(gate: Gate, validations: list[Validation], context: Context) -> GateOutcome:
    """`validations` are those that count for the gate, oldest first."""
    snapshot, spec = context.snapshot, gate.spec
    nodes, now = snapshot.nodes, snapshot.now
    if gate.meta.deleting_since or nodes is None:
        return GateOutcome()
    if spec is None:
        return GateOutcome(_write(gate, gate.status, ("InvalidSpec", str(gate.problem)), now))
    latest = {name: each for each in validations for name in each.spec.target.node_names or ()}
    ledger = observed_ledger(gate, spec, nodes, latest, context.health, now)
    waiting = {name: entry.pending for name, entry in ledger.items() if entry.pending}
    batching = Batcher(gate, spec, nodes, context).batch(waiting, latest)
    for name, pending in batching.pending.items():
        ledger[name] = changed(ledger[name], pending=pending)
    for name in {*batching.reserved, *(n for n, entry in ledger.items() if entry.reserved_for)}:
        ledger[name] = changed(ledger[name], reserved_for=batching.reserved.get(name))
    changes: dict[str, GateEntry | None] = dict.fromkeys(gate.ledger.keys() - ledger.keys())
    changes |= {name: entry for name, entry in ledger.items() if entry is not gate.ledger.get(name)}

    # The ledger goes first: a validation must not be older than the wait that it ends.
    actions: list[Action] = [WriteLedger(changes)] if changes else []
    guarded = sum(map(gate.guards, nodes.values()))
    status = _status(guarded, batching, nodes)
    status.exempt_nodes = sum(bool(entry.exempt) for entry in ledger.values()) or None
    actions += _write(gate, status, _trouble(gate, batching, context), now)
    actions += _trim(
        gate, validations, {latest[n].meta.uid for n in waiting if n in latest}, context
    )
    for creation in batching.creations:
        tested = fold_hosts(creation.spec.target.node_names or [])
        actions += [creation, PostEvent("Created", f"Created {creation.name} for {tested}")]
    return GateOutcome(actions, batching.wake_times, batching.wants_usage)


def _status(guarded: int, batching: Batching, nodes: Mapping[str, Node]) -> GateStatus:
    longest = sorted(batching.pending.items(), key=lambda item: (item[1].since, natural(item[0])))
    return GateStatus(
        guarded_nodes=guarded,
        waiting_nodes=len(longest),
        held_nodes=sum(nodes[name].is_held for name in batching.pending),
        nodes=[
            WaitingNode(
                name=name,
                trigger=pending.trigger,
                since=pending.since.replace(microsecond=0),
                held=nodes[name].is_held,
                message=batching.messages.get(name, "Waiting for its turn"),
            )
            for name, pending in longest[:_NODES_IN_STATUS]
        ],
    )


def _trouble(gate: Gate, batching: Batching, context: Context) -> tuple[str, str] | None:
    settings, health, nodes = context.snapshot.settings, context.health, context.health.nodes
    if gate.retry and gate.retry.action is not WriteStatus:
        return "Refused", gate.retry.message
    if template := gate.spec and gate.spec.template.spec:
        counts = settings.counts(rehearsal=template.backend is Backend.CPU)
        why = why_never_fit(template, any_size=settings.trust_rehearsals)
        if why := why if counts else "backend: cpu is a rehearsal, which counts for nothing":
            return "InvalidSpec", f"Its template can release no node: {why}."
    if not settings.node_actions:
        return (
            "NodeActionsOff",
            "Nodes are tested but not held, as the chart's nodeActions are off.",
        )
    since = ((n, e.since) for n, e in batching.pending.items() if e.holds and not nodes[n].is_held)
    exposed = [name for name, began in since if began > (health.entry(name).lifted or NEVER)]
    held = {name for name, node in nodes.items() if node.is_held} if exposed else set()
    if exposed and len(held - health.in_held_racks.keys()) >= settings.max_held_nodes:
        cap = counted(settings.max_held_nodes, "node")
        return "CapReached", f"nodeActions.maxHeldNodes is {cap}. Not held: {fold_hosts(exposed)}."
    failed = {rack for rack, each in health.failed_racks.items() if not each.holds}
    if failed and len(health.held_racks) >= settings.max_held_racks > 0:
        cap = counted(settings.max_held_racks, "rack")
        return "CapReached", f"nodeActions.maxHeldRacks is {cap}. Not held: {some(sorted(failed))}."
    return None


def _write(
    gate: Gate, status: GateStatus, trouble: tuple[str, str] | None, now: datetime
) -> list[Action]:
    reason, message = trouble or ("Guarding", "Nodes are held until they pass.")
    earlier, text = gate.status.conditions, clipped(message, 2000)
    ready = condition(earlier, READY, not trouble, reason, text, gate.meta, now)
    new = status.model_copy(
        update={"observed_generation": gate.meta.generation, "conditions": [ready]}
    )
    return [WriteStatus(new)] if new != gate.status else []


def _trim(
    gate: Gate, validations: list[Validation], needed: set[str], context: Context
) -> list[Action]:
    own = (v for v in validations if v.gate_uid == gate.meta.uid and not v.meta.deleting_since)
    surplus = [v.meta for v in own if v.status.phase.is_final][:-_VALIDATIONS_KEPT]
    return [
        DeleteValidation(meta)
        for meta in surplus
        if meta.uid not in needed and (meta.namespace, meta.name) not in context.health.cited
    ]

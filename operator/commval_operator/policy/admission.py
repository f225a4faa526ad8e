"""Which of a validation's waiting groups start now, and what the others wait for."""

from dataclasses import dataclass, field
from datetime import timedelta

from commval.api.status import GroupPhase
from commval_operator.model import names
from commval_operator.model.actions import GiveUp, Launch, TakeTurn
from commval_operator.model.snapshot import Fleet, Setback, Validation, World
from commval_operator.model.stored import RosterGroup
from commval_operator.policy.placement.node_selection import line_up, needs_usage
from commval_operator.policy.placement.reservations import Turns
from commval_operator.policy.results.records import Standings
from commval_operator.policy.runs.progress import Progress

_BLIP = timedelta(seconds=5)


@dataclass
class Admission:
    progress: dict[str, Progress] = field(default_factory=dict)
    needs_fleet: bool = False
    needs_finalizer: bool = False


def usable_fleet(validation: Validation, world: World) -> Fleet | None:
    fleet = world.fleet
    if not (fleet and fleet.fresh_until and world.now <= fleet.fresh_until):
        return None
    if fleet.read_at < validation.first_seen:
        return None
    return None if fleet.busy is None and needs_usage(validation.spec) else fleet


def _persists(setback: Setback | None, world: World) -> bool:
    """Between its attempts, what cannot even be stored must not hold up other validations."""
    return setback is not None and world.now - setback.since > _BLIP


def admit(
    validation: Validation,
    waiting: list[RosterGroup],
    world: World,
    turns: Turns,
    standings: Standings,
) -> Admission:
    spec, meta = validation.spec, validation.meta
    fleet, services = usable_fleet(validation, world), world.services[meta.namespace]
    slots = spec.max_parallel_groups - sum(bool(g.run) for g in validation.groups.values())
    admission = Admission()
    at_limit = Progress(
        GroupPhase.WAITING, f"Waiting for a slot: maxParallelGroups is {spec.max_parallel_groups}"
    )
    for entry in waiting:
        group = validation.groups[entry.name]
        if slots <= 0 or turns.closed_by:
            behind = Progress(GroupPhase.WAITING, f"Waiting for its turn after {turns.closed_by}")
            admission.progress[entry.name] = at_limit if slots <= 0 else behind
            continue
        setback = group.setback
        if setback and _persists(setback, world) and setback.is_resting(world.now):
            admission.progress[entry.name] = Progress(GroupPhase.WAITING)
            admission.needs_finalizer = True
            continue
        wanted = entry.nodes
        # onlyIdle waits for nobody: a node that another validation has is a busy one.
        reason = None if spec.target.only_idle else turns.wait_for(wanted)
        progress = Progress(GroupPhase.WAITING, reason)
        if reason is None and fleet is None:
            admission.needs_fleet = True
            slots -= 1
        elif reason is None and fleet is not None:
            lineup = line_up(spec, entry, fleet, services, standings, turns, world.now)
            run = lineup.run
            if lineup.short_of_peers and (reason := turns.wait_for(entry.peers)):
                progress, wanted = Progress(GroupPhase.WAITING, reason), wanted + entry.peers
            elif run is None:
                give_up = GiveUp(tuple(lineup.findings), len(lineup.busy))
                progress, wanted = Progress(GroupPhase.WAITING, None, (give_up,)), []
            else:
                slots, wanted = slots - 1, run.nodes
                admission.needs_finalizer = True
                if names.FINALIZER in meta.finalizers:
                    launch = () if group.children.exist else (Launch(run),)
                    progress = Progress(GroupPhase.WAITING, None, (TakeTurn(run), *launch))
        admission.progress[entry.name] = progress
        if progress.actions or not _persists(validation.setback, world):
            turns.keep(wanted, meta)
    return admission

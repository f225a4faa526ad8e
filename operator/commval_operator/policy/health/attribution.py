"""Finds the machine that a result is of, where a node's name has changed hands since its turn."""

from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import RunCoverage
from commval_operator.policy.health.fleet import FleetHealth, aside_key


def key_of(name: str, coverage: RunCoverage | None, health: FleetHealth) -> str:
    """The entry of the machine that ran under this name, wherever that is now."""
    return (_key_of_chosen(name, coverage, health) if coverage else None) or name


def has_left(name: str, coverage: RunCoverage, health: FleetHealth) -> bool:
    """Whether the machine that was chosen has another name now, or ran and was then replaced."""
    chosen = coverage.machines.get(name)
    if chosen and (node := health.node_with(chosen.system_uuid)) and node.name != name:
        return True
    return name in health.nodes and _key_of_chosen(name, coverage, health) is not None


def _key_of_chosen(name: str, coverage: RunCoverage, health: FleetHealth) -> str | None:
    """The entry of the machine that was chosen, if it has lost its name and is known to have run.

    That takes evidence, as a tray may also be swapped while its run is queued.
    """
    chosen, holder = coverage.machines.get(name), health.nodes.get(name)
    uuid = chosen.system_uuid if chosen else None
    if uuid is None or (holder and not holder.machine.is_other_than(chosen)):
        return None
    seen = {each.id for each in coverage.gpus.get(name, ())}
    # Some firmware gives several machines one UUID.
    own = {key: _fitted(each) for key, each in health.entries.items() if each.system_uuid == uuid}
    if key := next((key for key, gpus in own.items() if gpus & seen), None):
        return key
    # A runtime that has lost a container may say that it ended in 1970.
    ended = coverage.ended_at
    came_later = holder and ended and coverage.started_at < ended < holder.created_at
    is_refuted = seen and (any(own.values()) or seen & _fitted(health.entry(name)))
    return aside_key(name, uuid, coverage.started_at) if came_later and not is_refuted else None


def _fitted(entry: NodeRecord) -> set[str]:
    return {part.id for part in entry.parts if not part.removed}

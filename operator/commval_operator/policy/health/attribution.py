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
    """The entry of the machine that was chosen for the run, if it ran and has lost its name.

    A tray may also be swapped while its run is queued. The GPUs on record tell which it was.
    """
    uuid = coverage.machines[name].system_uuid if name in coverage.machines else None
    holder = health.nodes.get(name)
    if uuid is None or (holder and holder.machine.system_uuid in (None, uuid)):
        return None
    seen = {each.id for each in coverage.gpus.get(name, ())}
    likeness, key = _best_entry(uuid, seen, health)
    if likeness > 0:
        return key
    elsewhere = health.node_with(uuid)
    if holder is None:
        # A node that was there all along only shares the UUID.
        is_renamed = elsewhere and elsewhere.created_at >= coverage.started_at
        return elsewhere.name if elsewhere and is_renamed else None
    rival, _ = _best_entry(holder.machine.system_uuid, seen, health)
    if elsewhere:
        return elsewhere.name if likeness >= rival else None
    return (key or aside_key(name, uuid, coverage.started_at)) if likeness > rival else None


def _best_entry(uuid: str | None, seen: set[str], health: FleetHealth) -> tuple[int, str | None]:
    """The likeness and key of the machine's entry. Some firmware gives several the same UUID."""
    own = ((key, entry) for key, entry in health.entries.items() if entry.system_uuid == uuid)
    return max(((_likeness(entry, seen), key) for key, entry in own), default=(0, None))


def _likeness(entry: NodeRecord, seen: set[str]) -> int:
    """1 if it has one of these GPUs, -1 if it has only others, and 0 if that is not known."""
    fitted = {part.id for part in entry.parts if not part.removed}
    return 1 if fitted & seen else -1 if fitted and seen else 0

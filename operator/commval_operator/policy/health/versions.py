"""The versions that a node is known to have, and which nodes of a rack differ."""

from collections.abc import Iterable

from commval.versions import odd_ones_out
from commval_operator.model.history import VERSIONED
from commval_operator.policy.health.fleet import FleetHealth


def versions_of(name: str, health: FleetHealth) -> dict[str, str]:
    """As a run last saw them on this machine. The Node's own label for the driver is newer."""
    node, entry = health.nodes.get(name), health.entries.get(name)
    uuid, driver = (node.machine.system_uuid, node.machine.driver) if node else (None, None)
    seen = entry.versions if entry and uuid in (None, entry.system_uuid or uuid) else {}
    return seen | {"driver": driver} if driver else seen


def version_notes(nodes: Iterable[str], health: FleetHealth) -> list[str]:
    """A sentence for each thing of which these nodes have several versions."""
    known = {name: versions_of(name, health).items() for name in nodes}
    return odd_ones_out({n: {VERSIONED.get(k, k): v for k, v in known[n]} for n in known})

"""What a failure that names no tray means for the rest of its rack."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from commval.api.findings import FindingKind
from commval_operator.model.failure import Failure
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.snapshot import Node
from commval_operator.policy.racks import domain_of, is_tray

_SHARED_BY = 3
"""Trays. Between two, the fault may as well be either's own."""


class RackFailure(NamedTuple):
    rack: str
    trays: list[str]
    """Those that it stands against."""
    kind: FindingKind
    found_at: datetime
    namespace: str
    holds: bool

    @property
    def is_shared(self) -> bool:
        """Whether the rack's other trays are in doubt."""
        return len(self.trays) >= _SHARED_BY or self.holds

    @property
    def reason(self) -> str:
        """Follows the name of one of the rack's other trays."""
        return f"is in a rack that failed with {self.kind}"


def rack_failures(
    entries: Mapping[str, NodeRecord], nodes: Mapping[str, Node], rack_of: Callable[[str], str]
) -> dict[str, RackFailure]:
    """By rack, those that stand against nodes which are in the cluster."""
    found: dict[str, list[tuple[str, Failure]]] = defaultdict(list)
    for name, entry in entries.items():
        for failure in entry.failures:
            if failure.is_of_rack and name in nodes:
                found[rack_of(name)].append((name, failure))
    racks = {}
    for rack, own in found.items():
        last = max((each for _, each in own), key=lambda each: each.found_at)
        trays, holds = list(dict(own)), any(each.holds_rack for _, each in own)
        racks[rack] = RackFailure(rack, trays, last.kind, last.found_at, last.namespace, holds)
    return racks


def suspects(
    failures: Mapping[str, RackFailure],
    entries: Mapping[str, NodeRecord],
    nodes: Mapping[str, Node],
    rack_of: Callable[[str], str],
) -> dict[str, RackFailure]:
    """The other trays of the racks with a shared failure, which have not passed since."""
    shared = {rack: each for rack, each in failures.items() if each.is_shared}
    # A rack's label may also be on HGX nodes, or on a whole row of racks.
    domains = {rack: {domain_of(nodes[n]) for n in each.trays} for rack, each in shared.items()}
    found: dict[str, RackFailure] = {}
    for name, node in nodes.items() if shared else ():
        failure = shared.get(rack_of(name))
        if failure and name not in failure.trays:
            is_mate = domain_of(node) in domains[failure.rack] if node.clique else is_tray(node)
            passed_at = (entries[name].last_pass if name in entries else None) or UNTESTED
            found |= {name: failure} if is_mate and passed_at <= failure.found_at else {}
    return found

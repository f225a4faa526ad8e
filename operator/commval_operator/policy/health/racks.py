"""What a failure that names no tray means for the rest of its rack."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from commval.api.findings import FindingKind
from commval_operator.model.failure import Failure
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.snapshot import Node
from commval_operator.policy.racks import (
    bucketed,
    domain_of,
    domain_of_clique,
    is_one_rack,
    may_be_in_rack,
)

_SHARED_BY = 3
"""Trays. Between two, the fault may as well be either's own."""


class RackFailure(NamedTuple):
    rack: str
    trays: list[str]
    """Those that it stands against."""
    cliques: set[str]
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
    """By rack, those that stand, also against trays that have left the cluster."""
    found: dict[str, list[tuple[str, Failure]]] = defaultdict(list)
    cliques: dict[str, set[str]] = defaultdict(set)
    for name, entry in entries.items():
        for failure in (each for each in entry.failures if each.is_of_rack):
            node = nodes.get(name) or Node(name)
            has_moved = _has_moved(node, failure, nodes)
            found[rack := failure.group if has_moved else rack_of(name)].append((name, failure))
            cliques[rack].update(filter(None, [failure.clique, None if has_moved else node.clique]))
    racks = {}
    for rack, own in found.items():
        last = max((each for _, each in own), key=lambda each: each.found_at)
        trays, holds = list(dict(own)), any(each.holds_rack for _, each in own)
        racks[rack] = RackFailure(
            rack, trays, cliques[rack], last.kind, last.found_at, last.namespace, holds
        )
    return racks


def _has_moved(node: Node, failure: Failure, nodes: Mapping[str, Node]) -> bool:
    """Whether the tray is in another NVLink domain now, and the one that failed is still there."""
    then = domain_of_clique(failure.clique)
    is_elsewhere = then and domain_of(node) not in (None, then)
    return bool(is_elsewhere) and any(domain_of(each) == then for each in nodes.values())


def suspects(
    failures: Mapping[str, RackFailure],
    entries: Mapping[str, NodeRecord],
    nodes: Mapping[str, Node],
    rack_of: Callable[[str], str],
    label_of: Callable[[Node], str | None],
) -> dict[str, RackFailure]:
    """The other trays of the racks with a shared failure, which have not passed since."""
    found: dict[str, RackFailure] = {}
    if not (shared := [each for each in failures.values() if each.is_shared]):
        return found
    domains = bucketed(domain_of, nodes.values())
    for failure in sorted(shared, key=lambda each: (each.holds, each.found_at)):
        for domain in {None, *map(domain_of_clique, failure.cliques)}:
            for node in domains.get(domain, ()):
                entry, in_rack = entries.get(node.name), rack_of(node.name) == failure.rack
                if domain:
                    # A rack's partitions share its domain, but so may other racks.
                    is_mate = in_rack or node.clique in failure.cliques
                    is_mate |= is_one_rack(len(domains[domain])) and label_of(node) is None
                else:
                    # It has lost its labels, or is no tray and has the rack's label.
                    was_held = node.hold is not None and node.hold.rack == failure.rack
                    is_known = was_held or (in_rack and (node.has_gpus or entry is not None))
                    is_mate = is_known and may_be_in_rack(node)
                has_passed = entry and (entry.last_pass or UNTESTED) > failure.found_at
                if is_mate and not has_passed and node.name not in failure.trays:
                    found[node.name] = failure
    return found

"""Finds each rack in the other run. Its name may be new, as a clique's ID can change on reboot."""

from collections import defaultdict
from collections.abc import Sequence

from commval.diff.figures import Rack


def match(before: Sequence[Rack], after: Sequence[Rack]) -> list[tuple[Rack | None, Rack | None]]:
    """Pairs racks that share most of their nodes, or else their name. The rest stand alone."""
    by_name: dict[str, set[int]] = defaultdict(set)
    by_node: dict[str, set[int]] = defaultdict(set)
    for a, rack in enumerate(before):
        by_name[rack.name].add(a)
        for node in rack.nodes:
            by_node[node].add(a)
    candidates = [
        (_likeness(before[a], rack), a, b)
        for b, rack in enumerate(after)
        for a in by_name[rack.name].union(*(by_node[node] for node in rack.nodes))
    ]
    earlier: dict[int, Rack] = {}
    left = dict(enumerate(before))
    for (by_nodes, named, _), a, b in sorted(candidates, reverse=True):
        if (by_nodes or named) and a in left and b not in earlier:
            earlier[b] = left.pop(a)
    return [
        *((earlier.get(b), rack) for b, rack in enumerate(after)),
        *((rack, None) for rack in left.values()),
    ]


def _likeness(one: Rack, other: Rack) -> tuple[bool, bool, int]:
    """Analyzed files may all be of the same hosts, so their cases break a tie."""
    most_nodes = 2 * len(one.nodes & other.nodes) > min(len(one.nodes), len(other.nodes))
    return most_nodes, one.name == other.name, len(one.figures.keys() & other.figures.keys())

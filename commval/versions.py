"""Says which nodes, or racks, have other versions than the rest."""

from collections import defaultdict
from collections.abc import Mapping

from commval.hosts import fold_hosts
from commval.words import some

_MOST_VERSIONS = 4


def odd_ones_out(by_node: Mapping[str, Mapping[str, str]]) -> list[str]:
    """A sentence for each thing, such as "driver", of which the nodes have several versions.

    A node whose version is unknown is not odd.
    """
    nodes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, versions in by_node.items():
        for what, version in versions.items():
            if version:
                nodes[what][version].append(node)
    return [_sentence(what, nodes[what]) for what in sorted(nodes) if len(nodes[what]) > 1]


def _sentence(what: str, nodes: Mapping[str, list[str]]) -> str:
    *rare, usual = sorted(nodes, key=lambda version: (len(nodes[version]), version))
    odd = some((f"{each} on {fold_hosts(nodes[each])}" for each in rare), _MOST_VERSIONS, "; ")
    is_tie = len(nodes[usual]) == len(nodes[rare[-1]])
    rest = fold_hosts(nodes[usual]) if is_tie else f"the other {len(nodes[usual]):,}"
    return f"The {what} version differs: {odd}; {usual} on {rest}."

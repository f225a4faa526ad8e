"""Which subsets of nodes to try next, to find the ones that make a workload fail.

Nodes are first tried in disjoint pairs. Each node of a failed pair is then tried beside a node
that has passed, so one bad node among four or more is shown to be so in two rounds.
"""

from collections.abc import Sequence

from commval.evidence.model import IsolationTrial

MAX_ROUNDS = 3


def next_subsets(
    nodes: Sequence[str], trials: Sequence[IsolationTrial], *, alone: bool
) -> list[list[str]]:
    """Disjoint subsets to run side by side. `alone`: whether one node can run a workload."""
    rounds = len({trial.round for trial in trials})
    tried = {frozenset(trial.nodes) for trial in trials}
    if rounds >= MAX_ROUNDS or frozenset(nodes) in tried:
        return []
    if trials and all(trial.failed is None for trial in trials):
        return []
    failed = [set(trial.nodes) for trial in trials if trial.failed]
    if len(nodes) == 2:
        if alone and not trials:
            return [[node] for node in nodes]
        return [] if failed else [list(nodes)]
    cleared = {node for trial in trials if trial.failed is False for node in trial.nodes}
    shown_bad = {node for subset in failed if len(subset - cleared) == 1 for node in subset}
    suspected = {node for subset in failed for node in subset}
    unknown = [node for node in nodes if node not in cleared | shown_bad]
    if failed and suspected.isdisjoint(unknown):
        return []
    if not unknown:
        # With every node cleared, only the whole group tells a fault of scale from a fleeting one.
        return [list(nodes)]
    unknown.sort(key=lambda node: node not in suspected)
    partners = [node for node in nodes if node in cleared]
    return _pair_up(unknown, partners, tried) if partners else _pair_off(unknown, tried)


def _pair_up(
    unknown: list[str], partners: list[str], tried: set[frozenset[str]]
) -> list[list[str]]:
    subsets = []
    for node in unknown:
        partner = next((p for p in partners if frozenset((node, p)) not in tried), None)
        if partner is not None:
            partners.remove(partner)
            subsets.append([partner, node])
    return subsets


def _pair_off(unknown: list[str], tried: set[frozenset[str]]) -> list[list[str]]:
    subsets = []
    while unknown:
        node = unknown.pop(0)
        subsets += _pair_up([node], unknown, tried)
    return [subset[::-1] for subset in subsets]

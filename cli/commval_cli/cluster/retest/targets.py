"""Who takes part in a retest: the fewest idle nodes that try the path that failed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from commval.api.findings import Scope
from commval.api.spec import GroupBy, ValidationSpec
from commval_cli.cluster.drafts import PEERS
from commval_operator.model.failure import Failure
from commval_operator.model.requirement import Interconnect, Requirement, Strictness
from commval_operator.model.snapshot import Node
from commval_operator.model.taints import tolerations
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.eligibility import why_ineligible
from commval_operator.policy.placement.node_selection import choose_peers
from commval_operator.policy.racks import TRAYS_IN_RACK, bucketed, in_order


class Choice(NamedTuple):
    names: list[str]
    group_by: GroupBy
    peers: int = 0


@dataclass(frozen=True)
class Participants:
    health: FleetHealth
    busy: Collection[str]
    node: Node
    spec: ValidationSpec
    """With the chart's defaults."""
    failures: Sequence[Failure]
    """Of one validation and one path. Empty for a node that only needs a pass."""
    others: Sequence[str] = ()
    """Nodes of its clique that are retested in the same run. `failures` has theirs too."""

    def choices(self) -> Iterator[Choice]:
        """The likeliest first. Some cases exist only in a larger group."""
        needed = (self.failures[0].requirement if self.failures else None) or self._fit
        is_slow, members = any(each.requirement.speeds for each in self.failures), self._members()
        spare = self._spare(members)
        in_clique = Interconnect.CLIQUE in (needed.reach, self._fit.reach)
        if needed.reach is Interconnect.NETWORK or (needed.nic and not in_clique):
            partners = {n: None for each in self.failures for n in each.requirement.partners}
            members += [n for n in partners if n in self.health.nodes and n not in members]
            # Trays of its own clique would reach it over NVLink.
            others = [n.name for n in spare if not (self._is_mate(n) or n.name in members)]
            fewest = 0 if len(members) > PEERS or is_slow else min(PEERS, len(others))
            for count in range(fewest, min(len(others), TRAYS_IN_RACK) + 1):
                yield Choice(members + others[:count], GroupBy.ALL)
            return
        mates = sum(map(self._is_mate, spare))
        # Where no mate is free, asking for one makes the operator's own policy say so.
        if needed.reach is Interconnect.CLIQUE or (in_clique and mates and not is_slow):
            fewest = 0 if len(members) > 1 else max(1, min(PEERS, mates))
            for count in range(fewest, max(fewest, mates) + 1):
                control = [] if count else self._control_group(spare, len(members))
                yield Choice(members + control, GroupBy.CLIQUE, count)
        if needed.reach is Interconnect.NODE:
            alone = [self.node.name, *self.others]
            yield Choice(alone + self._control_group(spare, 1), GroupBy.NODE)

    @property
    def _fit(self) -> Requirement:
        return self.health.fit_requirement(self.node)

    def _members(self) -> list[str]:
        """A failure that names no part stands against a whole group, which is retested as one."""
        shared = {_origin(each) for each in self.failures if each.scope is Scope.GROUP}
        # Only a group of the same size meets the bound that it missed.
        whole = any(each.requirement.speeds for each in self.failures)
        network = any(each.requirement.reach is Interconnect.NETWORK for each in self.failures)
        fellows = (
            node.name
            for node in in_order(self.health.nodes if shared else {})
            if node is not self.node and (network or self._is_mate(node))
            if shared & set(map(_origin, self.health.failures_of(node.name)))
            if whole or self._is_free(node)
        )
        return list(dict.fromkeys([self.node.name, *self.others, *fellows]))

    def _control_group(self, spare: list[Node], size: int) -> list[str]:
        """A sound group of the same size, if it may have been other groups that showed it slow."""
        levels = (w.values() for each in self.failures for w in each.requirement.speeds.values())
        if not any(Strictness.FIGURE in each for each in levels):
            return []
        others = (node for node in spare if size == 1 or (node.clique and not self._is_mate(node)))
        cliques = bucketed(lambda node: node.clique, others).values()
        return [node.name for node in next((c for c in cliques if len(c) >= size), [])[:size]]

    def _spare(self, members: list[str]) -> list[Node]:
        nodes = self.health.nodes
        alike = (n for n in in_order(nodes) if n.product == self.node.product or self._is_mate(n))
        return [nodes[n] for n in choose_peers(members, filter(self._is_free, alike), self.health)]

    def _is_mate(self, node: Node) -> bool:
        return node.clique is not None and node.clique == self.node.clique

    def _is_free(self, node: Node) -> bool:
        gpus, tolerated = self.node.installed_gpus, tolerations(self.spec, cordoned=True)
        unfit = why_ineligible(
            self.spec, node, tolerated, self.spec.gpus_per_node or gpus, None, None
        )
        return node.name not in self.busy and not unfit


def _origin(failure: Failure) -> tuple[str, str, str]:
    return failure.namespace, failure.validation, failure.group

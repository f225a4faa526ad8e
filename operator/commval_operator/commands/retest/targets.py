"""Who takes part in a retest: the fewest idle nodes that try the path that failed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from commval.api.findings import Scope
from commval.api.spec import GroupBy, Target, ValidationSpec
from commval_operator.commands.fleet_view import FleetView
from commval_operator.commands.starting import PEERS
from commval_operator.model.snapshot import Node
from commval_operator.model.stored import Interconnect, RosterGroup, StandingFailure
from commval_operator.policy.placement.eligibility import ineligible_nodes
from commval_operator.policy.placement.node_selection import may_serve
from commval_operator.policy.placement.racks import TRAYS_IN_RACK, bucketed, is_tray


@dataclass(frozen=True)
class Participants:
    view: FleetView
    busy: Collection[str]
    node: Node
    spec: ValidationSpec
    """With the chart's defaults."""
    failures: Sequence[StandingFailure]
    """Of one validation and one path. Empty for a node that only needs a pass."""
    tested_with: Collection[str]
    """The other nodes of that validation, if it still exists."""

    @property
    def is_slow_group(self) -> bool:
        """Only a group of the same size meets the bound that it missed."""
        return any(each.too_slow or each.under_floor for each in self.failures)

    def targets(self) -> Iterator[Target]:
        """The likeliest first. Some cases exist only in a larger group."""
        reach = self.failures[0].reach if self.failures else None
        members = self._members()
        if reach is Interconnect.NETWORK:
            partners = (name for each in self.failures for name in each.partners)
            members = list(
                dict.fromkeys([*members, *(n for n in partners if n in self.view.nodes)])
            )
            # Trays of its own clique would reach it over NVLink.
            others = [n.name for n in self._spare(members) if not self._is_mate(n)][:TRAYS_IN_RACK]
            fewest = 0 if len(members) > PEERS or self.is_slow_group else PEERS
            for count in range(min(fewest, len(others)), len(others) + 1):
                yield self._target(members + others[:count], GroupBy.ALL)
            return
        mates = [node for node in self._usable(members) if self._is_mate(node)]
        # Where no mate is free, asking for one makes the operator's own policy say so.
        needs_mates = reach is Interconnect.CLIQUE or (reach is None and is_tray(self.node))
        alone = self.spec.target.group_by is GroupBy.NODE and reach is not Interconnect.CLIQUE
        if needs_mates or (mates and not alone and not self.is_slow_group):
            fewest = 0 if len(members) > 1 else max(1, min(PEERS, len(mates)))
            for count in range(fewest, max(fewest, len(mates)) + 1):
                witnesses = [] if count else self._witnesses(members)
                yield self._target(members + witnesses, GroupBy.CLIQUE, count)
        if not needs_mates:
            yield self._target([self.node.name, *self._witnesses(None)], GroupBy.NODE)

    def _target(self, names: list[str], group_by: GroupBy, peers: int = 0) -> Target:
        old = self.spec.target
        return Target(
            node_names=names,
            group_by=group_by,
            with_peers=peers or None,
            rack_label=old.rack_label,
            partitions=old.partitions,
            expected_nodes=self._declared_size(len(names) + peers),
            # A tray is usually drained for its repair.
            include_cordoned=old.include_cordoned or self.node.cordoned,
        )

    def _declared_size(self, size: int) -> int | None:
        """Unequal partitions are whole only by expectedNodes."""
        old = self.spec.target
        return min(old.expected_nodes, size) if old.expected_nodes and old.partitions > 1 else None

    def _members(self) -> list[str]:
        """A failure that names no part stands against a whole group, which is retested as one."""
        shared = {_origin(each) for each in self.failures if each.scope is Scope.GROUP}
        network = any(each.reach is Interconnect.NETWORK for each in self.failures)
        fellows = [
            node
            for name, node in self.view.nodes.items()
            if shared and node is not self.node and (network or self._is_mate(node))
            if shared & {_origin(each) for each in self.view.health.failures_of(name)}
        ]
        return [
            self.node.name,
            *(n.name for n in fellows if self.is_slow_group or self._is_free(n)),
        ]

    def _witnesses(self, members: list[str] | None) -> list[str]:
        """A sound group of the same size, if it may have been other groups that showed it slow."""
        if not any(each.too_slow for each in self.failures):
            return []
        spare = self._spare(members or [self.node.name])
        if members is None:
            return [node.name for node in spare[:1]]
        cliques = bucketed(lambda node: node.clique, spare)
        fitting = (
            nodes
            for clique, nodes in cliques.items()
            if clique not in (None, self.node.clique) and len(nodes) >= len(members)
        )
        return [node.name for node in next(fitting, [])[: len(members)]]

    def _spare(self, members: list[str]) -> list[Node]:
        return [
            node
            for node in self._usable(members)
            if node.product == self.node.product
            and (node.name in self.tested_with or not self.tested_with)
        ]

    def _usable(self, members: list[str]) -> Iterator[Node]:
        for name, node in sorted(self.view.nodes.items()):
            if name not in members and may_serve(node, members, self.view.health):
                yield from [node] if self._is_free(node) else []

    def _is_mate(self, node: Node) -> bool:
        return node.clique is not None and node.clique == self.node.clique

    def _is_free(self, node: Node) -> bool:
        gpus = self.spec.gpus_per_node or self.node.installed_gpus
        group = RosterGroup(name="", nodes=[node.name], gpus_per_node=gpus)
        return node.name not in self.busy and not ineligible_nodes(
            self.spec, group, self.view.nodes
        )


def _origin(failure: StandingFailure) -> tuple[str, str, str]:
    return failure.namespace, failure.validation, failure.group

"""Which nodes a validation covers, and which of them run together. No selected node is dropped."""

from collections import Counter
from collections.abc import Iterable, Mapping

from commval import limits
from commval.api.model import Backend
from commval.api.spec import GroupBy, ValidationSpec
from commval.hosts import fold_hosts, natural
from commval.report.model import Finding, FindingKind, Scope, Suspect
from commval.words import counted, some
from commval_operator.model import names
from commval_operator.model.snapshot import Node
from commval_operator.model.stored import RosterGroup
from commval_operator.model.wording import setup_error
from commval_operator.policy.racks import (
    TRAYS_IN_RACK,
    Racks,
    bucketed,
    full_size,
    in_order,
    is_tray,
)


def form_groups(spec: ValidationSpec, nodes: Mapping[str, Node]) -> list[RosterGroup]:
    """Never empty: a target that selects nothing gives one group that says so."""
    groups = _distinctly_named(_Grouping(spec, nodes).groups())
    if not groups:
        return [
            _refusal(
                f"The target selects none of the cluster's {counted(len(nodes), 'node')}",
                "Compare the target with `kubectl get nodes --show-labels`. A node counts as a "
                f"GPU node when it offers {names.GPU_RESOURCE} or has NVIDIA's GPU labels.",
            )
        ]
    if len(groups) > limits.GROUPS:
        return [
            _refusal(
                f"The target makes {len(groups)} groups, over the limit of {limits.GROUPS}",
                "Split the fleet over several validations with nodeSelector.",
            )
        ]
    return groups


def _refusal(message: str, next_step: str) -> RosterGroup:
    return RosterGroup(name=names.TARGET_GROUP, findings=[setup_error(message, next_step)])


def _distinctly_named(groups: list[RosterGroup]) -> list[RosterGroup]:
    """A rack may be called what commval calls something else."""
    taken: set[str] = set()
    renamed = []
    for group in groups:
        name = group.name
        while name in taken:
            name += "-2"
        taken.add(name)
        renamed.append(group.model_copy(update={"name": name}))
    return renamed


def _commonest(counts: Iterable[int]) -> int:
    tally = Counter(count for count in counts if count)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _instance_type(node: Node) -> str:
    return node.labels.get(names.INSTANCE_TYPE_LABEL, "")


def _machine_type(node: Node) -> str:
    return f"{node.product}/{_instance_type(node)}"


class _Grouping:
    def __init__(self, spec: ValidationSpec, nodes: Mapping[str, Node]) -> None:
        self._spec, self._target, self._nodes = spec, spec.target, nodes
        self._racks = Racks(spec.target, nodes)
        # A rehearsal with a rank count of its own needs no GPUs.
        rehearses_anywhere = spec.backend is Backend.CPU and spec.gpus_per_node
        gpu_nodes = self._racks.gpu_nodes
        everywhere = rehearses_anywhere and (self._target.node_selector or not gpu_nodes)
        self._eligible = in_order(nodes) if everywhere else gpu_nodes
        self._usual_gpus = {
            kind: _commonest(node.installed_gpus for node in alike)
            for kind, alike in bucketed(_machine_type, gpu_nodes).items()
        }
        self._products = {
            kind: {node.product for node in alike if node.product}
            for kind, alike in bucketed(_instance_type, gpu_nodes).items()
        }

    def groups(self) -> list[RosterGroup]:
        target = self._target
        if target.groups:
            picked = [group.name for group in target.groups if not group.node_names]
            found = {
                name: self._racks.by_name.get(name) or self._racks.by_clique.get(name)
                for name in picked
            }
            members = {node.name: node for nodes in found.values() for node in nodes or []}
            return [
                *(self._group(g.name, g.node_names) for g in target.groups if g.node_names),
                *self._grouped(list(members.values())),
                *(self._unknown(name) for name, nodes in found.items() if not nodes),
            ]
        if target.node_names:
            return self._grouped([self._nodes.get(name, Node(name)) for name in target.node_names])
        selector = target.node_selector
        return self._grouped(
            [n for n in self._eligible if not selector or selector.matches(self._labels(n))]
        )

    def _labels(self, node: Node) -> dict[str, str]:
        """A node that lost its GPUs lost its product too, and must not slip out of a selector."""
        products = self._products.get(_instance_type(node), set())
        if node.product or node.allocatable_gpus or not node.has_gpus or len(products) != 1:
            return node.labels
        return node.labels | {names.PRODUCT_LABEL: min(products)}

    def _grouped(self, selected: list[Node]) -> list[RosterGroup]:
        if not selected:
            return []
        if self._target.group_by is GroupBy.ALL:
            return [self._group("all", [node.name for node in selected])]
        if self._target.group_by is GroupBy.NODE:
            return [self._group(node.name, [node.name]) for node in selected]
        alone = {node.name: node for node in selected if self._racks.stands_alone(node)}
        racks = bucketed(self._racks.rack_of, (n for n in selected if n.name not in alone))
        cliques = bucketed(lambda node: node.clique, racks.pop(None, []))
        homeless = cliques.pop(None, [])
        groups = [group for name, nodes in racks.items() for group in self._split(str(name), nodes)]
        for clique, nodes in cliques.items():
            whole = self._is_whole(nodes, self._racks.by_clique[clique])
            expected = self._racks.trays_due(str(clique)) if whole else None
            groups.append(self._clique(str(clique), nodes, expected))
        groups += [
            RosterGroup(name=name, nodes=[name], gpus_per_node=self._gpus([name]), alone=True)
            for name in alone
        ]
        groups.sort(key=lambda group: natural(group.name))
        if homeless:
            members = [node.name for node in homeless]
            groups.append(RosterGroup(name=names.NO_CLIQUE_GROUP, nodes=members, needs_clique=True))
        return groups

    def _is_whole(self, selected: list[Node], everyone: list[Node]) -> bool:
        """A tray without a clique may also have lost the labels that would have selected it."""
        unselected = {node.name for node in everyone if node.clique} - {n.name for n in selected}
        return self._target.node_names is None and not unselected and any(map(is_tray, selected))

    def _split(self, rack: str, nodes: list[Node]) -> list[RosterGroup]:
        cliques = bucketed(lambda node: node.clique, nodes)
        lost = cliques.pop(None, [])
        parts = sorted(cliques.items(), key=lambda part: (-len(part[1]), part[0]))
        allowed = self._target.partitions
        strays = [node for _, members in parts[allowed:] for node in members]
        tested = parts[:allowed] or [(None, [])]
        # Trays that are lost or absent are counted against the smallest partition.
        elsewhere = len(strays) + sum(len(members) for _, members in tested[:-1])
        everyone = self._racks.by_name.get(rack, [])
        whole, share = self._is_whole(nodes, everyone), self._racks.share_of(everyone)
        groups = []
        for place, (clique, members) in enumerate(tested, start=1):
            last = place == len(tested)
            name = rack if len(tested) == 1 else f"{rack}.{str(clique).rpartition('.')[2]}"
            expected = full_size(everyone) - elsewhere if whole and last else 0
            if len(tested) > 1 and not strays:
                unselected = sum(node.clique == clique for node in everyone) - len(members)
                expected = max(expected, share - unselected)
            groups.append(self._clique(name, members + lost if last else members, expected or None))
        if strays:
            first, wanted = groups[0], self._target.expected_nodes
            trays = sum(bool(node.clique) and is_tray(node) for node in everyone)
            explain = _split_finding if trays <= TRAYS_IN_RACK else _not_a_rack
            finding = explain(rack, parts, allowed)
            if self._spec.is_passive and finding.kind is FindingKind.FABRIC_UNHEALTHY:
                # The strays are not read, so they may just have booted or be in MIG mode.
                finding.kind = FindingKind.MISSING_NODES
            groups[0] = first.model_copy(
                update={
                    "findings": [finding],
                    "expected_nodes": wanted - len(strays) if wanted else first.expected_nodes,
                }
            )
        return groups

    def _clique(self, name: str, nodes: list[Node], expected: int | None) -> RosterGroup:
        members = [node.name for node in nodes]
        clique = next((node.clique for node in nodes if node.clique), None)
        mates = self._racks.by_clique[clique] if clique and self._target.with_peers else []
        peers = [node.name for node in mates if node.name not in members]
        return RosterGroup(
            name=name,
            nodes=members,
            gpus_per_node=self._gpus(members + peers),
            expected_nodes=self._target.expected_nodes or expected,
            needs_clique=True,
            peers=peers,
            rack_is_whole=self._racks.is_in_whole_rack(members),
        )

    def _group(self, name: str, members: list[str]) -> RosterGroup:
        return RosterGroup(
            name=name,
            nodes=members,
            gpus_per_node=self._gpus(members),
            expected_nodes=self._target.expected_nodes,
            rack_is_whole=self._racks.is_in_whole_rack(members),
        )

    def _gpus(self, members: list[str]) -> int:
        nodes = [self._nodes[name] for name in members if name in self._nodes]
        return self._spec.gpus_per_node or _commonest(map(self._built_with, nodes))

    def _built_with(self, node: Node) -> int:
        """A node that lost a GPU may forget that it had it.

        Half the usual is a smaller model, except in a tray, where it is one board of two.
        """
        usual = self._usual_gpus.get(_machine_type(node), 0) if node.product else 0
        found = node.installed_gpus
        smaller_model = 0 < found <= usual / 2 and not is_tray(node)
        return found if smaller_model else max(found, usual)

    def _unknown(self, name: str) -> RosterGroup:
        known = [str(key) for key in (*self._racks.by_name, *self._racks.by_clique) if key]
        finding = Finding(
            kind=FindingKind.MISSING_NODES,
            message=f"No node is in a rack or clique named {name}.",
            next_step=f"The cluster has {some(known) or 'no cliques'}. "
            "Picking a rack by name needs target.rackLabel.",
        )
        return RosterGroup(name=name, findings=[finding])


def _not_a_rack(rack: str, parts: list[tuple[str | None, list[Node]]], allowed: int) -> Finding:
    strays = [node.name for _, members in parts[allowed:] for node in members]
    return setup_error(
        f"More trays than the {TRAYS_IN_RACK} of a rack are labelled {rack}, in {len(parts)} "
        f"cliques. Not tested: {fold_hosts(strays, TRAYS_IN_RACK)}",
        "Set target.rackLabel to a label that has one value for each rack, or mend the labels.",
    )


def _split_finding(rack: str, parts: list[tuple[str | None, list[Node]]], allowed: int) -> Finding:
    strays = [node.name for _, members in parts[allowed:] for node in members]
    # Of two similar halves, neither can be called the one that left.
    few = 2 * len(strays) <= len(parts[allowed - 1][1])
    sizes = some([f"{clique} has {counted(len(members), 'node')}" for clique, members in parts])
    return Finding(
        kind=FindingKind.FABRIC_UNHEALTHY,
        scope=Scope.NODE if few else Scope.GROUP,
        suspects=[Suspect(node=name) for name in strays] if few else [],
        message=f"Rack {rack} is split into {len(parts)} NVLink cliques, and the spec allows "
        f"{allowed}: {sizes}. Not tested: {fold_hosts(strays, TRAYS_IN_RACK)}.",
        next_step="Check the rack's NVLink partitions and switch trays in the fabric manager. "
        "If the split is meant, set target.partitions.",
    )

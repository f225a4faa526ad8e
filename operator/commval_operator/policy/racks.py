"""Which rack each GPU node is in, as far as one reading of the labels shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from commval.api.spec import Target
from commval.hosts import natural
from commval_operator.model import names
from commval_operator.model.snapshot import Node

TRAYS_IN_RACK = 18
_RACK_PRODUCT = re.compile(r"GB[23]00|^a4x-", re.IGNORECASE)


def is_tray(node: Node) -> bool:
    """Whether it is part of an NVL72 rack. Without feature discovery, its instance type says."""
    kind = node.product or node.labels.get(names.INSTANCE_TYPE_LABEL, "")
    return bool(_RACK_PRODUCT.search(kind))


def may_be_in_rack(node: Node) -> bool:
    """Whether its product leaves that open. Early drivers call a GB200 a Graphics Device."""
    return is_tray(node) or not node.product or node.product.endswith("Graphics-Device")


def full_size(rack: list[Node]) -> int:
    """AWS sells NVLink domains of 9 trays and of 18, and their nodes' labels do not say which."""
    kinds = (node.labels.get(names.INSTANCE_TYPE_LABEL, "") for node in rack)
    half = TRAYS_IN_RACK // 2
    is_half = 0 < len(rack) <= half and all(kind.startswith("p6e-gb") for kind in kinds)
    return half if is_half else TRAYS_IN_RACK


def is_one_rack(trays: int) -> bool:
    """Racks may share a domain, and a pulled tray's Node may linger beside its successor's."""
    return round(trays / TRAYS_IN_RACK) <= 1


def domain_of_clique(clique: str | None) -> str | None:
    """A clique is named `DOMAIN.ID`, and the partitions of a rack share their NVLink domain."""
    return clique and clique.rpartition(".")[0]


def domain_of(node: Node) -> str | None:
    return domain_of_clique(node.clique)


def in_order(nodes: Mapping[str, Node]) -> list[Node]:
    return [nodes[name] for name in sorted(nodes, key=natural)]


def bucketed(
    key: Callable[[Node], str | None], nodes: Iterable[Node]
) -> dict[str | None, list[Node]]:
    buckets = defaultdict(list)
    for node in nodes:
        buckets[key(node)].append(node)
    return dict(buckets)


class Racks:
    def __init__(self, target: Target, nodes: Mapping[str, Node]) -> None:
        self._target, self._nodes = target, nodes
        self.gpu_nodes = [node for node in in_order(nodes) if node.has_gpus]
        self.by_clique = bucketed(lambda node: node.clique, self.gpu_nodes)
        self._rack_of_clique = {
            clique: Counter(filter(None, map(self._labelled_rack, members))).most_common(1)
            for clique, members in self.by_clique.items()
            if clique
        }
        self.by_name = bucketed(self.rack_of, self.gpu_nodes)
        self._by_domain = bucketed(domain_of, self.gpu_nodes)

    def _labelled_rack(self, node: Node) -> str | None:
        return node.labels.get(self._target.rack_label or "") or None

    def rack_of(self, node: Node) -> str | None:
        """A swapped tray may have no rack label, or its old one. Its clique-mates know better."""
        own, by_mates = self._labelled_rack(node), self._rack_of_clique.get(node.clique or "")
        if not by_mates or (own and len(self.by_clique[node.clique]) > TRAYS_IN_RACK):
            return own
        return by_mates[0][0]

    def stands_alone(self, node: Node) -> bool:
        """Whether it is known to have no NVLink to another node, as an HGX node has not."""
        return not may_be_in_rack(node) and node.product not in self._joined_products

    @cached_property
    def _joined_products(self) -> set[str]:
        """Those of the nodes that share a clique. Such a node without one has lost it."""
        shared = (nodes for clique, nodes in self.by_clique.items() if clique and nodes[1:])
        return {node.product for nodes in shared for node in nodes}

    def share_of(self, rack: list[Node]) -> int:
        """The fewest nodes in one of its partitions. Fewer have more likely fallen out of one."""
        size = full_size(rack) if any(map(is_tray, rack)) else len(rack)
        return size // self._target.partitions

    def trays_due(self, clique: str) -> int:
        """How many trays a clique should have, where no label says which rack it is in."""
        members = self.by_clique[clique]
        domain = self._by_domain[domain_of(members[0])]
        size = full_size(domain)
        share = self.share_of(domain if any(map(is_tray, members)) else members)
        sizes = Counter(node.clique for node in domain)
        smallest = min(sizes, key=lambda each: (sizes[each], each))
        # The rack's other partitions may belong to another cluster.
        is_lone_partition = len(domain) <= size - share * (self._target.partitions - 1)
        if clique != smallest or (len(sizes) == 1 and is_lone_partition):
            return share
        return max(share, len(members) + size - len(domain))

    def is_in_whole_rack(self, group: list[str]) -> bool:
        own = {self._nodes[name].clique for name in group if name in self._nodes} - {None}
        if len(own) != 1:
            return False
        members = self.by_clique[own.pop()]
        rack = self.rack_of(members[0])
        size = full_size(self.by_name[rack] if rack else self._by_domain[domain_of(members[0])])
        if rack is None or len(members) >= size:
            return len(members) >= size
        cliques = bucketed(lambda node: node.clique, self.by_name[rack])
        # While most trays have no clique, nothing shows that this one is theirs.
        lost = cliques.pop(None, [])
        if len(cliques) > self._target.partitions or len(lost) >= len(members):
            return False
        share = self.share_of(self.by_name[rack])
        fewest = min(share, self._target.expected_nodes or share)
        return len(cliques) == 1 or min(map(len, cliques.values())) + len(lost) >= fewest

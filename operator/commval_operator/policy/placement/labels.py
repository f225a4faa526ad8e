"""What it means that a node lacks one of NVIDIA's labels, and how to get it.

A clique label is missing both where nothing is installed to write it and where a tray has left the
fabric. Only its rack-mates' labels tell the two apart.
"""

from collections.abc import Collection
from functools import cached_property

from commval_operator.model import names
from commval_operator.model.snapshot import Node
from commval_operator.policy.racks import bucketed, domain_of, full_size, may_be_in_rack

SET_UP_CLIQUES = (
    "Run NVIDIA's GPU feature discovery, or set "
    "kubeletPlugin.containers.computeDomains.gpuCliqueLabelEnabled=true in the DRA driver's chart. "
    "If that is done, see Fabric in `nvidia-smi -q`. "
    "For HGX nodes without a product label, set target.groupBy to node or all."
)
MEND_PARTITIONS = (
    "Mend the rack's NVLink partitions, or test with a spec that sets target.partitions."
)
_CHECK_TRAY = (
    "Other trays have the label. Check that GPU feature discovery or the DRA driver's plugin runs "
    "on this one, then whether its GPUs have joined the fabric: see Fabric in `nvidia-smi -q`."
)
SET_UP_PRODUCTS = (
    f"A gate releases no node without {names.PRODUCT_LABEL}, which GPU feature discovery writes."
)


def may_be_tray(node: Node) -> bool:
    return node.has_gpus and may_be_in_rack(node)


class CliqueLabels:
    """The clique labels of a cluster's nodes."""

    def __init__(self, nodes: Collection[Node], rack_label: str | None) -> None:
        self._nodes, self._rack_label = nodes, rack_label or ""

    def has_labelled_mates(self, node: Node) -> bool:
        """Whether a node without the label seems to be in a rack whose other trays have it."""
        if rack := node.labels.get(self._rack_label):
            return rack in self._labelled_racks
        return may_be_tray(node) and self._unlabelled_fit_the_gaps

    def remedy(self, node: Node) -> str:
        """How a node without the label gets it."""
        if self.has_labelled_mates(node):
            return _CHECK_TRAY
        return SET_UP_CLIQUES if node.product else f"{SET_UP_CLIQUES} {SET_UP_PRODUCTS}"

    @cached_property
    def _labelled_racks(self) -> set[str | None]:
        return {node.labels.get(self._rack_label) for node in self._nodes if node.clique}

    @cached_property
    def _unlabelled_fit_the_gaps(self) -> bool:
        """Whether the labelled racks have room for all unlabelled trays that name no rack."""
        racks = bucketed(domain_of, filter(may_be_tray, self._nodes))
        homeless = [n for n in racks.pop(None, []) if not n.labels.get(self._rack_label)]
        return len(homeless) <= sum(max(0, full_size(rack) - len(rack)) for rack in racks.values())

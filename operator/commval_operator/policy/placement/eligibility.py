"""Whether a node can be tested, and if not, why."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from commval.api.kubernetes import Toleration
from commval.api.model import Backend
from commval.api.spec import ValidationSpec
from commval.words import counted
from commval_operator.model import names
from commval_operator.model.snapshot import Node
from commval_operator.model.stored import RosterGroup
from commval_operator.model.taints import is_tolerated, tolerations
from commval_operator.policy.placement.labels import CliqueLabels


class Ineligible(NamedTuple):
    reason: str
    """Follows the node's name in a sentence."""
    remedy: str
    is_suspect: bool = True
    """False where the cluster's set-up is the likely cause, and not the node."""


def ineligible_nodes(
    spec: ValidationSpec, group: RosterGroup, nodes: Mapping[str, Node]
) -> dict[str, Ineligible]:
    """Those of the group's members and peers that cannot take part."""
    cliques = Counter(nodes[name].clique for name in group.nodes if name in nodes)
    clique = next((value for value, _ in cliques.most_common() if value), None)
    tolerated = tolerations(spec, cordoned=True)
    labels = CliqueLabels(nodes.values(), spec.target.rack_label)
    ineligible = {}
    for name in group.nodes + group.peers:
        node = nodes.get(name)
        if node is None:
            ineligible[name] = Ineligible(
                "is not in the cluster", "Check the name, or let the node rejoin."
            )
        elif why := why_ineligible(
            spec,
            node,
            tolerated,
            group.gpus_per_node,
            clique,
            labels if group.needs_clique else None,
        ):
            ineligible[name] = why
    if spec.backend is Backend.CUDA and not spec.is_passive:
        ineligible |= _odd_ones(
            [nodes[n] for n in group.nodes + group.peers if n not in ineligible]
        )
    return ineligible


def _odd_ones(fit: list[Node]) -> dict[str, Ineligible]:
    """A job's workers share one template, so they must all ask for GPUs in the same way."""
    by_dra = 2 * sum(node.gpus_by_dra for node in fit) > len(fit)
    odd = Ineligible(
        f"offers its GPUs through {'the device plugin' if by_dra else 'DRA'}, unlike the others",
        "Give all nodes of a group their GPUs in the same way.",
    )
    return {node.name: odd for node in fit if node.gpus_by_dra != by_dra}


def why_ineligible(
    spec: ValidationSpec,
    node: Node,
    tolerated: list[Toleration],
    gpus: int,
    clique: str | None,
    labels: CliqueLabels | None,
) -> Ineligible | None:
    """`labels` is given if the node must be in the clique."""
    return (
        _unavailable(spec, node, tolerated)
        or (_outside_clique(node, clique, labels) if labels else None)
        or _short_of_gpus(spec, node, gpus)
    )


def _unavailable(
    spec: ValidationSpec, node: Node, tolerated: list[Toleration]
) -> Ineligible | None:
    if spec.is_passive and node.driver_work and not node.upgrade_state:
        return Ineligible(
            f"is closed to programs that use its driver ({node.driver_work})",
            "It can be read once that label is true again.",
            is_suspect=False,
        )
    if node.upgrade_state:
        return Ineligible(
            f"is in a driver upgrade ({node.upgrade_state})",
            "It can be tested once GPU Operator has labelled it upgrade-done.",
            is_suspect=False,
        )
    if not node.ready:
        return Ineligible(
            "is NotReady", "See `kubectl describe node`, and check power and the kubelet."
        )
    cordoned_by_us = node.quarantine is not None and node.quarantine.cordoned
    if node.cordoned and not (spec.target.include_cordoned or cordoned_by_us):
        return Ineligible("is cordoned", "Uncordon the node, or set target.includeCordoned.")
    for taint in node.taints:
        if not is_tolerated(taint, tolerated):
            return Ineligible(
                f"has the taint {taint.key}:{taint.effect}",
                "Remove the taint, or tolerate it in spec.tolerations.",
            )
    return None


def _outside_clique(node: Node, clique: str | None, labels: CliqueLabels) -> Ineligible | None:
    if node.clique is None:
        reason = f"has no {names.CLIQUE_LABEL} label"
        return Ineligible(reason, labels.remedy(node), labels.has_labelled_mates(node))
    if node.clique != clique:
        return Ineligible(
            f"has moved to clique {node.clique}", "Check the rack's partitions, and run it again."
        )
    return None


def _short_of_gpus(spec: ValidationSpec, node: Node, needed: int) -> Ineligible | None:
    if not needed:
        return Ineligible(
            f"offers no {names.GPU_RESOURCE}, and no GPU through DRA",
            "Check NVIDIA's device plugin or DRA driver. A cpu rehearsal can set gpusPerNode.",
        )
    # A reading takes no GPU, and may show what became of one that is lost.
    if spec.backend is Backend.CUDA and not spec.is_passive and node.allocatable_gpus < needed:
        return Ineligible(
            f"offers {node.allocatable_gpus} of {counted(needed, 'GPU')}",
            "Look for a lost GPU in `nvidia-smi` and `dmesg`, and check that NVIDIA's device "
            "plugin or DRA driver runs on the node. If it has fewer GPUs by design, set "
            "gpusPerNode.",
        )
    return None

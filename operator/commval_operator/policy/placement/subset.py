"""Fits a spec to a few of a clique's nodes, for the gate, `retest` and `start`."""

from collections import Counter
from collections.abc import Sequence

from commval.api.baseline import Baseline
from commval.api.model import WorkloadType
from commval.api.spec import GroupBy, Target, ValidationSpec
from commval.baselines.gpus import is_model, nvlink_of
from commval.catalogue import WORKLOADS
from commval.catalogue.plan import selected_workloads
from commval_operator.model.snapshot import Node
from commval_operator.policy.health.fleet import FleetHealth


def fit_to_subset(
    spec: ValidationSpec,
    members: Sequence[Node],
    peers: int,
    group_by: GroupBy,
    health: FleetHealth,
    *,
    keep_thresholds: bool = False,
) -> ValidationSpec:
    """The spec for these nodes and so many peers each, without the bounds of a larger group.

    `keep_thresholds` is for those that were written for a group of this size, as a gate's are.
    """
    first, old = members[0], spec.target
    sizes = Counter[str | None]({None: 1 if group_by is GroupBy.NODE else len(members)})
    if group_by is GroupBy.CLIQUE:
        sizes = Counter(node.clique for node in members)
    in_cliques = [node for node in members if node.clique and node.clique in sizes]

    def is_part_under(target: Target) -> bool:
        return any(health.is_part_of_clique(n, sizes[n.clique] + peers, target) for n in in_cliques)

    is_part = is_part_under(old)
    ranks = {(n + peers) * (spec.gpus_per_node or first.installed_gpus) for n in sizes.values()}
    types = {each.type for each in selected_workloads(spec)}
    # A command may run any workload, and forced NVLS takes allreduce's figures.
    types |= {WorkloadType.ALLREDUCE} if WorkloadType.NVLS_ALLREDUCE in types else set()

    def applies(baseline: Baseline) -> bool:
        is_for_them = not nvlink_of(first.product) or is_model(first.product, baseline.gpu)
        runs = bool(types & {baseline.workload, WorkloadType.COMMAND})
        return is_for_them and runs and baseline.ranks in (None, *ranks)

    # Unequal partitions are whole only by expectedNodes.
    declared = old.expected_nodes if old.partitions > 1 or not is_part else None
    target = {
        "node_selector": None,
        "groups": None,
        "node_names": [node.name for node in members],
        "group_by": group_by,
        "with_peers": peers or None,
        "expected_nodes": declared and min(declared, min(sizes.values()) + peers),
    }
    new = old.model_copy(update=target)
    changes: dict[str, object] = {"target": new}
    if (baselines := list(filter(applies, spec.baselines))) != spec.baselines:
        changes["baselines"] = baselines
    if is_part and spec.require_baseline:
        changes["require_baseline"] = False
    # A threshold that is kept blames nobody only if the run can be seen to be of a part.
    if is_part and spec.workloads and not (keep_thresholds and is_part_under(new)):
        changes["workloads"] = [
            each if WORKLOADS[each.type].pairwise else each.model_copy(update={"thresholds": None})
            for each in spec.workloads
        ]
    return spec.model_copy(update=changes)

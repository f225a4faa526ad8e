"""Whether a spec could make a node fit, as far as that shows without a cluster."""

from commval.api.model import Backend
from commval.api.spec import ValidationSpec
from commval.baselines import floors, matching
from commval.catalogue.case import Case
from commval.catalogue.plan import Plan, WorkloadPlan, build_plan
from commval.errors import InputError
from commval.limits import LARGE_BYTES, RANKS_PER_GROUP
from commval.units import format_size

_TRAYS, _GPUS = ["a", "b", "c"], 4


def _has_firm_bound(plan: Plan, workload: WorkloadPlan, case: Case, ranks: int) -> bool:
    """Whether a floor, a threshold or a baseline of the spec's could judge this case."""
    size, most = case.size_bytes, RANKS_PER_GROUP  # A size may be rounded for any group.
    baselines = [each for each in plan.baselines if not each.across_cliques]
    return bool(
        (case.engine and floors.copy_floor(case, size, loaded=False))
        or floors.collective_floor(case, size, ranks, None)
        or any(matching.is_for(each, case, most) for each in workload.thresholds)
        or matching.for_case(baselines, workload.type, case, size, most)
    )


def why_never_fit(
    spec: ValidationSpec, *, any_size: bool = False, ranks: int = floors.ONE_BOARD
) -> str | None:
    """Names the field that keeps a pass of this spec from making any node fit, if one does.

    `ranks` is the size of the group whose floors count. One board has the most.
    """
    if spec.suspend:
        return "suspend: true keeps every run from starting"
    if spec.gpus_per_node == 1:
        return "gpusPerNode: 1 leaves a node's other GPUs untested"
    try:
        plan = build_plan(spec, group="", nodes=_TRAYS, ranks_per_node=spec.gpus_per_node or _GPUS)
    except InputError:
        return None  # It may run in a group of another shape.
    smallest = 0 if any_size or spec.backend is Backend.CPU else LARGE_BYTES
    only_loose = False
    for each in plan.workloads:
        on_nvlink = each.traits.between_gpus and each.traits.timed and not each.traits.needs_nics
        own = (case for case in each.cases if on_nvlink and not case.library)
        large = [case for case in own if floors.at_least(case.size_bytes, smallest)]
        if each.command or any(
            not smallest or _has_firm_bound(plan, each, e, ranks) for e in large
        ):
            return None
        only_loose |= bool(large)
    if only_loose:
        return "workloads: only loose bounds judge their large transfers; give a threshold"
    return f"workloads: none times a transfer of {format_size(LARGE_BYTES)} or more between GPUs"

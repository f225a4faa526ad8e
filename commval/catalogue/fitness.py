"""Whether a spec could make a node fit, as far as that shows without a cluster."""

from commval.api.model import Backend
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import build_plan
from commval.errors import InputError
from commval.limits import LARGE_BYTES
from commval.units import format_size

_TRAYS, _GPUS = ["a", "b", "c"], 4


def why_never_fit(spec: ValidationSpec, *, any_size: bool = False) -> str | None:
    """Names the field that keeps a pass of this spec from making any node fit, if one does."""
    if spec.suspend:
        return "suspend: true keeps every run from starting"
    if spec.gpus_per_node == 1:
        return "gpusPerNode: 1 leaves a node's other GPUs untested"
    try:
        plan = build_plan(spec, group="", nodes=_TRAYS, ranks_per_node=spec.gpus_per_node or _GPUS)
    except InputError:
        return None  # It may run in a group of another shape.
    smallest = 0 if any_size or spec.backend is Backend.CPU else LARGE_BYTES
    for each in plan.workloads:
        sizes = (case.size_bytes for case in each.cases if not case.library)
        on_nvlink = each.traits.between_gpus and each.traits.timed and not each.traits.needs_nics
        if each.command or (on_nvlink and max(sizes, default=-1) >= 0.99 * smallest):
            return None
    return f"workloads: none times a transfer of {format_size(LARGE_BYTES)} or more between GPUs"

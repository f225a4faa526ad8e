"""What a retest runs: the spec that failed, cut down to what it must pass again."""

from collections.abc import Iterator, Sequence

from commval.api.model import Backend, Profile, WorkloadType
from commval.api.spec import ValidationSpec
from commval.baselines import matching
from commval.catalogue import WORKLOADS
from commval.catalogue.plan import Plan, selected_workloads
from commval_operator.model.snapshot import Node
from commval_operator.model.stored import StandingFailure


def by_hand(spec: ValidationSpec, node: Node) -> ValidationSpec:
    """Without what only suits the run that it comes from."""
    changes: dict[str, object] = {"suspend": False, "ttl_seconds_after_finished": None}
    if spec.target.only_idle:
        changes["priority_class_name"] = None  # It never applied, and might preempt.
    if spec.backend is Backend.CUDA and (spec.gpus_per_node or 0) < node.installed_gpus:
        changes["gpus_per_node"] = None
    return spec.model_copy(update=changes)


def candidates(
    spec: ValidationSpec, failures: Sequence[StandingFailure]
) -> Iterator[ValidationSpec]:
    """Its own cases first. A failure needs others if its spec is gone, or it is an old one."""
    needed = {name for each in failures for name in each.workloads} - {WorkloadType.FABRIC_HEALTH}
    burn_in = max((each.burn_in_seconds for each in failures), default=0) or None
    profiles = [Profile.BURN_IN] if burn_in else [Profile.STANDARD, Profile.QUICK]
    own = spec.model_copy(update={"profile": Profile.BURN_IN}) if burn_in else spec
    for each in (
        own,
        *(spec.model_copy(update={"profile": p, "workloads": None}) for p in profiles),
    ):
        # A fault that took a burn-in to show may need all of its load.
        kept = [w for w in selected_workloads(each) if w.type in needed and not burn_in]
        profile = (
            Profile.STANDARD if each.profile is Profile.BURN_IN and not burn_in else each.profile
        )
        changes = {"workloads": kept or each.workloads, "profile": profile, "duration": burn_in}
        yield each.model_copy(update=changes | ({"heat": True} if spec.heated else {}))


def with_fitting_bounds(
    spec: ValidationSpec, plan: Plan, node: Node, *, same_group: bool
) -> ValidationSpec:
    """A rack's threshold would fail a few healthy trays, and its baselines would match nothing."""
    ranks = plan.world_size
    of_group = matching.for_group(spec.baselines, node.product, ranks, plan.one_clique)
    baselines = [
        baseline
        for baseline in of_group
        if any(
            matching.for_case([baseline], each.type, case, case.size_bytes, ranks)
            for each in plan.workloads
            for case in each.cases
            if not case.not_applicable
        )
    ]
    if same_group:
        return spec.model_copy(update={"baselines": baselines})
    workloads = [
        each if WORKLOADS[each.type].pairwise else each.model_copy(update={"thresholds": None})
        for each in spec.workloads or []
    ]
    changes = {"baselines": baselines, "workloads": workloads or None, "require_baseline": False}
    return spec.model_copy(update=changes)

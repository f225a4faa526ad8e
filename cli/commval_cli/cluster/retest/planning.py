"""Builds each validation of a retest from what the node is required to pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from commval.api.model import Profile, WorkloadType
from commval.api.spec import Timeouts, ValidationSpec
from commval.api.workload import WorkloadSpec
from commval.catalogue.plan import selected_workloads
from commval.errors import InputError
from commval.judge.fitness import why_never_fit
from commval.limits import RANKS_PER_GROUP
from commval_cli.cluster.drafts import manifest_of
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.retest.targets import Participants
from commval_operator.kube.client import Client, Json
from commval_operator.kube.kinds import SCHEDULES, VALIDATIONS
from commval_operator.kube.manifests import plan_for
from commval_operator.kube.parsing import parse_schedule, parse_validation
from commval_operator.model import names
from commval_operator.model.failure import Failure
from commval_operator.model.requirement import Requirement, RunCoverage
from commval_operator.model.snapshot import ClusterCapabilities, Fleet, Gate, Node
from commval_operator.model.stored import RosterGroup
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.marks import racks_hold
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.placement.labels import MEND_PARTITIONS
from commval_operator.policy.placement.node_selection import select_nodes
from commval_operator.policy.placement.subset import fit_to_subset
from commval_operator.policy.results.coverage import planned_cases

_PAIRS, _COMMAND = WorkloadType.MNNVL_BANDWIDTH, WorkloadType.COMMAND


class Need(NamedTuple):
    """What one validation can settle: failures or a gate's wait. With neither, any pass will do."""

    key: str
    failures: Sequence[Failure] = ()
    gate: Gate | None = None


A_PASS = Need("a pass since the failure")


def needs_of(health: FleetHealth, node: str) -> list[Need]:
    """A whole group's failure goes first, as its nodes cannot be peers until it has cleared."""
    alike: dict[str, list[Failure]] = {}
    for each in sorted(health.failures_of(node), key=lambda each: each.blames_a_part):
        key = f"{each.namespace}/{each.validation} {each.requirement.reach}"
        alike.setdefault(key, []).append(each)
    # A wait for its rack's failure ends with the doubt, though the gate may have yet to note it.
    in_doubt = health.is_in_doubt(node)
    gates = (w.gate for w in health.of(node).waits if w.pending.holds or in_doubt)
    needs = [*(Need(*item) for item in alike.items()), *(Need(g.key, gate=g) for g in gates)]
    return needs or [A_PASS] * bool(in_doubt or racks_hold(node, health))


def plan_retest(
    client: Client, operator: Operator, health: FleetHealth, fleet: Fleet, needs: Mapping[str, Need]
) -> Json:
    """The manifest of one validation for these nodes, whose needs the first one's spec settles.

    Raises InputError if no run could settle them now.
    """
    node, *others = needs
    need = needs[node]
    failures = [failure for each in needs.values() for failure in each.failures]
    needed = _joined(failures)
    prefix, objections = f"retest-{health.rack_of(node) if others else node}", []
    for namespace, base, gate in _sources(client, operator, health, node, need):
        # A gate's template must pass whole. Its bounds, like a slow group's, are for this size.
        spec, own_bounds = (
            _for(needed, base, health.nodes[node], cut=not gate),
            bool(gate or needed.speeds),
        )
        whole = operator.with_defaults(spec)
        who = Participants(health, fleet.busy or (), health.nodes[node], whole, failures, others)
        for chosen, group_by, peers in who.choices():
            members = [health.nodes[name] for name in chosen]
            fitted = fit_to_subset(
                spec, members, peers, group_by, health, keep_thresholds=own_bounds
            )
            full = operator.with_defaults(fitted)
            if objection := _objection(full, fleet, health, needs):
                objections.append(objection)
            else:
                return manifest_of(fitted, namespace, prefix, _metadata(gate))
    raise InputError(f"{node} cannot be retested now. {objections[0]}")


def _joined(failures: Iterable[Failure]) -> Requirement:
    return reduce(Requirement.joined, (each.requirement for each in failures), Requirement())


def _sources(
    client: Client, operator: Operator, health: FleetHealth, node: str, need: Need
) -> Iterator[tuple[str, ValidationSpec, Gate | None]]:
    """The specs that may have the cases. A template goes first, as it may have been corrected."""
    if gate := need.gate:
        if gate.spec is None:
            raise InputError(f"{node} waits for gate {gate.key}, which is invalid: {gate.problem}")
        yield gate.meta.namespace, gate.spec.template.spec, gate
        return
    namespace, spec = operator.namespace, ValidationSpec(backend=health.entry(node).backend)
    first = next((each for each in need.failures if each.namespace in operator.namespaces), None)
    item = client.get(VALIDATIONS, first.namespace, first.validation) if first else None
    cited = parse_validation(item) if item else None
    if cited and not cited.problem:
        namespace, spec = cited.meta.namespace, cited.spec
    if spec.is_passive:
        # It knows how to reach the node, but has no cases to run again, and no time for any.
        spec = spec.model_copy(update={"timeouts": Timeouts()})
    elif cited and not cited.problem:
        for gate in (each for each in health.gates if each.key == cited.gate):
            yield from [(namespace, gate.spec.template.spec, gate)] if gate.spec else []
        item = client.get(SCHEDULES, namespace, cited.schedule) if cited.schedule else None
        if (
            item
            and (schedule := parse_schedule(item).spec)
            and not schedule.template.spec.is_passive
        ):
            yield namespace, schedule.template.spec, None
        yield namespace, spec, None
    for profile in (Profile.STANDARD, Profile.QUICK):
        yield namespace, spec.model_copy(update={"profile": profile, "workloads": None}), None


def _for(needed: Requirement, spec: ValidationSpec, node: Node, *, cut: bool) -> ValidationSpec:
    """The spec for a run by hand, on all GPUs, that is as long and as hot as is needed."""
    burn_in = max(needed.burn_in_seconds, 0 if cut else spec.burn_in_seconds)
    profile = Profile.STANDARD if spec.profile is Profile.BURN_IN else spec.profile
    # A tray is usually drained for its repair.
    target = {"only_idle": False, "include_cordoned": spec.target.include_cordoned or node.cordoned}
    changes = {
        "suspend": False,
        "ttl_seconds_after_finished": None,
        "profile": Profile.BURN_IN if burn_in else profile,
        "duration": burn_in or None,
        "heat": True if WorkloadType.HEAT in needed.cases else spec.heat,
        "gpus_per_node": spec.gpus_per_node and max(spec.gpus_per_node, node.installed_gpus),
        "target": spec.target.model_copy(update=target),
        # With onlyIdle it never applied, and it might preempt.
        "priority_class_name": None if spec.target.only_idle else spec.priority_class_name,
    }
    spec = spec.model_copy(update=changes)
    # A fault that took a burn-in to show may need all of its load.
    if not (cut and needed.cases) or burn_in or (_COMMAND in needed.cases and not spec.workloads):
        return spec
    # The copies between pairs also make the node fit.
    wanted = {*needed.cases, _PAIRS} - {WorkloadType.FABRIC_HEALTH}
    spec.workloads = [each for each in selected_workloads(spec) if each.type in wanted]
    if not spec.workloads or why_never_fit(spec, ranks=RANKS_PER_GROUP):
        spec.workloads.append(WorkloadSpec(type=_PAIRS))
    return spec


def _objection(
    spec: ValidationSpec, fleet: Fleet, health: FleetHealth, needs: Mapping[str, Need]
) -> str | None:
    """Why the operator would not run the spec, or its pass would leave some of the needs."""
    groups = (each for each in form_groups(spec, health.nodes) if needs.keys() & each.nodes)
    found = (_objection_to(group, spec, fleet, health, needs) for group in groups)
    return next(filter(None, found), None)


def _objection_to(
    group: RosterGroup,
    spec: ValidationSpec,
    fleet: Fleet,
    health: FleetHealth,
    needs: Mapping[str, Need],
) -> str | None:
    anywhere = ClusterCapabilities(queues=frozenset(filter(None, [spec.queue_name])))
    selection = select_nodes(spec, group, fleet, anywhere, health, (), fleet.read_at)
    if selection.findings or (run := selection.run) is None:
        return " ".join(f"{each.message} {each.next_step}" for each in selection.findings)
    if run.topology.stray:
        return f"It is in a clique apart from the rest of its rack. {MEND_PARTITIONS}"
    try:
        plan = plan_for(spec, group.name, run)
    except InputError as error:
        return f"It cannot run: {error}."
    # Only the run can show its NICs, its bounds, and the cases of a command.
    cases = planned_cases(plan)
    cases[WorkloadType.FABRIC_HEALTH] = {}
    if any(each.command for each in plan.workloads):
        failures = (failure for each in needs.values() for failure in each.failures)
        cases[_COMMAND] = _joined(failures).cases.get(_COMMAND, {})
    planned = RunCoverage(
        **run.model_dump(include={"started_at", "nodes", "reach"}),
        topology=run.topology,
        burn_in_seconds=plan.burn_in_seconds,
        cases=cases,
    )
    for node in (each for each in group.nodes if each in needs):
        needed = _joined(needs[node].failures).model_copy(update={"speeds": {}, "nic": None})
        if left := needed.unmet(planned, node):
            return (
                f"Its failure stands until {left.describe()}, and no run that the idle nodes allow "
                "would show that. Free more nodes, apply a spec that has those cases, or waive it "
                f"with `commval release {node}`."
            )
    return None


def _metadata(gate: Gate | None) -> Json:
    """With the label that makes a run count for the gate."""
    if not (gate and gate.spec):
        return {}
    own = gate.spec.template.metadata
    metadata = own.model_dump(exclude_defaults=True) if own else {}
    label = {names.GATE_LABEL: names.label_value(gate.meta.name)}
    return metadata | {"labels": metadata.get("labels", {}) | label}

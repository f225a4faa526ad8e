"""Chooses each validation of a retest, and tries it against the operator's own rules first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from commval.api.findings import Verdict
from commval.api.model import Backend, WorkloadType
from commval.api.spec import ValidationSpec
from commval.catalogue.plan import Plan
from commval.errors import InputError
from commval_operator.commands.fleet_view import FleetView
from commval_operator.commands.installation import Operator
from commval_operator.commands.retest import specs
from commval_operator.commands.retest.targets import Participants
from commval_operator.commands.starting import Draft, given
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.fleet import with_usage
from commval_operator.kube.kinds import CONFIG_MAPS, VALIDATIONS
from commval_operator.kube.manifests import plan_for
from commval_operator.kube.parsing import parse_validation
from commval_operator.kube.storage import StoredRoster, parse_config_map
from commval_operator.model import names
from commval_operator.model.snapshot import ClusterCapabilities, Fleet, Gate
from commval_operator.model.stored import Proof, Result, Run, StandingFailure
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.placement.node_selection import select_nodes
from commval_operator.policy.results.failures import still_standing, what_clears
from commval_operator.policy.results.proof import cases_of, standard_workloads

_AFTER_ALL = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Need:
    """What one validation can settle: failures or a gate's wait. With neither, any pass will do."""

    key: str
    failures: Sequence[StandingFailure] = ()
    gate: Gate | None = None


@dataclass(frozen=True)
class Source:
    """The spec that a retest starts from."""

    namespace: str
    spec: ValidationSpec
    metadata: Json
    nodes: frozenset[str] = frozenset()


def needs_of(view: FleetView, node: str) -> list[Need]:
    """A whole group's failure goes first, as its nodes cannot be peers until it has cleared."""
    alike: dict[str, list[StandingFailure]] = {}
    for each in sorted(view.failures_of(node), key=lambda each: each.blames_a_part):
        alike.setdefault(f"{each.namespace}/{each.validation} {each.reach}", []).append(each)
    gates = (wait.gate for wait in view.unmet_waits(node))
    return [*(Need(*item) for item in alike.items()), *(Need(g.key, gate=g) for g in gates)]


def plan_retest(client: Client, operator: Operator, view: FleetView, node: str, need: Need) -> Json:
    """The validation's manifest. Raises InputError if no run could settle the need now."""
    fleet = Fleet(view.nodes, _AFTER_ALL)
    try:
        fleet = with_usage(client, fleet, operator.namespaces)
    except ApiError as error:
        if error.code != 403:  # The operator still takes only idle peers.
            raise
    source = _source(client, operator, view, node, need)
    spec = Retest(operator, view, fleet, node, need, source).spec()
    return Draft(f"retest-{node[-30:]}", given(spec), source.metadata).manifest(source.namespace)


def _source(client: Client, operator: Operator, view: FleetView, node: str, need: Need) -> Source:
    if gate := need.gate:
        if gate.spec is None:
            raise InputError(f"{node} waits for gate {gate.key}, which is invalid: {gate.problem}")
        template = gate.spec.template
        metadata = template.metadata.model_dump(exclude_defaults=True) if template.metadata else {}
        label = {names.GATE_LABEL: names.label_value(gate.meta.name)}
        metadata["labels"] = metadata.get("labels", {}) | label
        return Source(gate.meta.namespace, template.spec, metadata)
    for failure in need.failures[:1]:
        served = failure.namespace in operator.namespaces
        item = client.get(VALIDATIONS, failure.namespace, failure.validation) if served else None
        if item and not (cited := parse_validation(item)).problem:
            meta = cited.meta
            stored = client.get(CONFIG_MAPS, meta.namespace, names.roster_name(meta.name, meta.uid))
            roster = parse_config_map(stored) if stored else None
            groups = roster.roster.groups if isinstance(roster, StoredRoster) else []
            nodes = frozenset(name for group in groups for name in group.nodes)
            return Source(meta.namespace, cited.spec, {}, nodes)
    record = view.health.newest.get(node)
    backend = record.backend if record else Backend.CUDA
    return Source(operator.namespace, ValidationSpec(backend=backend), {})


@dataclass(frozen=True)
class Retest:
    operator: Operator
    view: FleetView
    fleet: Fleet
    node: str
    need: Need
    source: Source

    def spec(self) -> ValidationSpec:
        objections = []
        for spec in self._candidates():
            if isinstance(outcome := self._tried(spec), ValidationSpec):
                return outcome
            objections.append(outcome)
        raise InputError(f"{self.node} cannot be retested now. {objections[0]}")

    def _participants(self, spec: ValidationSpec) -> Participants:
        return Participants(
            self.view,
            self.fleet.busy or (),
            self.view.nodes[self.node],
            self.operator.with_defaults(spec),
            self.need.failures,
            self.source.nodes,
        )

    def _candidates(self) -> Iterator[ValidationSpec]:
        base = specs.by_hand(self.source.spec, self.view.nodes[self.node])
        failures, targets = self.need.failures, list(self._participants(base).targets())
        for spec in specs.candidates(base, failures) if failures else [base]:
            yield from (spec.model_copy(update={"target": target}) for target in targets)

    def _tried(self, spec: ValidationSpec) -> ValidationSpec | str:
        """The spec as it should run, or why its pass would not do."""
        view, whole = self.view, self.operator.with_defaults(spec)
        group = next(g for g in form_groups(whole, view.nodes) if self.node in g.nodes)
        anywhere = ClusterCapabilities(queues=frozenset(filter(None, [spec.queue_name])))
        selection = select_nodes(whole, group, self.fleet, anywhere, view.health, (), _AFTER_ALL)
        if selection.findings or selection.run is None:
            return " ".join(f"{each.message} {each.next_step}" for each in selection.findings)
        try:
            plan = plan_for(whole, group.name, selection.run)
        except InputError as error:
            return f"It cannot run: {error}."
        if left := _left_by_a_pass(self.need.failures, self.node, plan, selection.run):
            return (
                f"Its {left[0].kind} stands until {what_clears(left[0])}, and no run that the "
                "idle nodes allow would show that. Free more nodes, apply a spec that has those "
                f"cases, or waive it with `commval release {self.node}`."
            )
        if self.need.gate:
            return spec
        same_group = self._participants(spec).is_slow_group
        return specs.with_fitting_bounds(spec, plan, view.nodes[self.node], same_group=same_group)


def _left_by_a_pass(
    failures: Sequence[StandingFailure], node: str, plan: Plan, run: Run
) -> list[StandingFailure]:
    """Only the run itself can show whether a GPU is new, and which bounds judge its speed."""
    cases = cases_of(plan)
    proof = Proof(
        cases=cases,
        standard=standard_workloads(plan, cases),
        burn_in_seconds=plan.burn_in_seconds,
        started_at=run.started_at,
    )
    ran = [*cases, WorkloadType.FABRIC_HEALTH]
    best = Result(
        group=plan.group,
        verdict=Verdict.PASSED,
        backend=plan.backend,
        completed_at=_AFTER_ALL,
        nodes=run.nodes,
        reach=run.reach,
        topology=run.topology,
        proven=ran,
        speed_judged=ran,
        proof=proof,
    )
    mended = [each.model_copy(update={"repeated": False}) for each in failures]
    return still_standing(mended, best, node)

"""Carries out the actions of a step. Every write of the loop starts here."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from commval.catalogue.plan import Plan
from commval.errors import InputError
from commval.evidence.framing import plan_environment
from commval.report.model import Verdict
from commval.words import clipped
from commval_operator.controller.judging import Judging
from commval_operator.kube import manifests, storage
from commval_operator.kube.client import ApiError, Client
from commval_operator.kube.kinds import (
    CLAIM_TEMPLATES,
    DOMAINS,
    EVENTS,
    GATES,
    MPI_JOBS,
    PODS,
    SCHEDULES,
    VALIDATIONS,
    Kind,
)
from commval_operator.kube.marks import mark_node, set_condition
from commval_operator.kube.storage import GroupStore
from commval_operator.model import actions as do
from commval_operator.model.snapshot import Gate, Group, Node, Record, Schedule, Validation
from commval_operator.model.stored import Result, Run
from commval_operator.model.wording import setup_error
from commval_operator.settings import Settings

_log = logging.getLogger(__name__)
_MAX_NODE_NOTES = 50
_NOTE_CHARACTERS = 500
_TRANSIENT = (0, 409, 429)
_KINDS: dict[type, Kind] = {Validation: VALIDATIONS, Schedule: SCHEDULES, Gate: GATES}


class StepExecutor:
    """One step being carried out, on a thread of its own."""

    def __init__(
        self, step: do.Step, client: Client, settings: Settings, clock: Callable[[], datetime]
    ) -> None:
        self.step = step
        self.reached: do.Action = step.actions[0]
        self._client, self._settings, self._clock = client, settings, clock
        self._abandoned = False
        self._plan: Plan | None = None

    def run(self) -> None:
        for action in self.step.actions:
            if not self._abandoned:
                self.reached = action
                self._apply(action)

    def _apply(self, action: do.Action) -> None:
        client, owner, group = self._client, self.step.owner, self.step.group
        match action, owner:
            case do.WriteRecords(writes), Record():
                storage.write_records(client, writes)
            case do.MarkNode(quarantine, _, held) as marks, Node() as node:
                mark_node(client, node, marks, self._settings)
                _log.info("node %s: quarantined %s, held %s", node.name, bool(quarantine), held)
            case do.SetNodeCondition(condition), Node() as node:
                set_condition(client, node, condition, self._clock())
            case do.WriteLedger(changes), Gate() as gate_now:
                storage.write_ledger(client, gate_now, changes)
            case do.CreateGated(name, gated), Gate(meta, gate) if gate:
                client.ensure(
                    VALIDATIONS, manifests.gated_validation(meta, gate.template, name, gated)
                )
            case do.PostEvent(reason, message, warning), _:
                self._post_event(reason, message, warning)
            case do.WriteStatus(status), Validation(meta) | Schedule(meta) | Gate(meta):
                kind = _KINDS[type(owner)]
                body = status.model_dump(mode="json", exclude_none=True)
                client.replace_status(kind, meta.namespace, meta.name, meta.uid, body)
            case do.DeleteValidation(meta), _:
                client.delete(VALIDATIONS, meta.namespace, meta.name, uid=meta.uid)
            case do.CreateValidation(due), Schedule(meta, spec) if spec:
                body = manifests.scheduled_validation(meta, spec, due)
                client.create(VALIDATIONS, body)
                self._post_event("Created", f"Created validation {body['metadata']['name']}")
            case do.SetFinalizer(held), Validation(meta):
                storage.set_finalizer(client, meta, held=held)
            case do.SetOwned(owned), Validation() as validation:
                storage.set_owned(client, validation, owned=owned)
            case do.StoreRoster(roster), Validation(meta):
                storage.store_roster(client, meta, roster)
            case _, Validation() as validation if group:
                self._apply_to_group(action, validation, group)
            case _:
                raise TypeError(f"{action} does not apply to {type(owner).__name__}")

    def _apply_to_group(self, action: do.Action, validation: Validation, group: Group) -> None:
        client, meta = self._client, validation.meta
        store = GroupStore(client, meta, group)
        judging = Judging(client, store, validation, group, self._settings, self._clock())
        match action:
            case do.BeginRun(run):
                try:
                    plan = manifests.plan_for(validation.spec, group.name, run)
                    plan_environment(plan)
                except InputError as error:
                    self._abandoned = True
                    cause = setup_error(f"It cannot run: {error}", "Change the target or the spec.")
                    self._tell(judging.abort(do.Abort((cause, *run.findings), run.busy_nodes)))
                else:
                    store.begin_run(run, plan)
                    self._plan = plan
            case do.Launch(run) if validation.spec.is_passive:
                self._launch_readers(validation, group, run)
            case do.Launch(run):
                self._launch(validation, group, run, store)
            case do.SaveRun(run):
                if run.stopping_since:
                    run = run.model_copy(update={"stopping_since": self._clock()})
                store.save_run(run)
            case do.Judge():
                result = judging.judge(action)
                # A fleet may be read every few minutes.
                if result.findings or not validation.spec.is_passive:
                    self._tell(result)
            case do.Abort():
                self._tell(judging.abort(action))
            case do.Compare():
                result = judging.compare(action)
                if not all(finding.acted_on for finding in result.findings):
                    self._tell(result)
            case do.CommitResult() if group.result:
                self._commit(action, group.result, store)
            case do.DeleteJob(only) if validation.spec.is_passive:
                for name in only or [e.name for e in group.children.readers if not e.deleting]:
                    client.delete(PODS, meta.namespace, name)
            case do.DeleteJob():
                client.delete(MPI_JOBS, meta.namespace, group.object_name)
            case do.DeleteDomain():
                client.delete(DOMAINS, meta.namespace, group.object_name)
            case do.EndRun():
                if group.run and (claims := manifests.claim_template(meta, group.name, group.run)):
                    client.delete(CLAIM_TEMPLATES, meta.namespace, claims["metadata"]["name"])
                store.end_run()
            case _:
                raise TypeError(f"{action} does not apply to a group")

    def _launch(self, validation: Validation, group: Group, run: Run, store: GroupStore) -> None:
        meta, spec = validation.meta, validation.spec
        # The stored plan is the one that gets judged, and an upgrade could plan differently.
        plan = self._plan or store.plan()
        if run.compute_domain:
            self._client.ensure(DOMAINS, manifests.compute_domain(meta, plan))
        if template := manifests.claim_template(meta, group.name, run):
            self._client.ensure(CLAIM_TEMPLATES, template)
        self._client.ensure(MPI_JOBS, manifests.mpi_job(meta, spec, run, plan, self._settings))

    def _launch_readers(self, validation: Validation, group: Group, run: Run) -> None:
        meta, spec, made = validation.meta, validation.spec, {p.name for p in group.children.pods}
        for node in run.nodes:
            pod = manifests.reader_pod(meta, group.name, spec, run, node, self._settings)
            if pod["metadata"]["name"] not in made:
                self._client.ensure(PODS, pod)

    def _commit(self, action: do.CommitResult, result: Result, store: GroupStore) -> None:
        refusals: list[str] = []

        @contextmanager
        def noting_refusal(what: str) -> Iterator[None]:
            try:
                yield
            except ApiError as error:
                if not action.last_try or error.code in _TRANSIENT:
                    raise
                refusals.append(clipped(f"{result.group}: {what}: {error}", _NOTE_CHARACTERS))

        with noting_refusal("the record was not updated"):
            storage.write_records(self._client, action.writes)
        done: list[str] = []
        with noting_refusal("not every node was quarantined or released"):
            for node, marks in action.marks:
                mark_node(self._client, node, marks, self._settings)
            done += action.notes
        notes = list(dict.fromkeys(refusals + result.node_actions + done))[:_MAX_NODE_NOTES]
        store.save_result(result.as_settled().model_copy(update={"node_actions": notes}))
        warning = bool(refusals) or result.verdict is not Verdict.PASSED
        for note in (refusals + done)[:_MAX_NODE_NOTES]:
            self._post_event("NodeAction", note, warning)

    def _tell(self, result: Result) -> None:
        outcome = result.verdict or "Skipped"
        detail = "".join(f": {f.kind}: {f.message}" for f in result.findings[:1])
        message = f"Group {result.group} {outcome}{detail}"
        self._post_event(f"Group{outcome}", message, warning=bool(result.findings))

    def _post_event(self, reason: str, message: str, warning: bool = False) -> None:
        owner = self.step.owner
        assert isinstance(owner, Validation | Schedule | Gate)
        kind = _KINDS[type(owner)]
        _log.info("%s", message, extra={"object": str(owner.meta), "reason": reason})
        try:
            event = manifests.event(owner.meta, kind, reason, message, warning, self._clock())
            self._client.create(EVENTS, event)
        except ApiError as error:
            _log.warning("an event was lost: %s", error, extra={"object": str(owner.meta)})

"""A validation's life: it forms groups, moves each one on, and ends when all are cleared away."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from commval.api.secrets import secret_leaks
from commval.api.spec import ValidationSpec
from commval.api.status import GroupPhase, Phase, ValidationStatus
from commval.hosts import fold_hosts
from commval.report.model import Finding
from commval.words import counted
from commval_operator.model import names
from commval_operator.model.actions import (
    Abort,
    Action,
    CommitResult,
    DeleteValidation,
    PostEvent,
    SetFinalizer,
    SetOwned,
    Step,
    StoreRoster,
    WriteStatus,
)
from commval_operator.model.snapshot import Fleet, Group, RetryState, Snapshot, Validation
from commval_operator.model.stored import FindingSummary, Result, Roster, Run
from commval_operator.model.wording import setup_error
from commval_operator.policy import status
from commval_operator.policy.admission import Context, admit, usable_fleet
from commval_operator.policy.health.commit import commit
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.grouping import form_groups
from commval_operator.policy.results.comparison import comparisons
from commval_operator.policy.runs.progress import Progress, follow
from commval_operator.policy.runs.queueing import may_make_way
from commval_operator.policy.runs.readers import follow_readers
from commval_operator.policy.runs.teardown import is_clear, tear_down
from commval_operator.policy.runs.tenants import (
    described,
    in_the_way,
    must_start_over,
    waits_for,
)

_FIX_SPEC = "Correct it, and create the validation again. `commval lint` checks a file offline."
_SEE_DOCTOR = "Mend what the message names, and run it again. `commval doctor` may help."
_DEPARTURE_DAYS = 7
NO_CONSENT = setup_error(
    "profile: passive reads GPUs that other pods hold, and the chart's passive.enabled is off",
    "Have an administrator upgrade the chart with --set passive.enabled=true.",
)


@dataclass
class Outcome:
    steps: list[Step] = field(default_factory=list)
    needs_fleet: bool = False
    wake_at: datetime | None = None


def reconcile_validation(validation: Validation, context: Context) -> Outcome:
    snapshot = context.snapshot
    if validation.meta.deleting_since or validation.status.phase.is_final:
        return _wind_up(validation, context)
    if snapshot.settings.draining:
        validation = replace(validation, spec=validation.spec.model_copy(update={"suspend": True}))
    if problem := validation.problem or next(secret_leaks(validation.spec), None):
        finding = setup_error(f"The spec is invalid: {problem}", _FIX_SPEC)
        return _own_step(
            validation, _status_actions(validation, _refused(validation, finding, snapshot))
        )
    if validation.spec.is_passive and not (snapshot.settings.passive or snapshot.settings.draining):
        refused = _refused(validation, NO_CONSENT, snapshot)
        return _own_step(validation, _status_actions(validation, refused))
    if validation.roster is None:
        return _begin(validation, context)
    return _advance(_with_unstorable_results(validation, snapshot), context)


def _own_step(validation: Validation, actions: list[Action]) -> Outcome:
    return Outcome([Step(tuple(actions), validation)] if actions and not validation.acting else [])


def _finalizer(validation: Validation, *, held: bool) -> list[Action]:
    return [SetFinalizer(held)] if held != (names.FINALIZER in validation.meta.finalizers) else []


def _ownership(validation: Validation, context: Context) -> list[Action]:
    """Keeps the report that a failure cites, even if its gate or schedule is deleted."""
    meta = validation.meta
    if not validation.owners or meta.deleting_since or context.snapshot.unread:
        return []
    is_cited = (meta.namespace, meta.name) in context.health.cited
    return [SetOwned(not is_cited)] if is_cited != validation.disowned else []


def _status_actions(validation: Validation, new: ValidationStatus) -> list[Action]:
    if new == validation.status:
        return []
    if not new.phase.is_final:
        return [WriteStatus(new)]
    return [WriteStatus(new), PostEvent(new.phase, str(new.message), new.phase is not Phase.PASSED)]


def _refused(validation: Validation, finding: Finding, snapshot: Snapshot) -> ValidationStatus:
    body = ValidationStatus(findings=[status.finding_status(None, FindingSummary.of(finding))])
    return status.headed(body, validation, Phase.INCONCLUSIVE, finding.message, snapshot.now)


def _has_lasted(retry: RetryState | None, validation: Validation, snapshot: Snapshot) -> bool:
    limit = timedelta(seconds=validation.spec.timeouts.scheduling)
    old_enough = snapshot.now - validation.meta.created_at > limit
    return retry is not None and old_enough and retry.lasted(snapshot.now) > limit


def _begin(validation: Validation, context: Context) -> Outcome:
    snapshot, reservations, health = context
    spec, now, fleet = validation.spec, snapshot.now, usable_fleet(validation, snapshot)
    retry = validation.retry or (None if fleet or spec.suspend else snapshot.fleet_retry)
    actions: list[Action] = []
    if spec.suspend or retry:
        message = f"It cannot start: {retry.message}" if retry else "Suspended"
        new = status.headed(ValidationStatus(), validation, Phase.PENDING, message, now)
        if not spec.suspend and _has_lasted(retry, validation, snapshot):
            new = _refused(validation, setup_error(message, _SEE_DOCTOR), snapshot)
        actions = _status_actions(validation, new)
        if spec.suspend or new.phase.is_final:
            return _own_step(validation, actions)
    elif not spec.is_passive:
        reservations.closed_by = reservations.closed_by or validation.meta
    if fleet is None:
        return replace(_own_step(validation, actions), needs_fleet=True)
    groups = form_groups(spec, fleet.nodes)
    if spec.target.only_idle:
        groups.sort(key=lambda g: min(map(health.tested_at, g.nodes), default=now))
    nodes = counted(sum(len(group.nodes) for group in groups), "node")
    started = PostEvent("Started", f"{nodes} in {counted(len(groups), 'group')}")
    note = _departures(spec, fleet, health, now)
    warnings = [PostEvent("NodesDeparted", note, warning=True)] if note else []
    roster = StoreRoster(Roster(created_at=now, groups=groups, note=note))
    return _own_step(validation, [*actions, roster, started, *warnings])


def _departures(
    spec: ValidationSpec, fleet: Fleet, health: FleetHealth, now: datetime
) -> str | None:
    """A deleted Node leaves no label to select it by, and may have been retired on purpose."""
    if spec.target.node_names or spec.target.groups:
        return None
    since = now - timedelta(days=_DEPARTURE_DAYS)
    gone = fold_hosts(
        n for n in health.entries.keys() - fleet.nodes.keys() if health.tested_at(n) > since
    )
    note = f"Tested in the last {_DEPARTURE_DAYS} days, and no longer in the cluster: {gone}"
    return note if gone else None


def _with_unstorable_results(validation: Validation, snapshot: Snapshot) -> Validation:
    """A group that cannot be stored or given its nodes for too long ends in the status alone."""
    groups = dict(validation.groups)
    of_all = None if usable_fleet(validation, snapshot) else snapshot.fleet_retry
    if validation.retry and validation.retry.action is SetFinalizer:
        of_all = validation.retry
    for name, group in validation.groups.items():
        retry = group.retry or of_all
        untouched = group.version is None and not group.acting and not group.children.exist
        if retry and untouched and _has_lasted(retry, validation, snapshot):
            finding = setup_error(f"The group cannot start: {retry.message}", _SEE_DOCTOR)
            result = Result.without_report(name, validation.spec.backend, retry.since, finding)
            groups[name] = replace(group, result=result)
    return replace(validation, groups=groups)


def _aftermath(validation: Validation, group: Group, context: Context) -> tuple[Action, ...]:
    """The nodes stay held until they are settled, so the next validation sees their new state."""
    snapshot, reservations, health = context
    result = group.result
    if result is None or result.settled or snapshot.settings.draining:
        return tear_down(validation.spec, group, snapshot.nodes)
    retry = group.retry
    resting = retry is not None and retry.is_resting(snapshot.now)
    if group.acting or snapshot.nodes is None or not (resting or reservations.may_commit(result)):
        return ()
    action = commit(result, validation, health, snapshot.settings)
    if retry and retry.action is CommitResult:
        # The GPUs go back at once, and the turn ends by the scheduling deadline.
        action = replace(action, last_try=_has_lasted(retry, validation, snapshot))
        return (*tear_down(validation.spec, replace(group, run=None), None), action)
    return (action,)


def _is_paused(spec: ValidationSpec, group: Group) -> bool:
    """Evidence that is already there is still judged."""
    launcher = group.children.launcher
    return spec.suspend and not (group.run and launcher and launcher.ended)


def _with_its_turn(validation: Validation, group: Group, run: Run, context: Context) -> Progress:
    spec, snapshot = validation.spec, context.snapshot
    if spec.is_passive:
        return follow_readers(spec, group, run, snapshot)
    jobs = in_the_way(validation, group, run, snapshot)
    if may_make_way(spec, group, run) and (ahead := context.reservations.next_for(run.nodes)):
        message = f"Group {group.name} is still queued, and makes way for {ahead}"
    elif must_start_over(validation, group, run, jobs):
        message = f"Group {group.name} makes way for {described(jobs)}"
    elif (waits := waits_for(validation, jobs, snapshot)) or not run.waits_for_jobs:
        return follow(spec, group, run, snapshot, waits)
    else:
        # Its nodes may have changed, failed or gone to another validation meanwhile.
        return Progress(GroupPhase.WAITING, None, tear_down(spec, group, snapshot.nodes))
    told = PostEvent("GroupMadeWay", message, warning=True)
    return Progress(GroupPhase.WAITING, message, (*tear_down(spec, group, snapshot.nodes), told))


def _advance(validation: Validation, context: Context) -> Outcome:
    assert validation.roster is not None
    spec, entries, snapshot = validation.spec, validation.roster.by_name, context.snapshot
    progress: dict[str, Progress] = {}
    for name, group in validation.groups.items():
        run = group.run
        if group.result:
            actions = _aftermath(validation, group, context)
            progress[name] = Progress(status.phase_of(group.result), None, actions)
        elif name not in entries or _is_paused(spec, group) or (run and run.stopping_since):
            message = None if is_clear(group) else "Stopping"
            actions = tear_down(spec, group, snapshot.nodes)
            progress[name] = Progress(GroupPhase.WAITING, message, actions)
        elif run:
            progress[name] = _with_its_turn(validation, group, run, context)
        elif group.acting:
            progress[name] = Progress(GroupPhase.WAITING)
        elif not is_clear(group):
            lost = setup_error(f"ConfigMap {group.object_name} was deleted", "Run it again.")
            progress[name] = Progress(GroupPhase.RUNNING, None, (Abort((lost,)),))
    waiting = [entry for name, entry in entries.items() if name not in progress]
    admission = admit(validation, waiting, context)
    progress |= admission.progress

    groups = validation.groups.values()
    results = {name: result for name in entries if (result := validation.groups[name].result)}
    if len(results) == len(entries):
        for name, compare in comparisons(results, context.health.failures_of).items():
            progress[name] = replace(progress[name], actions=(compare,))
    steps = [
        Step(progress[group.name].actions, validation, group)
        for group in groups
        if progress[group.name].actions and not group.acting
    ]
    for group in groups:
        if group.retry and not progress[group.name].message:
            message = f"Retrying: {group.retry.message}"
            progress[group.name] = replace(progress[group.name], message=message)
    clear = all(map(is_clear, groups))
    settled = snapshot.settings.draining or all(result.settled for result in results.values())
    done = clear and settled and not steps and len(results) == len(entries)
    own = [
        *_finalizer(
            validation, held=not clear or admission.needs_finalizer or admission.needs_fleet
        ),
        *_ownership(validation, context),
        *_status_actions(
            validation, status.summarise(validation, progress, done=done, now=snapshot.now)
        ),
    ]
    return Outcome(_own_step(validation, own).steps + steps, admission.needs_fleet)


def _wind_up(validation: Validation, context: Context) -> Outcome:
    """For a validation that has ended or is being deleted."""
    meta, old = validation.meta, validation.status
    steps = [
        Step(left, validation, group)
        for group in validation.groups.values()
        if not group.acting and (left := _aftermath(validation, group, context))
    ]
    if steps or not all(map(is_clear, validation.groups.values())):
        return Outcome(steps)
    actions, expiry = _finalizer(validation, held=False) + _ownership(validation, context), None
    if meta.deleting_since is None:
        ttl = validation.spec.ttl_seconds_after_finished
        is_cited = (meta.namespace, meta.name) in context.health.cited
        if ttl is not None and old.completion_time and not is_cited:
            expiry = old.completion_time + timedelta(seconds=ttl)
        if expiry and expiry <= context.snapshot.now:
            actions.append(DeleteValidation(meta))
        elif old.observed_generation != meta.generation:
            actions.append(
                WriteStatus(old.model_copy(update={"observed_generation": meta.generation}))
            )
    return replace(_own_step(validation, actions), wake_at=expiry)

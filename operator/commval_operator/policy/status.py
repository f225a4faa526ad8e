"""A validation's status, from its groups. It stays small however large the fleet is."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

from commval import limits
from commval.api.status import (
    COMPLETE,
    FAILED,
    PASSED,
    Condition,
    Coverage,
    FindingStatus,
    GroupCounts,
    GroupPhase,
    GroupProgress,
    GroupStatus,
    Phase,
    ValidationStatus,
)
from commval.report.model import Verdict, worst
from commval.words import clipped, counted, some
from commval_operator.model.snapshot import Group, Meta, Validation
from commval_operator.model.stored import FindingSummary, Result
from commval_operator.model.wording import sentence
from commval_operator.policy.runs.progress import Progress

_FINDINGS = 20
_SUSPECTS = 8
_NODE_ACTIONS = 50
_MESSAGE = 400
_ORDER = {phase: place for place, phase in enumerate(GroupPhase)}
_ACTIVE = (GroupPhase.QUEUED, GroupPhase.SCHEDULING, GroupPhase.RUNNING)


def condition(
    earlier: Iterable[Condition],
    kind: str,
    holds: bool | None,
    reason: str,
    message: str,
    meta: Meta,
    now: datetime,
) -> Condition:
    status: Literal["True", "False", "Unknown"] = (
        "Unknown" if holds is None else "True" if holds else "False"
    )
    since = (c.last_transition_time for c in earlier if (c.type, c.status) == (kind, status))
    return Condition(
        type=kind,
        status=status,
        reason=reason,
        message=message,
        last_transition_time=next(since, now.replace(microsecond=0)),
        observed_generation=meta.generation,
    )


def phase_of(result: Result) -> GroupPhase:
    return GroupPhase(result.verdict) if result.verdict else GroupPhase.SKIPPED


def headed(
    body: ValidationStatus, validation: Validation, phase: Phase, message: str, now: datetime
) -> ValidationStatus:
    """Adds the phase, the message and the conditions."""
    meta, earlier, final = validation.meta, validation.status.conditions, phase.is_final
    message = clipped(sentence(message), 2 * _MESSAGE)
    reason = "Suspended" if validation.spec.suspend and not final else str(phase)
    passed = phase is Phase.PASSED if final else None
    failed = phase is Phase.FAILED if final else None
    return body.model_copy(
        update={
            "phase": phase,
            "message": message,
            "observed_generation": meta.generation,
            "completion_time": now.replace(microsecond=0) if final else None,
            "conditions": [
                condition(earlier, COMPLETE, final, reason, message, meta, now),
                condition(earlier, PASSED, passed, reason, message, meta, now),
                condition(earlier, FAILED, failed, reason, message, meta, now),
            ],
        }
    )


def summarise(
    validation: Validation, progress: Mapping[str, Progress], *, done: bool, now: datetime
) -> ValidationStatus:
    assert validation.roster is not None
    roster = validation.roster
    sizes = {entry.name: len(entry.nodes) for entry in roster.groups}
    groups = sorted(
        (validation.groups[name] for name in sizes), key=lambda g: _ORDER[progress[g.name].phase]
    )
    results = [group.result for group in groups if group.result]
    tally = Counter(progress[name].phase for name in sizes)
    counts = GroupCounts(
        total=len(groups),
        waiting=tally[GroupPhase.WAITING],
        running=sum(tally[phase] for phase in _ACTIVE),
        passed=tally[GroupPhase.PASSED],
        failed=tally[GroupPhase.FAILED],
        inconclusive=tally[GroupPhase.INCONCLUSIVE],
        skipped=tally[GroupPhase.SKIPPED],
    )
    findings = [(result.group, finding) for result in results for finding in result.findings]
    findings.sort(key=lambda item: -item[1].kind.verdict.severity)
    suspects = {
        str(suspect): None
        for _, finding in findings
        if finding.kind.verdict is Verdict.FAILED
        for suspect in finding.suspects
    }
    lowest = min(filter(None, (result.lowest_bandwidth_gbps for result in results)), default=None)
    shown = {group.name: group for group in validation.status.groups}
    body = ValidationStatus(
        start_time=roster.created_at.replace(microsecond=0),
        counts=counts,
        coverage=Coverage(
            selected_nodes=sum(sizes.values()),
            tested_nodes=sum(len(result.nodes) for result in results),
            busy_nodes=sum(result.busy_nodes for result in results),
        ),
        groups_passed=f"{counts.passed}/{counts.total}",
        lowest_bandwidth=f"{lowest:.4g} GB/s" if lowest else None,
        suspects=some(list(suspects), 3) or None,
        groups=[
            _with_progress(
                _group_status(group, sizes[group.name], progress[group.name]),
                validation.progress.get(group.name),
                shown.get(group.name),
            )
            for group in groups[: limits.GROUPS_IN_STATUS]
        ],
        findings=[finding_status(*item) for item in findings[:_FINDINGS]],
        node_actions=[note for result in results for note in result.node_actions][:_NODE_ACTIONS],
    )
    if done:
        phase = Phase(worst(result.verdict for result in results if result.verdict))
    else:
        phase = Phase.RUNNING if counts.waiting < counts.total else Phase.PENDING
    return headed(body, validation, phase, _message(validation, body, results, done), now)


def finding_status(group: str | None, finding: FindingSummary) -> FindingStatus:
    return FindingStatus(
        group=group,
        kind=finding.kind,
        scope=finding.scope,
        suspects=finding.suspects[:_SUSPECTS],
        message=finding.message,
        next_step=finding.next_step,
    )


def _in_words(so_far: GroupProgress) -> str:
    step = ", ".join(
        filter(None, [f"round {so_far.round}" if so_far.round else "", so_far.workload])
    )
    found = [
        " in ".join(filter(None, [each.kind, some(list(map(str, each.suspects)))]))
        for each in so_far.findings
    ]
    return ". ".join(filter(None, [step, f"So far: {'; '.join(found)}" if found else ""]))


def _with_progress(
    new: GroupStatus, so_far: GroupProgress | None, old: GroupStatus | None
) -> GroupStatus:
    # After a restart, it takes a sweep to know again.
    so_far = so_far or (old.progress if old else None)
    if new.phase is not GroupPhase.RUNNING or so_far is None:
        return new
    new.message = new.message or clipped(_in_words(so_far), _MESSAGE) or None
    # A CRD that has not been upgraded drops the field, and each pass would write it again.
    new.progress = None if new == old else so_far
    return new


def _group_status(group: Group, size: int, progress: Progress) -> GroupStatus:
    run, result, message = group.run, group.result, progress.message
    if result and result.findings:
        message = f"{result.findings[0].kind}: {result.findings[0].message}"
    elif result and result.busy_nodes:
        message = f"{result.busy_nodes} of {counted(size, 'node')} busy, and not tested"
    queued = result.queued_seconds if result else run.queued_seconds if run else 0
    return GroupStatus(
        name=group.name,
        phase=progress.phase,
        nodes=len(result.nodes) if result else len(run.nodes) if run else size,
        message=clipped(message, _MESSAGE) if message else None,
        lowest_bandwidth_gbps=result.lowest_bandwidth_gbps if result else None,
        queued_seconds=queued or None,
        job=group.object_name if group.children.job else None,
        report=group.object_name if result and result.verdict and group.version else None,
    )


def _message(
    validation: Validation, body: ValidationStatus, results: list[Result], done: bool
) -> str:
    assert body.counts is not None
    assert body.coverage is not None
    counts, coverage = body.counts.model_dump(), body.coverage
    total = counts.pop("total")
    states = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    parts = [f"{counted(total, 'group')}: {states}"]
    if validation.spec.suspend and not done:
        parts.insert(0, "Suspended")
    if validation.spec.target.only_idle:
        parts.append(
            f"Tested {coverage.tested_nodes} of {counted(coverage.selected_nodes, 'node')}; "
            f"{coverage.busy_nodes} busy"
        )
    if validation.spec.is_passive:
        parts.append("A passive reading: no traffic was tested")
    if any(result.is_rehearsal for result in results):
        parts.append("A drill" if any(r.drill for r in results) else "A cpu rehearsal")
    if validation.roster and validation.roster.note:
        parts.append(validation.roster.note)
    first = body.groups[0]
    if first.message and first.phase not in (GroupPhase.PASSED, GroupPhase.SKIPPED):
        parts.append(f"{first.name}: {first.message}")
    return ". ".join(parts)

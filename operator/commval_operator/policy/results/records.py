"""Each node's lasting record: a failure stands until the workload that failed passes again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from commval.catalogue import WORKLOADS
from commval.report.model import Verdict
from commval_operator.model.history import Happening, HistoryEvent
from commval_operator.model.snapshot import NEVER, Meta, Record
from commval_operator.model.stored import Interconnect, NodeRecord, Result, StandingFailure
from commval_operator.policy.results.failures import combined, failures_in, still_standing
from commval_operator.policy.results.history import (
    failure_event,
    with_events,
    with_failure,
    with_sightings,
)
from commval_operator.settings import Settings

_BY_NVLINK_TESTED = (None, Interconnect.NETWORK, Interconnect.NODE, Interconnect.CLIQUE)


class NodeHealthIndex:
    """The newest record of each node, whichever group or namespace wrote it."""

    def __init__(self, records: Sequence[Record], unread: Iterable[str] = ()) -> None:
        self.unread = list(unread)
        self.newest: dict[str, NodeRecord] = {}
        self.homes: dict[str, Record] = {}
        """Where each node's newest entry is."""
        newest = self.newest
        for record in records:
            for node, entry in record.nodes.items():
                if node not in newest or entry.tested_at > newest[node].tested_at:
                    newest[node], self.homes[node] = entry, record
        for record in records if any(entry.unread for entry in newest.values()) else ():
            for node, entry in record.nodes.items():
                if self._was_overlooked(record, node):
                    newest[node] = _joined(entry, newest[node])

    @cached_property
    def failed_at(self) -> dict[str, list[datetime]]:
        """By part, whichever node it was in."""
        times = defaultdict(set)
        for entry in self.newest.values():
            for part in entry.parts:
                if part.failed_at:
                    times[part.id].update(part.failed_at)
        return {part: sorted(each) for part, each in times.items()}

    @cached_property
    def cited(self) -> set[tuple[str, str]]:
        """The namespaces and names of the validations whose reports show a standing failure."""
        failures = (each for entry in self.newest.values() for each in entry.failures)
        return {(each.namespace, each.validation) for each in failures}

    def tested_at(self, node: str) -> datetime:
        return self.newest[node].tested_at if node in self.newest else NEVER

    def failures_of(self, node: str) -> list[StandingFailure]:
        return self.newest[node].failures if node in self.newest else []

    def awaits_judged_speed(self, node: str) -> bool:
        return any(each.too_slow or each.under_floor for each in self.failures_of(node))

    def nodes_of(self, group: str) -> list[str]:
        return [node for node, entry in self.newest.items() if entry.group == group]

    def superseded(self, record: Record) -> tuple[str, ...]:
        return tuple(
            node
            for node, entry in record.nodes.items()
            if entry.tested_at < self.tested_at(node) and not self._was_overlooked(record, node)
        )

    def _was_overlooked(self, record: Record, node: str) -> bool:
        return record.namespace in self.newest[node].unread


def _joined(overlooked: NodeRecord, newest: NodeRecord) -> NodeRecord:
    parts = {part.id: part for part in (*newest.parts, *overlooked.parts)}
    events = [each for each in overlooked.events if each not in newest.events]
    return newest.model_copy(
        update={
            "failures": combined(overlooked.failures, newest.failures),
            "marks": newest.marks or overlooked.marks,
            "parts": list(parts.values()),
            "events": with_events(events, newest.events),
        }
    )


def counts(result: Result, settings: Settings) -> bool:
    """Whether a result may enter the record, touch a node or raise an alert."""
    return settings.trust_rehearsals or not result.is_rehearsal


def news_of(result: Result) -> Result:
    """The result without the findings that were settled before it was compared."""
    findings = [finding for finding in result.findings if not finding.acted_on]
    return result.model_copy(update={"findings": findings})


def updated_records(
    result: Result, validation: Meta, health: NodeHealthIndex, members: Sequence[str] = ()
) -> dict[str, NodeRecord]:
    """The records that this result changes."""
    failures = failures_in(result, validation, members)
    news = failures_in(news_of(result), validation) if result.compared else {}
    records = {}
    for node in dict.fromkeys([*failures, *result.nodes]):
        old = health.newest.get(node)
        late = old is not None and old.tested_at > result.completed_at
        found = [
            _counted(each, result, node, health)
            for each in (news if late else failures).get(node, [])
        ]
        before = old.failures if old else []
        left = still_standing(before, result, node)
        standing = combined(left, found)
        if old and late:
            new = _amended(old, result, standing) if result.compared else None
        else:
            new = _renewed(old, result, node, standing, failed=node in failures)
        if new:
            events = _events(before, standing, found, result.completed_at, validation)
            seen = result.proof.gpus.get(node, []) if result.proof and not late else []
            parts, swaps = with_sightings(new.parts, seen, result.completed_at, health.failed_at)
            blamed = (part for each in found for part in each.parts)
            history = {
                "parts": with_failure(parts, blamed, result.completed_at),
                "events": with_events(new.events, [*swaps, *events]),
            }
            records[node] = new.model_copy(update={**history, "unread": health.unread})
    return records


def _counted(
    failure: StandingFailure, result: Result, node: str, health: NodeHealthIndex
) -> StandingFailure:
    """The failure, marked if its part has failed in another run, here or in another node."""
    if not failure.blames_a_gpu:
        return failure
    # A GPU that has fallen off the bus tells no UUID.
    fitted = health.newest[node].parts if node in health.newest else []
    parts = failure.parts or [
        p.id for p in fitted if not p.removed and failure.gpu in (None, p.gpu)
    ]
    times = {at for part in parts for at in health.failed_at.get(part, ())}
    for earlier in health.failures_of(node):
        same_place = None in (earlier.gpu, failure.gpu) or earlier.gpu == failure.gpu
        if earlier.blames_a_gpu and same_place and not (earlier.parts and parts):
            times.add(earlier.found_at or NEVER)
    repeated = bool(times - {result.completed_at})
    return failure.model_copy(update={"parts": parts, "repeated": repeated})


def _events(
    before: Sequence[StandingFailure],
    standing: Sequence[StandingFailure],
    found: Sequence[StandingFailure],
    at: datetime,
    validation: Meta,
) -> list[HistoryEvent]:
    left = {(each.kind, each.gpu, each.nic) for each in standing}
    cleared = [each for each in before if (each.kind, each.gpu, each.nic) not in left]
    return [
        failure_event(what, each, at, str(validation))
        for what, failures in ((Happening.CLEARED, cleared), (Happening.FAILED, found))
        for each in failures
    ]


def _amended(
    newer: NodeRecord, result: Result, standing: list[StandingFailure]
) -> NodeRecord | None:
    """An entry that was written while `result` awaited its comparison, if that changes it."""
    if standing == newer.failures:
        return None
    passed = not standing and result.moved_data and newer.reach is result.reach
    passes = filter(None, [newer.last_pass, result.completed_at if passed else None])
    return successor(newer, failures=standing, last_pass=max(passes, default=None))


def successor(entry: NodeRecord, **changes: object) -> NodeRecord:
    """A change that is no test. It must be the newest entry, yet overtake no result."""
    return entry.model_copy(update={**changes, "tested_at": entry.tested_at + timedelta.resolution})


def _renewed(
    old: NodeRecord | None,
    result: Result,
    node: str,
    standing: list[StandingFailure],
    *,
    failed: bool,
) -> NodeRecord | None:
    at, proof = result.completed_at, result.proof
    conclusive = failed or result.verdict is Verdict.PASSED
    # Its provisional pass is on record, and the comparison may have taken it back.
    on_record = old is not None and old.last_pass == at
    if not (conclusive or on_record) and (standing or not result.thorough):
        return None
    old = old or NodeRecord(group=result.group, backend=result.backend, tested_at=at)
    passes = [when for when in (old.last_pass, old.pass_before) if when and when != at]
    # A pass alone or across racks must not make a tray's own rack look freshly validated.
    reach = max(result.reach, old.reach, key=_BY_NVLINK_TESTED.index)
    tested = result.moved_data and reach is result.reach and (conclusive or result.thorough)
    passed = tested and not standing
    last_pass, pass_before, *_ = [*([at] if passed else []), *passes, None, None]
    gate = {proof.gate: proof.started_at} if proof and proof.gate and _opens_gate(result) else {}
    machine = proof.machines.get(node) if proof and passed else old.machine
    return old.model_copy(
        update={
            "group": result.group if reach is result.reach else old.group,
            "reach": reach,
            "backend": result.backend,
            "tested_at": at,
            "last_pass": last_pass,
            "pass_before": pass_before,
            "failures": standing,
            "machine": machine,
            "gate_passes": old.gate_passes | gate,
        }
    )


def _opens_gate(result: Result) -> bool:
    """A failed tray slows every collective, and so hides how fast its clique-mates are."""
    passed = result.verdict is Verdict.PASSED and result.proven and not result.provisional
    judged = (WORKLOADS[name] for name in (*result.speed_judged, *result.floor_judged))
    on_the_fabric = any(each.between_gpus and not each.needs_nics for each in judged)
    return bool(passed and result.moved_data and on_the_fabric)

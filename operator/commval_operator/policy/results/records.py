"""Each node's lasting record: a failure stands until the workload that failed passes again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from commval.api.model import WorkloadType
from commval.report.model import FindingKind, Scope, Verdict
from commval_operator.model.snapshot import NEVER, Meta, Record
from commval_operator.model.stored import Interconnect, NodeRecord, Result, StandingFailure
from commval_operator.settings import Settings

_SLOWNESS = (FindingKind.LOW_BANDWIDTH, FindingKind.HIGH_LATENCY)
_BY_NVLINK_TESTED = (None, Interconnect.NETWORK, Interconnect.NODE, Interconnect.CLIQUE)


class NodeHealthIndex:
    """The newest record of each node, whichever group or namespace wrote it."""

    def __init__(self, records: Sequence[Record], unread: Iterable[str] = ()) -> None:
        self.unread = list(unread)
        self.newest: dict[str, NodeRecord] = {}
        self.namespaces: dict[str, str] = {}
        """Where each node's newest entry is."""
        entries = [(record, *item) for record in records for item in record.nodes.items()]
        for record, node, entry in entries:
            if entry.tested_at > self.tested_at(node):
                self.newest[node], self.namespaces[node] = entry, record.namespace
        for record, node, entry in entries:
            if entry.failures and self._was_overlooked(record, node):
                failures = combined(entry.failures, self.newest[node].failures)
                self.newest[node] = self.newest[node].model_copy(update={"failures": failures})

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


def counts(result: Result, settings: Settings) -> bool:
    """Whether a result may enter the record, touch a node or raise an alert."""
    return settings.trust_rehearsals or not result.is_rehearsal


def news_of(result: Result) -> Result:
    """The result without the findings that were settled before it was compared."""
    findings = [finding for finding in result.findings if not finding.acted_on]
    return result.model_copy(update={"findings": findings})


def failures_in(
    result: Result, validation: Meta, members: Sequence[str] = ()
) -> dict[str, list[StandingFailure]]:
    """By node. A failure that names no part stands against every node that was tested.

    A rack can be seen to be split with nothing tested, and then it stands against its `members`.
    """
    failures = defaultdict(list)
    tested = set(result.nodes)
    for finding in result.findings:
        if finding.kind.verdict is not Verdict.FAILED:
            continue
        parts = [(suspect.node, suspect.gpu) for suspect in finding.suspects]
        # A slow part stands out from the other GPUs. A slow group shows only against a figure.
        slow = set(finding.workloads if finding.kind in _SLOWNESS and not parts else ())
        under_floor = slow & result.floor_judged.keys() - result.missed.keys()
        too_slow = sorted(slow & set(result.speed_judged) - under_floor)
        ends = {node for node, _ in parts} if finding.scope is Scope.PAIR else set()
        for node, gpu in parts or [(node, None) for node in result.nodes or members]:
            # A suspect that took no part is a tray that left its rack's clique.
            by_labels = node not in tested or (result.topology.rack_is_split and not parts)
            failures[node].append(
                StandingFailure(
                    kind=finding.kind,
                    scope=finding.scope if parts else Scope.GROUP,
                    gpu=gpu,
                    workloads=finding.workloads,
                    too_slow=too_slow,
                    missed=[each for name in too_slow for each in result.missed.get(name, ())],
                    under_floor=sorted(under_floor),
                    reach=result.reach if node in tested else Interconnect.CLIQUE,
                    partners=sorted(ends - {node}),
                    is_split=finding.kind is FindingKind.FABRIC_UNHEALTHY and by_labels,
                    found_at=result.completed_at,
                    namespace=validation.namespace,
                    validation=validation.name,
                    group=result.group,
                )
            )
    return dict(failures)


def still_standing(failures: Iterable[StandingFailure], result: Result) -> list[StandingFailure]:
    """What is left of a tested node's failures after this result."""
    standing = []
    proves = result.verdict is Verdict.PASSED and result.proven and not result.provisional
    for failure in failures:
        is_newer = (failure.found_at or NEVER) > result.completed_at
        if is_newer or not (proves and _tries_same_path(failure, result)):
            standing.append(failure)
            continue
        if left := [name for name in failure.workloads if not _clears(result, name, failure)]:
            lists = {"too_slow": failure.too_slow, "under_floor": failure.under_floor}
            kept = {key: [name for name in each if name in left] for key, each in lists.items()}
            standing.append(failure.model_copy(update={"workloads": left, **kept}))
    return standing


def _clears(result: Result, workload: WorkloadType, failure: StandingFailure) -> bool:
    """Slowness is cleared only by a bound as strict as the one that found it."""
    if workload not in result.proven:
        return False
    floors = set(result.floor_judged.get(workload, ()))
    if workload in failure.too_slow:
        return workload in result.speed_judged and floors.isdisjoint(failure.missed)
    return workload not in failure.under_floor or workload in result.speed_judged or bool(floors)


def _tries_same_path(failure: StandingFailure, result: Result) -> bool:
    # A tray tested alone proves nothing about the fabric, nor NVLink about the network.
    if failure.reach not in (Interconnect.NODE, result.reach):
        return False
    # Trays that have left their rack's clique pass well enough among themselves.
    if failure.is_split:
        seen_since = (result.topology.read_at or NEVER) >= (failure.found_at or NEVER)
        return result.topology.rack_is_whole and seen_since
    return set(failure.partners) <= {*result.nodes, *result.topology.departed}


def combined(old: Iterable[StandingFailure], new: list[StandingFailure]) -> list[StandingFailure]:
    """A failure that recurs is kept once, and points to its latest report."""
    merged: dict[object, StandingFailure] = {}
    for failure in (*old, *new):
        path = (failure.reach, failure.is_split, *failure.partners)
        key = (failure.kind, failure.scope, failure.gpu, path)
        earlier = merged.get(key, failure)
        lists = ("workloads", "too_slow", "missed", "under_floor")
        both = {n: sorted({*getattr(earlier, n), *getattr(failure, n)}) for n in lists}
        found_at = max(filter(None, [earlier.found_at, failure.found_at]), default=None)
        merged[key] = failure.model_copy(update={**both, "found_at": found_at})
    return list(merged.values())


def _amended(newer: NodeRecord, result: Result, found: list[StandingFailure]) -> NodeRecord | None:
    """An entry that was written while `result` awaited its comparison, if that changes it."""
    standing = combined(still_standing(newer.failures, result), found)
    if standing == newer.failures:
        return None
    passed = not standing and newer.reach is result.reach
    passes = filter(None, [newer.last_pass, result.completed_at if passed else None])
    return newer.model_copy(
        update={
            "failures": standing,
            "last_pass": max(passes, default=None),
            # It must be the newest entry, and the one that it amends may be in another namespace.
            "tested_at": newer.tested_at + timedelta.resolution,
        }
    )


def updated_records(
    result: Result, validation: Meta, health: NodeHealthIndex, members: Sequence[str] = ()
) -> dict[str, NodeRecord]:
    """The records that this result changes."""
    failures, at = failures_in(result, validation, members), result.completed_at
    news = failures_in(news_of(result), validation) if result.compared else {}
    records = {}
    for node in dict.fromkeys([*failures, *result.nodes]):
        old = health.newest.get(node)
        if old and old.tested_at > at:
            if result.compared and (amended := _amended(old, result, news.get(node, []))):
                records[node] = amended.model_copy(update={"unread": health.unread})
            continue
        before = old.failures if old else []
        standing = combined(still_standing(before, result), failures.get(node, []))
        conclusive = node in failures or result.verdict is Verdict.PASSED
        # Its provisional pass is on record, and the comparison may have taken it back.
        on_record = old is not None and old.last_pass == at
        if not (conclusive or on_record) and (standing or not result.thorough):
            continue
        passes = [when for when in (old.last_pass, old.pass_before) if when] if old else []
        passes = [when for when in passes if when != at]
        # A pass alone or across racks must not make a tray's own rack look freshly validated.
        reach = max(result.reach, old.reach if old else None, key=_BY_NVLINK_TESTED.index)
        group = old.group if old and reach is not result.reach else result.group
        passed = not standing and reach is result.reach and (conclusive or result.thorough)
        last_pass, pass_before, *_ = [*([at] if passed else []), *passes, None, None]
        records[node] = NodeRecord(
            group=group,
            reach=reach,
            backend=result.backend,
            tested_at=at,
            last_pass=last_pass,
            pass_before=pass_before,
            failures=standing,
            unread=health.unread,
        )
    return records

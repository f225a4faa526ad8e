"""Joins the nodes' records by GPU, so that a history follows a GPU from slot to slot."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime

from commval.api.model import Model
from commval.errors import InputError
from commval_operator.model.history import Happening, HistoryEvent, Part
from commval_operator.model.snapshot import NEVER
from commval_operator.model.spells import Cause
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.summary import has_forgotten, spells_since
from commval_operator.policy.health.versions import versions_of


class Stay(Model):
    node: str
    gpu: int
    first_seen: datetime
    last_seen: datetime
    fitted: bool
    """Whether it is still there, as far as runs have shown."""


class Reading(Model):
    day: date
    node: str
    bandwidth_gbps: float


class GpuHistory(Model):
    id: str
    serial: str | None
    stays: list[Stay]
    failed_at: list[datetime]
    readings: list[Reading]


class NodeEvent(HistoryEvent):
    node: str
    # A record leaves these two out where they have their defaults.
    named: bool = True
    runs: int = 1


class NodeSpell(Model):
    node: str
    cause: Cause
    since: datetime
    until: datetime | None


class History(Model):
    gpus: list[GpuHistory]
    events: list[NodeEvent]
    spells: list[NodeSpell]
    """Each node's times out of service, in order."""
    versions: dict[str, dict[str, str]]
    incomplete: list[str]
    """The nodes whose bounded history no longer reaches back as far as was asked."""


class Histories:
    def __init__(self, health: FleetHealth, since: datetime | None = None) -> None:
        self._health, self._since = health, since or NEVER
        self._stays: dict[str, list[tuple[str, Part]]] = defaultdict(list)
        for node, record in health.entries.items():
            for part in record.parts:
                self._stays[part.id].append((node, part))
        for stays in self._stays.values():
            stays.sort(key=lambda stay: stay[1].last_seen)

    def of_nodes(self, nodes: list[str]) -> History:
        """With what their GPUs went through in other nodes."""
        ids = (part.id for node in nodes for part in self._health.entry(node).parts)
        return self._history(list(dict.fromkeys(ids)), nodes)

    def of_serial(self, serial: str) -> History:
        """Or of a UUID. A board's serial can stand for two GPUs."""
        by_name = defaultdict(list)
        for part_id, stays in self._stays.items():
            for name in {part_id, *filter(None, (part.serial for _, part in stays))}:
                by_name[name.lower()].append(part_id)
        if serial.lower() not in by_name:
            raise InputError(f"no GPU on record has the serial number or UUID {serial}")
        return self._history(by_name[serial.lower()])

    def of_repeats(self) -> History:
        """The GPUs that have failed more than once, the worst first."""
        failed = {part_id: self._failed_at(part_id) for part_id in self._stays}
        repeats = (part_id for part_id, times in failed.items() if len(times) > 1)
        return self._history(sorted(repeats, key=lambda part_id: -len(failed[part_id])))

    def _history(self, ids: list[str], nodes: Sequence[str] = ()) -> History:
        since, entries = self._since, {node: self._health.entry(node) for node in nodes}
        events = {(node, event): None for node in nodes for event in entries[node].events}
        for node, part in (stay for part_id in ids for stay in self._stays[part_id]):
            found = self._health.entries[node].events
            events |= {(node, event): None for event in found if _concerns(event, part)}
        return History(
            gpus=list(map(self._gpu, ids)),
            events=[
                NodeEvent(node=node, **event.model_dump())
                for node, event in sorted(events, key=lambda each: each[1].at)
                if event.at >= since or self._stands(node, event)
            ],
            spells=[
                NodeSpell(node=node, **spell._asdict())
                for node in nodes
                for spell in reversed(list(spells_since(entries[node], since)))
            ],
            versions={node: own for node in nodes if (own := versions_of(node, self._health))},
            incomplete=[n for n in nodes if since > NEVER and has_forgotten(entries[n], since)],
        )

    def _stands(self, node: str, event: HistoryEvent) -> bool:
        failures = self._health.entry(node).failures
        standing = {(each.kind, f"{each.namespace}/{each.validation}") for each in failures}
        return event.what is Happening.FAILED and (event.kind, event.validation) in standing

    def _failed_at(self, part_id: str) -> list[datetime]:
        """A failure that still stands counts, however long ago it began."""
        node, part = self._stays[part_id][-1]
        stands = any(part_id in each.parts for each in self._health.entry(node).failures)
        since = min([self._since, *(part.failed_at[-1:] if stands else [])])
        return [at for at in part.failed_at if at >= since]

    def _gpu(self, part_id: str) -> GpuHistory:
        stays = self._stays[part_id]
        readings = (
            Reading(day=day, node=node, bandwidth_gbps=gbps)
            for node, part in stays
            for day, gbps in part.readings.items()
            if day >= self._since.date()
        )
        return GpuHistory(
            id=part_id,
            serial=next((part.serial for _, part in stays if part.serial), None),
            stays=[
                Stay(
                    node=node,
                    **part.model_dump(include={"gpu", "first_seen", "last_seen"}),
                    fitted=not part.removed and part is stays[-1][1],
                )
                for node, part in stays
            ],
            failed_at=self._failed_at(part_id),
            readings=sorted(readings, key=lambda each: each.day),
        )


def _concerns(event: HistoryEvent, part: Part) -> bool:
    """What happened to its whole node while it was there concerns it too."""
    if event.part or event.nic:
        return event.part == part.id
    was_there = part.first_seen <= event.at and (not part.removed or event.at <= part.last_seen)
    return was_there and event.gpu in (None, part.gpu)

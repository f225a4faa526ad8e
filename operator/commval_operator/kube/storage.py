"""The operator's state: ConfigMaps of rosters, runs, reports and records, and its finalizer."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from commval import limits
from commval.api.model import Backend
from commval.catalogue.plan import Plan
from commval.judge import shrink_report
from commval.report.model import GroupReport, Verdict
from commval.units import KIB
from commval.words import clipped
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import CONFIG_MAPS, GATES, VALIDATIONS
from commval_operator.kube.manifests import child_metadata, owned_metadata
from commval_operator.kube.parsing import parse_meta
from commval_operator.model import names, stored
from commval_operator.model.actions import RecordWrite
from commval_operator.model.holds import GateEntry
from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import Gate, Group, Meta, Record, Validation
from commval_operator.model.stored import (
    Result,
    Roster,
    Run,
    StoredReport,
    Stores,
    binary_size,
    from_binary,
    from_text,
    to_binary,
    to_text,
)
from commval_operator.model.wording import unreadable

_log = logging.getLogger(__name__)
_Entries = Mapping[str, NodeRecord | GateEntry | None]
_GROUP_KEY = "group"
_SLACK_BYTES = 16 * 1024
"""For what is added to a result later, and for the version around a report."""
_EVIDENCE_SLACK_BYTES = 128 * KIB
"""Evidence leaves room for the most that can be added to a result or a run."""
_PASS_EVIDENCE_BYTES = 128 * KIB
"""Each healthy group of a fleet is a provisional pass at first, and etcd keeps every version."""
_REFUSALS = (400, 403, 413, 422, 500)
"""What an admission policy, a proxy or etcd answers to an object that is too large for it."""


@dataclass(frozen=True)
class StoredRoster:
    owner_uid: str
    roster: Roster
    object_names: dict[str, str]


@dataclass(frozen=True)
class StoredGroup:
    owner_uid: str
    name: str
    version: str
    run: Run | None
    result: Result | None


@dataclass(frozen=True)
class StoredLedger:
    """One shard of a gate's."""

    owner_uid: str
    name: str
    version: str
    entries: dict[str, GateEntry]


def parse_config_map(item: Json) -> StoredRoster | StoredGroup | StoredLedger | Record | None:
    meta, labels = parse_meta(item), item["metadata"].get("labels", {})
    data, owner = item.get("data") or {}, labels.get(names.VALIDATION_UID_LABEL, "")
    match labels.get(names.STORES_LABEL):
        case Stores.RECORD:
            entries = {node: _entry(meta, node, text) for node, text in data.items()}
            return Record(meta.namespace, meta.name, meta.version, entries)
        case Stores.GATE:
            owners = item["metadata"].get("ownerReferences") or [{"uid": ""}]
            return StoredLedger(owners[0]["uid"], meta.name, meta.version, _ledger(meta, data))
        case Stores.REPORT:
            group = data.get(_GROUP_KEY, meta.name)
            run, result = _run(meta, data), _result(meta, group, data)
            return StoredGroup(owner, group, meta.version, run, result)
        case Stores.ROSTER:
            try:
                roster = from_binary(Roster, item["binaryData"][stored.ROSTER_KEY])
                validation = item["metadata"]["ownerReferences"][0]["name"]
            except (LookupError, ValueError):
                _log.warning("the roster in ConfigMap %s cannot be read", meta)
                return None
            objects = {g.name: names.run_name(validation, owner, g.name) for g in roster.groups}
            return StoredRoster(owner, roster, objects)
    return None


def _entry(meta: Meta, node: str, text: str) -> NodeRecord:
    """One that cannot be read is kept as it is, in an entry that no pass can make fit."""
    try:
        return from_text(NodeRecord, text)
    except ValueError:
        _log.warning("the record of %s in ConfigMap %s cannot be read", node, meta)
        return NodeRecord(group="", origins=[names.digest(text)], unreadable=text)


def _ledger(meta: Meta, data: dict[str, str]) -> dict[str, GateEntry]:
    """Without an entry that cannot be read, for which the gate goes by the node's record."""
    entries = {}
    for node, text in data.items():
        try:
            entries[node] = from_text(GateEntry, text)
        except ValueError:
            _log.warning("the entry of %s in ConfigMap %s cannot be read", node, meta)
    return entries


def with_ledger(gate: Gate, stored: Iterable[object]) -> Gate:
    """The gate with those of the parsed ConfigMaps that are its ledger."""
    shards = [e for e in stored if isinstance(e, StoredLedger) and e.owner_uid == gate.meta.uid]
    ledger = {node: entry for shard in shards for node, entry in shard.entries.items()}
    return replace(gate, ledger=ledger, ledger_versions={s.name: s.version for s in shards})


def _run(meta: Meta, data: dict[str, str]) -> Run | None:
    try:
        return from_text(Run, data[stored.RUN_KEY]) if stored.RUN_KEY in data else None
    except ValueError:
        _log.warning("the run in ConfigMap %s cannot be read, so it is stopped", meta)
        at = meta.created_at
        return Run(
            nodes=[], ranks_per_node=0, reach=Interconnect.NODE, started_at=at, stopping_since=at
        )


def _result(meta: Meta, group: str, data: dict[str, str]) -> Result | None:
    if stored.RUN_KEY in data and stored.RESULT_KEY not in data:
        return None
    try:
        return from_text(Result, data.get(stored.RESULT_KEY, ""))
    except ValueError:
        return Result.without_report(
            group, Backend.CUDA, meta.created_at, unreadable("result", meta.name)
        )


def config_map(metadata: Json, stores: Stores, content: Json) -> Json:
    labels = metadata.get("labels", {}) | {names.STORES_LABEL: stores}
    return CONFIG_MAPS.body(metadata=metadata | {"labels": labels}, **content)


def set_finalizer(client: Client, validation: Meta, *, held: bool) -> None:
    others = [name for name in validation.finalizers if name != names.FINALIZER]
    finalizers = [*others, names.FINALIZER] if held else others
    changes = {"metadata": {"resourceVersion": validation.version, "finalizers": finalizers}}
    client.patch(VALIDATIONS, validation.namespace, validation.name, changes)


def set_owned(client: Client, validation: Validation, *, owned: bool) -> None:
    meta, owners = validation.meta, validation.owners or "[]"
    metadata = {
        "uid": meta.uid,
        "ownerReferences": json.loads(owners) if owned else None,
        "annotations": {names.OWNERS_ANNOTATION: None if owned else owners},
    }
    client.patch(VALIDATIONS, meta.namespace, meta.name, {"metadata": metadata})


def store_roster(client: Client, validation: Meta, roster: Roster) -> None:
    name = names.roster_name(validation.name, validation.uid)
    metadata = owned_metadata(name, validation, VALIDATIONS)
    metadata["labels"] = {
        names.VALIDATION_LABEL: names.label_value(validation.name),
        names.VALIDATION_UID_LABEL: validation.uid,
    }
    content = {"binaryData": {stored.ROSTER_KEY: to_binary(roster)}}
    if not client.ensure(CONFIG_MAPS, body := config_map(metadata, Stores.ROSTER, content)):
        client.patch(CONFIG_MAPS, validation.namespace, name, body)


def _write_entries(
    client: Client, metadata: Json, stores: Stores, version: str | None, entries: _Entries
) -> Json:
    """Raises ApiError 409 if the ConfigMap has changed, or appeared, since it was read."""
    data = {node: to_text(entry) if entry else None for node, entry in entries.items()}
    where = CONFIG_MAPS, metadata["namespace"], metadata["name"]
    if version is not None:
        return client.patch(*where, {"metadata": {"resourceVersion": version}, "data": data})
    body = config_map(metadata, stores, {"data": {node: t for node, t in data.items() if t}})
    try:
        return client.create(CONFIG_MAPS, body)
    except ApiError as error:
        if error.code == 409 and "already exists" in str(error):
            # Without its label, it would never be read.
            client.patch(*where, {"metadata": {"labels": {names.STORES_LABEL: stores}}})
        raise


def write_records(client: Client, writes: Iterable[RecordWrite]) -> None:
    """In order, until one fails. A record that is left empty is deleted."""
    versions: dict[tuple[str, str], str] = {}
    for namespace, name, version, entries in writes:
        groups = (names.label_value(entry.group) for entry in entries.values() if entry)
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": {names.GROUP_LABEL: next(groups, "")},
        }
        version = versions.get((namespace, name), version)
        item = _write_entries(client, metadata, Stores.RECORD, version, entries)
        version = versions[namespace, name] = item["metadata"]["resourceVersion"]
        if not item.get("data"):
            client.delete(CONFIG_MAPS, namespace, name, resourceVersion=str(version))


def write_ledger(client: Client, gate: Gate, entries: dict[str, GateEntry | None]) -> None:
    shards: dict[str, dict[str, GateEntry | None]] = defaultdict(dict)
    for node, entry in entries.items():
        shards[names.ledger_name(gate.meta.name, gate.meta.uid, node)][node] = entry
    for name, shard in shards.items():
        metadata = owned_metadata(name, gate.meta, GATES)
        _write_entries(client, metadata, Stores.GATE, gate.ledger_versions.get(name), shard)


class GroupStore:
    """One group's ConfigMap. It holds the run first, then the report too, then only the report.

    Being made before anything runs, it meets a quota while there is no result to lose. For the same
    reason the evidence has no ConfigMap of its own, and gets only the room that is left here.
    """

    def __init__(self, client: Client, validation: Meta, group: Group) -> None:
        self._client, self._validation, self._group = client, validation, group

    def begin_run(self, run: Run, plan: Plan) -> None:
        self._write({stored.RUN_KEY: to_text(run)}, {stored.PLAN_KEY: to_binary(plan)})

    def save_run(self, run: Run) -> None:
        self._write({stored.RUN_KEY: to_text(run)}, {})

    def end_run(self) -> None:
        group = self._group
        if group.result:
            self._write({stored.RUN_KEY: None}, {stored.PLAN_KEY: None})
        else:
            namespace, version = self._validation.namespace, str(group.version)
            self._client.delete(CONFIG_MAPS, namespace, group.object_name, resourceVersion=version)

    def save_result(
        self, result: Result, report: GroupReport | None = None, evidence: str = ""
    ) -> None:
        """`evidence` is packed. Without it, that which is stored stays, unless the group passed."""
        data: dict[str, str | None] = {stored.RESULT_KEY: to_text(result)}
        binary: dict[str, str | None] = {stored.PLAN_KEY: None}
        run = to_text(self._group.run) if self._group.run else ""
        room = stored.CONFIG_MAP_BYTES - len(to_text(result) + run)
        if report:
            binary[stored.REPORT_KEY] = packed = _packed(report, room - _SLACK_BYTES)
            room -= binary_size(packed)
        if evidence or result.is_final_pass:
            binary[stored.EVIDENCE_KEY] = None
        if evidence and not result.is_final_pass:
            size, room = binary_size(evidence), max(0, room - _EVIDENCE_SLACK_BYTES)
            why = f"it takes {size // KIB:,} KiB, and its ConfigMap had room for {room // KIB}"
            if result.verdict is Verdict.PASSED and size > _PASS_EVIDENCE_BYTES:
                most = _PASS_EVIDENCE_BYTES // KIB
                why = f"it takes {size // KIB:,} KiB, and a group that passes alone may keep {most}"
            elif size <= room:
                try:
                    return self._write(data, binary | {stored.EVIDENCE_KEY: evidence})
                except ApiError as error:
                    if error.code not in _REFUSALS:
                        raise
                    why = clipped(f"the API server refused it: {error}", 500)
            data[stored.NO_EVIDENCE_KEY] = why
        return self._write(data, binary)

    def plan(self) -> Plan:
        """Raises ValueError if it is damaged, as does `report`."""
        return from_binary(Plan, self._binary(stored.PLAN_KEY))

    def report(self) -> GroupReport:
        return from_binary(StoredReport, self._binary(stored.REPORT_KEY)).report

    def evidence(self) -> str:
        """Still packed, and empty if there is none."""
        return self._binary(stored.EVIDENCE_KEY)

    def _binary(self, key: str) -> str:
        return str(self._item.get("binaryData", {}).get(key, ""))

    @cached_property
    def _item(self) -> Json:
        item = self._client.get(CONFIG_MAPS, self._validation.namespace, self._group.object_name)
        if item is None:
            raise ApiError(404, f"ConfigMap {self._group.object_name} was deleted")
        return item

    def _write(self, data: dict[str, str | None], binary: dict[str, str | None]) -> None:
        group = self._group
        if group.version is None:
            content = {
                "data": {_GROUP_KEY: group.name, **data},
                "binaryData": {key: value for key, value in binary.items() if value},
            }
            metadata = child_metadata(self._validation, group.name)
            body = config_map(metadata, Stores.REPORT, content)
            self._client.create(CONFIG_MAPS, body)
            return
        changes = {
            "metadata": {"resourceVersion": group.version},
            "data": data,
            "binaryData": binary,
        }
        self._client.patch(CONFIG_MAPS, self._validation.namespace, group.object_name, changes)


def _packed(report: GroupReport, room: int) -> str:
    """Cut to fit the room that its ConfigMap has."""
    room = min(limits.STORED_REPORT_BYTES, room)
    encoded = to_binary(StoredReport(report=report))
    if binary_size(encoded) <= room:
        return encoded
    return to_binary(StoredReport(report=shrink_report(report, room - _SLACK_BYTES)))

"""Holds and releases by a person. They use that person's rights, and need no operator."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Self

from commval.api.model import Backend
from commval.errors import InputError
from commval_operator.commands.fleet_view import FleetView
from commval_operator.commands.installation import Operator
from commval_operator.kube import storage
from commval_operator.kube.client import ApiError, Client, Json
from commval_operator.kube.kinds import CONFIG_MAPS, NODES, Kind
from commval_operator.kube.marks import marks_patch
from commval_operator.kube.parsing import parse_node
from commval_operator.model.history import REASON_CHARACTERS, Happening, HistoryEvent
from commval_operator.model.holds import Hold
from commval_operator.model.snapshot import Record
from commval_operator.model.stored import NodeRecord
from commval_operator.policy.results.history import with_events
from commval_operator.policy.results.records import successor

_WHO_AM_I = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_MAY_I = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_UNTESTED = datetime.fromtimestamp(0, UTC)
_TRIES = 10
_AT_ONCE = 8
_CONFLICT = 409


def _checked(reason: str) -> str:
    if not 0 < len(reason := " ".join(reason.split())) <= REASON_CHARACTERS:
        raise InputError(
            f"--reason needs 1 to {REASON_CHARACTERS} characters; it has {len(reason)}"
        )
    return reason


@dataclass(frozen=True)
class ByHand:
    """The record is written first, so that the operator does not put back a mark that has gone."""

    client: Client
    operator: Operator
    view: FleetView
    reason: str
    by: str | None
    now: datetime

    @classmethod
    def begin(cls, client: Client, operator: Operator, reason: str) -> Self:
        reason, view = _checked(reason), FleetView.read(client, operator)
        return cls(client, operator, view, reason, _user(client), datetime.now(UTC))

    def hold(self, nodes: list[str]) -> None:
        hold = Hold(since=self.now, reason=self.reason, by=self.by)
        self._may_mark(nodes)
        self._record(nodes, lambda entry: self._noted(entry, Happening.HELD))
        self._mark(nodes, lambda item: marks_patch(item, parse_node(item).quarantine, hold, True))

    def release(self, nodes: Iterable[str]) -> dict[str, list[str]]:
        """Waives their failures, and takes all our marks off. Returns what went, by node."""
        lifted = {name: self._marks_of(name) for name in nodes}
        changed = [name for name, marks in lifted.items() if marks]
        for name in changed:
            self._require_its_record(name)
        self._may_mark(marked := list(filter(self._is_marked, changed)))
        self._record(changed, self._waived)
        self._mark(marked, lambda item: marks_patch(item, None, self._lifted(item), False))
        return lifted

    def lift_holds(self) -> list[str]:
        """Of all nodes. Failures and quarantine stay."""

        def patch(item: Json) -> Json:
            return marks_patch(item, parse_node(item).quarantine, self._lifted(item), False)

        nodes = self.view.nodes
        held = sorted(name for name, node in nodes.items() if node.is_held)
        # Those that the cap kept out would take the places that come free.
        next_up = [n for n in nodes if not nodes[n].is_held and self.view.unmet_waits(n)]
        self._may_mark(held + next_up)
        self._record(held, self._unheld)
        self._mark(next_up, patch)
        self._mark(held, patch)
        return held

    def _require_its_record(self, name: str) -> None:
        """In the wrong namespace, its marks would go and its failure would stay."""
        found_in = {failure.namespace for failure in self.view.failures_of(name)}
        unread = sorted(found_in.difference(self.operator.namespaces))
        if unread and name not in self.view.health.newest:
            raise InputError(f"{name} failed in namespace {unread[0]}; pass -n {unread[0]}")

    def _marks_of(self, name: str) -> list[str]:
        node = self.view.nodes.get(name)
        record = self.view.health.newest.get(name)
        kinds = dict.fromkeys(failure.kind for failure in self.view.failures_of(name))
        # Those on record come back with a node that has been deleted.
        held = node.is_held if node else record and record.marks and record.marks.hold
        marks = {"quarantine": node and node.quarantine, "hold": held}
        return [*(f"{kind} failure" for kind in kinds), *(m for m, has in marks.items() if has)]

    def _is_marked(self, name: str) -> bool:
        node = self.view.nodes.get(name)
        return bool(node and (node.quarantine or node.is_held or self.view.unmet_waits(name)))

    def _lifted(self, item: Json) -> Hold | None:
        """The annotation without the taint tells a gate not to hold the node again."""
        waits = self.view.unmet_waits(item["metadata"]["name"])
        if not waits:
            return None
        gate, pending = max(waits, key=lambda wait: wait.pending.since)
        since = max(self.now, pending.since)
        return Hold(since=since, reason=self.reason, by=self.by, gate=gate.key)

    def _noted(self, entry: NodeRecord, what: Happening, **changes: object) -> NodeRecord:
        event = HistoryEvent(at=self.now, what=what, reason=self.reason, by=self.by)
        return successor(entry, events=with_events(entry.events, [event]), **changes)

    def _waived(self, entry: NodeRecord) -> NodeRecord:
        # Lifting a cordon or a hold takes nothing from an earlier pass.
        at = self.now if entry.failures else entry.released_at
        return self._noted(entry, Happening.RELEASED, failures=[], marks=None, released_at=at)

    def _unheld(self, entry: NodeRecord) -> NodeRecord:
        marks = entry.marks and entry.marks.model_copy(update={"hold": None})
        return self._noted(entry, Happening.RELEASED, marks=marks)

    def _may_mark(self, nodes: list[str]) -> None:
        """Asked before the record is written, so that a refusal leaves nothing half done."""

        def may(name: str) -> bool:
            asked = {"resourceAttributes": {"verb": "patch", "resource": "nodes", "name": name}}
            return bool(self.client.create(_MAY_I, {"spec": asked})["status"]["allowed"])

        if nodes and not (may("") or all(map(may, nodes))):
            raise ApiError(403, f"{self.by or 'you'} may not patch nodes; nothing was changed")

    def _record(self, nodes: list[str], change: Callable[[NodeRecord], NodeRecord]) -> None:
        """Changes each entry that counts: the newest, and any that it had to overlook."""
        health, new = self.view.health, {}
        for name in nodes:
            if name not in health.newest:
                rack = self.view.rack_of(name)
                new[name] = change(
                    NodeRecord(group=rack, backend=Backend.CUDA, tested_at=_UNTESTED)
                )

        def amend(namespace: str, name: str) -> None:
            item = self.client.get(CONFIG_MAPS, namespace, name)
            if isinstance(record := item and storage.parse_config_map(item), Record):
                entries = {n: change(record.nodes[n]) for n in nodes if n in record.nodes}
                storage.amend_record(self.client, record, entries)

        homes = (record for record in self.view.records if record.nodes.keys() & nodes)
        _side_by_side(partial(amend, record.namespace, record.name) for record in homes)
        storage.store_records(self.client, self.operator.namespace, new)

    def _mark(self, nodes: list[str], patch: Callable[[Json], Json]) -> None:
        def attempt(name: str) -> None:
            if item := self.client.get(NODES, None, name):
                self.client.patch(NODES, None, name, patch(item))

        _side_by_side(partial(attempt, name) for name in nodes)


def _side_by_side(writes: Iterable[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(_despite_conflicts, writes))


def _despite_conflicts(attempt: Callable[[], None]) -> None:
    for tries_left in reversed(range(_TRIES)):
        try:
            attempt()
            return
        except ApiError as error:
            if error.code != _CONFLICT or not tries_left:
                raise


def _user(client: Client) -> str | None:
    try:
        return str(client.create(_WHO_AM_I, {})["status"]["userInfo"]["username"])
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None

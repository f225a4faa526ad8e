"""Holds and releases by a person. They use that person's rights, and need no operator."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

from commval.errors import InputError
from commval.words import printable
from commval_cli.cluster.installation import Operator, read_health, read_records
from commval_operator.kube.client import ApiError, Client, Json, tolerating
from commval_operator.kube.kinds import NODES, Kind
from commval_operator.kube.marks import marks_patch
from commval_operator.kube.parsing import parse_node
from commval_operator.kube.storage import write_records
from commval_operator.model.actions import MarkNode
from commval_operator.model.failure import Failure
from commval_operator.model.history import REASON_CHARACTERS, Happening, HistoryEvent
from commval_operator.model.holds import Hold
from commval_operator.model.records import NodeRecord
from commval_operator.policy.health import entries
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.marks import (
    gates_hold,
    lasting_hold,
    racks_hold,
    with_quarantine,
)

_WHO_AM_I = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_MAY_I = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
_TRIES = 10
_AT_ONCE = 8


def _checked(reason: str) -> str:
    if not 0 < len(reason := " ".join(reason.split())) <= REASON_CHARACTERS:
        raise InputError(
            f"--reason needs 1 to {REASON_CHARACTERS} characters; it has {len(reason)}"
        )
    if printable(reason) != reason:
        raise InputError(f"--reason has a control character, or is not UTF-8: {printable(reason)}")
    return reason


class ByHand:
    """The record is written first, and the node's marks then follow from it."""

    def __init__(self, client: Client, operator: Operator, reason: str) -> None:
        self._client, self._operator, self._reason = client, operator, _checked(reason)
        self.health = read_health(client, operator)
        """As it was before the change, and then as it is after it."""
        self._by, self._now = _user(client), datetime.now(UTC)

    def hold(self, named: list[str], trays: list[str]) -> list[str]:
        """Holds nodes by name, and trays with their rack. Returns the trays that had a hold."""
        namespace = self._operator.namespace
        hold = Hold(since=self._now, reason=self._reason, by=self._by, namespace=namespace)
        known, with_rack = self.health.nodes, hold.model_copy(update={"with_rack": True})
        had_one = [n for n in trays if self.health.entry(n).hold or self._has_bare_taint(n)]

        def held(name: str) -> NodeRecord:
            entry = self.health.entry(name)
            if name in named:
                return entries.held(entry, known[name], hold)
            return entry if entry.hold else entries.held(entry, known[name], with_rack)

        nodes = named + [name for name in trays if not self._has_bare_taint(name)]
        self._change(nodes, nodes, held)
        return had_one

    def release(self, nodes: list[str]) -> dict[str, list[str]]:
        """Waives their failures, and takes all our marks off. Returns what went, by node."""
        gone = {name: self._what_keeps_out(name) for name in nodes}

        def released(name: str) -> NodeRecord:
            gone[name] = self._what_keeps_out(name)
            return entries.waived(self._lifted(name))

        changed = [name for name in nodes if gone[name]]
        self._change(changed, list(filter(self._is_marked, changed)), released)
        return gone

    def lift_holds(self, nodes: Iterable[str], *, every: bool) -> list[str]:
        """Returns those that had one. Unless `every`, the operator's stay under a person's."""
        # A record that cannot be read may have a failure that the hold keeps out.
        nodes = [name for name in nodes if self.health.entry(name).unreadable is None]
        held = [name for name in nodes if self._is_held(name)]
        # Those that the cap kept out would take the places that come free.
        next_up = [name for name in nodes if name not in held and self._operators(name)]
        marked = [name for name in held if name in self.health.nodes]
        settings, before = self._operator.settings, self.health.nodes
        marked += [name for name in nodes if every and name in before and before[name].reservation]
        every |= bool(settings and not settings.node_actions)  # Nothing else would lift it.
        self._change(held + next_up, marked, partial(self._lifted, every=every))
        return [
            n for n in held if not (n in before and (hold := before[n].hold) and hold.for_failure)
        ]

    def release_racks(self, trays: list[str], *, waive: bool) -> dict[str, list[str]]:
        """Undoes only what is their rack's, and its failures with `waive`. Returns what went."""

        def causes(name: str) -> list[str]:
            failures = [f for f in self.health.failures_of(name) if waive and f.is_of_rack]
            self._require_served(name, failures)
            kinds = dict.fromkeys(f"{each.kind} failure" for each in failures)
            return [*kinds, *["hold"] * bool(self._holds_with_rack(name))]

        def released(name: str) -> NodeRecord:
            entry, holds = self.health.entry(name), self._holds_with_rack(name)
            return entries.released_with_rack(entry, holds, self._release, waive=waive)

        gone = {name: causes(name) for name in trays}
        changed = [name for name in trays if gone[name]]
        self._change(changed, list(filter(self._is_marked, changed)), released)
        return gone

    def _holds_with_rack(self, name: str) -> list[Hold]:
        node, entry = self.health.nodes[name], self.health.entry(name)
        # A record that cannot be read may have a failure that the hold keeps out.
        if entry.unreadable is not None:
            return []
        holds = [entry.hold] if entry.hold and entry.hold.with_rack else []
        # Lifting the operator's hold would lift a gate's earlier one too, and free no failed tray.
        if gates_hold(name, self.health) or entry.is_taken_out:
            return holds
        operators = racks_hold(name, self.health), node.hold if node.is_held else None
        return holds + [each for each in operators if each and each.rack]

    def _has_bare_taint(self, name: str) -> bool:
        """Whether somebody has put the hold's taint on it, and no gate will take that over."""
        node = self.health.nodes[name]
        is_guarded = any(gate.guards(node) for gate in self.health.gates)
        return node.is_held and not (node.hold or is_guarded)

    def _operators(self, name: str) -> list[Hold]:
        """The holds that a gate or its rack's failure asks for."""
        return list(filter(None, [gates_hold(name, self.health), racks_hold(name, self.health)]))

    def _is_held(self, name: str) -> bool:
        node = self.health.nodes.get(name)
        return bool((node and node.is_held) or self.health.entry(name).hold)

    def _is_marked(self, name: str) -> bool:
        node = self.health.nodes.get(name)
        return bool(node and (node.quarantine or node.is_held))

    def _what_keeps_out(self, name: str) -> list[str]:
        node, failures = self.health.nodes.get(name), self.health.failures_of(name)
        self._require_served(name, failures)
        causes = dict.fromkeys((f"{each.kind} failure" for each in failures), True) | {
            "unreadable record": self.health.entry(name).unreadable is not None,
            "quarantine": bool(node and node.quarantine),
            "hold": self._is_held(name),
        }
        return [cause for cause, applies in causes.items() if applies]

    def _require_served(self, name: str, failures: Iterable[Failure]) -> None:
        """From the wrong namespace, its marks would go and its failure would stay."""
        for namespace in {each.namespace for each in failures} - {*self._operator.namespaces}:
            raise InputError(f"{name} failed in namespace {namespace}; pass -n {namespace}")

    @property
    def _release(self) -> HistoryEvent:
        return HistoryEvent(at=self._now, what=Happening.RELEASED, reason=self._reason, by=self._by)

    def _lifted(self, name: str, *, every: bool = True) -> NodeRecord:
        node, entry = self.health.nodes.get(name), self.health.entry(name)
        holds = filter(None, [node.hold if node else None, *self._operators(name)])
        chosen = [each for each in holds if every or each.is_by_hand or not entry.hold]
        return entries.lifted(entry, chosen, self._release)

    def _change(
        self, nodes: list[str], marked: list[str], change: Callable[[str], NodeRecord]
    ) -> None:
        self._require_right_to_mark(marked)
        unrecorded, unmarked = dict.fromkeys(nodes), set(marked)

        def record() -> None:
            try:
                for write in self.health.writes({name: change(name) for name in unrecorded}):
                    write_records(self._client, [write])
                    for name in write.entries:
                        unrecorded.pop(name, None)
            except ApiError:
                self._read_again()
                raise

        def mark() -> None:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                # Nodes first, so that a patch fails if the operator has acted on a later record.
                items = list(pool.map(partial(self._client.get, NODES, None), unmarked))
                self._read_again()
                patches = [pool.submit(self._mark, item) for item in items if item]
            unmarked.difference_update(each.result() for each in patches if not each.exception())
            for each in patches:
                each.result()

        _despite_conflicts(record)
        _despite_conflicts(mark)

    def _read_again(self) -> None:
        old, records = self.health, read_records(self._client, self._operator)
        self.health = FleetHealth(records, old.nodes, old.namespaces, old.gates, old.defaults)

    def _mark(self, item: Json) -> str:
        node = parse_node(item)
        entry = self.health.entry(node.name)
        hold = lasting_hold(entry) or next(iter(self._operators(node.name)), None)
        quarantine = with_quarantine(node, entry, self._operator.namespaces).quarantine
        patch = marks_patch(
            item, MarkNode(quarantine, hold, hold is not None), self._operator.settings
        )
        self._client.patch(NODES, None, node.name, patch)
        return node.name

    def _require_right_to_mark(self, nodes: list[str]) -> None:
        """Asked before the record is written, so that a refusal leaves nothing half done."""

        def may(name: str) -> bool:
            asked = {"resourceAttributes": {"verb": "patch", "resource": "nodes", "name": name}}
            return bool(self._client.create(_MAY_I, {"spec": asked})["status"]["allowed"])

        if nodes and not (may("") or all(map(may, nodes))):
            raise ApiError(403, f"{self._by or 'you'} may not patch nodes; nothing was changed")


def _despite_conflicts(attempt: Callable[[], None]) -> None:
    for _ in range(_TRIES - 1):
        with tolerating(404, 409):  # A record that has gone was moved or emptied meanwhile.
            return attempt()
    return attempt()


def _user(client: Client) -> str | None:
    with tolerating(403, 404):
        return str(client.create(_WHO_AM_I, {})["status"]["userInfo"]["username"])
    return None

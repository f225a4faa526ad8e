"""The health of every node, from one reading of the records, the Nodes and the gates."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from commval.api.spec import Target
from commval_operator.model.actions import RecordWrite
from commval_operator.model.failure import Failure
from commval_operator.model.names import NO_CLIQUE_GROUP, digest
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.requirement import Interconnect, Requirement
from commval_operator.model.snapshot import Gate, Node, Record, Snapshot
from commval_operator.policy.health.entries import inherited, joined, read_back
from commval_operator.policy.health.history import Stay
from commval_operator.policy.health.racks import RackFailure, rack_failures, suspects
from commval_operator.policy.health.state import (
    FIT_ALONE,
    FIT_IN_CLIQUE,
    NodeHealth,
    Wait,
    node_health,
)
from commval_operator.policy.racks import (
    TRAYS_IN_RACK,
    Racks,
    bucketed,
    domain_of,
    full_size,
    is_one_rack,
    is_tray,
)
from commval_operator.settings import Defaults

NO_RACK = NO_CLIQUE_GROUP
_WAS = ".was-"
_Place = tuple[str, str]
_Entries = dict[str, NodeRecord | None]


class FleetHealth:
    def __init__(
        self,
        records: Sequence[Record],
        nodes: Mapping[str, Node],
        namespaces: Sequence[str],
        gates: Sequence[Gate] = (),
        defaults: Defaults | None = None,
        unread: Collection[str] = (),
    ) -> None:
        self.records, self.nodes, self.namespaces, self.gates = records, nodes, namespaces, gates
        self.defaults, self._unread = defaults or Defaults(), unread
        self.homes: dict[str, Record] = {}
        """Where each node's newest entry is stored."""
        self.entries: dict[str, NodeRecord] = {}
        self.unsaved: dict[str, NodeRecord | None] = {}
        """The entries that differ from what is stored. None is for a machine's former name."""
        self.copied: set[str] = set()
        """The nodes that have an entry in several records."""
        self._aside: dict[str, str] = {}
        self._read_records()
        self._follow_renamed()
        for node in (each for each in nodes.values() if each.quarantine or each.hold):
            entry = self.entry(node.name)
            if (current := read_back(entry, node, namespaces)) is not entry:
                self.entries[node.name] = self.unsaved[node.name] = current

    @classmethod
    def in_snapshot(cls, snapshot: Snapshot) -> "FleetHealth":
        settings, nodes = snapshot.settings, snapshot.nodes or {}
        rest = snapshot.gates, settings.defaults, snapshot.unread
        return cls(snapshot.records, nodes, settings.namespaces, *rest)

    def _read_records(self) -> None:
        entries, homes = self.entries, self.homes
        for record in self.records:
            self.copied.update(record.nodes.keys() & entries.keys())
            entries.update(record.nodes)
            homes.update(dict.fromkeys(record.nodes, record))
        for name in self.copied:
            having = (record for record in self.records if name in record.nodes)
            *others, home = sorted(having, key=lambda each: (each.nodes[name].tested_at, each.key))
            homes[name], entries[name] = home, home.nodes[name]
            for older in (record.nodes[name] for record in reversed(others)):
                if not entries[name].succeeds(older):
                    entries[name] = self.unsaved[name] = joined(older, entries[name])

    def _follow_renamed(self) -> None:
        """Gives a machine that has registered under another name the entry of its former one."""
        nodes, entries = self.nodes, self.entries
        left = {
            name: entry
            for name, entry in entries.items()
            if entry.system_uuid
            if name not in nodes or nodes[name].machine.system_uuid not in (None, entry.system_uuid)
        }
        moves = {
            former: node.name
            for former in sorted(left, key=self.tested_at)
            if (node := self.node_with(left[former].system_uuid))
            if not _are_twins(left[former], self.entry(node.name))
        }
        for name in left.keys() & nodes.keys() & {*moves, *moves.values()}:
            # Its entry is kept for its own machine to find.
            aside = self._aside[name] = aside_key(
                name, left[name].system_uuid, left[name].tested_at
            )
            entries[aside] = self.unsaved[aside] = entries.pop(name)
            self.homes[aside], self.unsaved[name] = self.homes[name], None
        for former, name in moves.items():
            entry = inherited(former.partition(_WAS)[0], left[former], entries.get(name))
            entries[name] = self.unsaved[name] = entry
            # After a move that was cut short, it is both under its former name and aside.
            entries.pop(self._aside.get(former, former), None)
            self.unsaved |= {} if former in nodes else {former: None}

    def node_with(self, uuid: str | None) -> Node | None:
        """The one node with this system UUID. Some firmware gives every machine the same."""
        alike = self._by_uuid.get(uuid, []) if uuid else []
        return alike[0] if len(alike) == 1 else None

    def of(self, name: str) -> NodeHealth:
        node, entry = self.nodes.get(name) or Node(name, ready=False), self.entries.get(name)
        waits, fit = self.waits.get(name, ()), self.fit_requirement(node)
        return node_health(node, entry, self.failures_of(name), waits, fit, self.suspects.get(name))

    def entry(self, name: str) -> NodeRecord:
        """The node's entry, or an empty one."""
        return self.entries.get(name) or NodeRecord(group="")

    def tested_at(self, name: str) -> datetime:
        return self.entries[name].tested_at if name in self.entries else UNTESTED

    def failures_of(self, name: str) -> list[Failure]:
        """The standing ones. An operator of other namespaces shows its own on the node alone."""
        node, entry = self.nodes.get(name), self.entries.get(name)
        own = entry.failures if entry else []
        shown = node.quarantine.failures if node and node.quarantine else ()
        return own + [each for each in shown if each.namespace not in self.namespaces]

    def fit_requirement(self, node: Node) -> Requirement:
        """What makes the node fit. One that has lost its labels still has a clique."""
        entry = self.entries.get(node.name)
        same = entry and entry.system_uuid in (None, node.machine.system_uuid)
        had_one = entry and same and entry.reach is Interconnect.CLIQUE
        has_one = had_one or is_tray(node) or len(self.cliques.get(node.clique, ())) > 1
        return FIT_IN_CLIQUE if has_one else FIT_ALONE

    def is_part_of_clique(self, node: Node, size: int, target: Target) -> bool:
        """Whether so many nodes are less than its clique, of which some may have yet to come up."""
        mates = self.cliques.get(node.clique, [])
        whole = (self.defaults.expected_nodes or full_size(mates)) if is_tray(node) else 0
        # A gate's batch expects only its own nodes, so the rack's size is in the template.
        gates = (wait.gate.spec for wait in self.waits.get(node.name, ()) if wait.gate.spec)
        declared = (gate.template.spec.target.expected_nodes or 0 for gate in gates)
        return size < max(
            len(mates), target.expected_nodes or whole // target.partitions, *declared
        )

    def is_stray(self, node: Node, partitions: int) -> bool:
        """Whether its clique has split off its rack. Such trays pass well among themselves."""
        rack = self._trays_by_domain.get(domain_of(node), Counter())
        is_small = 2 * rack[node.clique] <= TRAYS_IN_RACK // partitions
        is_surplus = node.clique in dict(rack.most_common()[partitions:])
        return is_surplus and (is_one_rack(rack.total()) or is_small)

    def rack_of(self, name: str) -> str:
        """The node's rack, by the chart's label, or else as reports have called its clique."""
        node, entry = self.nodes.get(name), self.entries.get(name)
        if node and (rack := self._racks.rack_of(node)):
            return rack
        if node and node.clique:
            return self._clique_names.get(node.clique, node.clique)
        return entry.group if entry and entry.reach is Interconnect.CLIQUE else NO_RACK

    def latest_stay(self, gpu: str) -> Stay | None:
        """Where a GPU that has ever failed was last seen."""
        stays = (s for s in self._stays.get(gpu, ()) if s[0] in self.entries)
        return max(stays, key=lambda stay: stay[1].last_seen, default=None)

    def writes(
        self, changes: Mapping[str, NodeRecord | None], namespace: str | None = None
    ) -> tuple[RecordWrite, ...]:
        """How to store entries. With `namespace`, each also moves to its group's record there.

        An entry is first changed where it is, so that of two writers one meets a conflict.
        """
        phases: list[dict[_Place, _Entries]] = [defaultdict(dict) for _ in range(3)]
        in_place, arriving, leaving = phases
        # An entry is put aside in the same write that gives its name away.
        moved = (key for pair in self._aside.items() if changes.keys() & pair for key in pair[::-1])
        for name, entry in {**{key: self.unsaved[key] for key in moved}, **changes}.items():
            home = self.homes.get(name)
            place = (home.namespace, home.name) if home else None
            if entry:
                entry = entry if entry.group else entry.changed(group=self.rack_of(name))
                target = namespace or self.namespaces[0], entry.config_map_name(name)
                origins = entry.origins or [digest(*target, name, str(entry.tested_at))]
                entry = entry.model_copy(update={"origins": origins})
                place = place if place and place[0] not in self._unread else target
                in_place[place][name] = entry
                if not namespace or place == target:
                    continue
                arriving[target][name] = entry
            if place:
                leaving[place][name] = None
        return tuple(
            RecordWrite(*place, self._versions.get(place), entries)
            for phase in phases
            for place, entries in phase.items()
        )

    @cached_property
    def waits(self) -> dict[str, list[Wait]]:
        waits: dict[str, list[Wait]] = {}
        for gate in self.gates:
            for name, entry in gate.ledger.items():
                if entry.pending:
                    waits.setdefault(name, []).append(Wait(gate, entry.pending))
        return waits

    @cached_property
    def failed_racks(self) -> dict[str, RackFailure]:
        racks = rack_failures(self.entries, self.nodes, self.rack_of)
        return {rack: each for rack, each in racks.items() if rack != NO_RACK}

    @cached_property
    def suspects(self) -> dict[str, RackFailure]:
        """The trays that have yet to be tested for their rack's failure."""
        if not self.failed_racks:
            return {}
        entries, nodes = self.entries, self.nodes
        return suspects(self.failed_racks, entries, nodes, self.rack_of, self._racks.rack_of)

    @cached_property
    def in_held_racks(self) -> dict[str, RackFailure]:
        """The trays whose holds come under the cap on racks, and not under the gates'."""
        failed = {name: each for each in self.failed_racks.values() for name in each.trays}
        return {name: each for name, each in (failed | self.suspects).items() if each.holds}

    @property
    def held_racks(self) -> set[str]:
        """Those that count against the cap. One that has left the cluster does not."""
        return {each.rack for name, each in self.in_held_racks.items() if name in self.nodes}

    def is_in_doubt(self, name: str) -> bool:
        """Whether it has yet to pass since a failure of its rack, which may have ended."""
        entry = self.entries.get(name)
        return name in self.suspects or (entry is not None and entry.is_in_doubt)

    def exemptions(self, name: str) -> dict[str, str]:
        """By gate, why it does not hold this node."""
        entries = ((gate.meta.name, gate.ledger.get(name)) for gate in self.gates)
        return {gate: entry.exempt for gate, entry in entries if entry and entry.exempt}

    @cached_property
    def cited(self) -> set[tuple[str, str]]:
        """The namespaces and names of the validations whose reports show a standing failure."""
        failures = (each for entry in self.entries.values() for each in entry.failures)
        return {(each.namespace, each.validation) for each in failures}

    @cached_property
    def cliques(self) -> dict[str | None, list[Node]]:
        return bucketed(lambda node: node.clique, (n for n in self.nodes.values() if n.clique))

    @cached_property
    def _trays_by_domain(self) -> dict[str | None, Counter[str | None]]:
        trays = (n for c in sorted(self.cliques, key=str) for n in self.cliques[c] if is_tray(n))
        domains = bucketed(domain_of, trays)
        return {domain: Counter(node.clique for node in own) for domain, own in domains.items()}

    @cached_property
    def _by_uuid(self) -> dict[str | None, list[Node]]:
        return bucketed(lambda node: node.machine.system_uuid, self.nodes.values())

    @cached_property
    def _versions(self) -> dict[_Place, str]:
        return {(record.namespace, record.name): record.version for record in self.records}

    @cached_property
    def _stays(self) -> dict[str, list[Stay]]:
        stays = defaultdict(list)
        for name in {*self.unsaved, *(n for r in self.records for n in r.with_failed_parts)}:
            for part in (each for each in self.entry(name).parts if each.failed_at):
                stays[part.id].append((name, part))
        return stays

    @cached_property
    def _racks(self) -> Racks:
        return Racks(Target(rack_label=self.defaults.rack_label), self.nodes)

    @cached_property
    def _clique_names(self) -> dict[str, str]:
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        for name, entry in self.entries.items():
            node = self.nodes.get(name)
            if node and node.clique and entry.reach is Interconnect.CLIQUE:
                votes[node.clique][entry.group] += 1
        return {clique: each.most_common(1)[0][0] for clique, each in votes.items()}


def aside_key(name: str, uuid: str | None, at: datetime) -> str:
    """The key of an entry whose machine has lost its name."""
    return f"{name[:200]}{_WAS}{digest(str(uuid), str(at.timestamp()))}"


def _are_twins(one: NodeRecord, other: NodeRecord) -> bool:
    """Whether they are of two machines that have the same UUID, as their GPUs show."""
    ours, theirs = ({part.id for part in each.parts} for each in (one, other))
    return one.system_uuid == other.system_uuid and bool(ours and theirs) and not ours & theirs

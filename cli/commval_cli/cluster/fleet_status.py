"""Whether jobs may go on each rack and tray, and what the others still need."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from pydantic import Field

from commval.api.findings import FindingKind, Verdict
from commval.api.model import Model, Profile
from commval.hosts import natural
from commval_operator.model import names
from commval_operator.model.holds import Pending
from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import NEVER, Gate, Node
from commval_operator.policy.health.fleet import NO_RACK, FleetHealth
from commval_operator.policy.health.link_errors import decaying_links
from commval_operator.policy.health.state import NodeHealth, NodeState
from commval_operator.policy.health.versions import version_notes, versions_of
from commval_operator.policy.placement.labels import MEND_PARTITIONS, may_be_tray
from commval_operator.policy.racks import bucketed, is_tray

ANY_NODE = "NODE"
_WORST_FIRST = {state: place for place, state in enumerate(NodeState)}


class FailureStatus(Model):
    kind: FindingKind
    gpu: int | None
    nic: str | None
    found_at: datetime | None
    namespace: str
    validation: str
    repeated: bool
    until: str


class DecayingLink(Model):
    gpu: int
    link: int
    readings: int
    """In how many of its last 6 scheduled passive readings its errors have grown."""


class NodeStatus(Model):
    name: str
    rack: str
    state: NodeState
    reason: str
    needs: list[str]
    advice: str = Field(exclude=True)
    """What it needs, with ANY_NODE for its name."""
    gates: dict[str, str]
    """By gate that it has yet to pass, what it waits for."""
    exempt: dict[str, str]
    """By gate that does not hold it, why it could never pass."""
    last_pass: datetime | None
    quarantined: bool
    held: bool
    reserved: bool
    """Whether it takes no new job, so as to be a held tray's peer."""
    failures: list[FailureStatus]
    decaying_links: list[DecayingLink]
    versions: dict[str, str]


class RackStatus(Model):
    name: str
    state: NodeState
    """Its worst node's."""
    nodes: dict[NodeState, int]
    last_pass: datetime | None
    """When all its nodes had passed."""
    notes: list[str]
    """Which of its nodes, chosen or not, have other versions than the rest."""


class FleetStatus(Model):
    racks: list[RackStatus]
    nodes: list[NodeStatus]
    departed: list[NodeStatus]
    """Nodes that have a failure on record and are not in the cluster. No job can land on them."""

    @property
    def verdict(self) -> Verdict:
        states = {rack.state for rack in self.racks}
        if NodeState.FAILED in states:
            return Verdict.FAILED
        return Verdict.PASSED if states == {NodeState.FIT} else Verdict.INCONCLUSIVE

    def only(self, states: Collection[str]) -> "FleetStatus":
        nodes = [node for node in self.nodes if node.state in states]
        racks = [rack for rack in self.racks if not rack.nodes.keys().isdisjoint(states)]
        departed = [node for node in self.departed if node.state in states]
        return FleetStatus(racks=racks, nodes=nodes, departed=departed)


def fleet_status(
    health: FleetHealth, chosen: Iterable[str], stale_before: datetime, named: Collection[str] = ()
) -> FleetStatus:
    """A node that has left the cluster counts only if it was asked for by name."""
    present = {name: name in health.nodes or name in named for name in chosen}
    departed = [name for name in present if not present[name] and health.failures_of(name)]
    nodes = [node_status(health, name, stale_before) for name in present if present[name]]
    nodes.sort(key=lambda each: (_WORST_FIRST[each.state], natural(each.rack), natural(each.name)))
    by_rack = defaultdict(list)
    for each in nodes:
        by_rack[each.rack].append(each)
    mates = bucketed(lambda node: health.rack_of(node.name), health.nodes.values())
    mates.pop(NO_RACK, None)
    notes = {r: version_notes((node.name for node in mates.get(r, ())), health) for r in by_rack}
    return FleetStatus(
        racks=[_rack_status(name, members, notes[name]) for name, members in by_rack.items()],
        nodes=nodes,
        departed=[
            node_status(health, name, stale_before) for name in sorted(departed, key=natural)
        ],
    )


def _rack_status(name: str, members: list[NodeStatus], notes: list[str]) -> RackStatus:
    passes = [each.last_pass for each in members if each.last_pass]
    return RackStatus(
        name=name,
        state=members[0].state,
        nodes=Counter(each.state for each in members),
        last_pass=min(passes) if len(passes) == len(members) else None,
        notes=notes,
    )


def node_status(health: FleetHealth, name: str, stale_before: datetime = NEVER) -> NodeStatus:
    node, entry, own = health.nodes.get(name), health.entry(name), health.of(name)
    state, reason = own.state, own.reason
    if state is NodeState.FIT and entry.last_pass and entry.last_pass < stale_before:
        state, reason = NodeState.STALE, f"last passed on {entry.last_pass:%Y-%m-%d}"
    advice = "" if state is NodeState.FIT else _advice(node, entry, own, health)
    shown = set(FailureStatus.model_fields)
    growing = decaying_links(entry, node, datetime.now(UTC)) if node else {}
    return NodeStatus(
        name=name,
        rack=health.rack_of(name),
        state=state,
        reason=reason if node or own.failures else "is not in the cluster",
        needs=[advice.replace(ANY_NODE, name)] if advice else [],
        advice=advice,
        gates={gate.meta.name: _gate_says(name, gate, pending) for gate, pending in own.waits},
        exempt=health.exemptions(name),
        last_pass=entry.last_pass,
        reserved=bool(node and node.reservation),
        quarantined=bool(node and node.quarantine),
        held=bool(node and node.is_held),
        failures=[
            FailureStatus(**f.model_dump(include=shown), until=f.until) for f in own.failures
        ],
        decaying_links=[DecayingLink(gpu=g, link=k, readings=n) for (g, k), n in growing.items()],
        versions=versions_of(name, health),
    )


def _advice(node: Node | None, entry: NodeRecord, own: NodeHealth, health: FleetHealth) -> str:
    """The next thing to do for a node that is not fit, as one sentence."""
    retest, release = f"`commval retest {ANY_NODE}`", f"`commval release {ANY_NODE} --reason TEXT`"
    rack = health.rack_of(node.name) if node else NO_RACK
    of_rack = f"`commval retest --rack {rack}`"
    if node and _is_beyond_retest(node, own, health):
        return f"Repair it, then run {release}, as one GPU alone cannot be retested."
    if again := next((each for each in own.failures if each.repeated), None):
        if again.nic:
            return f"Replace {again.part}, then run {release}."
        return f"Replace {again.part} and run {retest}, or waive the failure with {release}."
    if any(each.blames_a_part for each in own.failures):
        return f"Repair it, then run {retest}."
    if own.failures:
        report = f"`commval report {own.failures[0].validation} -n {own.failures[0].namespace}`"
        rerun = of_rack if own.failures[0].is_of_rack and rack != NO_RACK else retest
        return f"Pull no tray yet: mend what {report} points to, then run {rerun}."
    if entry.unreadable is not None:
        return f"Upgrade commval, or give up what the record held with {release}."
    with_rack = bool(node and entry.hold and entry.hold.with_rack and rack != NO_RACK)
    if node and node.name in health.suspects and (with_rack or not entry.hold):
        return f"Mend the rack's failure, then run {of_rack}."
    if node and with_rack:
        lift = f"`commval release --hold --rack {rack} --reason TEXT`"
        if health.is_in_doubt(node.name):
            return f"Test it with {of_rack}, then lift the hold with {lift}."
        return f"Lift the hold with {lift}."
    if entry.hold or (node and node.is_held and (node.is_held_by_hand or not own.waits)):
        return f"Lift the hold with `commval release --hold {ANY_NODE} --reason TEXT`."
    if node is None:
        return f"Let it join the cluster again, then run `commval start --node {ANY_NODE}`."
    if node.quarantine:
        return f"Lift its quarantine with {release}."
    if node.upgrade_state:
        return "Let GPU Operator finish its upgrade."
    if health.exemptions(node.name):
        return ""
    if not node.ready or node.allocatable_gpus < node.installed_gpus:
        return f"Find out why with `kubectl describe node {ANY_NODE}`."
    if not node.clique and (may_be_tray(node) or entry.reach is Interconnect.CLIQUE):
        return f"Give it the label {names.CLIQUE_LABEL}, as `commval doctor` explains."
    if len(health.cliques.get(node.clique, ())) == 1 and is_tray(node):
        return "Bring up another tray of its clique, as a tray cannot pass alone."
    if any(wait.pending.attempts for wait in own.waits):
        lift = f"`commval release --hold {ANY_NODE} --reason TEXT`"
        return f"Mend what the gate says and run {retest}, or let jobs on untested with {lift}."
    if own.waits:
        return f"Wait for the gate to test it, or run {retest}."
    if health.is_stray(node, partitions=1):
        return MEND_PARTITIONS
    return f"Test it with `commval start --node {ANY_NODE}`."


def _is_beyond_retest(node: Node, own: NodeHealth, health: FleetHealth) -> bool:
    """A reading can fail a node that has nothing to move data to."""
    is_alone = node.installed_gpus == 1 and len(health.cliques.get(node.clique, ())) <= 1
    return is_alone and any(each.spec_digest == Profile.PASSIVE for each in own.failures)


def _gate_says(name: str, gate: Gate, pending: Pending) -> str:
    # A gate's status has only the nodes that have waited longest.
    said = next((each.message for each in gate.status.nodes if each.name == name), pending.why)
    return said or "Waiting for its turn"

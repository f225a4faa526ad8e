"""When a gate's waiting nodes are tested, and with whom."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from commval.api.gate import GateSpec
from commval.api.spec import GroupBy, ValidationSpec
from commval.api.status import Phase
from commval.judge.words import clipped
from commval_operator.model import names
from commval_operator.model.actions import CreateGated
from commval_operator.model.holds import Pending
from commval_operator.model.snapshot import Gate, Node, Validation
from commval_operator.model.stored import RosterGroup
from commval_operator.policy.admission import Context
from commval_operator.policy.nodes.standing import has_passed
from commval_operator.policy.placement.eligibility import Ineligible, ineligible_nodes
from commval_operator.policy.placement.node_selection import may_serve
from commval_operator.policy.placement.racks import TRAYS_IN_RACK, bucketed, is_tray

_MOST_WINDOWS = 10
"""A clique whose nodes keep coming is tested after this many windows."""
_PEERS = 2
"""With one, a slow path cannot be pinned on either end."""
_FIRST_RETRY, _LAST_RETRY = timedelta(seconds=5), timedelta(hours=1)
_MOST_NODES = 512
_WHY = 300


@dataclass
class Batching:
    pending: dict[str, Pending]
    messages: dict[str, str] = field(default_factory=dict)
    """What each node waits for."""
    creations: list[CreateGated] = field(default_factory=list)
    wake_times: list[datetime] = field(default_factory=list)
    wants_usage: bool = False


class Batcher:
    def __init__(
        self, gate: Gate, spec: GateSpec, nodes: Mapping[str, Node], context: Context
    ) -> None:
        self._gate, self._nodes, self._context = gate, nodes, context
        self._template = spec.template.spec
        self._effective = context.snapshot.settings.with_defaults(spec.template.spec)
        self._window, self._now = timedelta(seconds=spec.batch_window), context.snapshot.now

    def batch(self, pending: Mapping[str, Pending], latest: Mapping[str, Validation]) -> Batching:
        self._out = out = Batching(dict(pending))
        ready = defaultdict(list)
        for name in pending:
            if message := self._obstacle(name, latest.get(name)):
                out.messages[name] = message
            else:
                ready[self._nodes[name].clique].append(name)
        cliques = bucketed(lambda node: node.clique, self._nodes.values()) if ready else {}
        alone = []
        for clique, members in ready.items():
            together = clique and (len(cliques[clique]) > 1 or is_tray(cliques[clique][0]))
            if together and self._template.target.group_by is GroupBy.CLIQUE:
                self._start(sorted(members), [node.name for node in cliques[clique]])
            else:
                alone += members
        if alone:
            self._start(sorted(alone)[:_MOST_NODES], None)
        return out

    def _change(self, name: str, **changes: object) -> Pending:
        pending = self._out.pending[name] = self._out.pending[name].model_copy(update=changes)
        return pending

    def _back_off(self, name: str, why: str, **changes: object) -> Pending:
        attempts = self._out.pending[name].attempts + 1
        delay = min(max(self._window, _FIRST_RETRY) * 2 ** min(attempts, 12), _LAST_RETRY)
        why, retry_at = clipped(why, _WHY), self._now + delay
        return self._change(name, attempts=attempts, retry_at=retry_at, why=why, **changes)

    def _obstacle(self, name: str, latest: Validation | None) -> str | None:
        """Why the node is not up for a test."""
        pending, record = self._out.pending[name], self._context.health.newest.get(name)
        if has_passed(record, self._gate, pending):
            if self._context.snapshot.settings.node_actions:
                return "Passed"
            return (
                "Passed, but the operator may not lift the taint: turn on the chart's nodeActions"
            )
        if latest and not latest.status.phase.is_final:
            return f"In validation {latest.meta.name}"
        if latest and latest.meta.name != pending.validation:
            pending = self._back_off(name, _why_not(latest), validation=latest.meta.name)
        # Another unattended run would clear nothing more, and would count against the part.
        if record and record.failures:
            times = [record.gate_passes.get(self._gate.key), *(f.found_at for f in record.failures)]
            if any(at and at >= pending.since for at in times):
                kind = record.failures[0].kind
                return f"{kind} stands. After the repair, run `commval retest {name}`"
        if unfit := self._ineligible([name]).get(name):
            self._change(name, ready_at=None)
            return f"It {unfit.reason}. {unfit.remedy}"
        if pending.ready_at is None:
            self._change(name, ready_at=self._now)
        return None

    def _ineligible(self, members: list[str]) -> dict[str, Ineligible]:
        node, spec = self._nodes[members[0]], self._effective
        group = RosterGroup(
            name="",
            nodes=members,
            gpus_per_node=spec.gpus_per_node or node.installed_gpus,
            needs_clique=is_tray(node) and spec.target.group_by is GroupBy.CLIQUE,
        )
        return ineligible_nodes(spec, group, self._nodes)

    def _due(self, members: list[str], mates: list[str] | None) -> datetime:
        waits = [self._out.pending[name] for name in members]
        times = [each.retry_at for each in waits if each.retry_at]
        if fresh := [each.ready_at for each in waits if each.ready_at and not each.retry_at]:
            is_whole = mates is not None and len(members) == len(mates) >= TRAYS_IN_RACK
            latest = min(max(fresh) + self._window, min(fresh) + _MOST_WINDOWS * self._window)
            times.append(self._now if is_whole else latest)
        return min(times)

    def _start(self, members: list[str], mates: list[str] | None) -> None:
        """`mates` is their whole clique, or None for nodes that are tested each alone."""
        out, (snapshot, reservations, health) = self._out, self._context
        due, fleet = self._due(members, mates), snapshot.fleet
        out.wake_times.append(due)
        busy = fleet.busy if fleet and (fleet.fresh_until or fleet.read_at) >= self._now else None
        if due <= self._now and busy is None:
            out.wants_usage = True
        elif due <= self._now and busy is not None:
            idle = [name for name in members if name not in busy]
            peers = []
            if mates is not None and len(idle) == 1:
                unfit = self._ineligible([*idle, *mates])
                free = (n for n in mates if not (n in unfit or n in busy or n in reservations))
                peers = [
                    n for n in free if n not in idle and may_serve(self._nodes[n], idle, health)
                ]
                if not peers:
                    self._back_off(idle.pop(), "No clique-mate is idle and fit to be its peer")
            for name in busy.intersection(members):
                self._back_off(name, "Other pods use its GPUs")
            if idle:
                out.creations.append(self._creation(idle, len(peers), alone=mates is None))
        for name in members:
            pending = out.pending[name]
            again = pending.retry_at and f"{pending.why}. Next try at {pending.retry_at:%H:%M} UTC"
            out.messages[name] = again or "Waiting for others to be tested with"

    def _creation(self, members: list[str], peers: int, *, alone: bool) -> CreateGated:
        spec = self._template.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        target = spec.setdefault("target", {})
        target.pop("expectedNodes", None)
        target |= {"nodeNames": members, "groupBy": GroupBy.NODE if alone else GroupBy.CLIQUE}
        target |= {"withPeers": min(peers, _PEERS)} if peers else {}
        waits = ((name, self._out.pending[name]) for name in members)
        attempt = (f"{name} {each.since} {each.attempts}" for name, each in waits)
        name = names.gated_name(self._gate.meta.name, members[0], *attempt)
        return CreateGated(name, ValidationSpec.model_validate(spec))


def _why_not(validation: Validation) -> str:
    name, status = validation.meta.name, validation.status
    if status.phase is Phase.PASSED:
        return f"{name} passed, but only a pass on GPUs whose speed was judged releases a node"
    said = status.findings[0].message if status.findings else status.message
    return f"{name} was {status.phase}: {said}".rstrip(".")

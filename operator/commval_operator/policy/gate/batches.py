"""When a gate's waiting nodes are tested, and with whom."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from commval.api.findings import FindingKind
from commval.api.gate import GateSpec
from commval.api.kubernetes import Toleration
from commval.api.spec import GroupBy
from commval.api.status import Phase
from commval.hosts import natural
from commval.words import clipped
from commval_operator.model import names
from commval_operator.model.actions import CreateGated
from commval_operator.model.holds import Pending
from commval_operator.model.snapshot import Gate, Node, Validation
from commval_operator.model.taints import tolerations
from commval_operator.model.usage import Tenant, jobs_on
from commval_operator.policy.admission import Context
from commval_operator.policy.gate.peers import ENOUGH_NODES, Peers, within_cap
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.state import FIT_IN_CLIQUE, Wait
from commval_operator.policy.placement.eligibility import Ineligible, why_ineligible
from commval_operator.policy.placement.labels import MEND_PARTITIONS, CliqueLabels
from commval_operator.policy.placement.node_selection import choose_peers
from commval_operator.policy.placement.subset import fit_to_subset
from commval_operator.policy.racks import TRAYS_IN_RACK
from commval_operator.policy.runs.tenants import described

_MOST_WINDOWS = 10
"""A clique whose nodes keep coming is tested after this many windows."""
_FIRST_RETRY, _LAST_RETRY = timedelta(seconds=5), timedelta(hours=1)
_MOST_NODES = 512
_WHY = 300
_UNLABELLED = Ineligible(
    f"has no {names.PRODUCT_LABEL} label",
    "A gate needs it. Check that NVIDIA's GPU feature discovery runs on the node.",
)


@dataclass
class Batching:
    pending: dict[str, Pending]
    messages: dict[str, str] = field(default_factory=dict)
    """What each node waits for."""
    reserved: dict[str, str] = field(default_factory=dict)
    """The clique-mates that are to take no new job, each with the tray that needs it as a peer."""
    creations: list[CreateGated] = field(default_factory=list)
    wake_times: list[datetime] = field(default_factory=list)
    wants_usage: bool = False


class Batcher:
    def __init__(
        self, gate: Gate, spec: GateSpec, nodes: Mapping[str, Node], context: Context
    ) -> None:
        self._gate, self._nodes, self._context = gate, nodes, context
        self._template, self._health = spec.template.spec, context.health
        self._spec = context.snapshot.settings.with_defaults(spec.template.spec)
        self._window, self._now = timedelta(seconds=spec.batch_window), context.snapshot.now
        self._pause = max(self._window, _FIRST_RETRY)
        self._usage = context.snapshot.usage
        self._priority = context.snapshot.capabilities[gate.meta.namespace].preempts_at(self._spec)

    def batch(self, pending: Mapping[str, Pending], latest: Mapping[str, Validation]) -> Batching:
        """`latest` has each node's latest validation for this gate."""
        self._out = out = Batching(dict(pending))
        self._wanted: dict[str, list[str]] = defaultdict(list)
        ready = defaultdict(list)
        for name in sorted(pending, key=natural):
            if message := self._obstacle(name, latest.get(name)):
                out.messages[name] = message
            elif self._needs_mates(node := self._nodes[name]):
                ready[node.clique, node.machine.driver].append(name)
            else:
                ready[None, None].append(name)
        for (clique, _), members in ready.items():
            self._start(members, self._health.cliques[clique] if clique else [])
            for name in members:
                out.messages.setdefault(name, _what_for(out.pending[name]))
        self._reserve(latest)
        return out

    def _reserve(self, latest: Mapping[str, Validation]) -> None:
        """Notes the peers that are wanted now, and those of the runs that have yet to end."""
        for name, entry in self._gate.ledger.items() if self._out.pending else ():
            tray = entry.reserved_for or ""
            if tray not in self._out.pending or name not in self._nodes:
                continue
            is_running = tray in latest and not latest[tray].status.phase.is_final
            # Just after a restart, nothing shows whether it is still needed.
            if self._usage is None or (is_running and not self._jobs([name])):
                self._wanted[tray].append(name)
        most = self._context.snapshot.settings.max_held_nodes
        self._out.reserved = within_cap(self._wanted, most)

    def _jobs(self, nodes: Iterable[str]) -> dict[str, Tenant]:
        return jobs_on(nodes, self._usage or {}, self._priority)

    @cached_property
    def _labels(self) -> CliqueLabels:
        return CliqueLabels(self._nodes.values(), self._spec.target.rack_label)

    @cached_property
    def _tolerated(self) -> list[Toleration]:
        return tolerations(self._spec, cordoned=True)

    def _needs_mates(self, node: Node) -> bool:
        return self._health.fit_requirement(node) is FIT_IN_CLIQUE

    def _change(self, name: str, **changes: object) -> None:
        pending = self._out.pending[name]
        if any(getattr(pending, key) != value for key, value in changes.items()):
            self._out.pending[name] = pending.model_copy(update=changes)

    def _obstacle(self, name: str, latest: Validation | None) -> str | None:
        """Why the node is not up for a test."""
        pending, record = self._out.pending[name], self._health.entry(name)
        if Wait(self._gate, pending).is_over(record):
            if self._context.snapshot.settings.node_actions:
                return "Passed"
            return "Passed, but lifting the taint needs the chart's nodeActions"
        if latest and not latest.status.phase.is_final:
            return f"In validation {latest.meta.name}"
        if latest and latest.meta.name != pending.validation:
            self._back_off(name, latest)
        # Another unattended run would clear nothing more.
        tried = (record.gate_passes.get(self._gate.key), *(f.found_at for f in record.failures))
        if any(at and at >= pending.since for at in tried):
            if record.failures:
                kind = record.failures[0].kind
                return f"{kind} stands. After the repair, run `commval retest {name}`"
            if record.unreadable is not None:
                return f"Its record cannot be read. See `commval status {name}`"
        if unfit := self._ineligible(self._nodes[name]):
            self._change(name, ready_at=None)
            return f"It {unfit.reason}. {unfit.remedy}"
        if wait := self._context.reservations.wait_for([name]):
            return wait
        self._change(name, ready_at=pending.ready_at or self._now)
        return None

    def _back_off(self, name: str, tried: Validation) -> None:
        attempts = self._out.pending[name].attempts + 1
        # It may only have been with a broken tray, or lost a node to a job.
        kinds = {each.kind for each in tried.status.findings}
        was_unlucky = tried.status.phase is Phase.FAILED or kinds == {FindingKind.MISSING_NODES}
        delay = self._pause * 2 ** min(attempts, 12) * (attempts > 1 or not was_unlucky)
        retry_at = self._now + min(delay, _LAST_RETRY)
        why = clipped(_why_not(tried, self._nodes[name], self._health), _WHY)
        self._change(
            name, attempts=attempts, retry_at=retry_at, why=why, validation=tried.meta.name
        )

    def _ineligible(self, node: Node) -> Ineligible | None:
        """One that its validation would miss must stay out, or no clique-mate could ever pass."""
        together = self._needs_mates(node)
        mates = self._health.cliques[node.clique] if together and node.clique else [node]
        gpus = self._spec.gpus_per_node or max(mate.installed_gpus for mate in mates)
        labels = self._labels if together else None
        if unfit := why_ineligible(self._spec, node, self._tolerated, gpus, node.clique, labels):
            return unfit
        if together and self._health.is_stray(node, self._spec.target.partitions):
            return Ineligible(
                f"is in clique {node.clique}, apart from the rest of its rack",
                MEND_PARTITIONS,
            )
        if 0 < gpus < node.installed_gpus:
            return Ineligible(
                f"has {node.installed_gpus} GPUs, and the gate's template tests {gpus}",
                "Take gpusPerNode out of the template.",
            )
        # Until then, nothing shows that it has a fabric to test.
        return None if node.product else _UNLABELLED

    def _due(self, members: list[str], mates: list[Node], free: Sequence[str]) -> datetime:
        """When to test them. `free` are their peers."""
        waits = [self._out.pending[name] for name in members]
        times = [each.retry_at for each in waits if each.retry_at]
        if fresh := [each.ready_at for each in waits if each.ready_at and not each.retry_at]:
            latest = min(max(fresh) + self._window, min(fresh) + _MOST_WINDOWS * self._window)
            is_whole = len(members) == len(mates) >= TRAYS_IN_RACK
            # GPU Operator says who is coming, and a reserved peer stands idle meanwhile.
            more_come = len(members) < ENOUGH_NODES and any(mate.is_upgrading for mate in mates)
            in_rollout = all(each.upgraded for each in waits) and not more_come
            at_once = is_whole or in_rollout or any(map(self._is_reserved, free))
            times.append(self._now if at_once else latest)
        return min(times)

    def _start(self, members: list[str], mates: list[Node]) -> None:
        """`mates` is their whole clique, or empty for nodes that are tested each alone."""
        out, jobs = self._out, self._jobs(members)
        if jobs or self._usage is None:
            self._await(jobs)
        for name, tenant in jobs.items():
            self._change(name, retry_at=None)
            out.messages[name] = f"Waiting for job {tenant.job} to end"
        idle = [name for name in members if name not in jobs][:_MOST_NODES]
        if not idle or self._usage is None:
            return
        peers = self._peers(idle, mates)
        free = peers.free[: ENOUGH_NODES - len(idle)]
        is_resting = (out.pending[idle[0]].retry_at or self._now) > self._now
        if mates and len(idle) + len(free) == 1 and not is_resting:
            self._await_peers(self._nodes[idle[0]], peers)
        elif (due := self._due(idle, mates, free)) > self._now:
            out.wake_times.append(due)
        else:
            out.creations.append(self._creation(idle, len(free), alone=not mates))
            self._wanted[idle[0]] = list(filter(self._is_reserved, free))

    def _await(self, jobs: Mapping[str, Tenant]) -> None:
        """A watch tells when pods go. Claims take a listing, which is asked for once a window."""
        out, fleet = self._out, self._context.snapshot.fleet
        due = fleet.read_at + self._pause if fleet and fleet.busy is not None else self._now
        out.wake_times += [due, *(each.until for each in jobs.values() if each.until)]
        out.wants_usage |= due <= self._now

    def _await_peers(self, tray: Node, peers: Peers) -> None:
        self._await(peers.jobs)
        self._change(tray.name, retry_at=None)
        driver = f" with driver {tray.machine.driver}" if tray.machine.driver else ""
        message = f"No clique-mate{driver} is fit to be its peer yet"
        if peers.jobs or peers.taken:
            users = described(peers.jobs) or "another validation"
            message = f"Waiting for a peer, which the first of these frees: {users}"
        if peers.jobs and not peers.taken and all(each.is_short for each in peers.jobs.values()):
            message = f"Its peers' jobs may be waiting for it. End one, or lift the hold: {users}"
        self._out.messages[tray.name] = clipped(message, _WHY)
        if not tray.is_held or any(c.reason == "InvalidSpec" for c in self._gate.status.conditions):
            return
        wanted = peers.to_reserve(self._nodes, self._is_reserved)
        known = (self._nodes[name] for name in wanted if name in self._gate.ledger)
        self._wanted[tray.name] = [node.name for node in known if self._gate.guards(node)]

    def _is_reserved(self, name: str) -> bool:
        return name in self._gate.ledger and self._gate.ledger[name].reserved_for is not None

    def _peers(self, members: list[str], mates: list[Node]) -> Peers:
        _, reservations, health = self._context
        if len(members) >= ENOUGH_NODES:
            return Peers()
        able = (mate for mate in mates if not self._ineligible(mate))
        best = sorted(able, key=lambda mate: (not self._is_reserved(mate.name), natural(mate.name)))
        jobs = self._jobs(chosen := choose_peers(members, best, health))
        idle = [name for name in chosen if name not in jobs]
        taken = [name for name in idle if name in reservations]
        return Peers([name for name in idle if name not in taken], jobs, taken)

    def _creation(self, members: list[str], peers: int, *, alone: bool) -> CreateGated:
        nodes = [self._nodes[name] for name in members]
        group_by = GroupBy.NODE if alone else GroupBy.CLIQUE
        spec = fit_to_subset(
            self._template, nodes, peers, group_by, self._health, keep_thresholds=True
        )
        waits = ((name, self._out.pending[name]) for name in members)
        attempt = (f"{name} {each.since} {each.attempts}" for name, each in waits)
        name = names.gated_name(self._gate.meta.name, members[0], *attempt)
        return CreateGated(name, spec)


def _what_for(pending: Pending) -> str:
    if pending.retry_at:
        return f"{pending.why}. Next try at {pending.retry_at:%H:%M} UTC"
    return pending.why or "Waiting for others to be tested with"


def _why_not(validation: Validation, node: Node, health: FleetHealth) -> str:
    name, status = validation.meta.name, validation.status
    if status.phase is Phase.PASSED:
        return f"{name} passed, but it is held until {health.fit_requirement(node).describe()}"
    # Where each node is a group, the first finding may be another's.
    findings = [each for each in status.findings if each.group == node.name] or status.findings
    said = findings[0].message if findings else status.message
    return f"{name} was {status.phase}: {said}".rstrip(".")

"""Which nodes take part in a run: the eligible, and with onlyIdle or withPeers only the idle."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from commval.api.model import Backend
from commval.api.spec import GroupBy, ValidationSpec
from commval.hosts import fold_hosts
from commval.report.model import Finding, FindingKind, Scope, Suspect
from commval.words import counted, some
from commval_operator.model.requirement import Interconnect, TopologySnapshot
from commval_operator.model.snapshot import ClusterCapabilities, Fleet, Node
from commval_operator.model.stored import RosterGroup, Run
from commval_operator.model.usage import Tenancy, jobs_on
from commval_operator.model.wording import setup_error
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.placement.eligibility import Ineligible, ineligible_nodes
from commval_operator.policy.placement.nics import NicChoice, choose_nics, is_over_network
from commval_operator.policy.racks import Racks, domain_of
from commval_operator.policy.results.coverage import MOST_NODES_TRACKED


@dataclass(frozen=True)
class NodeSelection:
    run: Run | None
    """None if nothing can be tested."""
    findings: list[Finding]
    busy: list[str]
    ineligible: Mapping[str, Ineligible]
    short_of_peers: bool = False


def needs_usage(spec: ValidationSpec) -> bool:
    """Whether the choice of nodes depends on which are idle."""
    return spec.target.only_idle or spec.target.with_peers is not None


def select_nodes(
    spec: ValidationSpec,
    group: RosterGroup,
    fleet: Fleet,
    capabilities: ClusterCapabilities,
    health: FleetHealth,
    taken: Container[str],
    now: datetime,
) -> NodeSelection:
    """`taken` holds the nodes that other validations have or are next in line for."""
    target = spec.target
    ineligible = ineligible_nodes(spec, group, fleet.nodes)
    fit = [name for name in group.nodes + group.peers if name not in ineligible]
    # To an onlyIdle run, a node that is being upgraded is a busy one.
    upgrading = {n for n in ineligible if n in fleet.nodes and fleet.nodes[n].upgrade_state}
    if target.only_idle:
        ineligible = {name: why for name, why in ineligible.items() if name not in upgrading}
    choice, candidates = NicChoice(), [fleet.nodes[name] for name in fit]
    if fit and is_over_network(spec, _interconnect(spec, candidates)):
        choice = choose_nics(spec, candidates, capabilities)
        ineligible |= choice.lacking
    usage = fleet.busy or {}
    jobs = jobs_on(fit, usage, capabilities.preempts_at(spec))
    # The launch waits out the few seconds in which a job that has gone may restart.
    in_use = {name for name, tenant in jobs.items() if tenant.tenancy is not Tenancy.LEAVING}
    in_use |= upgrading | {name for name in fit if name in taken}
    busy = [name for name in group.nodes if name in in_use] if target.only_idle else []
    left_out = {*ineligible, *busy}
    members = [name for name in group.nodes if name not in left_out]
    findings = list(group.findings)

    peers, wanted = [], (target.with_peers or 0) if members else 0
    if wanted:
        idle = (fleet.nodes[n] for n in group.peers if n not in ineligible and n not in in_use)
        best = sorted(
            idle, key=lambda node: (node.name in usage, not node.reservation, node.is_held)
        )
        peers = choose_peers(members, best, health)[:wanted]
        if len(peers) < wanted:
            findings.append(_too_few_peers(len(peers), wanted, len(group.peers)))
    if missing := _missing(group, len(peers), ineligible, health):
        findings.append(missing)

    nodes = [fleet.nodes[name] for name in members + peers]
    alone = target.group_by is GroupBy.NODE or group.alone
    fewest = 1 if alone or not target.only_idle else target.min_nodes
    run, takes_gpus = None, spec.backend is Backend.CUDA and not spec.is_passive
    if len(nodes) >= fewest:
        domain = spec.compute_domain
        if domain is None:
            domain = capabilities.compute_domains and _needs_imex(spec, nodes)
        gpus = _gpus_to_read(group, nodes) if spec.is_passive else group.gpus_per_node
        if obstacle := _obstacle(spec, capabilities, domain) or choice.obstacle:
            findings.append(obstacle)
        else:
            run = Run(
                nodes=[node.name for node in nodes],
                ranks_per_node=gpus,
                reach=_interconnect(spec, nodes),
                compute_domain=domain,
                cordoned=any(node.cordoned for node in nodes),
                part_of_clique=_is_clique(spec, nodes)
                and health.is_part_of_clique(nodes[0], len(nodes), target),
                spares_gpus=not spec.is_passive and any(n.installed_gpus > gpus for n in nodes),
                topology=_topology(spec, group, nodes, fleet, health),
                machines={n.name: n.machine for n in nodes if len(nodes) <= MOST_NODES_TRACKED},
                gpus_by_dra=takes_gpus and nodes[0].gpus_by_dra,
                nics=choice.nics,
                node_selector=_shared(nodes, capabilities.flavor_labels) if spec.queue_name else {},
                busy_nodes=len(busy),
                findings=findings,
                started_at=now,
                queued_since=now if spec.queue_name else None,
            )
    elif nodes and not busy and not findings:
        findings.append(
            Finding(
                kind=FindingKind.NOT_TESTED,
                message=f"The group has {counted(len(nodes), 'node')}, and minNodes is {fewest}.",
                next_step="Lower minNodes, or select more nodes.",
            )
        )
    return NodeSelection(run, findings, busy, ineligible, short_of_peers=len(peers) < wanted)


def _gpus_to_read(group: RosterGroup, nodes: list[Node]) -> int:
    """gpusPerNode cannot excuse a GPU that a node is known to have. MIG devices are no GPUs."""
    counted_whole = (node.installed_gpus for node in nodes if "-MIG-" not in node.product)
    return max([group.gpus_per_node, *counted_whole])


def _shared(nodes: list[Node], keys: Iterable[str]) -> dict[str, str]:
    """Only these keys: any other label may change while the group is queued."""
    first, *others = ((node.bare or node).labels for node in nodes)
    pairs = ((key, first[key]) for key in sorted(keys) if key in first)
    return {key: value for key, value in pairs if all(each.get(key) == value for each in others)}


def _partners(names: Iterable[str], health: FleetHealth) -> set[str]:
    failures = (each for name in names for each in health.failures_of(name))
    return {partner for each in failures for partner in each.requirement.partners}


def _topology(
    spec: ValidationSpec,
    group: RosterGroup,
    nodes: list[Node],
    fleet: Fleet,
    health: FleetHealth,
) -> TopologySnapshot:
    """The labels may have changed while the group waited for its turn."""
    # A tray without a clique may be off for repair, and one of this domain may have split off.
    here = {None, *map(domain_of, nodes)} if _is_clique(spec, nodes) else None
    departed = [
        name
        for name in _partners((node.name for node in nodes), health)
        if name not in fleet.nodes or (here and domain_of(fleet.nodes[name]) not in here)
    ]
    names = [node.name for node in nodes]
    # Placing the whole fleet in racks at every turn would take quadratic time.
    was_split = any(f.requirement.whole_rack for name in names for f in health.failures_of(name))
    is_whole = (
        was_split
        and group.rack_is_whole
        and Racks(spec.target, fleet.nodes).is_in_whole_rack(names)
    )
    return TopologySnapshot(
        read_at=fleet.read_at,
        rack_is_whole=is_whole,
        rack_is_split=any(each.kind is FindingKind.FABRIC_UNHEALTHY for each in group.findings),
        stray=_is_clique(spec, nodes) and health.is_stray(nodes[0], spec.target.partitions),
        departed=sorted(departed),
    )


def choose_peers(members: list[str], idle: Iterable[Node], health: FleetHealth) -> list[str]:
    """Those of the idle nodes that may be tested beside the members, the best first.

    A peer has their driver. It is above suspicion, except as the other end of a pair that is being
    retested.
    """
    drivers = {health.nodes[name].machine.driver for name in members if name in health.nodes}

    def may_serve(peer: Node) -> bool:
        entry, failures = health.entries.get(peer.name), health.failures_of(peer.name)
        if peer.name in members or (entry and (entry.hold or entry.unreadable is not None)):
            return False
        if len({peer.machine.driver, *drivers} - {None}) > max(1, len(drivers - {None})):
            return False
        paired = all(set(each.requirement.partners) & set(members) for each in failures)
        return paired if failures else peer.quarantine is None

    partners = _partners(members, health)
    return sorted((n.name for n in idle if may_serve(n)), key=lambda name: name not in partners)


def _is_clique(spec: ValidationSpec, nodes: list[Node]) -> bool:
    cliques = {node.clique for node in nodes}
    return spec.target.group_by is GroupBy.CLIQUE and len(cliques) == 1 and None not in cliques


def _needs_imex(spec: ValidationSpec, nodes: list[Node]) -> bool:
    """Between racks too: NCCL refuses to start if trays of a clique cannot share memory."""
    shares = _is_clique(spec, nodes) or (len(nodes) > 1 and any(node.clique for node in nodes))
    return shares and not spec.is_passive


def _interconnect(spec: ValidationSpec, nodes: list[Node]) -> Interconnect:
    if len(nodes) == 1:
        return Interconnect.NODE
    return Interconnect.CLIQUE if _is_clique(spec, nodes) else Interconnect.NETWORK


def _obstacle(
    spec: ValidationSpec, capabilities: ClusterCapabilities, domain: bool
) -> Finding | None:
    if not (capabilities.mpi_jobs or spec.is_passive):
        return setup_error(
            "The cluster has no MPIJob CRD (kubeflow.org/v2beta1)",
            "Install Kubeflow's mpi-operator, 0.8 or later.",
        )
    if domain and not capabilities.compute_domains:
        return setup_error(
            "The spec asks for a ComputeDomain, and the cluster has no ComputeDomain CRD",
            "Install NVIDIA's DRA driver for GPUs, or set computeDomain: false if IMEX runs on "
            "the hosts.",
        )
    if spec.queue_name and spec.queue_name not in capabilities.queues:
        return setup_error(
            f"The namespace has no Kueue LocalQueue named {spec.queue_name}",
            "Create the LocalQueue, or remove queueName.",
        )
    return None


def _too_few_peers(found: int, wanted: int, mates: int) -> Finding:
    return Finding(
        kind=FindingKind.MISSING_NODES,
        message=f"withPeers asks for {wanted}, and {found} of {counted(mates, 'clique-mate')} "
        "can serve. A peer must be idle and ready, with the same driver, no failure on record and "
        "no hold by hand.",
        next_step="Free more nodes of the clique or lift their holds, lower withPeers, or test the "
        "whole clique with `commval start --rack`.",
    )


def _missing(
    group: RosterGroup, peers: int, ineligible: Mapping[str, Ineligible], health: FleetHealth
) -> Finding | None:
    by_cause: dict[Ineligible, list[str]] = defaultdict(list)
    for name in group.nodes:
        if name in ineligible:
            by_cause[ineligible[name]].append(name)
    absent = max(0, (group.expected_nodes or 0) - len(group.nodes) - peers)
    if not by_cause and not absent:
        return None
    named = [name for nodes in by_cause.values() for name in nodes]
    suspects = [name for name in named if ineligible[name].is_suspect]
    causes = [
        f"{nodes[0]} {why.reason}"
        if len(nodes) == 1
        else f"each of {fold_hosts(nodes)} {why.reason}"
        for why, nodes in by_cause.items()
    ]
    remedies = list(dict.fromkeys(why.remedy for why in by_cause))
    if absent:
        known = {n for n, e in health.entries.items() if e.group == group.name and e.reach}
        known -= {*group.nodes, *group.peers}
        last_seen = f" (last tested here: {fold_hosts(known)})" if known else ""
        causes.append(f"{absent} did not appear in the group{last_seen}")
        remedies.append(
            "Look for trays that left the cluster or lost their clique label; target.rackLabel "
            "places the latter. If the group is this size by design, set target.expectedNodes."
        )
    return Finding(
        kind=FindingKind.MISSING_NODES,
        scope=Scope.NODE if suspects else Scope.GROUP,
        suspects=[Suspect(node=name) for name in suspects],
        message=f"{len(named) + absent} of {counted(len(group.nodes) + peers + absent, 'node')} "
        f"could not be tested: {some(causes, 18, '; ')}.",
        next_step=" ".join(remedies),
    )

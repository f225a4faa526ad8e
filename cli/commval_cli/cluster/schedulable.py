"""Finds the nodes that a validation has failed, and that nothing keeps jobs off."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from commval.hosts import fold_hosts, natural
from commval.report.model import Report, SchedulableNodes, Verdict
from commval_cli.cluster.installation import Operator
from commval_cli.cluster.nodes import grouped
from commval_operator.kube.client import Client, tolerating
from commval_operator.kube.fleet import read_all_nodes
from commval_operator.model.history import REASON_CHARACTERS
from commval_operator.model.snapshot import Meta
from commval_operator.model.stored import Result
from commval_operator.policy.health.fleet import NO_RACK, FleetHealth
from commval_operator.policy.health.marks import lasting_hold, racks_hold

_UNSEEN = "You may not read nodes, so those said to take jobs may have been cordoned or deleted."


def add_schedulable(
    report: Report,
    client: Client,
    operator: Operator,
    validation: Meta,
    failed: Sequence[tuple[Result, Sequence[str]]],
    health: FleetHealth,
) -> None:
    """Fills in `report.schedulable`, and reads the nodes only if a failure still stands.

    `failed` has each committed result that failed, with its group's members.
    """
    standing = {r.group: set(_still_failed(r, nodes, validation, health)) for r, nodes in failed}
    if not any(standing.values()):
        return
    with tolerating(403):
        nodes = read_all_nodes(client)
        health = FleetHealth(health.records, nodes, operator.namespaces, (), operator.defaults)
    may_hold = operator.settings is None or operator.settings.node_actions
    sizes, now = Counter(map(health.rack_of, health.nodes)), datetime.now(UTC)
    for group, names in sorted(standing.items()):
        names &= health.nodes.keys() or names
        shared = (n for n in names if any(each.is_of_rack for each in health.failures_of(n)))
        racks = set(map(health.rack_of, shared)) - {NO_RACK}
        mates = (n for n in health.nodes if n not in names and health.rack_of(n) in racks)
        exposed = _taking_jobs(names, health, may_hold)
        in_doubt = _taking_jobs(filter(health.is_in_doubt, mates), health, may_hold)
        if exposed or in_doubt:
            words = ["kubectl", "cordon", *exposed, *in_doubt]
            if may_hold:
                reason = f"failed {validation.name}"[:REASON_CHARACTERS]
                counts = Counter(map(health.rack_of, names))
                racks |= {rack for rack in counts if counts[rack] == sizes[rack]} - {NO_RACK}
                words = ["commval", "hold", *_arguments(exposed + in_doubt, racks, health)]
                words += ["-n", validation.namespace, "--reason", reason]
            report.schedulable.append(
                SchedulableNodes(
                    group=group,
                    nodes=exposed,
                    in_doubt=in_doubt,
                    command=shlex.join(words),
                    read_at=now.replace(microsecond=0),
                )
            )
    if report.schedulable and not health.nodes:
        report.notes.append(_UNSEEN)


def _still_failed(
    result: Result, members: Sequence[str], validation: Meta, health: FleetHealth
) -> Iterator[str]:
    own = validation.namespace, validation.name
    for finding in (each for each in result.findings if each.kind.verdict is Verdict.FAILED):
        for name in [each.node for each in finding.suspects] or result.nodes or members:
            # A later run that shows the same fault takes the failure over.
            if any(
                (each.namespace, each.validation) == own
                or (each.kind is finding.kind and not result.is_rehearsal)
                for each in health.failures_of(name)
            ):
                yield name


def _taking_jobs(names: Iterable[str], health: FleetHealth, may_hold: bool) -> list[str]:
    return sorted((name for name in names if _takes_jobs(name, health, may_hold)), key=natural)


def _takes_jobs(name: str, health: FleetHealth, may_hold: bool) -> bool:
    node, entry = health.nodes.get(name), health.entry(name)
    if node is None:
        return not (may_hold and (entry.hold or entry.is_taken_out))
    # A commit sets a quarantine itself, but a hold follows from the record a moment later.
    is_due = may_hold and (lasting_hold(entry) or racks_hold(name, health))
    return not (node.is_out or is_due)


def _arguments(exposed: list[str], racks: Collection[str], health: FleetHealth) -> list[str]:
    """Names the nodes for `commval hold`: by their rack, if it is one of these."""
    words = []
    for rack, own in grouped(exposed, health.rack_of).items():
        words += ["--rack", rack] if rack in racks else fold_hosts(own, len(own)).split(", ")
    return words

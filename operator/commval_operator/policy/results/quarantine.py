"""What to do to nodes after a result: only named suspects, within caps, and only our own marks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from commval.api.spec import FailureAction, OnFailure
from commval.report.model import Scope
from commval_operator.model.snapshot import Meta, Node
from commval_operator.model.stored import Marks, NodeRecord, Quarantine, Result, StandingFailure
from commval_operator.model.wording import some
from commval_operator.policy.results.failures import (
    combined,
    failures_in,
    still_standing,
    what_clears,
)
from commval_operator.policy.results.records import news_of
from commval_operator.settings import Settings


@dataclass
class NodeChanges:
    marks: dict[str, Quarantine | None] = field(default_factory=dict)
    """Each node's new quarantine; None releases it."""
    notes: list[str] = field(default_factory=list)
    records: dict[str, NodeRecord] = field(default_factory=dict)
    """With a copy of the new marks, as the Node object may be deleted at any moment."""


def copy_of_marks(node: Node, quarantine: Quarantine | None) -> Marks | None:
    if node.machine.uid is None or not (quarantine or node.is_held_by_hand):
        return None
    return Marks(
        node_uid=node.machine.uid,
        quarantined=quarantine is not None,
        tainted=quarantine is not None and quarantine.tainted,
        cordoned=quarantine is not None and quarantine.cordoned,
        hold=node.hold if node.is_held_by_hand else None,
    )


def named_suspects(result: Result, validation: Meta) -> dict[str, list[StandingFailure]]:
    """The tested nodes that a failure names, unless it has had its effect on them."""
    tested = set(result.nodes)
    named = {
        node: [failure for failure in failures if failure.scope is not Scope.GROUP]
        for node, failures in failures_in(news_of(result), validation).items()
        if node in tested
    }
    return {node: failures for node, failures in named.items() if failures}


def node_changes(
    result: Result,
    validation: Meta,
    on_failure: OnFailure,
    records: Mapping[str, NodeRecord],
    nodes: Mapping[str, Node],
    settings: Settings,
    members: Iterable[str] = (),
) -> NodeChanges:
    """`nodes` holds the suspects, and every node of the fleet that is in quarantine.

    `members` are all of the group's nodes. One that is switched off for repair still counts.
    """
    changes = NodeChanges()
    action = on_failure.action
    suspects = {} if action is FailureAction.NONE else named_suspects(result, validation)
    if not settings.node_actions:
        if suspects:
            changes.notes.append(
                f"{some(list(suspects))}: not quarantined, as the chart's nodeActions are off"
            )
        return changes
    held = {name: node.quarantine for name, node in nodes.items() if node.quarantine}
    for name in [] if result.is_provisional_pass else result.nodes:
        if name in held and name in records and name not in suspects:
            _review(changes, nodes[name], held[name], result, records[name])
    group_room = on_failure.max_nodes_per_group - len(held.keys() & {*result.nodes, *members})
    fleet_room = settings.max_quarantined_nodes - len(held)
    for name, failures in suspects.items():
        if name not in nodes:
            continue
        if name not in held:
            if group_room <= 0 or fleet_room <= 0:
                cap = (
                    f"the group is at its cap of {on_failure.max_nodes_per_group}"
                    if group_room <= 0
                    else f"the fleet is at its cap of {settings.max_quarantined_nodes}"
                )
                changes.notes.append(f"{name}: not quarantined, as {cap}")
                continue
            group_room, fleet_room = group_room - 1, fleet_room - 1
        old = held.get(name, Quarantine())
        changes.marks[name] = Quarantine(
            tainted=old.tainted or action is FailureAction.TAINT,
            # Somebody else's cordon never becomes ours to lift.
            cordoned=old.cordoned or (action is FailureAction.CORDON and not nodes[name].cordoned),
            failures=combined([*old.failures, *failures], _named(records.get(name))),
        )
        if (entry := records.get(name)) and entry.marks is None:
            copy = copy_of_marks(nodes[name], changes.marks[name])
            changes.records[name] = entry.model_copy(update={"marks": copy})
        changes.notes.append(f"{name}: quarantined ({action}) for {failures[0].kind}")
    return changes


def _named(record: NodeRecord | None) -> list[StandingFailure]:
    """The record's copies also know whether the part has failed before."""
    return [each for each in record.failures if each.blames_a_part] if record else []


def _review(
    changes: NodeChanges, node: Node, quarantine: Quarantine, result: Result, record: NodeRecord
) -> None:
    name = node.name
    standing = combined(still_standing(quarantine.failures, result, name), record.failures)
    # A cordon has no owner, and by now it may be somebody's drain too.
    unattended = result.proof is None or result.proof.unattended
    keeps_cordon = unattended and quarantine.cordoned and node.cordoned
    if standing:
        left = quarantine.model_copy(update={"failures": standing})
        worst = max(standing, key=lambda each: each.repeated)
        changes.notes.append(f"{name}: stays in quarantine until {what_clears(worst)}")
    elif keeps_cordon:
        left = Quarantine(cordoned=True)
        changes.notes.append(f"{name}: passed, and stays cordoned until `commval release {name}`")
    else:
        changes.marks[name] = None
        changes.notes.append(f"{name}: released")
        return
    if left != quarantine:
        changes.marks[name] = left

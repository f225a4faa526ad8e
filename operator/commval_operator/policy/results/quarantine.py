"""What to do to nodes after a result: only named suspects, within caps, and only our own marks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from commval.api.spec import FailureAction, OnFailure
from commval.report.model import Scope
from commval_operator.model.snapshot import Meta, Node
from commval_operator.model.stored import NodeRecord, Quarantine, Result, StandingFailure
from commval_operator.model.wording import some
from commval_operator.policy.results.records import combined, failures_in, news_of, still_standing
from commval_operator.settings import Settings


@dataclass
class NodeChanges:
    marks: dict[str, Quarantine | None] = field(default_factory=dict)
    """Each node's new quarantine; None releases it."""
    notes: list[str] = field(default_factory=list)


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
            _review(changes, name, held[name], result, records[name])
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
            failures=combined(old.failures, failures),
        )
        changes.notes.append(f"{name}: quarantined ({action}) for {failures[0].kind}")
    return changes


def _review(
    changes: NodeChanges, name: str, quarantine: Quarantine, result: Result, record: NodeRecord
) -> None:
    standing = combined(still_standing(quarantine.failures, result), record.failures)
    if not standing:
        changes.marks[name] = None
        changes.notes.append(f"{name}: released")
        return
    if standing != quarantine.failures:
        changes.marks[name] = quarantine.model_copy(update={"failures": standing})
    changes.notes.append(f"{name}: stays in quarantine until {_what_clears(standing[0])}")


def _what_clears(failure: StandingFailure) -> str:
    workloads = some(failure.workloads) or "any workload"
    partners = some(failure.partners)
    conditions = {
        f"{workloads} passes across its {failure.reach}": True,
        "on all its GPUs": True,
        "with its speed judged by a threshold, a baseline or other racks": failure.too_slow,
        "with its speed judged": failure.under_floor and not failure.too_slow,
        f"together with {partners} (or with target.rackLabel, if moved to another rack)": partners,
        "with its rack no longer split": failure.is_split,
    }
    return ", ".join(text for text, applies in conditions.items() if applies)

"""`commval release`."""

from functools import partial
from typing import Annotated

import typer

from commval.errors import InputError
from commval.hosts import expand_all, fold_hosts
from commval.words import counted, listed
from commval_cli import options
from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.installation import connection, serving_operator
from commval_cli.cluster.nodes import chosen_nodes, grouped
from commval_operator.model.failure import Mark
from commval_operator.model.snapshot import Node
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.marks import gates_hold, racks_hold
from commval_operator.policy.racks import bucketed


def release(
    reason: options.Reason,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE...]")] = None,
    rack: options.Racks = None,
    only_hold: Annotated[
        bool, typer.Option("--hold", help="Lift only their holds. Failures and quarantine stay.")
    ] = False,
    all_holds: Annotated[
        bool, typer.Option("--all-holds", help="The same, for every node.")
    ] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Waive nodes' failures, and lift their quarantine and holds, with no test."""
    if bool(nodes or rack) == all_holds:
        raise InputError("name the nodes to release, or give either --rack or --all-holds")
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        person = ByHand(client, operator, reason)
        known = person.health.nodes.keys() | person.health.entries.keys()
        nodes = chosen_nodes(person.health, expand_all(nodes), rack, known)
        if nodes and not only_hold:
            gone = person.release(nodes)
            for causes, alike in grouped(nodes, lambda name: listed(gone[name])).items():
                typer.echo(f"{fold_hosts(alike, len(alike))} {_released(causes, len(alike))}.")
            return
        held = person.lift_holds(nodes := nodes or list(known), every=all_holds)
    lifted = ": ".join(filter(None, [counted(len(held), "hold"), fold_hosts(held, len(held))]))
    typer.echo(f"Lifted {lifted}.")
    present = (person.health.nodes[name] for name in nodes if name in person.health.nodes)
    for why, out in bucketed(partial(_why_still_out, person.health), present).items():
        if why:
            typer.echo(f"Still out, {why}: {fold_hosts([node.name for node in out], len(out))}.")


def _released(causes: str, count: int) -> str:
    verb, has, its = ("are", "have", "their") if count > 1 else ("is", "has", "its")
    return (
        f"{verb} released from {its} {causes}"
        if causes
        else f"{has} no failure, quarantine or hold"
    )


def _why_still_out(health: FleetHealth, node: Node) -> str | None:
    entry = health.entry(node.name)
    if entry.marks - {Mark.LABEL}:
        return "for a failure that stands"
    if entry.unreadable is not None:
        return "as its record cannot be read" if node.is_held else None
    if racks_hold(node.name, health):
        return "for its rack's failure"
    return "until it passes its gate" if gates_hold(node.name, health) else None

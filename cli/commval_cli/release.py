"""`commval release`."""

from typing import Annotated

import typer

from commval.errors import InputError
from commval.hosts import expand_all, fold_hosts
from commval.words import counted, listed
from commval_cli import options
from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.installation import connection, serving_operator
from commval_cli.cluster.nodes import require_known
from commval_operator.model.failure import Mark
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.marks import gates_hold


def release(
    reason: options.Reason,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE...]")] = None,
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
    if bool(nodes) == all_holds:
        raise InputError("name the nodes to release, or give --all-holds")
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        person = ByHand(client, operator, reason)
        known = person.health.nodes.keys() | person.health.entries.keys()
        require_known("node", nodes := expand_all(nodes), known)
        if nodes and not only_hold:
            for name, gone in person.release(nodes).items():
                done = f"is released from its {listed(gone)}"
                typer.echo(f"{name} {done if gone else 'has no failure, quarantine or hold'}.")
            return
        held = person.lift_holds(nodes := nodes or list(known), every=all_holds)
    health = person.health
    still_out = {
        "for a failure that stands": [n for n in nodes if health.entry(n).marks - {Mark.LABEL}],
        "until it passes its gate": [n for n in nodes if gates_hold(n, health)],
        "as its record cannot be read": [n for n in nodes if _is_held_unread(n, health)],
    }
    free = set(held).difference(*still_out.values())
    lifted = ": ".join(filter(None, [counted(len(free), "hold"), fold_hosts(free, len(free))]))
    typer.echo(f"Lifted {lifted}.")
    for why, out in still_out.items():
        if out:
            typer.echo(f"Still out, {why}: {fold_hosts(out, len(out))}.")


def _is_held_unread(name: str, health: FleetHealth) -> bool:
    node = health.nodes.get(name)
    return bool(node and node.is_held) and health.entry(name).unreadable is not None

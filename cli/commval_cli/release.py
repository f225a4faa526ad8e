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
        held = person.lift_holds(nodes or list(known))
    out = [name for name in held if person.health.entry(name).marks - {Mark.LABEL}]
    free = [name for name in held if name not in out]
    lifted = ": ".join(filter(None, [counted(len(free), "hold"), fold_hosts(free, len(free))]))
    typer.echo(f"Lifted {lifted}.")
    if out:
        typer.echo(f"Still out, for a failure that stands: {fold_hosts(out, len(out))}.")

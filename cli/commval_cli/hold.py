"""`commval hold`."""

from typing import Annotated

import typer

from commval.hosts import expand_all, fold_hosts
from commval_cli import options
from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.installation import connection, serving_operator
from commval_cli.cluster.nodes import require_known


def hold(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...")],
    reason: options.Reason,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Keep new jobs off nodes until `commval release`."""
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        operator.require_node_actions("a hold")
        person = ByHand(client, operator, reason)
        require_known("node", nodes := expand_all(nodes), person.health.nodes)
        person.hold(nodes)
    said = (
        "are held. Their pods go on, and they take"
        if nodes[1:]
        else "is held. Its pods go on, and it takes"
    )
    typer.echo(f"{fold_hosts(nodes, len(nodes))} {said} no new ones.")

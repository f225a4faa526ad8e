"""`commval hold`."""

from typing import Annotated

import typer

from commval.errors import InputError
from commval.hosts import expand_all, fold_hosts
from commval_cli import options
from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.installation import connection, serving_operator
from commval_cli.cluster.nodes import named_and_trays


def hold(
    reason: options.Reason,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE...]")] = None,
    rack: options.Racks = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Keep new jobs off nodes until `commval release`."""
    if not (nodes or rack):
        raise InputError("name the nodes to hold, or give --rack")
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        operator.require_node_actions("a hold")
        person = ByHand(client, operator, reason)
        named, trays = named_and_trays(person.health, expand_all(nodes), rack, person.health.nodes)
        had_one, nodes = person.hold(named, trays), named + trays
    said = (
        "are held. Their pods go on, and they take"
        if nodes[1:]
        else "is held. Its pods go on, and it takes"
    )
    typer.echo(f"{fold_hosts(nodes, len(nodes))} {said} no new ones.")
    if had_one:
        typer.echo(f"Held before, and left as it was: {fold_hosts(had_one, len(had_one))}.")

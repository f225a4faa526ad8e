"""`commval hold` and `commval release`."""

from typing import Annotated

import typer

from commval.cli.cluster import ContextOption, KubeconfigOption, NamespaceOption, connection
from commval.errors import InputError

ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the node's history.")]


def hold(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...")],
    reason: ReasonOption,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Keep new jobs off nodes until `commval release`."""
    with connection(kubeconfig, context) as client:
        from commval_operator.commands.by_hand import ByHand
        from commval_operator.commands.installation import find_operator
        from commval_operator.commands.nodes import require_known

        operator = find_operator(client, namespace)
        operator.require()
        operator.require_node_actions("a hold")
        person = ByHand.begin(client, operator, reason)
        require_known("node", nodes := list(dict.fromkeys(nodes)), person.view.nodes)
        person.hold(nodes)
    for name in nodes:
        typer.echo(f"{name} is held. Its pods go on, and it takes no new ones.")


def release(
    reason: ReasonOption,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE...]")] = None,
    all_holds: Annotated[
        bool, typer.Option("--all-holds", help="Lift every hold. Failures and quarantine stay.")
    ] = False,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Waive nodes' failures, and lift their quarantine and holds, with no test."""
    from commval.judge.words import listed
    from commval.report.render.wording import count, some

    if bool(nodes) == all_holds:
        raise InputError("name the nodes to release, or give --all-holds")
    with connection(kubeconfig, context) as client:
        from commval_operator.commands.by_hand import ByHand
        from commval_operator.commands.installation import find_operator
        from commval_operator.commands.nodes import require_known

        operator = find_operator(client, namespace)
        operator.require()
        person = ByHand.begin(client, operator, reason)
        if not nodes:
            held = person.lift_holds()
            names = f": {some(held, len(held))}" if held else ""
            typer.echo(f"Lifted {count(len(held), 'hold')}{names}.")
            return
        require_known("node", nodes, person.view.nodes.keys() | person.view.health.newest.keys())
        for name, lifted in person.release(nodes).items():
            done = f"is released from its {listed(lifted)}"
            typer.echo(f"{name} {done if lifted else 'has no failure, quarantine or hold'}.")

"""`commval release`."""

from typing import Annotated

import typer

from commval.errors import InputError
from commval.hosts import expand_all, fold_hosts
from commval.words import counted, listed
from commval_cli import options
from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.installation import connection, read_health, serving_operator
from commval_cli.cluster.nodes import grouped, named_and_trays
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.marks import gates_hold, racks_hold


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
        named, trays = named_and_trays(person.health, expand_all(nodes), rack, known)
        if keeps_failures := only_hold or all_holds:
            named = list(known) if all_holds else named
            gone = {name: ["hold"] for name in person.lift_holds(named, every=all_holds)}
        else:
            gone = person.release(named)
        gone |= person.release_racks(trays, waive=not keeps_failures)
        health = read_health(client, operator) if trays else person.health
    left = (name for name in (named if keeps_failures else []) + trays if name in health.nodes)
    stays = {name: why for name in left if (why := _what_stays(health, name, name in trays))}
    if keeps_failures:
        held = [name for name in gone if gone[name]]
        lifted = filter(None, [counted(len(held), "hold"), fold_hosts(held, len(held))])
        typer.echo(f"Lifted {': '.join(lifted)}.")
    else:
        told = (name for name in gone if gone[name] or name not in stays)
        for causes, alike in grouped(told, lambda name: listed(gone[name])).items():
            typer.echo(f"{fold_hosts(alike, len(alike))} {_released(causes, len(alike))}.")
    for why, alike in grouped(stays, stays.__getitem__).items():
        typer.echo(f"Still {why}: {fold_hosts(alike, len(alike))}.")
    if stays.keys() & trays:
        typer.echo("--rack undoes only what is the rack's. To release what is a tray's, name it.")


def _released(causes: str, count: int) -> str:
    verb, has, its = ("are", "have", "their") if count > 1 else ("is", "has", "its")
    return (
        f"{verb} released from {its} {causes}"
        if causes
        else f"{has} no failure, quarantine or hold"
    )


def _what_stays(health: FleetHealth, name: str, is_by_rack: bool) -> str | None:
    """Follows "Still". A release by rack leaves more than one by name."""
    node, entry = health.nodes[name], health.entry(name)
    own = listed(each.kind for each in entry.failures if not each.is_of_rack)
    if entry.is_taken_out:
        return f"out, for its own {own}" if own and is_by_rack else "out, for a failure that stands"
    if entry.unreadable is not None:
        return "out, as its record cannot be read" if node.is_held else None
    if entry.hold:
        return f"out, held by hand ({entry.hold.reason})"
    if gates_hold(name, health):
        return "out, until it passes its gate"
    if racks_hold(name, health):
        return "out, for its rack's failure"
    if is_by_rack and (node.is_held or (node.quarantine and node.quarantine.cordoned)):
        return f"out, as it {health.of(name).reason}"
    return f"failed with its own {own}, though not kept out" if own and is_by_rack else None

"""`commval history`."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from commval.errors import InputError
from commval.report.render import write_document
from commval_cli import history_text, options
from commval_cli.cluster.history import Histories, History
from commval_cli.cluster.installation import connection, read_health, read_records, serving_operator
from commval_cli.cluster.nodes import nodes_of_racks, require_known
from commval_cli.options import DataFormat, seconds
from commval_cli.tables import write
from commval_operator.kube.client import Client, tolerating
from commval_operator.kube.fleet import read_nodes
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.summary import WINDOW_DAYS, Summary, summary


def history(
    node: Annotated[str | None, typer.Argument(metavar="[NODE]")] = None,
    rack: Annotated[
        list[str] | None, typer.Option("--rack", metavar="RACK", help="May be repeated.")
    ] = None,
    serial: Annotated[
        str | None, typer.Option("--serial", metavar="SERIAL", help="A GPU's serial or UUID.")
    ] = None,
    repeats: Annotated[
        bool, typer.Option("--repeats", help="The GPUs that have failed more than once.")
    ] = False,
    summarise: Annotated[
        bool, typer.Option("--summary", help="Count failures, GPU-hours lost and time to repair.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help=f"How far back; {WINDOW_DAYS}d for a summary."),
    ] = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Data = DataFormat.TEXT,
) -> None:
    """Show what has happened to a node, a rack or a GPU, or sum it up for the fleet."""
    subjects = sum((node is not None, bool(rack), serial is not None, repeats))
    if subjects > 1 or not (subjects or summarise):
        raise InputError("give one of NODE, --rack, --serial and --repeats, or --summary alone")
    if summarise and (serial is not None or repeats):
        raise InputError("--summary is of the fleet, a NODE or a --rack, and not of single GPUs")
    now, window = datetime.now(UTC), seconds("--since", since)
    window = window or (WINDOW_DAYS * 86400 if summarise else None)
    start = now - timedelta(seconds=window) if window else None
    with connection(kubeconfig, context) as client:
        health = _read(client, namespace, node, whole=summarise or bool(rack))
    nodes = _chosen(health, node, rack or [])
    found: Summary | History
    if summarise and start:
        found = summary(health, nodes, start, now)
    elif serial is not None:
        found = Histories(health, start).of_serial(serial)
    else:
        histories = Histories(health, start)
        found = histories.of_repeats() if repeats else histories.of_nodes(nodes)
    if output is DataFormat.JSON:
        write_document(found.model_dump_json(exclude_none=True, indent=2) + "\n", "utf-8")
    elif isinstance(found, Summary):
        write(history_text.of_summary(found))
    elif lines := list(history_text.of_history(found, brief=repeats or bool(rack))):
        write(lines)
    else:
        subject = node or ", ".join(rack or ())
        write(["No GPU has failed twice." if repeats else f"Nothing is on record for {subject}."])


def _read(client: Client, namespace: str | None, node: str | None, *, whole: bool) -> FleetHealth:
    """Unless `whole`, the records will do, for a user who may not read nodes."""
    operator = serving_operator(client, namespace)
    if whole:
        return read_health(client, operator)
    records, nodes = read_records(client, operator), {}
    with tolerating(*[403] * any(node in record.nodes for record in records)):
        nodes = read_nodes(client, [node] if node else [])
    return FleetHealth(records, nodes, operator.namespaces)


def _chosen(health: FleetHealth, node: str | None, racks: list[str]) -> list[str]:
    """A tray that has been pulled is still part of its rack's past."""
    if node is not None:
        require_known("node", [node], health.entries.keys() | health.nodes.keys())
        return [node]
    departed = sorted(health.entries.keys() - health.nodes.keys())
    if racks:
        return nodes_of_racks(health, racks) + [n for n in departed if health.rack_of(n) in racks]
    return [
        n for n, each in health.nodes.items() if each.has_gpus or n in health.entries
    ] + departed

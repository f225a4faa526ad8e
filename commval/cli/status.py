"""`commval status`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from commval.cli.cluster import (
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    PodsNamespaceOption,
    PodsOption,
    connection,
    seconds,
)
from commval.cli.tables import DataFormat, DataOption, age, paragraph, table, write
from commval.errors import InputError

if TYPE_CHECKING:
    from commval_operator.commands.fleet_status import FleetStatus, NodeStatus

_MOST_NAMES = 18


class State(StrEnum):
    FAILED = "failed"
    HELD = "held"
    NEVER_TESTED = "never-tested"
    STALE = "stale"
    FIT = "fit"


def status(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE...]")] = None,
    rack: Annotated[
        list[str] | None, typer.Option("--rack", metavar="RACK", help="May be repeated.")
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="SELECTOR", help="Nodes with these labels."),
    ] = None,
    pods: PodsOption = None,
    pods_namespace: PodsNamespaceOption = None,
    state: Annotated[
        list[State] | None, typer.Option(help="List only these. The exit code stays the same.")
    ] = None,
    stale_after: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a pass counts.")
    ] = "72h",
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    output: DataOption = DataFormat.TEXT,
) -> None:
    """Show which racks and trays are fit. Exits with 1 if any has failed, else 3 if any is not."""
    from commval.report.render import write_document

    now = datetime.now(UTC)
    stale_before = now - timedelta(seconds=seconds("--stale-after", stale_after) or 0)
    if pods_namespace and pods is None:
        raise InputError("--pods-namespace goes with --pods")
    with connection(kubeconfig, context) as client:
        from commval_operator.commands.fleet_status import fleet_status
        from commval_operator.commands.fleet_view import FleetView
        from commval_operator.commands.installation import find_operator
        from commval_operator.commands.nodes import Filters

        operator = find_operator(client, namespace)
        operator.require()
        view = FleetView.read(client, operator)
        chosen = Filters(nodes or [], rack or [], selector, pods, pods_namespace).apply(
            client, view
        )
    found = fleet_status(view, chosen, stale_before, named=nodes or [])
    code = found.verdict.exit_code
    if state:
        found = found.only(state)
    if output is DataFormat.JSON:
        write_document(found.model_dump_json(exclude_none=True, indent=2) + "\n", "utf-8")
    elif nodes:
        write(line for each in found.nodes for line in _described([each], now))
    else:
        write(_fleet(found, now, with_fit=State.FIT in (state or ())))
    raise typer.Exit(code)


def _fleet(found: "FleetStatus", now: datetime, *, with_fit: bool) -> Iterator[str]:
    rows = [
        (
            rack.name,
            rack.state,
            ", ".join(f"{count} {state}" for state, count in rack.nodes.items()),
            age(rack.last_pass, now),
        )
        for rack in found.racks
    ]
    yield from (
        table(("RACK", "STATE", "NODES", "LAST PASS"), rows) if rows else ["No node matches."]
    )
    alike: dict[object, list[NodeStatus]] = {}
    for node in found.nodes:
        if with_fit or node.state.value != State.FIT:
            key = node.model_dump_json(exclude={"name", "last_pass"})
            alike.setdefault(key, []).append(node)
    for nodes in alike.values():
        yield ""
        yield from _described(nodes, now)
    if found.departed:
        gone = ", ".join(f"{node.name} ({node.failures[0].kind})" for node in found.departed)
        yield ""
        yield from paragraph(f"Failed, and no longer in the cluster: {gone}")


def _described(nodes: list["NodeStatus"], now: datetime) -> Iterator[str]:
    """Nodes that differ only in name."""
    from commval.report.render.wording import some

    node, names = nodes[0], some([each.name for each in nodes], _MOST_NAMES)
    marks = ", in quarantine" if node.quarantined else ""
    marks += ", held" if node.held and node.state.value != State.HELD else ""
    yield from paragraph(f"{names} in {node.rack}: {node.state}{marks}")
    if not node.failures:
        last = (
            f" Last pass: {age(node.last_pass, now)}." if node.last_pass and not nodes[1:] else ""
        )
        yield from paragraph(f"{'Each' if nodes[1:] else 'It'} {node.reason}.{last}", 2)
    for failure in node.failures:
        where = "" if failure.gpu is None else f" on GPU {failure.gpu}"
        where += f" (NIC {failure.nic})" if failure.nic else ""
        when = f" {age(failure.found_at, now)}" if failure.found_at else ""
        yield from paragraph(f"{failure.kind}{where}, found by {failure.validation}{when}.", 2)
        yield from paragraph(f"It stands until {failure.until}.", 2)
    if node.needs:
        yield from paragraph(f"Needs {', then '.join(node.needs)}.", 2)

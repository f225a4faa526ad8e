"""`commval status`."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from commval.errors import InputError
from commval.hosts import expand_all, fold_hosts
from commval.report.render import write_document
from commval.words import some
from commval_cli import options
from commval_cli.cluster.fleet_status import FleetStatus, NodeStatus, fleet_status
from commval_cli.cluster.installation import connection, read_health, serving_operator
from commval_cli.cluster.nodes import nodes_of_pods, require_known
from commval_cli.options import DataFormat, seconds
from commval_cli.tables import age, paragraph, table, version_table, write
from commval_operator.kube.kinds import NODES
from commval_operator.model.snapshot import NEVER
from commval_operator.policy.health.state import NodeState

_MOST_NAMES = 18
_COLUMNS = ("RACK", "STATE", "NODES", "LAST PASS")


def status(
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE...]")] = None,
    rack: Annotated[
        list[str] | None, typer.Option("--rack", metavar="RACK", help="May be repeated.")
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="SELECTOR", help="Nodes with these labels."),
    ] = None,
    pods: options.Pods = None,
    pods_namespace: options.PodsNamespace = None,
    state: Annotated[
        list[NodeState] | None, typer.Option(help="List only these. The exit code stays the same.")
    ] = None,
    stale_after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Also call an older pass stale.")
    ] = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Data = DataFormat.TEXT,
) -> None:
    """Show which racks and trays are fit. Exits with 1 if any has failed, else 3 if any is not."""
    now = datetime.now(UTC)
    oldest, nodes = seconds("--stale-after", stale_after), expand_all(nodes)
    stale_before = now - timedelta(seconds=oldest) if oldest else NEVER
    if pods_namespace and pods is None:
        raise InputError("--pods-namespace goes with --pods")
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        health = read_health(client, operator)
        # One that registers held has no GPU labels yet.
        chosen = {name for name, node in health.nodes.items() if node.has_gpus or node.is_held}
        chosen |= health.entries.keys()
        require_known("rack", rack or (), set(map(health.rack_of, chosen if rack else ())))
        require_known("node", nodes, chosen | health.nodes.keys())
        chosen = set(nodes) or chosen
        if pods is not None:
            gpu_nodes = {name for name, node in health.nodes.items() if node.has_gpus} | chosen
            chosen &= set(nodes_of_pods(client, pods, pods_namespace, gpu_nodes))
        if selector is not None:
            pages = client.pages(NODES, None, metadata_only=True, labels=selector)
            chosen &= {item["metadata"]["name"] for page in pages for item in page["items"] or []}
    chosen = {name for name in chosen if not rack or health.rack_of(name) in rack}
    found = fleet_status(health, chosen, stale_before, named=nodes)
    code = found.verdict.exit_code
    if state:
        found = found.only(state)
    if output is DataFormat.JSON:
        write_document(found.model_dump_json(exclude_none=True, indent=2) + "\n", "utf-8")
    elif nodes:
        write(line for each in found.nodes for line in _described([each], now))
        write(_versions(found, "NODES", lambda node: node.name))
    else:
        write(_fleet(found, now, with_fit=NodeState.FIT in (state or ())))
    raise typer.Exit(code)


def _fleet(found: FleetStatus, now: datetime, *, with_fit: bool) -> Iterator[str]:
    rows = []
    for rack in found.racks:
        counts = ", ".join(f"{count} {state}" for state, count in rack.nodes.items())
        rows.append((rack.name, rack.state, counts, age(rack.last_pass, now)))
    yield from table(_COLUMNS, rows) if rows else ["No node matches."]
    yield from _versions(found, "RACKS", lambda node: node.rack)
    alike: dict[object, list[NodeStatus]] = {}
    for node in found.nodes:
        if with_fit or node.reserved or node.decaying_links or node.state is not NodeState.FIT:
            unshown = {"name", "last_pass", "needs", "versions", *["gates"] * bool(node.failures)}
            key = node.model_dump_json(exclude=unshown), node.advice
            alike.setdefault(key, []).append(node)
    for nodes in alike.values():
        yield ""
        yield from _described(nodes, now)
    if found.departed:
        gone = ", ".join(f"{node.name} ({node.failures[0].kind})" for node in found.departed)
        yield ""
        yield from paragraph(f"Failed, and no longer in the cluster: {gone}")


def _versions(found: FleetStatus, heading: str, name: Callable[[NodeStatus], str]) -> list[str]:
    lines = list(version_table(heading, ((name(node), node.versions) for node in found.nodes)))
    for rack in found.racks:
        lines += (line for note in rack.notes for line in paragraph(f"Note on {rack.name}: {note}"))
    return ["", *lines] if lines else []


def _described(nodes: list[NodeStatus], now: datetime) -> Iterator[str]:
    """Nodes that differ only in name."""
    node, names = nodes[0], fold_hosts((each.name for each in nodes), _MOST_NAMES)
    marks = ", in quarantine" if node.quarantined else ""
    marks += ", held" if node.held and node.state is not NodeState.HELD else ""
    marks += ", reserved as a peer" if node.reserved else ""
    yield from paragraph(f"{names} in {node.rack}: {node.state}{marks}")
    if not node.failures:
        last = f" Last pass: {age(node.last_pass, now)}." * bool(node.last_pass and not nodes[1:])
        yield from paragraph(f"{'Each' if nodes[1:] else 'It'} {node.reason}.{last}", 2)
    for failure in node.failures:
        where = "" if failure.gpu is None else f" on GPU {failure.gpu}"
        where += f" (NIC {failure.nic})" if failure.nic else ""
        found = f"found by {failure.validation}, last seen {age(failure.found_at, now)}"
        yield from paragraph(f"{failure.kind}{where}, {found}.", 2)
        yield from paragraph(f"It stands until {failure.until}.", 2)
    links = [f"GPU {e.gpu} link {e.link} ({e.readings} of 6 readings)" for e in node.decaying_links]
    if links:
        yield from paragraph(f"NVLink errors keep growing on {some(links)}.", 2)
    for gate, message in () if node.failures else node.gates.items():
        yield from paragraph(f"Gate {gate}: {message.rstrip('.')}.", 2)
    for gate, why in node.exempt.items():
        yield from paragraph(f"Gate {gate} does not hold it, as {why}.", 2)
    for sentence in node.needs:
        yield from paragraph(node.advice if nodes[1:] else sentence, 2)

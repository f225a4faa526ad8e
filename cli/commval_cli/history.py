"""`commval history`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from commval.errors import InputError
from commval.report.render import write_document
from commval_cli import options
from commval_cli.cluster.history import GpuHistory, Histories, History, NodeEvent
from commval_cli.cluster.installation import connection, read_records, serving_operator
from commval_cli.cluster.nodes import require_known
from commval_cli.options import DataFormat
from commval_cli.tables import table, write
from commval_operator.kube.fleet import read_nodes
from commval_operator.policy.health.fleet import FleetHealth

_MINUTE = "%Y-%m-%d %H:%M"


def history(
    node: Annotated[str | None, typer.Argument(metavar="[NODE]")] = None,
    serial: Annotated[
        str | None, typer.Option("--serial", metavar="SERIAL", help="A GPU's serial or UUID.")
    ] = None,
    repeats: Annotated[
        bool, typer.Option("--repeats", help="The GPUs that have failed more than once.")
    ] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Data = DataFormat.TEXT,
) -> None:
    """Show what has happened to a node or a GPU, and its bandwidth over time."""
    if sum((node is not None, serial is not None, repeats)) != 1:
        raise InputError("give one of NODE, --serial and --repeats")
    with connection(kubeconfig, context) as client:
        operator = serving_operator(client, namespace)
        health = FleetHealth(read_records(client, operator), {}, operator.namespaces)
        if (
            node is not None
            and node not in health.entries
            and not (node and read_nodes(client, [node]))
        ):
            require_known("node", [node], health.entries)
    histories = Histories(health)
    if node is not None:
        found = histories.of_node(node)
    else:
        found = histories.of_repeats() if serial is None else histories.of_serial(serial)
    if output is DataFormat.JSON:
        write_document(found.model_dump_json(exclude_none=True, indent=2) + "\n", "utf-8")
    elif found.gpus or found.events:
        write(_sections(found, with_bandwidth=not repeats))
    else:
        write(["No GPU has failed twice." if repeats else f"Nothing is on record for {node}."])


def _sections(found: History, *, with_bandwidth: bool) -> Iterator[str]:
    sections = []
    if found.gpus:
        sections.append(
            table(("PLACE", "SERIAL", "UUID", "FAILURES", "BEFORE"), map(_gpu, found.gpus))
        )
    if found.events:
        rows = map(_event, found.events)
        sections.append(table(("TIME (UTC)", "PLACE", "EVENT", "DETAIL"), rows))
    if with_bandwidth and (measured := [gpu for gpu in found.gpus if gpu.readings]):
        sections.append(_bandwidth(measured))
    for place, section in enumerate(sections):
        yield from [""] * bool(place)
        yield from section


def _place(gpu: GpuHistory) -> str:
    last = gpu.stays[-1]
    return f"{last.node} GPU {last.gpu}" + ("" if last.fitted else " (removed)")


def _gpu(gpu: GpuHistory) -> tuple[str, ...]:
    before = ", ".join(f"{stay.node} GPU {stay.gpu}" for stay in gpu.stays[:-1])
    return _place(gpu), gpu.serial or "-", gpu.id, str(len(gpu.failed_at)), before or "-"


def _event(event: NodeEvent) -> tuple[str, ...]:
    kind = event.kind and f"{event.kind}{'' if event.named else ' of its whole group'}"
    details = [
        kind and f"{kind}, in {(event.validation or '').rpartition('/')[2]}",
        f"({event.runs} runs since {event.first_at:{_MINUTE}})" if event.first_at else None,
        None if kind else event.part,
        event.reason,
        event.by and f"({event.by})",
    ]
    place = event.node if event.gpu is None else f"{event.node} GPU {event.gpu}"
    place += f" NIC {event.nic}" if event.nic else ""
    return f"{event.at:{_MINUTE}}", place, event.what, " ".join(filter(None, details))


def _bandwidth(gpus: list[GpuHistory]) -> Iterator[str]:
    columns = [{r.day: f"{r.bandwidth_gbps:.4g}" for r in gpu.readings} for gpu in gpus]
    days = sorted({day for column in columns for day in column})
    rows = ((str(day), *(column.get(day, "-") for column in columns)) for day in days)
    return table(("GB/s", *map(_place, gpus)), rows)

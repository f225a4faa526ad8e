"""`commval plan`."""

import json
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from commval.api.findings import Verdict
from commval.errors import InputError
from commval.hosts import fold_hosts
from commval.loading.loader import load_resources
from commval.words import counted, one_line
from commval_cli import options
from commval_cli.cluster.installation import connection
from commval_cli.cluster.preview import Preview, preview


class PlanFormat(StrEnum):
    TEXT = "text"
    YAML = "yaml"
    JSON = "json"


def plan(
    file: Annotated[Path, typer.Argument(help="Validations, schedules or gates.")],
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: Annotated[
        PlanFormat,
        typer.Option("--output", "-o", help="text: the groups; yaml: the manifests; json: both."),
    ] = PlanFormat.TEXT,
) -> None:
    """Show what a file would do on the cluster. Exits with 3 if it would test nothing."""
    resources = load_resources(file)
    for resource in resources:
        if namespace and resource.namespace not in (None, namespace):
            raise InputError(
                f"{file}: {resource.name} is in namespace {resource.namespace}, not {namespace}"
            )
    with connection(kubeconfig, context) as client:
        fallback = namespace or client.default_namespace
        previews = [preview(client, each, each.namespace or fallback) for each in resources]
    _show(previews, output)
    if not all(any(group.nodes for group in each.groups) for each in previews):
        raise typer.Exit(Verdict.INCONCLUSIVE.exit_code)


def _show(previews: list[Preview], output: PlanFormat) -> None:
    if output is PlanFormat.JSON:
        typer.echo(json.dumps({"validations": list(map(_as_data, previews))}, indent=2))
        return
    for line in (line for each in previews for line in _describe(each)):
        typer.echo(one_line(line), err=output is PlanFormat.YAML)
    if output is PlanFormat.YAML:
        manifests = [m for each in previews for group in each.groups for m in group.manifests]
        # Through JSON, so that shared parts do not come out as YAML aliases.
        typer.echo(yaml.safe_dump_all(json.loads(json.dumps(manifests)), sort_keys=False), nl=False)


def _describe(preview: Preview) -> Iterator[str]:
    groups = preview.groups
    nodes = counted(sum(len(group.nodes) for group in groups), "node")
    title = f"{preview.namespace}/{preview.name}"
    yield f"{title} would test {nodes} in {counted(len(groups), 'group')}"
    for group in groups:
        sizes = {"node": len(group.nodes), "rank": group.ranks, "case": group.cases}
        work = ", ".join(counted(count, noun) for noun, count in sizes.items())
        work = work if group.ranks else f"{counted(len(group.nodes), 'node')}, only read"
        yield f"  {group.name}: {work if group.nodes else 'nothing to run'}"
        if group.nodes:
            yield f"    nodes: {fold_hosts(group.nodes, 18)}"
        if group.network:
            yield from (
                f"    network: {line}" for line in (group.network.summary, *group.network.notes)
            )
        for name, reason in group.left_out.items():
            yield f"    left out: {name} {reason}"
        for finding in group.findings:
            yield f"    {finding.kind}: {finding.message}"
            yield f"      {finding.next_step}"
    if preview.not_selected:
        yield f"  not selected: {fold_hosts(preview.not_selected)}"
    for warning in preview.warnings:
        yield f"  warning: {warning}"


def _as_data(preview: Preview) -> dict[str, Any]:
    """A group has all its keys, and what is inside them only those that say something."""
    groups = [
        group.model_dump(mode="json", exclude_none=True)
        | {"network": group.network and group.network.model_dump(exclude_defaults=True)}
        for group in preview.groups
    ]
    return preview.model_dump(mode="json", exclude={"groups"}) | {"groups": groups}

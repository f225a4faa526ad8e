"""`commval doctor`."""

import json
from dataclasses import asdict

import typer

from commval.words import one_line
from commval_cli import options
from commval_cli.cluster.answers import Health
from commval_cli.cluster.doctor import examine
from commval_cli.cluster.installation import connection
from commval_cli.options import DataFormat


def doctor(
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Data = DataFormat.TEXT,
) -> None:
    """Check the cluster's prerequisites. Exits with 1 if a check fails."""
    with connection(kubeconfig, context) as client:
        answers = dict(examine(client, namespace or client.default_namespace))
    if output is DataFormat.JSON:
        checks = [{"name": name, **asdict(answer)} for name, answer in answers.items()]
        typer.echo(json.dumps({"checks": checks}, indent=2))
    else:
        for name, answer in answers.items():
            typer.echo(f"{answer.health:<8} {name}: {one_line(answer.message)}")
            if answer.remedy:
                typer.echo(f"{'':<8} {one_line(answer.remedy)}")
    raise typer.Exit(int(any(answer.health is Health.FAILED for answer in answers.values())))

"""`commval doctor`."""

import json
from dataclasses import asdict
from itertools import groupby

import typer

from commval.words import one_line, printable
from commval_cli import options
from commval_cli.cluster.answers import Answer, Health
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
        # Checks in a row that have the same remedy share it.
        for (remedy, values), alike in groupby(answers, lambda name: _advice(answers[name])):
            for name in alike:
                typer.echo(f"{answers[name].health:<8} {name}: {one_line(answers[name].message)}")
            if remedy:
                typer.echo(f"{'':<8} {one_line(remedy)}")
            if values:  # Not indented, so that they can be pasted.
                typer.echo(f"\n{printable(values)}")
    raise typer.Exit(int(any(answer.health is Health.FAILED for answer in answers.values())))


def _advice(answer: Answer) -> tuple[str | None, str | None]:
    return answer.remedy, answer.values

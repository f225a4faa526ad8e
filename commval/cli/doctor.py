"""`commval doctor`."""

from enum import StrEnum
from typing import Annotated

import typer

from commval.cli.cluster import ContextOption, KubeconfigOption, NamespaceOption, connection


class DoctorFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def doctor(
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    output: Annotated[
        DoctorFormat, typer.Option("--output", "-o", help="The format.")
    ] = DoctorFormat.TEXT,
) -> None:
    """Check the cluster's prerequisites. Exits with 1 if a check fails."""
    import json
    from dataclasses import asdict

    from commval.report.render.wording import one_line

    with connection(kubeconfig, context) as client:
        from commval_operator.commands.answers import Health
        from commval_operator.commands.doctor import examine

        answers = dict(examine(client, namespace or client.default_namespace))
    if output is DoctorFormat.JSON:
        checks = [{"name": name, **asdict(answer)} for name, answer in answers.items()]
        typer.echo(json.dumps({"checks": checks}, indent=2))
    else:
        for name, answer in answers.items():
            typer.echo(f"{answer.health:<8} {name}: {one_line(answer.message)}")
            if answer.remedy:
                typer.echo(f"{'':<8} {one_line(answer.remedy)}")
    raise typer.Exit(int(any(answer.health is Health.FAILED for answer in answers.values())))

"""`commval lint`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from commval.api.secrets import secret_leaks
from commval.errors import InputError
from commval.judge.fitness import why_never_fit
from commval.loading.loader import Resource, load_resources
from commval_cli.options import DataFormat


def lint(
    files: Annotated[list[Path], typer.Argument(help="Files to check; - is standard input.")],
    output: Annotated[
        DataFormat, typer.Option("--output", "-o", help="json also gives each spec as understood.")
    ] = DataFormat.TEXT,
) -> None:
    """Check validation files without a cluster."""
    results: list[dict[str, Any]] = []
    for path in files:
        resources, problems = [], []
        try:
            resources = load_resources(path)
        except InputError as error:
            problems = str(error).splitlines()
        # Not the loader's to refuse: such a resource may be stored already, and must still open.
        flaws = [f"{path}: {leak}" for each in resources for leak in secret_leaks(each.spec)]
        flaws += [
            f"{path}: gate {each.name} can release no node: spec.template.spec.{why}"
            for each in resources
            if each.gate and (why := why_never_fit(each.spec))
        ]
        if flaws:
            resources, problems = [], flaws
        results.append(
            {"file": str(path), "problems": problems, "resources": list(map(_as_json, resources))}
        )
        if output is DataFormat.TEXT:
            for resource in resources:
                typer.echo(f"{path}: {resource.kind} {resource.name} is valid")
    if output is DataFormat.JSON:
        typer.echo(json.dumps({"files": results}, indent=2))
    if problems := [problem for result in results for problem in result["problems"]]:
        raise InputError("\n".join(problems))


def _as_json(resource: Resource) -> dict[str, Any]:
    spec = resource.schedule or resource.gate or resource.spec
    return {
        "kind": resource.kind,
        "name": resource.name,
        "spec": spec.model_dump(mode="json", exclude_none=True),
    }

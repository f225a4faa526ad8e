"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from commval.errors import InputError
from commval.units import parse_duration


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    HTML = "html"


class DataFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[OutputFormat, typer.Option("--output", "-o", help="The report's format.")]
Data = Annotated[DataFormat, typer.Option("--output", "-o", help="The format.")]
Racks = Annotated[
    list[str] | None,
    typer.Option("--rack", metavar="RACK", help="Every node of this rack. May be repeated."),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the node's history.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the validation as YAML, and start nothing.")
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace that the operator serves.")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context.")]
Kubeconfig = Annotated[str | None, typer.Option(help="The kubeconfig file.")]
Pods = Annotated[
    str | None,
    typer.Option(metavar="SELECTOR", help="The nodes of the pods that have these labels."),
]
PodsNamespace = Annotated[
    str | None, typer.Option(metavar="NAMESPACE", help="Where those pods are; any if left out.")
]
Timeout = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="Wait no longer than this, such as 30m. The run goes on."
    ),
]
Bundle = Annotated[
    Path | None,
    typer.Option(
        "--bundle",
        metavar="FILE",
        readable=False,
        help="Also write the evidence to this zip archive, which `commval analyze` judges again.",
    ),
]


def seconds(flag: str, duration: str | None) -> int | None:
    try:
        return None if duration is None else parse_duration(duration)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def names_a_file(name: str) -> bool:
    """Whether the argument is a path, and not the name of a validation or a schedule."""
    # kubectl prints and takes names in these forms.
    if name.startswith(("cv/", "commvalidation/", "commvalidation.commval.dev/")):
        return Path(name).is_file()
    return name == "-" or "/" in name or name.endswith(".json") or Path(name).is_file()

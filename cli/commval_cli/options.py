"""The options that several commands share."""

from enum import StrEnum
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


OutputOption = Annotated[OutputFormat, typer.Option("--output", "-o", help="The report's format.")]
DataOption = Annotated[DataFormat, typer.Option("--output", "-o", help="The format.")]
ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the node's history.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the validation as YAML, and start nothing.")
]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace that the operator serves.")
]
ContextOption = Annotated[str | None, typer.Option(help="The kubeconfig context.")]
KubeconfigOption = Annotated[str | None, typer.Option(help="The kubeconfig file.")]
PodsOption = Annotated[
    str | None,
    typer.Option(metavar="SELECTOR", help="The nodes of the pods that have these labels."),
]
PodsNamespaceOption = Annotated[
    str | None, typer.Option(metavar="NAMESPACE", help="Where those pods are; any if left out.")
]
TimeoutOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="Wait no longer than this, such as 30m. The run goes on."
    ),
]


def seconds(flag: str, duration: str | None) -> int | None:

    try:
        return None if duration is None else parse_duration(duration)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None

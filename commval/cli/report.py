"""`commval report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from commval.cli.output import OutputFormat, OutputOption, finish
from commval.errors import InputError

if TYPE_CHECKING:
    from commval.report import Report


def report(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME|FILE", help="A validation, or a report saved with -o json."),
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The validation's namespace.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the validation ends.")] = False,
    context: Annotated[str | None, typer.Option(help="The kubeconfig context.")] = None,
    kubeconfig: Annotated[str | None, typer.Option(help="The kubeconfig file.")] = None,
    output: OutputOption = OutputFormat.TEXT,
) -> None:
    """Show a validation's result."""
    if _names_a_file(name):
        from commval.report_file import read_report

        finish(read_report(Path(name)), output)
    finish(_from_cluster(name, namespace, wait, context, kubeconfig), output)


def _names_a_file(name: str) -> bool:
    if name.startswith(("cv/", "commvalidation/", "commvalidation.commval.dev/")):
        return Path(name).is_file()
    return name == "-" or "/" in name or name.endswith(".json") or Path(name).is_file()


def _from_cluster(
    name: str, namespace: str | None, wait: bool, context: str | None, kubeconfig: str | None
) -> "Report":
    from commval.render.wording import one_line

    try:
        from commval_operator.reports import load_report
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading a cluster needs {error.name}: from the checkout, pip install '.[operator]'"
        ) from None
    return load_report(
        name.rsplit("/", 1)[-1],
        namespace,
        wait=wait,
        context=context,
        kubeconfig=kubeconfig,
        progress=lambda line: typer.echo(one_line(line), err=True),
    )

"""`commval report`."""

from pathlib import Path
from typing import Annotated

import typer

from commval.cli.cluster import ContextOption, KubeconfigOption, NamespaceOption, operator_extra
from commval.cli.output import OutputFormat, OutputOption, finish


def report(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="A validation, a schedule, or a report saved with -o json."
        ),
    ],
    namespace: NamespaceOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the validation ends.")] = False,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    output: OutputOption = OutputFormat.TEXT,
) -> None:
    """Show a validation's result."""
    from commval.report.file import read_report
    from commval.report.render.wording import one_line

    if _names_a_file(name):
        finish(read_report(Path(name)), output)
    with operator_extra():
        from commval_operator.commands.reports import load_report
    stored = load_report(
        name.rsplit("/", 1)[-1],
        namespace,
        wait=wait,
        context=context,
        kubeconfig=kubeconfig,
        progress=lambda line: typer.echo(one_line(line), err=True),
    )
    finish(stored, output)


def _names_a_file(name: str) -> bool:
    # kubectl prints and takes names in these forms.
    if name.startswith(("cv/", "commvalidation/", "commvalidation.commval.dev/")):
        return Path(name).is_file()
    return name == "-" or "/" in name or name.endswith(".json") or Path(name).is_file()

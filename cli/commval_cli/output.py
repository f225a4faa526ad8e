"""How every command hands over a report."""

from typing import NoReturn

import typer

from commval.report.model import Report
from commval.report.render import write_report
from commval.words import one_line
from commval_cli.options import OutputFormat


def tell(line: str) -> None:
    """Prints to stderr. The line may quote a file, and a file may hold terminal escapes."""
    typer.echo(one_line(line), err=True)


def finish(report: Report, output: OutputFormat) -> NoReturn:
    """Prints the report and exits with its verdict's code."""
    write_report(report, output.value)
    raise typer.Exit(report.verdict.exit_code)

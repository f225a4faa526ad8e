"""`commval diff`."""

from pathlib import Path
from typing import Annotated

import typer

from commval.bundle.archive import read_bundle
from commval.bundle.recognition import is_archive
from commval.bundle.replay import replay
from commval.diff.compare import compare
from commval.diff.figures import Run, run_of
from commval.diff.noise import TOLERANCE_PERCENT
from commval.errors import InputError
from commval.report.file import read_report
from commval.report.render import write_document
from commval_cli import options
from commval_cli.diff_text import diff_lines
from commval_cli.options import DataFormat, names_a_file
from commval_cli.tables import write

_HELP = "A validation, a schedule, a report saved with -o json, or a bundle."


def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_HELP)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The same, for the later run.")],
    tolerance: Annotated[
        float, typer.Option(metavar="PERCENT", help="No smaller change of speed counts.")
    ] = TOLERANCE_PERCENT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Data = DataFormat.TEXT,
) -> None:
    """Compare two runs by rack and case, beyond their noise.

    Exits 1 for a regression, 0 for none, and 3 if a rack can no longer be tested or nothing can be
    compared.
    """
    if not 0 <= tolerance < 100:
        raise InputError(f"--tolerance: {tolerance:g} is not a percentage from 0 to under 100")
    if before == after == "-":
        raise InputError("only one of the two runs can come from standard input")
    old, new = (
        _from_file(Path(name))
        if names_a_file(name)
        else _from_cluster(name, namespace, context, kubeconfig)
        for name in (before, after)
    )
    found = compare(old, new, tolerance)
    if output is DataFormat.JSON:
        write_document(found.model_dump_json(exclude_none=True, indent=2) + "\n", "utf-8")
    else:
        write(diff_lines(found))
    raise typer.Exit(found.state.exit_code)


def _from_file(path: Path) -> Run:
    report = replay(read_bundle(path))[0] if is_archive(path) else read_report(path)
    return run_of(report, str(path))


def _from_cluster(
    name: str, namespace: str | None, context: str | None, kubeconfig: str | None
) -> Run:
    # Files need no `operator` extra.
    from commval_cli.cluster.installation import connection, find_operator
    from commval_cli.cluster.reports import find_validation, load_report

    with connection(kubeconfig, context) as client:
        operator = find_operator(client, namespace)
        validation = find_validation(client, operator.namespace, name.rsplit("/", 1)[-1])
        return run_of(load_report(client, operator, validation), validation.meta.name)

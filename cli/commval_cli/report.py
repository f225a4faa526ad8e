"""`commval report`."""

from pathlib import Path
from typing import Annotated

import typer

from commval.bundle.archive import check_writable
from commval.bundle.recognition import is_archive
from commval.errors import InputError
from commval.report.excerpt import excerpt
from commval.report.file import read_report
from commval_cli import options
from commval_cli.bundles import finish_with_bundle
from commval_cli.options import OutputFormat, names_a_file, seconds
from commval_cli.output import finish


def report(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="A validation, a schedule, or a report saved with -o json."
        ),
    ],
    group: Annotated[
        list[str] | None, typer.Option(metavar="RACK", help="Only this group. May be repeated.")
    ] = None,
    node: Annotated[
        list[str] | None,
        typer.Option("--node", metavar="NODE", help="Only this node's ticket. May be repeated."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until it ends.")] = False,
    timeout: options.Timeout = None,
    bundle: options.Bundle = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = OutputFormat.TEXT,
) -> None:
    """Show a validation's result."""
    patience = seconds("--timeout", timeout)
    if names_a_file(name):
        if is_archive(Path(name)):
            raise InputError(f"{name}: an archive is no report; `commval analyze` reads a bundle")
        if bundle:
            raise InputError(
                "--bundle: a saved report holds no evidence; name the validation in the cluster"
            )
        whole = read_report(Path(name))
    else:
        if bundle:
            check_writable(bundle)
        # A saved report needs no `operator` extra.
        from commval_cli.cluster.bundles import load_bundle
        from commval_cli.cluster.installation import connection, find_operator
        from commval_cli.cluster.reports import find_validation, load_report
        from commval_cli.live import watch

        with connection(kubeconfig, context) as client:
            operator = find_operator(client, namespace)
            validation = find_validation(client, operator.namespace, name.rsplit("/", 1)[-1])
            if (wait or patience) and not operator.is_absent:
                validation = watch(client, validation, patience)
            if bundle:
                loaded = load_bundle(client, operator, validation, group or [], node or [])
                finish_with_bundle(loaded, bundle, output)
            whole = load_report(client, operator, validation)
    finish(excerpt(whole, group or [], node or []) if group or node else whole, output)

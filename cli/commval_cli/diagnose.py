"""`commval diagnose`."""

from pathlib import Path
from typing import Annotated

import typer

from commval.api.findings import Verdict
from commval.diagnosis import report_on_files
from commval.diagnosis.files import JobFiles
from commval.errors import InputError
from commval.report.diagnosis import Cause
from commval.report.render import write_report
from commval_cli import options
from commval_cli.options import DataFormat


def diagnose(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            help="One job's logs, flight-recorder dumps and RAS reports, or folders of them.",
            metavar="[PATH]...",
            readable=False,
        ),
    ] = None,
    pods: Annotated[
        str | None,
        typer.Option(metavar="SELECTOR", help="Also read the pods that have these labels."),
    ] = None,
    pods_namespace: options.PodsNamespace = None,
    passive: Annotated[
        bool, typer.Option("--passive/--no-passive", help="Read NVML on those pods' nodes.")
    ] = True,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Data = DataFormat.TEXT,
) -> None:
    """Say why a job hung: which ranks held it up, and whether the hardware is at fault."""
    if not paths and pods is None:
        raise InputError("give the job's files or folders, or its pods with --pods")
    if pods_namespace and pods is None:
        raise InputError("--pods-namespace goes with --pods")
    files = JobFiles()
    files.read_paths(paths or [])
    if pods is None:
        report = report_on_files(files)
    else:
        # Files alone need no Kubernetes client.
        from commval_cli.diagnose_pods import Where, report_on_pods

        where = Where(kubeconfig, context, namespace, pods_namespace)
        report = report_on_pods(pods, where, files, passive=passive)
    write_report(report, output.value)
    is_well = report.diagnosis is not None and report.diagnosis.cause is Cause.NONE
    is_well &= report.verdict is not Verdict.FAILED
    raise typer.Exit(0 if is_well else report.verdict.exit_code)

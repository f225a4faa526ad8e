"""`commval run`."""

from pathlib import Path
from typing import Annotated

import typer

from commval.api.model import Backend, HandleType, Profile
from commval.bundle.archive import check_writable
from commval.drill import parse_drill
from commval.errors import InputError
from commval.judge import load_baselines
from commval.loading.flags import load_with_flags
from commval.loading.switch_map import load_switch_map
from commval_cli import options
from commval_cli.bundles import finish_with_bundle
from commval_cli.options import OutputFormat
from commval_cli.run_progress import RunProgress
from commval_workloads.supervisor.local import Layout
from commval_workloads.supervisor.local_reading import read_here
from commval_workloads.supervisor.local_run import run_resources
from commval_workloads.supervisor.slurm import enter_allocation


def run(
    file: Annotated[
        Path | None, typer.Argument(help="A file of validations, run one after another.")
    ] = None,
    profile: Annotated[
        Profile | None,
        typer.Option(help="How much to run. Replaces the spec's; quick without a file."),
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option("--duration", metavar="DURATION", help="Run a burn-in this long, such as 2h."),
    ] = None,
    backend: Annotated[
        Backend | None,
        typer.Option(help="Replaces the spec's. cpu is a rehearsal that says nothing about GPUs."),
    ] = None,
    ranks: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Default: one for each GPU; 4 on cpu.")
    ] = None,
    ranks_per_node: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Ranks on each host, or on each pretend node here."),
    ] = None,
    hostfile: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Run over ssh on these hosts: HOST slots=N on each line."
        ),
    ] = None,
    share_gpu: Annotated[
        bool, typer.Option("--share-gpu", help="Rehearse with several ranks on one GPU.")
    ] = False,
    inject: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND:rank=N",
            help="A drill: bitflip, slow (,factor=F), hang, crash or linkdown.",
        ),
    ] = None,
    baseline: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Healthy figures, as `commval baseline` prints them."),
    ] = None,
    switch_map: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Replaces the spec's map of links to switch trays."),
    ] = None,
    handle_type: Annotated[
        HandleType | None, typer.Option(help="Replaces the spec's way to share GPU memory.")
    ] = None,
    bundle: options.Bundle = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Also show what the ranks and mpirun print.")
    ] = False,
    output: options.Output = OutputFormat.TEXT,
) -> None:
    """Run a validation without a cluster: on this machine, on hosts over ssh, or in a Slurm job."""
    allocation = None if hostfile or profile is Profile.PASSIVE else enter_allocation()
    if inject and len(inject) > 1:
        raise InputError("--inject takes one drill for each run")
    drill = parse_drill(inject[0]) if inject else None
    resources = load_with_flags(
        file,
        {"profile": profile, "duration": duration, "backend": backend, "handleType": handle_type},
    )
    baselines = [entry for path in baseline or [] for entry in load_baselines(path)]
    trays = load_switch_map(switch_map) if switch_map else None
    for resource in resources:
        resource.spec.baselines = baselines + resource.spec.baselines
        if trays:
            resource.spec.switch_map = trays
    if bundle:
        check_writable(bundle)
    if any(resource.spec.is_passive for resource in resources):
        if ranks or ranks_per_node or hostfile or share_gpu or drill or baselines:
            raise InputError(
                "a passive reading is of this machine and starts no ranks, so it takes no --ranks, "
                "--ranks-per-node, --hostfile, --share-gpu, --inject or --baseline"
            )
        outcome = read_here(resources)
    else:
        with RunProgress(verbose=verbose) as progress:
            layout = Layout(ranks, ranks_per_node, hostfile, share_gpu, allocation)
            outcome = run_resources(resources, layout, drill, progress)
    finish_with_bundle(outcome, bundle, output)

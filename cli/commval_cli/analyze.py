"""`commval analyze`."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from commval.api.model import Backend
from commval.api.workload import Threshold
from commval.bundle.archive import read_bundle
from commval.bundle.recognition import is_archive
from commval.bundle.replay import replay
from commval.errors import InputError
from commval.importers import Expectations, analyze_files
from commval.judge import build_report, compare_groups, load_baselines
from commval.loading.problems import validate
from commval.loading.switch_map import load_switch_map
from commval.words import counted
from commval_cli import options
from commval_cli.options import OutputFormat
from commval_cli.output import finish, tell

_BOUND = "[COLLECTIVE:]SIZE="


def analyze(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Text, JSON, logs or a bundle; - is standard input.", metavar="FILE..."
        ),
    ],
    output: options.Output = OutputFormat.TEXT,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Baselines that outrank the shipped ones.")
    ] = None,
    min_bandwidth: Annotated[
        list[str] | None,
        typer.Option(metavar=f"{_BOUND}GBPS", help="A lowest bus bandwidth, such as 8Gi=750."),
    ] = None,
    max_latency: Annotated[
        list[str] | None,
        typer.Option(metavar=f"{_BOUND}US", help="A longest time, such as allreduce:1Ki=30."),
    ] = None,
    require_baseline: Annotated[
        bool, typer.Option("--require-baseline", help="Bandwidth not judged is Inconclusive.")
    ] = False,
    one_clique: Annotated[
        bool | None,
        typer.Option(
            "--one-clique/--across-racks",
            help="Whether NVLink should join all ranks. Deduced if left out.",
            show_default=False,
        ),
    ] = None,
    switch_map: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Which links reach which switch tray.")
    ] = None,
) -> None:
    """Judge the output of test and status tools, a log, or a bundle."""
    if archive := next(filter(is_archive, files), None):
        bounds = {
            "--baseline": baseline,
            "--min-bandwidth": min_bandwidth,
            "--max-latency": max_latency,
            "--require-baseline": require_baseline,
            "--one-clique": one_clique,
            "--across-racks": one_clique is False,
            "--switch-map": switch_map,
        }
        if len(set(files)) > 1:
            raise InputError(f"{archive}: a bundle is judged by itself; give no other file")
        if flag := next(filter(bounds.get, bounds), None):
            raise InputError(f"{flag} does not apply to a bundle, which is judged by its own plan")
        _replay(archive, output)
    expected = Expectations(
        baselines=load_baselines(baseline) if baseline else [],
        thresholds=[
            *(_threshold("--min-bandwidth", "minBusBandwidthGBps", t) for t in min_bandwidth or []),
            *(_threshold("--max-latency", "maxLatencyUs", t) for t in max_latency or []),
        ],
        require_baseline=require_baseline,
        one_clique=one_clique,
        switch_map=load_switch_map(switch_map) if switch_map else None,
    )
    groups = compare_groups(analyze_files(files, expected))
    finish(build_report(groups, backend=Backend.CUDA), output)


def _replay(path: Path, output: OutputFormat) -> NoReturn:
    bundle = read_bundle(path)
    report, changes = replay(bundle)
    judged = counted(sum(group.input is not None for group in bundle.groups), "group")
    tell(f"Judged {judged} again{'.' if changes else ', with the same verdict.'}")
    for change in changes:
        tell(change)
    if bundle.other_groups:
        tell(f"The validation had {counted(bundle.other_groups, 'other group')}, not bundled.")
    finish(report, output)


def _threshold(option: str, field: str, text: str) -> Threshold:
    what, _, value = text.replace(" ", "").partition("=")
    collective, _, size = what.rpartition(":")
    try:
        bound = {"size": size, "collective": collective or None, field: float(value)}
    except ValueError:
        raise InputError(f"{option} {text!r}: write {_BOUND}NUMBER, such as 8Gi=750") from None
    try:
        return validate(Threshold, bound)
    except InputError as error:
        raise InputError(f"{option} {text!r}: {error}") from None

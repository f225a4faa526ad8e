"""`commval baseline`."""

from pathlib import Path
from typing import Annotated

import typer
import yaml

from commval.errors import InputError
from commval.judge.known_good import make_baselines, why_not_known_good
from commval.report.file import read_report
from commval.units import format_size
from commval.words import one_line


def baseline(
    reports: Annotated[
        list[Path], typer.Argument(help="Reports of known-good runs, saved with -o json.")
    ],
    source: Annotated[
        str | None, typer.Option(help="Where the figures come from, as findings will cite it.")
    ] = None,
) -> None:
    """Make baselines from known-good runs, for a spec's `baselines` or for --baseline."""
    groups = [(path, group) for path in reports for group in read_report(path).groups]
    refusals = [
        one_line(f"{path}: {group.name} is not known to be good, as {reason}")
        for path, group in groups
        if (reason := why_not_known_good(group))
    ]
    if refusals:
        raise InputError("\n".join(refusals))
    rows = [
        each.model_dump(mode="json", exclude_defaults=True) | {"size": format_size(each.size)}
        for each in make_baselines((group for _, group in groups), source)
    ]
    # With no other key, the output is both a baseline file and a part of a spec.
    typer.echo(yaml.safe_dump({"baselines": rows}, sort_keys=False), nl=False)

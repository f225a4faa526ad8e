"""`commval lint`."""

from pathlib import Path
from typing import Annotated

import typer


def lint(files: Annotated[list[Path], typer.Argument(help="Files to check.")]) -> None:
    """Check validation files without a cluster."""
    from commval.loader import load_resources

    for path in files:
        typer.echo(f"{path}: {len(load_resources(path))} valid")

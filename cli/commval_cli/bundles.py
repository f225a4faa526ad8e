"""What `--bundle` does in every command that takes it."""

from pathlib import Path
from typing import NoReturn

from commval.bundle.archive import write_bundle
from commval.bundle.model import Bundle
from commval.errors import InputError
from commval.words import counted
from commval_cli.options import OutputFormat
from commval_cli.output import finish, tell


def finish_with_bundle(bundle: Bundle, path: Path | None, output: OutputFormat) -> NoReturn:
    """Prints the report, and then writes the bundle, so that neither can cost the other."""
    try:
        finish(bundle.report, output)
    finally:
        try:
            if path:
                _write(bundle, path)
        except InputError as error:
            # Any other exit code tells a script of the hardware, which matters more.
            if not bundle.report.verdict.exit_code:
                raise
            tell(f"error: {error}")


def _write(bundle: Bundle, path: Path) -> None:
    for group in bundle.groups:
        if group.lost:
            tell(f"{group.name} has no evidence: {group.lost}.")
        elif group.running:
            tell(f"{group.name} has no evidence: it has not ended.")
        elif not group.input:
            tell(f"{group.name} has no evidence: it never ran, or left no log. See its findings.")
    if kept := sum(group.input is not None for group in bundle.groups):
        write_bundle(bundle, path)
        tell(f"Wrote {path}, with the evidence of {counted(kept, 'group')}.")
    elif bundle.groups:
        tell(f"{path} is not written, as no group has evidence.")
    else:
        tell(f"{path} is not written: the operator keeps evidence only of groups that do not pass.")

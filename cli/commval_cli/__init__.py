"""The command line. Only the command that is asked for is imported, to keep --help quick."""

import os
import sys
import traceback
from collections.abc import Container
from pkgutil import resolve_name
from typing import Annotated

import typer

from commval import __version__
from commval.errors import InputError
from commval.words import one_line

EXIT_BAD_INPUT = 2
EXIT_INCONCLUSIVE = 3
_OPERATOR_EXTRA = ("kubernetes", "urllib3")
COMMANDS = {
    "status": "Show which racks and trays are fit.",
    "start": "Validate racks, nodes or a job's nodes now.",
    "report": "Show a validation's result.",
    "diff": "Compare two runs, such as before and after an upgrade.",
    "retest": "Rerun what a node failed, with idle peers.",
    "release": "Waive nodes' failures, or lift their holds.",
    "hold": "Keep new jobs off nodes.",
    "history": "Show what has happened to a node or a GPU.",
    "run": "Run a validation without a cluster.",
    "lint": "Check validation files without a cluster.",
    "plan": "Show what a file would do on the cluster.",
    "doctor": "Check the cluster's prerequisites.",
    "diagnose": "Say why a job hung, from its files or pods.",
    "analyze": "Judge other tools' output, a log, or a bundle.",
    "baseline": "Make baselines from known-good runs.",
}
"""Each is the function of that name, in the module of that name."""


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"commval {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def build_app(loaded: Container[str] = COMMANDS) -> typer.Typer:
    """The commands that are not `loaded` can only be listed."""
    app = typer.Typer(
        name="commval",
        callback=_options,
        help="Validates GPU interconnects and names the part to pull.",
        epilog="Exit codes: 0 Passed, 1 Failed, 2 bad input, 3 Inconclusive.",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, summary in COMMANDS.items():
        command = resolve_name(f"{__name__}.{name}:{name}") if name in loaded else lambda: None
        app.command(name, short_help=summary)(command)
    return app


def main() -> None:
    typed = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS") or ""
    words = [word for word in sys.argv[1:] or typed.split()[1:] if not word.startswith("-")]
    try:
        try:
            build_app(words[:1])()
        except ModuleNotFoundError as error:
            if error.name not in _OPERATOR_EXTRA:
                raise
            how = "from the checkout, pip install '.[operator]'"
            raise InputError(f"reading a cluster needs {error.name}: {how}") from None
    except InputError as error:
        for line in str(error).splitlines():
            typer.echo(f"error: {one_line(line)}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except Exception:
        # Python would exit with 1, which scripts read as failed hardware.
        traceback.print_exc()
        typer.echo("error: commval itself failed. This says nothing about the hardware.", err=True)
        sys.exit(EXIT_INCONCLUSIVE)

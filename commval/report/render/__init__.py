"""A report as terminal text, JSON, JUnit XML or one HTML page."""

import os
import shutil
import sys

from commval.errors import InputError
from commval.report.model import Report

__all__ = ["render_report", "write_document", "write_report"]

_PIPED_WIDTH = 80
_NARROWEST, _WIDEST = 60, 110


def render_report(report: Report, format: str) -> str:
    """The whole document. Text is 80 columns wide and has no colour."""
    # Each format is imported on demand: only HTML should pay for loading Jinja2.
    if format == "text":
        from commval.report.render.text import render_text

        return render_text(report, _PIPED_WIDTH, colour=False)
    if format == "json":
        return report.to_json() + "\n"
    if format == "junit":
        from commval.report.render.junit import render_junit

        return render_junit(report)
    if format == "html":
        from commval.report.render.html import render_html

        return render_html(report)
    raise InputError(f"{format!r} is not a report format; use text, json, junit or html")


def write_report(report: Report, format: str) -> None:
    """Writes to stdout. Text follows a terminal's width and uses its colours."""
    if format == "text" and sys.stdout.isatty():
        from commval.report.render.text import render_text

        width = max(_NARROWEST, min(_WIDEST, shutil.get_terminal_size().columns))
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        document = render_text(report, width, colour=colour)
    else:
        document = render_report(report, format)
    # The other formats declare themselves UTF-8, whatever the locale.
    write_document(document, sys.stdout.encoding if format == "text" else "utf-8")


def write_document(document: str, encoding: str | None) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(document.encode(encoding or "utf-8", "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # `| head` has seen enough. The exit code must still be the verdict's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

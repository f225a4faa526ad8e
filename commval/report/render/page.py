"""Wrapped and coloured lines for a terminal."""

import textwrap

from commval.report.model import Verdict
from commval.report.render import wording
from commval.words import one_line

BOLD, DIM = "1", "2"
STYLES = {
    Verdict.PASSED: "1;32",
    Verdict.INCONCLUSIVE: "1;33",
    Verdict.FAILED: "1;31",
    wording.RUNNING: "1;36",
    wording.SKIPPED: BOLD,
}


class Page:
    """Lines for a terminal. Everything passes through here, and loses its control codes."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = width
        self._colour = colour
        self.lines: list[str] = []

    def gap(self) -> None:
        self.lines.append("")

    def say(self, text: str, indent: int = 0, *, lead: str = "", style: str = "") -> None:
        """A paragraph that hangs under `lead`. The style is the lead's, or else the text's."""
        wrapped = textwrap.wrap(
            one_line(text),
            max(self.width - indent - len(lead), 1),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for number, line in enumerate(wrapped):
            start = self._styled(lead, style) if number == 0 else " " * len(lead)
            self.lines.append(" " * indent + start + self._styled(line, "" if lead else style))

    def verbatim(self, text: str, indent: int, style: str = "") -> None:
        """One unwrapped line, such as a command to copy."""
        self.lines.append(" " * indent + self._styled(one_line(text).rstrip(), style))

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style and text else text

"""`commval run`'s live progress, on stderr."""

import time
from typing import Self

from rich.console import Console
from rich.text import Text

from commval.words import one_line


class RunProgress:
    """A line for each event and, on a terminal, a status line that follows the ranks."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose
        self._started = time.monotonic()
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._status = self._console.status("")

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def note(self, text: str) -> None:
        self._console.print(Text(f"[{time.monotonic() - self._started:6.1f} s] {one_line(text)}"))

    def position(self, text: str) -> None:
        if self._console.is_terminal:
            self._status.update(Text(one_line(text)))

    def output(self, source: str, text: str) -> None:
        if self._verbose:
            for line in text.splitlines():
                self._console.print(Text(f"[{source}] {one_line(line)}", style="dim"))

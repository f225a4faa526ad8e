"""Small programs that the lab starts. They import only the standard library, to start fast."""

import sys
from pathlib import Path


def command(name: str) -> list[str]:
    """The command line that starts the program `name`."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(f"{name}.py"))]

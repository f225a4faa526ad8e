"""Prints the libraries that some extras need, for installing them without the project itself."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"


def requirements(*asked: str) -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    found = set(project["dependencies"])
    extras = list(asked)
    while extras:
        for requirement in project["optional-dependencies"][extras.pop()]:
            if own := re.fullmatch(r"commval\[(.+)\]", requirement):
                extras += own[1].split(",")
            else:
                found.add(requirement)
    return sorted(found)


if __name__ == "__main__":
    print(*requirements(*sys.argv[1:]), sep="\n")

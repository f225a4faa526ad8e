"""Failure messages that have a known cause. The table is signatures.yaml."""

import re
from functools import cache
from importlib.resources import files

import yaml

from commval.api.model import Model
from commval.report.model import FindingKind


class Signature(Model):
    name: str
    keywords: list[str]
    """Lower-case words, one of which is in every match: a cheap first test for large logs."""
    pattern: re.Pattern[str]
    kind: FindingKind
    message: str
    next_step: str
    points_at_reporter: bool = False
    """Whether the rank that reports it is the one at fault."""
    echo: bool = False
    """Whether healthy GPUs report it too, when a peer fails."""


@cache
def signatures() -> dict[str, Signature]:
    rows = yaml.safe_load(files(__package__).joinpath("signatures.yaml").read_text("utf-8"))
    return {row["name"]: Signature.model_validate(row) for row in rows}


def signature_keywords() -> tuple[str, ...]:
    """Text whose lower case holds none of these matches no signature."""
    return tuple(dict.fromkeys(word for row in signatures().values() for word in row.keywords))


def match_signature(text: str) -> Signature | None:
    """The first signature of the table that occurs in `text`."""
    lowered = text.lower()
    for row in signatures().values():
        if any(word in lowered for word in row.keywords) and row.pattern.search(text):
            return row
    return None

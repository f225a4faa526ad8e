"""Log lines that show no fault. The table is routine.yaml."""

import re
from functools import cache
from importlib.resources import files

import yaml

from commval.api.model import Model


class Routine(Model):
    keywords: list[str]
    pattern: re.Pattern[str]
    note: str | None = None
    clears: list[str] = []


@cache
def routines() -> list[Routine]:
    rows = yaml.safe_load(files(__package__).joinpath("routine.yaml").read_text("utf-8"))
    return [Routine.model_validate(row) for row in rows]


def match_routine(line: str) -> Routine | None:
    return next((row for row in routines() if row.pattern.search(line)), None)

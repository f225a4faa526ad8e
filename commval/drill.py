"""A fault put in on purpose, to see that it is caught. Only the ranks are told where."""

import re
from dataclasses import dataclass
from enum import StrEnum

from commval.errors import InputError

INJECT_VARIABLE = "COMMVAL_INJECT"
_SYNTAX = re.compile(r"(\w+):rank=([0-9]{1,9})(?:,factor=([0-9]{1,4}(?:\.[0-9]+)?))?")


class DrillKind(StrEnum):
    BITFLIP = "bitflip"
    SLOW = "slow"
    HANG = "hang"
    CRASH = "crash"
    LINKDOWN = "linkdown"


@dataclass(frozen=True)
class Drill:
    kind: DrillKind
    rank: int
    """The world rank for `--inject`; the node-local rank for COMMVAL_INJECT."""
    factor: float = 10.0

    def __str__(self) -> str:
        factor = f",factor={self.factor:g}" if self.kind is DrillKind.SLOW else ""
        return f"{self.kind}:rank={self.rank}{factor}"


def parse_drill(text: str) -> Drill:
    match = _SYNTAX.fullmatch(text.replace(" ", ""))
    if not match or match[1] not in list(DrillKind):
        raise InputError(
            f"{text!r} is not a drill; write KIND:rank=N with KIND one of "
            f"{', '.join(DrillKind)}, such as bitflip:rank=2 or slow:rank=1,factor=10"
        )
    kind, rank = DrillKind(match[1]), int(match[2])
    if match[3] is None:
        return Drill(kind, rank)
    if kind is not DrillKind.SLOW or float(match[3]) <= 1:
        raise InputError(f"{text!r}: only slow takes a factor, and it must be above 1")
    return Drill(kind, rank, float(match[3]))

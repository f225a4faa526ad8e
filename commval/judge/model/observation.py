"""All that a check can say. Checks share no state, so they may run in any order."""

from dataclasses import dataclass

from commval.evidence.model import PairMatrix
from commval.judge.model.candidate import CandidateFinding, CaseKey
from commval.report.model import Measurement, NicSpeed


@dataclass(frozen=True)
class Untested:
    """A case, or a whole workload, that cannot pass."""

    key: CaseKey
    reason: str


@dataclass(frozen=True)
class Unjudged:
    """A doubt about speed, which goes unsaid where a set-up mistake or a failure explains it."""

    candidate: CandidateFinding


@dataclass(frozen=True)
class Note:
    """What a reader should know that changes no verdict."""

    text: str


@dataclass(frozen=True)
class Measured:
    key: CaseKey
    measurement: Measurement


@dataclass(frozen=True)
class ShownMatrix:
    """Of a case's rounds, the one that shows a fault, else the first."""

    key: CaseKey
    matrix: PairMatrix


@dataclass(frozen=True)
class ShownNics:
    key: CaseKey
    nics: list[NicSpeed]


Observation = CandidateFinding | Untested | Unjudged | Note | Measured | ShownMatrix | ShownNics

"""The words of a verdict, which a resource's status and a report share."""

from collections.abc import Iterable
from enum import StrEnum

from commval.api.model import Model


class Verdict(StrEnum):
    PASSED = "Passed"
    INCONCLUSIVE = "Inconclusive"
    FAILED = "Failed"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)

    @property
    def exit_code(self) -> int:
        return {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.INCONCLUSIVE: 3}[self]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """With nothing tested, nothing passes."""
    return max(verdicts, key=lambda verdict: verdict.severity, default=Verdict.INCONCLUSIVE)


class FindingKind(StrEnum):
    DATA_CORRUPTION = "DataCorruption"
    LOW_BANDWIDTH = "LowBandwidth"
    HIGH_LATENCY = "HighLatency"
    TRANSPORT_FALLBACK = "TransportFallback"
    GPU_FAULT = "GpuFault"
    LINK_DOWN = "LinkDown"
    LINK_ERRORS = "LinkErrors"
    FABRIC_UNHEALTHY = "FabricUnhealthy"
    HANG = "Hang"
    MISSING_NODES = "MissingNodes"
    SETUP_ERROR = "SetupError"
    CRASH = "Crash"
    LIBRARY_FAULT = "LibraryFault"
    NOT_TESTED = "NotTested"

    @property
    def verdict(self) -> Verdict:
        return Verdict.INCONCLUSIVE if self in _BLAMELESS else Verdict.FAILED


_BLAMELESS = {
    FindingKind.MISSING_NODES,
    FindingKind.SETUP_ERROR,
    FindingKind.CRASH,
    FindingKind.LIBRARY_FAULT,
    FindingKind.NOT_TESTED,
}


class Scope(StrEnum):
    PAIR = "pair"
    GPU = "gpu"
    NODE = "node"
    GROUP = "group"


class Suspect(Model):
    node: str
    gpu: int | None = None
    rank: int | None = None
    nic: str | None = None

    def __str__(self) -> str:
        part = self.node if self.gpu is None else f"{self.node} GPU {self.gpu}"
        return part if self.nic is None else f"{part} NIC {self.nic}"

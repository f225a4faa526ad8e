"""A failure that stands against a node or one of its parts."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from commval.api.findings import FindingKind, Scope
from commval.catalogue import WORKLOADS
from commval_operator.model.base import IF_ANY, Stored
from commval_operator.model.requirement import Interconnect, Requirement


class Mark(StrEnum):
    """How commval has taken a node out: by an action of onFailure, or by a gate's hold."""

    LABEL = "Label"
    TAINT = "Taint"
    CORDON = "Cordon"
    HOLD = "Hold"


class Failure(Stored):
    kind: FindingKind
    scope: Scope
    gpu: int | None = None
    nic: str | None = None
    parts: list[str] = []
    """The IDs of the GPU that it names, or of all the node's."""
    requirement: Requirement
    """What has yet to pass again."""
    repeated: bool = False
    """Whether its part had failed before, and been cleared."""
    marks: list[Mark] = []
    clique: str | None = None
    """For a rack's failure. Its trays may lose their labels, or leave."""
    holds_rack: Annotated[bool, IF_ANY] = False
    """Whether the rest of its rack is held too, each tray until it has passed."""
    boot_id: str | None = None
    spec_digest: str | None = None
    found_at: datetime
    """When it last showed. Results are not always committed in the order in which they ran."""
    namespace: str
    validation: str
    group: str

    @property
    def blames_a_part(self) -> bool:
        return self.scope is not Scope.GROUP and not self.requirement.whole_rack

    @property
    def is_of_rack(self) -> bool:
        """Whether it names no tray of a clique, as for a switch or a rack that is slow all over."""
        return self.scope is Scope.GROUP and self.requirement.reach is Interconnect.CLIQUE

    @property
    def blames_a_gpu(self) -> bool:
        """Whether it does. A NIC's failure is none of its GPU's."""
        on_network = [WORKLOADS[name].needs_nics for name in self.requirement.cases]
        return self.blames_a_part and not (self.nic or (on_network and all(on_network)))

    @property
    def part(self) -> str:
        gpu = "the tray" if self.gpu is None else f"GPU {self.gpu}"
        return f"NIC {self.nic}" if self.nic else gpu

    @property
    def until(self) -> str:
        """What ends it, as a clause that follows "until"."""
        if self.repeated:
            new = "is released by hand" if self.nic else "is replaced and passes, or is released"
            return f"{self.part}, which failed again after it was cleared, {new}"
        when = ", in a run of yours or after a reboot or swap" * self.blames_a_part
        return self.requirement.describe() + when

"""What is stored about gates and holds: a node's identity, a gate's ledger, a hold's annotation."""

from collections.abc import Container
from datetime import datetime
from typing import Annotated, Literal, Self

from commval.api.gate import Trigger
from commval_operator.model.base import IF_ANY, Stored

_TRIGGERS = {
    "uid": Trigger.JOIN,
    "system_uuid": Trigger.GPU_CHANGE,
    "gpus": Trigger.GPU_CHANGE,
    "driver": Trigger.DRIVER_CHANGE,
    "boot_id": Trigger.REBOOT,
}


class Machine(Stored):
    """What a Node object tells of the machine behind it. None is unknown."""

    uid: str | None = None
    system_uuid: str | None = None
    gpus: str | None = None
    driver: str | None = None
    boot_id: str | None = None
    clique: str | None = None

    def changes_to(self, later: "Machine") -> list[Trigger]:
        """The weightiest first. Labels vanish while a driver restarts, which is no change."""
        old, new = self.__dict__, later.__dict__
        if old == new:
            return []
        known = (key for key in _TRIGGERS if old[key] and new[key])
        return [_TRIGGERS[key] for key in known if old[key] != new[key]]

    def is_other_than(self, other: "Machine | None") -> bool:
        """Whether they are known to be two machines."""
        ours, theirs = self.system_uuid, other.system_uuid if other else None
        return ours is not None and theirs is not None and ours != theirs

    def updated(self, later: "Machine") -> Self:
        if self.__dict__ == later.__dict__:
            return self
        return self.model_copy(update={key: v for key, v in later.__dict__.items() if v})


class Pending(Stored):
    """A node's wait for a gate's pass."""

    trigger: Trigger
    since: datetime
    upgraded: Annotated[bool, IF_ANY] = False
    """Whether GPU Operator has given it a new driver, and its label shows that."""
    ready_at: datetime | None = None
    """Since when it could be tested."""
    attempts: int = 0
    retry_at: datetime | None = None
    validation: str | None = None
    """The latest of the gate's validations of the node that needs no more looking at."""
    why: str | None = None
    """Why the last attempt did not release it."""

    @property
    def holds(self) -> bool:
        """Whether the gate holds the node meanwhile. A failed rack has a hold of its own."""
        return self.trigger is not Trigger.RACK_FAILURE


class GateEntry(Stored):
    """A node as a gate last saw it."""

    version: Literal[1] = 1
    machine: Machine
    pending: Pending | None = None
    outside: str | None = None
    """For a node that the gate has never guarded, a digest of the selector that left it out."""
    left: Annotated[bool, IF_ANY] = False
    """Whether it was guarded once, and is not now."""
    upgrading: Annotated[bool, IF_ANY] = False
    lost_gpus: Annotated[int, IF_ANY] = 0
    """How many fewer it shows than it once had."""
    exempt: str | None = None
    """Why it could never pass, and so is not held."""
    reserved_for: str | None = None
    """The held tray whose peer it is to be, once its job has ended."""

    def changes_to(self, machine: Machine, *, upgrading: bool) -> list[Trigger]:
        """An upgrade counts from its start, as the driver's label may follow the uncordon."""
        began = [Trigger.DRIVER_CHANGE] if upgrading and not self.upgrading else []
        return self.machine.changes_to(machine) + began


class Hold(Stored):
    """A node's annotation: who holds it. If only the taint is gone, a person lifted the hold."""

    version: Literal[1] = 1
    since: datetime
    reason: str
    gate: str | None = None
    """As NAMESPACE/NAME. None for a hold by hand, or for a failure."""
    rack: str | None = None
    """Set if it is held for its rack's failure."""
    by: str | None = None
    with_rack: Annotated[bool, IF_ANY] = False
    """Whether a person held it with `hold --rack`, and not by its name."""
    for_failure: bool = False
    namespace: str | None = None
    """Of the record that asks for it."""

    @property
    def is_by_hand(self) -> bool:
        return not (self.gate or self.for_failure or self.rack)

    def is_of(self, served: Container[str]) -> bool:
        """Whether it is up to the operator of these namespaces."""
        namespace = self.gate.partition("/")[0] if self.gate else self.namespace
        return namespace is None or namespace in served

"""Taints and tolerations. Choosing nodes and writing pods must agree on them."""

from collections.abc import Iterable
from typing import NamedTuple

from commval.api.kubernetes import Toleration
from commval.api.spec import ValidationSpec
from commval_operator.model import names

CORDON_TAINT = "node.kubernetes.io/unschedulable"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


QUARANTINE_TAINT = Taint(names.QUARANTINE_KEY, "true", "NoSchedule")
HOLD_TAINT = Taint(names.HOLD_KEY, "true", "NoSchedule")
RESERVED_PREFIX = "peer-"
"""A reserved peer has the hold's key with such a value, so that one toleration serves for both."""


def reservation_by(namespace: str) -> str:
    """The taint's value, which tells one operator's reservations from another's."""
    return RESERVED_PREFIX + names.label_value(namespace)[: 63 - len(RESERVED_PREFIX)].rstrip("-")


def tolerations(spec: ValidationSpec, *, cordoned: bool) -> list[Toleration]:
    """Our own taints are among them, or a quarantined or held tray could never be cleared."""
    keys = [names.GPU_RESOURCE, "kubernetes.io/arch", names.QUARANTINE_KEY, names.HOLD_KEY]
    return [
        *(
            Toleration(key=key, operator="Exists", effect="NoSchedule")
            for key in ([*keys, CORDON_TAINT] if cordoned else keys)
        ),
        *spec.tolerations,
    ]


def is_tolerated(taint: Taint, by: Iterable[Toleration]) -> bool:
    return taint.effect == "PreferNoSchedule" or any(
        (toleration.effect or taint.effect) == taint.effect
        and (toleration.key or taint.key) == taint.key
        and (toleration.operator == "Exists" or (toleration.value or "") == taint.value)
        for toleration in by
    )

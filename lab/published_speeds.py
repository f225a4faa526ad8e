"""The lowest published healthy figures, in GB/s, which the simulator runs at.

docs/reference/baselines.md names the sources.
"""

from commval.api.model import Collective, Direction, Engine
from commval.catalogue.case import Case
from commval.units import MIB

NIC_GBPS = 47.0
_HOPPER = ("H100", "H200")
_ORDER = (Collective.ALLREDUCE, Collective.ALLGATHER, Collective.REDUCESCATTER, Collective.ALLTOALL)
_Row = tuple[float, float, float, float]

# By model and ranks, in _ORDER. A group takes the row of the next rank count up.
_AT_512_MIB: dict[str, dict[int, _Row]] = {
    "H100": {4: (349, 312, 307, 288), 8: (445, 330, 334, 315)},
    "H200": {4: (348, 313, 309, 313), 8: (460, 331, 336, 311)},
    "B200": {4: (617, 547, 546, 453), 8: (683, 596, 594, 528)},
    "B300": {4: (636, 571, 556, 502), 8: (701, 619, 614, 580)},
    # Beyond allreduce nothing is published: 8 GPUs take B200's figures, and 72 a guess.
    "GB200": {4: (628, 564, 549, 488), 8: (699, 596, 594, 528), 72: (577, 400, 400, 300)},
    "GB300": {4: (634, 572, 554, 511), 8: (699, 596, 594, 528), 72: (577, 400, 400, 300)},
}
# Beyond allreduce, a guess.
_HOPPER_AT_16_GIB: dict[int, _Row] = {4: (363, 345, 345, 340), 8: (475, 360, 360, 345)}
_BLACKWELL_AT_16_GIB: dict[int, _Row] = {
    4: (682, 669, 667, 689),
    8: (840, 683, 693, 680),
    16: (901, 688, 705, 681),
    32: (909, 691, 708, 676),
    64: (910, 693, 707, 667),
    72: (877, 674, 697, 627),
}
_COPY_ENGINE = {"H100": 376.0, "H200": 396.0, "GB200": 798.0}


def pair_gbps(model: str, case: Case) -> float:
    if case.engine is Engine.KERNEL and model not in _HOPPER:
        return 786 if case.direction is Direction.READ else 717
    return _COPY_ENGINE.get(model, 768)


def collective_gbps(model: str, case: Case, ranks: int) -> float:
    """A curve through the figures at 512 MiB and 16 GiB."""
    column = _ORDER.index(case.collective) if case.collective in _ORDER else 1
    large_rows = _HOPPER_AT_16_GIB if model in _HOPPER else _BLACKWELL_AT_16_GIB
    small = _row(_AT_512_MIB.get(model, _AT_512_MIB["GB200"]), ranks)[column]
    large = _row(large_rows, ranks)[column]
    overhead = (1 / small - 1 / large) / (1 - 32**-0.75)
    return float(1 / (1 / small + overhead * ((512 * MIB / case.size_bytes) ** 0.75 - 1)))


def network_gbps(case: Case, gpus_per_node: int) -> float:
    """The most that one 400 Gb/s NIC a GPU allows."""
    return NIC_GBPS * (gpus_per_node if case.collective in _ORDER[:3] else 1)


def _row(rows: dict[int, _Row], ranks: int) -> _Row:
    return rows[min((count for count in rows if count >= ranks), default=max(rows))]

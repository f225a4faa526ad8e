"""The collectives of one transformer layer, in tensor-parallel groups."""

from commval.api.model import Dtype
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.shape import Shape

_HIDDEN = 256
# (ranks, attention TP, dense TP)
_LAYOUTS = [(4, 2, 2), (8, 2, 2), (8, 2, 4), (8, 4, 2), (8, 4, 4)]
# Tokens in each attention group, by the number of such groups.
_TOKENS = {
    1: [[131]],
    2: [[100, 100], [1, 131], [0, 200], [0, 500]],
    4: [[100, 100, 100, 100], [1, 100, 2, 50], [0, 200, 0, 1], [0, 0, 0, 500]],
}


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    layouts = [(4, 2, 2), (8, 2, 4), (8, 4, 2)] if shape.quick else list(_LAYOUTS)
    # Every group gets a layout of each kind that it can run, however few ranks it has.
    if shape.ranks < 8:
        layouts += [(4, 2, 4)] if shape.ranks >= 4 else [(2, 2, 2), (2, 1, 2)]
    cases = []
    for ranks, attention, dense in layouts:
        splits = _TOKENS[ranks // attention]
        cases += [
            Case(
                name=f"{ranks} ranks, attention {attention}, dense {dense}, "
                f"tokens {'+'.join(map(str, tokens))}",
                dtype=Dtype.BFLOAT16,
                group_size=ranks,
                not_applicable=shape.obstacle(group_size=ranks),
                params={
                    "attention": attention,
                    "dense": dense,
                    "tokens": tokens,
                    "hidden": _HIDDEN,
                },
            )
            for tokens in (splits[:2][-1:] if shape.quick else splits)
        ]
    return cases


WORKLOAD = Workload(cases=_cases, always_nccl=True)

"""Copies between every pair of GPUs, which is what singles out a slow one."""

from itertools import product

from commval.api.model import Direction, Engine
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.shape import Shape, headline_sizes
from commval.units import MIB

_PAIR_SIZE = 512 * MIB


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    copies = list(product(workload.directions or Direction, workload.engines or Engine))
    if shape.quick and not (workload.directions or workload.engines):
        copies = [(Direction.WRITE, Engine.COPY_ENGINE), (Direction.READ, Engine.KERNEL)]
    headlines = headline_sizes(workload, [_PAIR_SIZE])
    return [
        Case(
            name=f"{direction} {engine} {size}",
            size_bytes=size.run,
            requested_size_bytes=size.shrunk_from,
            direction=direction,
            engine=engine,
            own_kernel=engine is Engine.KERNEL,
            warmups=1,
            iterations=workload.iterations or 3,
            headline=size.asked in headlines and (direction, engine) == copies[0],
            not_applicable=shape.obstacle(peer_memory=True),
        )
        for size in map(shape.size, workload.sizes or [_PAIR_SIZE])
        for direction, engine in copies
    ]


WORKLOAD = Workload(
    cases=_cases,
    options=("sizes", "thresholds", "iterations", "directions", "engines"),
    pairwise=True,
    stock_benchmark=True,
)

"""Cases of the workloads that copy through peer memory."""

from itertools import product

from commval.api.model import Bootstrap, Direction, Engine
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.shape import Shape, headline_sizes
from commval.units import KIB, MIB

# Two sizes just under the allocation granularity, then one that outgrows the first address range.
_SEGMENT_SIZES = [4 * MIB - 3 * KIB, 30 * MIB - 2 * KIB, 768 * MIB]
_PAIR_SIZE = 512 * MIB


def memory_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    bootstraps = [Bootstrap.MPI] if shape.quick else list(Bootstrap)
    sizes = workload.sizes or _SEGMENT_SIZES
    # A rehearsal maps every segment whole, and moves data only through each end of a large one.
    window = max(sizes) if shape.on_gpu else MIB if shape.quick else 16 * MIB
    return [
        Case(
            name=f"segments over {bootstrap}",
            size_bytes=max(sizes),
            bootstrap=bootstrap,
            not_applicable=shape.obstacle(peer_memory=True),
            params={"sizes": sizes, "window": window},
        )
        for bootstrap in ([workload.bootstrap] if workload.bootstrap else bootstraps)
    ]


def bandwidth_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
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

"""Segments of peer memory, mapped by every rank, as inference libraries map them."""

from commval.api.model import Bootstrap, Library
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.libraries import through
from commval.catalogue.shape import Shape
from commval.units import KIB, MIB

# Two sizes just under the allocation granularity, then one that outgrows the first address range.
_SEGMENT_SIZES = [4 * MIB - 3 * KIB, 30 * MIB - 2 * KIB, 768 * MIB]


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    bootstraps = [Bootstrap.MPI] if shape.quick else list(Bootstrap)
    sizes = workload.sizes or _SEGMENT_SIZES
    # A rehearsal maps every segment whole, and moves data only through each end of a large one.
    window = max(sizes) if shape.on_gpu else MIB if shape.quick else 16 * MIB
    cases = [
        Case(
            name=f"segments over {bootstrap}",
            size_bytes=max(sizes),
            bootstrap=bootstrap,
            not_applicable=shape.obstacle(peer_memory=True),
            params={"sizes": sizes, "window": window},
        )
        for bootstrap in ([workload.bootstrap] if workload.bootstrap else bootstraps)
    ]
    library = workload.library
    return [through(library, case, shape) for case in cases] if library else cases


WORKLOAD = Workload(
    cases=_cases, options=("library", "sizes", "bootstrap"), libraries=(Library.FLASHINFER,)
)

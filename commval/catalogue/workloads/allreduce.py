"""NCCL's collectives over a sweep of sizes, as nccl-tests runs them."""

from itertools import product

from commval.api.model import Collective, Dtype, Mode
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.reductions import REDUCTION_OPTIONS, float_dtypes, iterations_for
from commval.catalogue.shape import REHEARSAL_BYTES, Shape, headline_sizes
from commval.units import GIB, KIB, MIB

_QUICK_SWEEP = [KIB, MIB, 512 * MIB]
_FINE_SWEEP = [KIB << power for power in range(24)]
_COARSE_SWEEP = sorted([*_FINE_SWEEP[::2], 512 * MIB, 8 * GIB])
_GRAPH_SWEEP = [KIB, MIB]


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    dtypes = float_dtypes(workload, [Dtype.FLOAT32])
    modes = workload.modes or ([Mode.EAGER] if shape.quick else list(Mode))
    cases = []
    for collective in workload.collectives or [Collective.ALLREDUCE]:
        is_main = collective is Collective.ALLREDUCE
        sweep = _QUICK_SWEEP if shape.quick else _FINE_SWEEP if is_main else _COARSE_SWEEP
        headlines = headline_sizes(workload, [KIB, 512 * MIB, 8 * GIB] if is_main else [512 * MIB])
        if not shape.on_gpu:
            sweep = [size for size in sweep if size < REHEARSAL_BYTES or size in headlines]
        cases += [
            Case(
                name=f"{collective} {dtype} {size} {mode}",
                size_bytes=size.run,
                requested_size_bytes=size.shrunk_from,
                collective=collective,
                dtype=dtype,
                mode=mode,
                warmups=1,
                iterations=workload.iterations or iterations_for(shape, size.run),
                headline=size.asked in headlines and (dtype, mode) == (dtypes[0], modes[0]),
                not_applicable=shape.obstacle(mode=mode),
            )
            for mode, dtype, size in product(
                modes, dtypes, map(shape.size, workload.sizes or sweep)
            )
            if workload.modes or mode is Mode.EAGER or size.asked in _GRAPH_SWEEP
        ]
    return cases


WORKLOAD = Workload(
    cases=_cases,
    options=(*REDUCTION_OPTIONS, "collectives"),
    standard_options={"collectives": list(Collective)},
    stock_benchmark=True,
)

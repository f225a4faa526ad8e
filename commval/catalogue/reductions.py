"""Cases of the three allreduce workloads."""

from itertools import product

from commval.api.model import Collective, Dtype, Mode
from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.shape import REHEARSAL_BYTES, Shape, headline_sizes
from commval.errors import InputError
from commval.units import GIB, KIB, MIB, format_size

_FLOATS = [Dtype.FLOAT32, Dtype.FLOAT16, Dtype.BFLOAT16]

_QUICK_SWEEP = [KIB, MIB, 512 * MIB]
_FINE_SWEEP = [KIB << power for power in range(24)]
_COARSE_SWEEP = sorted([*_FINE_SWEEP[::2], 512 * MIB, 8 * GIB])
_GRAPH_SWEEP = [KIB, MIB]

_PACKET_ELEMENTS = [512, 4096, 32768, 262144, 524288]
_PACKET_GROUPS = [8, 16]
_LARGEST_ONE_SHOT = 16 * KIB
_LARGEST_PACKETS = 16 * MIB


def sweep_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    dtypes = _dtypes(workload, [Dtype.FLOAT32])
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
                iterations=workload.iterations or _iterations(shape, size.run),
                headline=size.asked in headlines and (dtype, mode) == (dtypes[0], modes[0]),
                not_applicable=shape.obstacle(mode=mode),
            )
            for mode, dtype, size in product(
                modes, dtypes, map(shape.size, workload.sizes or sweep)
            )
            if workload.modes or mode is Mode.EAGER or size.asked in _GRAPH_SWEEP
        ]
    return cases


def nvls_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    small = [256 * KIB] if shape.quick else [256 * KIB, MIB]
    dtypes = _dtypes(workload, [Dtype.FLOAT32] if shape.quick else _FLOATS)
    modes = workload.modes or list(Mode)
    kernel = list(product(workload.sizes or small, dtypes, modes))
    if not workload.sizes:
        kernel.append((GIB, dtypes[0], modes[0]))
    largest = max(size for size, _, _ in kernel)
    headlines = headline_sizes(workload, [GIB])

    def case(algorithm: str, asked: int, dtype: Dtype, mode: Mode) -> Case:
        size, own_kernel = shape.size(asked), algorithm == "multimem"
        no_nccl = None if own_kernel or shape.on_gpu else "the cpu backend has no NCCL"
        return Case(
            name=f"{algorithm if own_kernel else 'NCCL NVLS'} {dtype} {size} {mode}",
            size_bytes=size.run,
            requested_size_bytes=size.shrunk_from,
            collective=Collective.ALLREDUCE,
            dtype=dtype,
            mode=mode,
            algorithm=algorithm,
            own_kernel=own_kernel,
            warmups=3 if shape.on_gpu else 1,
            iterations=workload.iterations or (10 if shape.on_gpu else 3),
            headline=own_kernel and asked in headlines and (dtype, mode) == (dtypes[0], modes[0]),
            not_applicable=shape.obstacle(peer_memory=True, mode=mode) or no_nccl,
        )

    forced = case("NVLS", largest, dtypes[0], modes[0])
    return [*(case("multimem", *each) for each in kernel), forced]


def custom_cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    for index, asked in enumerate(workload.sizes or []):
        if asked > _LARGEST_PACKETS:
            raise InputError(
                f"sizes[{index}]: custom-allreduce is for small messages, up to "
                f"{format_size(_LARGEST_PACKETS)}; allreduce and nvls-allreduce run larger ones"
            )
    dtypes = _dtypes(workload, [Dtype.BFLOAT16] if shape.quick else _FLOATS[::-1])
    modes = workload.modes or list(Mode)
    elements = [512, 32768] if shape.quick else _PACKET_ELEMENTS
    groups = [None] if shape.quick else [None, *(g for g in _PACKET_GROUPS if g != shape.ranks)]
    headlines = headline_sizes(workload, [elements[0] * dtypes[0].itemsize])

    def case(group: int | None, dtype: Dtype, mode: Mode, asked: int) -> Case:
        size = shape.size(asked)
        algorithm = "one-shot" if asked <= _LARGEST_ONE_SHOT else "two-shot"
        return Case(
            name=f"{algorithm} {dtype} {size} {mode}" + (f" in groups of {group}" if group else ""),
            size_bytes=size.run,
            requested_size_bytes=size.shrunk_from,
            collective=Collective.ALLREDUCE,
            dtype=dtype,
            mode=mode,
            algorithm=algorithm,
            own_kernel=True,
            group_size=group,
            warmups=1,
            iterations=workload.iterations or _iterations(shape, size.run),
            headline=asked in headlines and (group, dtype, mode) == (None, dtypes[0], modes[0]),
            not_applicable=shape.obstacle(peer_memory=True, mode=mode, group_size=group),
            params={"rounds": 2 if shape.quick else 10},
        )

    return [
        case(group, dtype, mode, asked)
        for group, dtype, mode in product(groups, dtypes, modes)
        for asked in workload.sizes or [count * dtype.itemsize for count in elements]
    ]


def _dtypes(workload: WorkloadSpec, usual: list[Dtype]) -> list[Dtype]:
    dtypes = workload.dtypes or usual
    for index, dtype in enumerate(dtypes):
        if dtype not in _FLOATS:
            raise InputError(f"dtypes[{index}]: {workload.type} sums {', '.join(_FLOATS)}")
    return dtypes


def _iterations(shape: Shape, size: int) -> int:
    if not shape.on_gpu:
        return 3
    return 100 if size <= MIB else 20 if size <= GIB else 5

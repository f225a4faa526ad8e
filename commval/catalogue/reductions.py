"""What the three allreduce workloads share."""

from commval.api.model import Dtype
from commval.api.workload import WorkloadSpec
from commval.catalogue.shape import Shape
from commval.errors import InputError
from commval.units import GIB, MIB

FLOATS = [Dtype.FLOAT32, Dtype.FLOAT16, Dtype.BFLOAT16]
REDUCTION_OPTIONS = ("sizes", "thresholds", "iterations", "dtypes", "modes")


def float_dtypes(workload: WorkloadSpec, usual: list[Dtype]) -> list[Dtype]:
    dtypes = workload.dtypes or usual
    for index, dtype in enumerate(dtypes):
        if dtype not in FLOATS:
            raise InputError(f"dtypes[{index}]: {workload.type} sums {', '.join(FLOATS)}")
    return dtypes


def iterations_for(shape: Shape, size: int) -> int:
    if not shape.on_gpu:
        return 3
    return 100 if size <= MIB else 20 if size <= GIB else 5

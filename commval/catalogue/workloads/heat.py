"""Checked matrix products, alone for a while. They then go on beside the other workloads."""

from commval.api.workload import WorkloadSpec
from commval.catalogue.case import Case
from commval.catalogue.declaration import Workload
from commval.catalogue.shape import Shape


def _cases(workload: WorkloadSpec, shape: Shape) -> list[Case]:
    seconds = (10 if shape.quick else 60) if shape.on_gpu else 1
    return [Case(name="matrix products", params={"seconds": seconds})]


WORKLOAD = Workload(cases=_cases, in_profiles=False, between_gpus=False)

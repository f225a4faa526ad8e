"""One file for each WorkloadType, named after it, with its cases and traits as `WORKLOAD`."""

from importlib import import_module

from commval.api.model import WorkloadType
from commval.catalogue.declaration import Workload

WORKLOADS: dict[WorkloadType, Workload] = {
    each: import_module(f"{__name__}.{each.name.lower()}").WORKLOAD for each in WorkloadType
}

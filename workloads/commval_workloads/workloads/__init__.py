"""One file for each WorkloadType that has cases, named after it.

Its `run` runs one case, on every rank at once.
"""

from collections.abc import Callable
from importlib import import_module

from commval.api.model import WorkloadType
from commval_workloads.harness.context import Context

WORKLOADS: dict[WorkloadType, Callable[[Context], None]] = {
    each: import_module(f"{__name__}.{each.name.lower()}").run
    for each in WorkloadType
    if each not in (WorkloadType.FABRIC_HEALTH, WorkloadType.COMMAND)
}

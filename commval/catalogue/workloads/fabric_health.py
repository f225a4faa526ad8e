"""NVML is read before and after the others. No data moves, so there are no cases."""

from commval.catalogue.declaration import Workload

WORKLOAD = Workload(cases=lambda workload, shape: [], in_profiles=False)

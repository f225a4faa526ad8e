"""The rehearsal backend: shared memory and gloo. It really moves and checks the data."""

from commval_workloads.backends.cpu.backend import CpuBackend as open_backend
from commval_workloads.backends.cpu.monitor import CpuMonitor as open_monitor

__all__ = ["open_backend", "open_monitor"]

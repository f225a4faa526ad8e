"""The GPU backend: the driver's virtual memory API, NCCL, and kernels compiled by NVRTC."""

from commval_workloads.backends.base import Backend, BackendOptions, Monitor, XidListener


def open_backend(options: BackendOptions) -> Backend:
    # Imported late, so that compiling the kernels ahead of time needs no torch.
    from commval_workloads.backends.cuda.backend import CudaBackend

    return CudaBackend(options)


def open_monitor(options: BackendOptions, on_xid: XidListener) -> Monitor:
    from commval_workloads.backends.cuda.monitor import CudaMonitor

    return CudaMonitor(options, on_xid)

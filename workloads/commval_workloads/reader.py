"""The passive profile's program: reads every GPU of this machine through NVML, once, and exits.

It opens no CUDA context and imports neither torch nor MPI, so it can run beside a job.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import UTC, datetime

import pynvml

from commval.evidence.framing import encode_evidence
from commval.evidence.model import Evidence, Fault, FaultKind, GpuHealth, GpuInfo
from commval.evidence.readings import READING_SECONDS
from commval_workloads.backends.cuda.nvml import GpuMonitor
from commval_workloads.backends.cuda.visible import VISIBLE_VARIABLE, visible_gpus

_MOST_AT_ONCE = 16


def read_machine(seconds: float = READING_SECONDS) -> Evidence:
    """A call that hangs is left behind on its thread, and hides no other GPU."""
    began, deadline = datetime.now(UTC), time.monotonic() + seconds
    evidence, silent = Evidence(started_at=began, complete=True), f"no answer in {seconds:g} s"
    pool = ThreadPoolExecutor(_MOST_AT_ONCE)
    try:
        gpus = pool.submit(_list_gpus).result(seconds)
    except (pynvml.NVMLError, TimeoutError) as error:
        gpus, message = [], f"NVML cannot be read: {str(error) or silent}"
        evidence.faults.append(Fault(kind=FaultKind.SETUP, message=message))
    readings = [pool.submit(_read_gpu, index, gpu) for index, gpu in enumerate(gpus)]
    wait(readings, max(0, deadline - time.monotonic()))
    pool.shutdown(wait=False)
    evidence.health_after = [
        each.result()
        if each.done()
        else GpuHealth(gpu=GpuInfo(index=index, name=""), error=f"NVML: {silent}")
        for index, each in enumerate(readings)
    ]
    evidence.ended_at = datetime.now(UTC)
    return evidence


def _list_gpus() -> list[int]:
    pynvml.nvmlInit()  # Kept open, or each GPU's monitor would wake the driver anew.
    return visible_gpus()


def _read_gpu(index: int, gpu: int) -> GpuHealth:
    with closing(GpuMonitor(gpu, on_xid=None)) as monitor:
        known = {
            "gpu": monitor.identify(index, monitor.name() or ""),
            "imex_channel": None,  # A reader is given none, and needs none.
            "has_mig": monitor.has_mig() or None,
            "uptime_seconds": int(time.clock_gettime(time.CLOCK_BOOTTIME)),
        }
        return monitor.health(rank=None).model_copy(update=known)


def main() -> None:
    os.environ.pop(VISIBLE_VARIABLE, None)
    sys.stdout.buffer.write(encode_evidence(read_machine()))
    sys.stdout.flush()
    os._exit(0)  # Python would wait for a thread that hangs in the driver.


if __name__ == "__main__":
    main()

"""Tells the ranks that ended by themselves from those that ended because another had."""

import re
import signal
from collections.abc import Iterator

from commval.evidence.job import Ending, Job
from commval.judge.advice.signatures import match_message
from commval.judge.hangs.model import Culprit, Reason
from commval.report.model import FindingKind

_OF_A_BYSTANDER = re.compile(
    r"Dist\w+Error|NCCL|gloo|c10d|TCPStore|Socket Timeout|Timed out waiting|Broken pipe"
    r"|SignalException|KeyboardInterrupt|monitoredBarrier|Detected mismatch"
)
_OF_THE_GPU = re.compile(r"CUDA|CUBLAS|CUDNN|cuDNN")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def first_to_end(job: Job) -> Iterator[tuple[int, Culprit]]:
    for rank, ending in job.endings.items():
        waited = rank in job.timeouts and job.timeouts[rank].pending
        if not waited and (culprit := _culprit(ending, job)):
            yield rank, culprit


def _culprit(ending: Ending, job: Job) -> Culprit | None:
    code, error = ending.exit_code or 0, ending.exception
    if error:
        known = match_message(error, of_a_job=True)
        is_own = not _OF_A_BYSTANDER.search(error)
        if known:
            is_own = known.in_job or not (known.echo or known.kind is FindingKind.CRASH)
        reason = Reason.DIED if _OF_THE_GPU.search(error) else Reason.RAISED
        said = f"raised {error.rstrip('.')}{f', at {ending.site}' if ending.site else ''}"
        return Culprit(reason, said=said) if is_own else None
    if code == -signal.SIGKILL:
        return Culprit(Reason.KILLED, said="got SIGKILL")
    if -code in _CRASHES:
        return Culprit(Reason.DIED, said=f"got {signal.Signals(-code).name}")
    # Each node's torchrun has a first failure, and a watchdog ends its rank with SIGABRT.
    if code not in (0, -signal.SIGTERM) and len(job.endings) == 1 and not job.timeouts:
        return Culprit(Reason.DIED, said=f"ended with exit code {code}")
    return None

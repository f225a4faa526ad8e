"""Tells the ranks that ended by themselves from those that ended because they waited."""

import re
import signal
from collections.abc import Iterator

from commval.evidence.job import Ending, Job
from commval.judge.advice.signatures import Signature, match_message
from commval.judge.hangs.model import Culprit, Reason
from commval.report.model import FindingKind

_OF_WAITING = re.compile(
    r"Dist(?:Backend|Store|Network)?Error|NCCL (?:error|communicator|watchdog)|nccl[A-Z]\w+Error"
    r"|gloo/|TCPStore|Socket Timeout|Timed out waiting|Broken pipe|monitoredBarrier"
)
_ON_A_SIGNAL = re.compile(r"SignalException|KeyboardInterrupt|killed by signal: Terminated")
_OF_THE_GPU = re.compile(r"(?i:\bcuda\b|cublas|cudnn|cusolver|cufft|nvml)|CUDA_|cuda[A-Z]")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def known_error(ending: Ending) -> Signature | None:
    return match_message(ending.exception, of_a_job=True) if ending.exception else None


def ended_waiting(ending: Ending) -> bool:
    """Whether its exception is what a rank gets when another fails or stays away."""
    if known := known_error(ending):
        is_own = known.in_job and known.name != Reason.MISMATCH.value
        return known.echo or (known.kind is FindingKind.CRASH and not is_own)
    return _OF_WAITING.search(ending.exception or "") is not None


def first_to_end(job: Job) -> Iterator[tuple[int, Culprit]]:
    """Without those that only have an exit code: a rank that waited ends with 1 or SIGABRT too."""
    for rank, ending in job.endings.items():
        code, error = ending.exit_code or 0, ending.exception
        was_stopped = _ON_A_SIGNAL.search(error or "")
        if rank in job.timeouts or ended_waiting(ending) or was_stopped:
            continue
        # As it is stopped, a rank may raise anything.
        if error and (code != -signal.SIGTERM or _reason(ending) is Reason.DIED):
            where = f", at {ending.site}" if ending.site else ""
            yield rank, Culprit(_reason(ending), said=f"raised {error.rstrip('.')}{where}")
        elif code == -signal.SIGKILL:
            yield rank, Culprit(Reason.KILLED, said="got SIGKILL")
        elif -code in _CRASHES:
            yield rank, Culprit(Reason.DIED, said=f"got {signal.Signals(-code).name}")


def _reason(ending: Ending) -> Reason:
    """RAISED for an error that is not the GPU's, or that is a known mistake."""
    error, known = ending.exception or "", known_error(ending)
    if known:
        is_a_mistake = known.kind is FindingKind.SETUP_ERROR and not known.aftermath
        return Reason.RAISED if is_a_mistake else Reason.DIED
    if "killed by signal: Killed" in error:
        return Reason.KILLED
    return Reason.DIED if _OF_THE_GPU.search(error) else Reason.RAISED

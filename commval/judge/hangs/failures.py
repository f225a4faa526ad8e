"""Puts what held a job up among its log's failures, for `analyze` and `diagnose` alike."""

from commval.evidence.job import Job
from commval.evidence.model import Fault
from commval.judge.advice.signatures import signatures
from commval.judge.hangs.endings import known_error
from commval.judge.hangs.model import Hang, Reason
from commval.judge.hangs.words import faults_of
from commval.report.model import FindingKind

_EXPLAINED = ("", Reason.UNCLEAR.value, "peer-went-away", "peer-unreachable")
"""Causes that say less than any answer does."""


def with_hang(failures: list[Fault], hang: Hang, job: Job) -> list[Fault]:
    crashes = [each for each in failures if _is_a_crash(each)]
    # Without an answer, it has less to say than a log's own error.
    if not (hang.culprits or hang.fallback is Reason.ALL_ARRIVED) and crashes:
        return failures
    faults = faults_of(hang, job)
    endings = [job.endings[rank] for rank in hang.culprits.keys() & job.endings]
    if endings and all(map(known_error, endings)):
        # Those have rows of their own, which say more.
        faults = [e for e in faults if e.cause not in (Reason.RAISED.value, Reason.DIED.value)]
    replaced = {*_EXPLAINED, *(each.cause for each in faults)}
    return [*(each for each in failures if each.cause not in replaced), *faults]


def _is_a_crash(fault: Fault) -> bool:
    row = signatures().get(fault.cause or "")
    return row.kind is FindingKind.CRASH if row else fault.cause == ""

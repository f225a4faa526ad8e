"""Adds what held a job up to a file's failures, for `analyze` and `diagnose` alike."""

from commval.importers.groups import Contents
from commval.judge.advice.signatures import match_message
from commval.judge.hangs import find_hang
from commval.judge.hangs.model import Hang, Reason
from commval.judge.hangs.words import faults_of

_OF_BYSTANDERS = ("", "collective-timeout", "peer-went-away", "peer-unreachable")


def add_hang(contents: Contents) -> Hang | None:
    job = contents.job
    if (hang := find_hang(job)) is None:
        return None
    faults = faults_of(hang, job)
    errors = [job.endings[rank].exception or "" for rank in hang.culprits.keys() & job.endings]
    if errors and all(match_message(each, of_a_job=True) for each in errors):
        # Those have rows of their own, which say more.
        ended = (Reason.RAISED.value, Reason.DIED.value)
        faults = [each for each in faults if each.cause not in ended]
    if hang.culprits or hang.otherwise is Reason.ALL_ARRIVED:
        contents.failures = [e for e in contents.failures if e.cause not in _OF_BYSTANDERS]
    elif contents.causes or contents.runs:
        faults = []
    contents.failures += faults
    contents.log = None  # NCCL's lines are a job's, and no test of the path.
    return hang

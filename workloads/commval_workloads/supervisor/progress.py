"""Says in the launcher's log how far the run has come, for the validation's status."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from commval.api.findings import Verdict
from commval.api.model import WorkloadType
from commval.api.status import FINDINGS_IN_PROGRESS, EarlyFinding, GroupProgress
from commval.catalogue.plan import Plan
from commval.evidence.model import Evidence
from commval.judge import judge_group

_FIRST_PAUSE_SECONDS = 2
_PAUSE_SHARE = 1 / 300
"""Of the time so far. A week's burn-in then writes at most 2,400 lines."""


@contextmanager
def repeating(tell: Callable[[], None]) -> Iterator[None]:
    """On a thread, so that judging never keeps the supervisor from hearing its ranks."""
    stop, began = threading.Event(), time.monotonic()

    def repeat() -> None:
        while not stop.wait(max(_FIRST_PAUSE_SECONDS, (time.monotonic() - began) * _PAUSE_SHARE)):
            # The operator judges the same evidence, and will report what goes wrong there.
            with suppress(Exception):
                tell()

    thread = threading.Thread(target=repeat, name="progress")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class ProgressReader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._judged: Evidence | None = None
        self._findings: list[EarlyFinding] = []

    def read(self, position: str, round_number: int, evidence: Evidence) -> GroupProgress:
        """`position` is the observer's, which opens with the workload."""
        if evidence is not self._judged and evidence.ranks:
            self._judged = evidence
            report = judge_group(self._plan, evidence.model_copy(update={"complete": True}))
            self._findings = [
                EarlyFinding(kind=each.kind, suspects=each.suspects[:FINDINGS_IN_PROGRESS])
                for each in report.findings
                if each.kind.verdict is Verdict.FAILED
            ]
        return GroupProgress(
            workload=next((w for w in WorkloadType if position.startswith(f"{w}: ")), None),
            round=round_number + 1 if self._plan.burn_in_seconds else None,
            findings=self._findings[:FINDINGS_IN_PROGRESS],
        )

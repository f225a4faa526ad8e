"""What the two tools' runs have in common once they are in commval's terms."""

from dataclasses import dataclass, field

from commval.api.model import WorkloadType
from commval.catalogue.case import Case
from commval.evidence.model import CaseResult, Fault, FaultKind, Mismatch

WHOLE_OUTPUT = "Analyze the whole output. If this is all of it, find out what ended the job."
_UNKNOWN_RANK = -1


@dataclass
class Workload:
    type: WorkloadType
    cases: list[Case] = field(default_factory=list)
    results: list[CaseResult] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    takes_thresholds: bool = True

    def add(self, case: Case, result: CaseResult) -> None:
        self.cases.append(case)
        self.results.append(result)

    def add_wrong_data(self, name: str, count: int, line: str) -> None:
        result = CaseResult(name=name, checked=True, mismatches=wrong(count), log_excerpt=line)
        self.add(Case(name=name), result)

    def add_gap(self, message: str, next_step: str, case: str | None = None) -> None:
        """Something that was not tested, and so keeps the workload from passing."""
        gap = Fault(kind=FaultKind.GAP, message=message, next_step=next_step, case=case)
        self.faults.append(gap)

    def add_cut_off(self, message: str, failures: list[Fault]) -> None:
        """A failure in the file accounts for the missing end, if there is one."""
        if failures:
            self.faults += failures
        else:
            self.add_gap(message, WHOLE_OUTPUT)


def wrong(count: int) -> list[Mismatch]:
    """Neither tool says which rank saw the wrong values."""
    return [Mismatch(rank=_UNKNOWN_RANK, count=count)] if count else []

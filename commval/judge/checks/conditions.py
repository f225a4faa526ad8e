"""What NVML says of each GPU's memory and of its link to the host."""

from collections import defaultdict
from collections.abc import Iterator

from commval.evidence.model import Conditions
from commval.judge.advice.next_steps import pull
from commval.judge.model.candidate import CandidateFinding, finding
from commval.judge.model.observation import Note, Observation
from commval.judge.model.roster import subject
from commval.judge.model.run import GroupRun
from commval.report.model import FindingKind


def check_conditions(run: GroupRun) -> Iterator[Observation]:
    readings: dict[int, list[Conditions]] = defaultdict(list)
    for each in (*run.evidence.health_before, *run.evidence.health_after):
        if each.conditions and each.rank in run.roster.ranks:
            readings[each.rank].append(each.conditions)
    faults: dict[str, set[int]] = defaultdict(set)
    notes: dict[str, set[int]] = defaultdict(set)
    for rank, (first, *later) in readings.items():
        last = (later or [first])[-1]
        if _grew(first.ecc_uncorrected, last.ecc_uncorrected):
            faults["had uncorrectable memory errors during the run"].add(rank)
        if last.remap_failed:
            faults["has a bad row of memory that it failed to remap"].add(rank)
        elif last.remap_pending:
            notes["A bad row of memory awaits remapping, which takes a GPU reset, on"].add(rank)
        if _grew(first.ecc_corrected, last.ecc_corrected):
            notes["ECC corrected memory errors during the run on"].add(rank)
        # A Grace tray's data goes over C2C, and its PCIe link is narrow by design.
        if not last.c2c_max_gbps and 0 < (last.pcie_width or 0) < (last.pcie_max_width or 0):
            lanes = f"x{last.pcie_width} of x{last.pcie_max_width}"
            notes[f"PCIe runs at {lanes}, which host-bandwidth can judge, on"].add(rank)
    for what, showing in faults.items():
        for blame, ranks in run.roster.parts(showing):
            message = f"{subject(blame, ranks, run.roster)} {what}."
            found = finding(FindingKind.GPU_FAULT, message, pull(blame), blame)
            yield CandidateFinding(found, set(run.health_keys), topic=what)
    yield from (Note(f"{what} {run.roster.names(ranks)}.") for what, ranks in notes.items())


def _grew(before: int | None, after: int | None) -> bool:
    return before is not None and after is not None and after > before

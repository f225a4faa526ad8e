"""What only an inference library shows is held against that library, and against no node."""

from collections.abc import Set

from commval.evidence.model import FaultKind
from commval.judge.model.candidate import CandidateFinding, CaseKey
from commval.judge.model.run import GroupRun
from commval.judge.words import listed
from commval.report.model import FindingKind, Scope


def doubt_libraries(
    run: GroupRun, candidates: list[CandidateFinding], untested: Set[CaseKey]
) -> None:
    """Call it once causes have absorbed their effects: a real fault shows outside them too."""
    libraries = {each.index: each.library for each in run.plan.workloads if each.library}
    troubled = {index for each in candidates for index, _ in each.cases}
    troubled.update(index for index, _ in untested)
    stalled = {key for key, fault in run.faults() if fault.kind is FaultKind.STALL}
    for candidate in candidates:
        found, indexes = candidate.finding, {index for index, _ in candidate.cases}
        is_set_up = found.kind is FindingKind.SETUP_ERROR and not candidate.cases & stalled
        if candidate.given or is_set_up or found.kind is FindingKind.NOT_TESTED:
            continue
        if not indexes or not indexes <= libraries.keys():
            continue
        versions = run.evidence.ranks[0].versions if run.evidence.ranks else {}
        names = sorted({libraries[index] for index in indexes})
        named = listed(f"{name} {versions.get(name, '')}".strip() for name in names)
        types = {run.types[index] for index in indexes}
        controls = {index for index in run.types.keys() - libraries if run.types[index] in types}
        clean = f", while commval's own {listed(sorted(types))} passed"
        found.kind, found.scope, found.suspects = FindingKind.LIBRARY_FAULT, Scope.GROUP, []
        found.message = (
            f"This showed only through {named}{clean if controls - troubled else ''}, "
            f"so it is not held against the hardware. {found.message}"
        )
        found.next_step = (
            f"Pull nothing for this. Run the same spec on another group: if it fails there too, "
            f"try another version of {listed(names)}, or report it to its maintainers."
        )

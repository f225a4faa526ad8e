"""The failures that a result finds, and what a pass leaves of those that stand."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from commval.api.model import WorkloadType
from commval.report.model import FindingKind, Scope, Verdict
from commval_operator.model.failure import Failure, Mark
from commval_operator.model.requirement import (
    ANY_FIGURE,
    STANDARD,
    Checks,
    Interconnect,
    Requirement,
    RunCoverage,
    Strictness,
)
from commval_operator.model.snapshot import NEVER, Meta
from commval_operator.model.stored import FindingSummary, Result

_SLOWNESS = (FindingKind.LOW_BANDWIDTH, FindingKind.HIGH_LATENCY)
_CASES_KEPT = 24
"""Of one workload. A fault that shows in more shows in the largest of them."""
_SPECS_KEPT_APART = 4
_MENDED_SPLIT = Requirement(reach=Interconnect.CLIQUE, whole_rack=True)


def failures_in(
    result: Result, validation: Meta, members: Sequence[str] = ()
) -> dict[str, list[Failure]]:
    """By node, those that are news. One that names no part stands against all that were tested.

    A rack can be seen to be split with nothing tested, and then it stands against its `members`.
    """
    failures, tested = defaultdict(list), set(result.nodes)
    coverage = result.coverage or RunCoverage(started_at=NEVER, reach=Interconnect.CLIQUE)
    for finding in result.findings:
        if finding.kind.verdict is not Verdict.FAILED or finding.acted_on:
            continue
        parts = [(suspect.node, suspect.gpu, suspect.nic) for suspect in finding.suspects]
        ends = {node for node, _, _ in parts} if finding.scope is Scope.PAIR else set()
        shared = _requirement(finding, coverage)
        for node, gpu, nic in parts or [(node, None, None) for node in result.nodes or members]:
            # A suspect that took no part is a tray that left its rack's clique.
            by_labels = node not in tested or (coverage.topology.rack_is_split and not parts)
            is_split = finding.kind is FindingKind.FABRIC_UNHEALTHY and by_labels
            # A NIC's own fault shows with any partners, and one read from a GPU with none.
            is_read = node in coverage.read_at and finding.kind is FindingKind.GPU_FAULT
            is_local = (nic and finding.scope is Scope.GPU) or (is_read and parts)
            reach = Interconnect.NODE if is_local else coverage.reach
            own = {"nic": nic, "partners": sorted(ends - {node}), "reach": reach}
            failure = Failure(
                kind=finding.kind,
                scope=finding.scope if parts else Scope.GROUP,
                gpu=gpu,
                nic=nic,
                requirement=_MENDED_SPLIT if is_split else shared.model_copy(update=own),
                spec_digest=None if is_split else coverage.spec_digest,
                found_at=coverage.read_at.get(node, result.completed_at),
                namespace=validation.namespace,
                validation=validation.name,
                group=result.group,
            )
            if failure.is_of_rack and node in coverage.machines:
                failure = failure.model_copy(update={"clique": coverage.machines[node].clique})
            failures[node].append(_anchored(failure, coverage, node))
    return dict(failures)


def _requirement(finding: FindingSummary, coverage: RunCoverage) -> Requirement:
    def ran(workload: WorkloadType) -> dict[str, int]:
        cases = reversed(coverage.cases.get(workload, {}).items())
        return {name: times for name, times in cases if name != STANDARD}

    cases = {name: coverage.failed.get(name) or ran(name) for name in finding.workloads}
    # A fault that no case showed, such as link errors, needs the run's heaviest traffic.
    cases |= {} if any(cases.values()) else coverage.heaviest
    # A GPU that was hot when it failed may pass cold.
    cases |= {WorkloadType.HEAT: heat} if (heat := ran(WorkloadType.HEAT)) else {}
    speeds: Checks = {}
    # A slow part stands out from the other GPUs. A slow group shows only against a bound.
    for name in finding.workloads if finding.kind in _SLOWNESS and not finding.suspects else ():
        missed = coverage.missed.get(name, {})
        strict = {figure: level for figure, level in missed.items() if level > Strictness.FLOOR}
        if strict or name in coverage.speeds:
            speeds[name] = strict or {ANY_FIGURE: Strictness.FLOOR}
    return Requirement(
        cases={name: dict(list(each.items())[:_CASES_KEPT]) for name, each in cases.items()},
        speeds=speeds,
        burn_in_seconds=coverage.burn_in_seconds,
    )


def _anchored(failure: Failure, coverage: RunCoverage, node: str) -> Failure:
    """Notes the boot and the GPUs where they are not known, so that a later repair shows."""
    if not failure.blames_a_part:
        return failure
    machine = coverage.machines.get(node)
    fitted = coverage.gpus.get(node, ()) if failure.blames_a_gpu else ()
    gpus = [each.id for each in fitted if failure.gpu in (None, each.gpu)]
    boot_id = failure.boot_id or (machine.boot_id if machine else None)
    return failure.model_copy(update={"boot_id": boot_id, "parts": failure.parts or gpus})


def after_pass(failure: Failure, coverage: RunCoverage, node: str) -> Failure | None:
    """What a final pass leaves of a failure of one of its nodes."""
    whole_rack = failure.requirement.whole_rack
    if failure.found_at > (
        (coverage.topology.read_at or NEVER) if whole_rack else coverage.started_at
    ):
        return failure
    if not _may_be_mended(failure, coverage, node):
        return _anchored(failure, coverage, node)
    left = failure.requirement.unmet(coverage, node)
    if left is None:
        return None
    return _anchored(failure.model_copy(update={"requirement": left}), coverage, node)


def is_swapped(failure: Failure, coverage: RunCoverage, node: str) -> bool:
    """Whether a GPU that it names has been taken out of the node."""
    fitted = coverage.gpus.get(node, ())
    # A GPU whose UUID could not be read may be the very one.
    seen = failure.gpu in {each.gpu for each in fitted} or len(fitted) >= len(failure.parts) > 1
    return seen and not set(failure.parts) <= {each.id for each in fitted}


def _may_be_mended(failure: Failure, coverage: RunCoverage, node: str) -> bool:
    """Whether a pass may clear the failure: an unattended one needs a reboot or a swap first."""
    if not failure.blames_a_part or is_swapped(failure, coverage, node):
        return True
    boot_id = coverage.machines[node].boot_id if node in coverage.machines else None
    rebooted = bool(boot_id and failure.boot_id not in (None, boot_id))
    return not failure.repeated and (rebooted or not coverage.unattended)


def identity(failure: Failure) -> object:
    """What is equal where two failures are the same."""
    needed = failure.requirement
    path = (needed.reach, needed.whole_rack, *needed.partners)
    return failure.kind, failure.scope, failure.gpu, failure.nic, path, *failure.parts


def sightings(found: Failure, standing: Iterable[Failure]) -> list[Failure]:
    """The standing failures that a reading has seen again, with its time and boot."""
    again = []
    for old in standing:
        # A reading tries no path, and may not tell every GPU. But a rack's failure is no tray's.
        untold: dict[str, object] = {} if found.is_of_rack else {"requirement": old.requirement}
        untold |= {"parts": old.parts} if set(found.parts) <= set(old.parts) else {}
        if identity(found.model_copy(update=untold)) == identity(old):
            moved = {"found_at": found.found_at, "boot_id": found.boot_id or old.boot_id}
            again.append(old if found.found_at < old.found_at else old.model_copy(update=moved))
    return again


def with_marks(failures: Iterable[Failure], marks: Iterable[Mark]) -> list[Failure]:
    """The same failures, each of which keeps the node out in these ways too."""
    marks = set(marks)
    return [each.model_copy(update={"marks": sorted({*each.marks, *marks})}) for each in failures]


def combined(old: Iterable[Failure], new: Iterable[Failure]) -> list[Failure]:
    """Both lists, in which a failure that recurs under one spec is kept once.

    Under another spec it is kept apart, since only its own validation tells how to try it again.
    """
    merged: dict[object, dict[str | None, Failure]] = defaultdict(dict)
    for failure in (*old, *new):
        alike, digest = merged[identity(failure)], failure.spec_digest
        if digest not in alike and len(alike) >= _SPECS_KEPT_APART:
            alike[digest] = alike.pop(next(filter(None, alike)))
        alike[digest] = _merged(alike[digest], failure) if digest in alike else failure
    return [failure for alike in merged.values() for failure in alike.values()]


def _merged(*both: Failure) -> Failure:
    earlier, later = sorted(both, key=lambda each: each.found_at)
    changes = {
        "requirement": earlier.requirement.joined(later.requirement),
        "boot_id": later.boot_id or earlier.boot_id,
        "repeated": later.repeated or earlier.repeated,
        "holds_rack": later.holds_rack or earlier.holds_rack,
    }
    return with_marks([later.model_copy(update=changes)], earlier.marks)[0]

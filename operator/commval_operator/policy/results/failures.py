"""What a failure asks of a later pass: the same cases, on the same path, for as long."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta

from commval.api.model import WorkloadType
from commval.judge.words import counted
from commval.report.model import FindingKind, Scope, Verdict
from commval_operator.model.snapshot import NEVER, Meta
from commval_operator.model.stored import Cases, Interconnect, Proof, Result, StandingFailure
from commval_operator.model.wording import some
from commval_operator.policy.results.proof import left_out

_SLOWNESS = (FindingKind.LOW_BANDWIDTH, FindingKind.HIGH_LATENCY)
_CASES_KEPT = 24
"""Of one workload. A fault that shows in more shows in the largest of them."""
_SPECS_KEPT_APART = 4


def failures_in(
    result: Result, validation: Meta, members: Sequence[str] = ()
) -> dict[str, list[StandingFailure]]:
    """By node. A failure that names no part stands against every node that was tested.

    A rack can be seen to be split with nothing tested, and then it stands against its `members`.
    """
    failures = defaultdict(list)
    tested, proof = set(result.nodes), result.proof
    for finding in result.findings:
        if finding.kind.verdict is not Verdict.FAILED:
            continue
        parts = [(suspect.node, suspect.gpu, suspect.nic) for suspect in finding.suspects]
        # A slow part stands out from the other GPUs. A slow group shows only against a figure.
        slow = set(finding.workloads if finding.kind in _SLOWNESS and not parts else ())
        under_floor = slow & result.floor_judged.keys() - result.missed.keys()
        too_slow = sorted(slow & set(result.speed_judged) - under_floor)
        ends = {node for node, _, _ in parts} if finding.scope is Scope.PAIR else set()
        for node, gpu, nic in parts or [(node, None, None) for node in result.nodes or members]:
            # A suspect that took no part is a tray that left its rack's clique.
            by_labels = node not in tested or (result.topology.rack_is_split and not parts)
            is_split = finding.kind is FindingKind.FABRIC_UNHEALTHY and by_labels
            cases = {} if is_split else _cases_needed(finding.workloads, proof) if proof else None
            failure = StandingFailure(
                kind=finding.kind,
                scope=finding.scope if parts else Scope.GROUP,
                gpu=gpu,
                nic=nic,
                workloads=list(dict.fromkeys([*finding.workloads, *(cases or ())])),
                cases=cases,
                burn_in_seconds=proof.burn_in_seconds if proof and not is_split else 0,
                spec_digest=proof.spec_digest if proof and not is_split else None,
                too_slow=too_slow,
                missed=[each for name in too_slow for each in result.missed.get(name, ())],
                under_floor=sorted(under_floor),
                reach=result.reach if node in tested else Interconnect.CLIQUE,
                partners=sorted(ends - {node}),
                is_split=is_split,
                found_at=result.completed_at,
                namespace=validation.namespace,
                validation=validation.name,
                group=result.group,
            )
            failures[node].append(_with_machine(failure, proof, node) if proof else failure)
    return dict(failures)


def _cases_needed(workloads: Sequence[WorkloadType], proof: Proof) -> Cases:
    """A fault that no case showed, such as link errors, needs the run's heaviest traffic."""
    shown = {name: proof.failed[name] for name in workloads if name in proof.failed}
    for name in proof.cases.keys() & workloads - shown.keys():
        if proof.cases[name]:
            shown[name] = list(proof.cases[name])[::-1]
    # A GPU that was hot when it failed may pass cold.
    heat = {name: list(cases) for name, cases in proof.cases.items() if name is WorkloadType.HEAT}
    return {
        name: {case: proof.cases.get(name, {}).get(case, 0) for case in cases[:_CASES_KEPT]}
        for name, cases in ((shown or proof.largest) | heat).items()
    }


def _with_machine(failure: StandingFailure, proof: Proof, node: str) -> StandingFailure:
    """Notes the boot and the GPUs where they are not known, so that a later repair shows."""
    if not failure.blames_a_part:
        return failure
    machine = proof.machines.get(node)
    fitted = proof.gpus.get(node, ()) if failure.blames_a_gpu else ()
    gpus = [each.id for each in fitted if failure.gpu in (None, each.gpu)]
    boot_id = failure.boot_id or (machine.boot_id if machine else None)
    return failure.model_copy(update={"boot_id": boot_id, "parts": failure.parts or gpus})


def still_standing(
    failures: Iterable[StandingFailure], result: Result, node: str
) -> list[StandingFailure]:
    """What is left of a tested node's failures after this result."""
    proof = result.proof
    proves = result.verdict is Verdict.PASSED and result.proven and not result.provisional
    if not (proves and proof):
        return list(failures)
    standing = []
    for failure in failures:
        if (failure.found_at or NEVER) > result.completed_at:
            standing.append(failure)
        elif not (_tries_as_hard(failure, result, proof) and _may_be_mended(failure, proof, node)):
            standing.append(_with_machine(failure, proof, node))
        elif left := _left_of(failure, result, proof):
            standing.append(left)
    return standing


def _left_of(failure: StandingFailure, result: Result, proof: Proof) -> StandingFailure | None:
    workloads, cases = [], dict(failure.cases or {})
    for name in failure.workloads:
        if not _judges(result, name, failure):
            workloads.append(name)
        elif failure.cases is None or (name not in cases and name in proof.cases):
            # A failure that was stored without its cases may have been in any.
            workloads += [] if name in proof.standard else [name]
        elif unmet := left_out(cases.pop(name, {}), proof.cases.get(name, {})):
            workloads.append(name)
            cases[name] = unmet
    lists = {"too_slow": failure.too_slow, "under_floor": failure.under_floor}
    kept = {key: [name for name in each if name in workloads] for key, each in lists.items()}
    left = {"workloads": workloads, "cases": None if failure.cases is None else cases, **kept}
    return failure.model_copy(update=left) if workloads else None


def _judges(result: Result, workload: WorkloadType, failure: StandingFailure) -> bool:
    """Slowness is cleared only by a bound as strict as the one that found it."""
    if workload not in result.proven:
        return False
    floors = set(result.floor_judged.get(workload, ()))
    if workload in failure.too_slow:
        return workload in result.speed_judged and floors.isdisjoint(failure.missed)
    return workload not in failure.under_floor or workload in result.speed_judged or bool(floors)


def _tries_as_hard(failure: StandingFailure, result: Result, proof: Proof) -> bool:
    if proof.burn_in_seconds < failure.burn_in_seconds:
        return False
    # A tray tested alone proves nothing about the fabric, nor NVLink about the network.
    # A NIC's own fault shows with partners in any rack.
    any_path = failure.nic is not None and failure.scope is Scope.GPU
    if not any_path and failure.reach not in (Interconnect.NODE, result.reach):
        return False
    # Trays that have left their rack's clique pass well enough among themselves.
    if failure.is_split:
        seen_since = (result.topology.read_at or NEVER) >= (failure.found_at or NEVER)
        return result.topology.rack_is_whole and seen_since
    if failure.lacks_its_load and not set(proof.cases) <= set(proof.standard):
        return False
    return set(failure.partners) <= {*result.nodes, *result.topology.departed}


def _may_be_mended(failure: StandingFailure, proof: Proof, node: str) -> bool:
    """A fault that comes and goes passes every other night."""
    if not failure.blames_a_part:
        return True
    fitted = proof.gpus.get(node, ())
    # A GPU whose UUID could not be read may be the very one.
    seen = failure.gpu in {each.gpu for each in fitted} or len(fitted) >= len(failure.parts) > 1
    if seen and not set(failure.parts) <= {each.id for each in fitted}:
        return True
    if failure.repeated:
        return False
    boot_id = proof.machines[node].boot_id if node in proof.machines else None
    return not proof.unattended or bool(boot_id and failure.boot_id not in (None, boot_id))


def combined(old: Iterable[StandingFailure], new: list[StandingFailure]) -> list[StandingFailure]:
    """A failure that recurs under one spec is kept once, and points to its latest report.

    Under another spec it is kept apart, since only its own validation tells how to try it again.
    """
    merged: dict[object, dict[str | None, StandingFailure]] = defaultdict(dict)
    for failure in (*old, *new):
        path = (failure.reach, failure.is_split, *failure.partners)
        alike = merged[failure.kind, failure.scope, failure.gpu, failure.nic, path]
        digest = failure.spec_digest
        if digest not in alike and len(alike) >= _SPECS_KEPT_APART:
            alike[digest] = alike.pop(next(filter(None, alike)))
        alike[digest] = _merged(alike[digest], failure) if digest in alike else failure
    return [failure for alike in merged.values() for failure in alike.values()]


def _merged(earlier: StandingFailure, later: StandingFailure) -> StandingFailure:
    lists = ("workloads", "too_slow", "missed", "under_floor")
    both = {name: list({*getattr(earlier, name), *getattr(later, name)}) for name in lists}
    cases = {name: dict(each) for name, each in (earlier.cases or {}).items()}
    for name, each in (later.cases or {}).items():
        known = cases.setdefault(name, {})
        known |= left_out(each, known)
    parts = later.parts or earlier.parts
    return later.model_copy(
        update={
            **{name: sorted(each) for name, each in both.items()},
            "cases": None if earlier.cases is None and later.cases is None else cases,
            "burn_in_seconds": max(earlier.burn_in_seconds, later.burn_in_seconds),
            "found_at": max(filter(None, [earlier.found_at, later.found_at]), default=None),
            "boot_id": later.boot_id or earlier.boot_id,
            "parts": parts,
            "repeated": later.repeated or (earlier.repeated and earlier.parts == parts),
        }
    )


def what_clears(failure: StandingFailure) -> str:
    """Follows "until" in a sentence."""
    if failure.repeated:
        part = "the tray" if failure.gpu is None else f"GPU {failure.gpu}"
        return f"{part}, which has failed twice, is replaced and passes, or is released by hand"
    what = some([_in_words(failure, name) for name in failure.workloads], 4) or "any workload"
    partners = some(failure.partners)
    conditions = {
        f"{what} passes across its {failure.reach}": True,
        "on all its GPUs": True,
        f"in a burn-in of {timedelta(seconds=failure.burn_in_seconds)}": failure.burn_in_seconds,
        "with its speed judged by a threshold, a baseline or other racks": failure.too_slow,
        "with its speed judged": failure.under_floor and not failure.too_slow,
        f"together with {partners} (or with target.rackLabel, if moved to another rack)": partners,
        "with its rack no longer split": failure.is_split,
        "in a run of yours or after a reboot or swap": failure.blames_a_part,
    }
    return ", ".join(text for text, applies in conditions.items() if applies)


def _in_words(failure: StandingFailure, workload: WorkloadType) -> str:
    if workload is WorkloadType.FABRIC_HEALTH:
        return workload
    if not (cases := list((failure.cases or {}).get(workload, ()))):
        return f"{workload} (its standard cases)"
    more = f" and {counted(len(cases) - 1, 'more case')}" if len(cases) > 1 else ""
    return f"{workload} ({cases[0]}{more})"

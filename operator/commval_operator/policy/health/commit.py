"""What a result changes in the records of its nodes, and which of them it takes out."""

from collections.abc import Sequence
from datetime import datetime

from commval.api.spec import FailureAction, OnFailure
from commval.report.model import Scope
from commval.words import counted
from commval_operator.model.actions import CommitResult, MarkNode
from commval_operator.model.failure import Failure, Mark
from commval_operator.model.history import Happening
from commval_operator.model.records import UNTESTED, NodeRecord
from commval_operator.model.requirement import GpuSighting, Interconnect, RunCoverage
from commval_operator.model.snapshot import Meta, Node, Validation
from commval_operator.model.stored import Result
from commval_operator.policy.health import history
from commval_operator.policy.health.attribution import has_left, key_of
from commval_operator.policy.health.entries import read_back
from commval_operator.policy.health.failures import (
    after_pass,
    combined,
    failures_in,
    identity,
    is_swapped,
    sightings,
    with_marks,
)
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.health.link_errors import with_link_errors
from commval_operator.policy.health.marks import with_quarantine
from commval_operator.settings import Settings

_BY_NVLINK_TESTED = (None, Interconnect.NETWORK, Interconnect.NODE, Interconnect.CLIQUE)


def commit(
    result: Result, validation: Validation, health: FleetHealth, settings: Settings
) -> CommitResult:
    """The new entries of a result's nodes, with the quarantines that follow from them."""
    meta, members = validation.meta, validation.members_of(result.group)
    group = validation.roster.by_name.get(result.group) if validation.roster else None
    found = failures_in(result, meta, group.nodes if group else ())
    if is_passive := validation.spec.is_passive:
        found = {
            n: _as_read(own, key_of(n, result.coverage, health), health) for n, own in found.items()
        }
    found, notes = _with_rack_out(found, validation, health, settings)
    named = (name for name in result.nodes if any(map(_is_its_own, found.get(name, ()))))
    on_failure = validation.spec.on_failure
    suspects = [] if on_failure.action is FailureAction.NONE else list(named)
    refusals = _refusals(suspects, members, on_failure, health, settings)
    entries, marks = {}, list[tuple[Node, MarkNode]]()
    for name in dict.fromkeys([*found, *result.nodes]):
        failures, key = found.get(name, []), key_of(name, result.coverage, health)
        if not failures and result.coverage and has_left(name, result.coverage, health):
            continue  # A node that has changed since has to pass again anyway.
        if not failures and key in entries:
            continue  # A tray that failed in this run has taken the name.
        if name in suspects and name not in refusals:
            failures = with_marks(failures, [Mark.LABEL, Mark(on_failure.action)])
        node, coverage = health.nodes.get(key), result.coverage if name in result.nodes else None
        if node and coverage and node.machine.is_other_than(coverage.machines.get(name)):
            # The tray may have been swapped before the run, and that is then no reboot after it.
            failures = [e.model_copy(update={"boot_id": node.machine.boot_id}) for e in failures]
        after = entry_after_reading if is_passive else entry_after
        entry = after(result, meta, name, failures, health)
        if not is_passive or entry != health.entry(key):
            entries[key] = entry
        if is_passive and not failures:
            continue
        if name in refusals:
            notes.append(f"{key if node else name}: not quarantined, as {refusals[name]}")
        elif node and settings.node_actions:
            mark = with_quarantine(node, entry, health.namespaces)
            marks += [(node, mark)] if mark.changes(node) else []
            if name in suspects and mark.quarantine:
                notes.append(f"{key}: quarantined ({on_failure.action}) for {failures[0].kind}")
            elif entry.was_quarantined or node.quarantine or (mark.quarantine and not failures):
                notes.append(f"{key}: {_review(key, entry, mark.quarantine is not None)}")
    return CommitResult(health.writes(entries, meta.namespace), tuple(marks), tuple(notes))


def _as_read(found: Sequence[Failure], key: str, health: FleetHealth) -> list[Failure]:
    """A reading's failures. One that stands keeps its citation, or each reading would page."""
    entry = health.entry(key)
    current = (each for each in found if each.found_at >= (entry.retested_at or UNTESTED))
    return [seen for each in current for seen in sightings(each, entry.failures) or [each]]


def _with_rack_out(
    found: dict[str, list[Failure]], validation: Validation, health: FleetHealth, settings: Settings
) -> tuple[dict[str, list[Failure]], list[str]]:
    """The failures with what keeps their rack out, if one names no tray, and a note on that."""
    shared = {name: each for name, own in found.items() for each in own if each.is_of_rack}
    action = validation.spec.on_failure.action
    holds = bool(validation.gate) or action in (FailureAction.TAINT, FailureAction.CORDON)
    if not shared or not (holds or action is FailureAction.LABEL):
        return found, []
    first = next(iter(shared.values()))
    rack = next((health.rack_of(name) for name in shared if name in health.nodes), first.group)
    held = health.held_racks
    if not settings.node_actions:
        return found, [f"{rack}: not held, as the chart's nodeActions are off"]
    if holds and rack not in held and len(held) >= settings.max_held_racks:
        cap = counted(settings.max_held_racks, "rack")
        return found, [f"{rack}: not held, as the fleet is at its cap of {cap}"]
    changes = {"holds_rack": holds, "marks": [Mark.HOLD if holds else Mark.LABEL]}
    marked = {
        name: [each.model_copy(update=changes) if each.is_of_rack else each for each in own]
        for name, own in found.items()
    }
    return marked, [f"{rack}: {'held whole' if holds else 'labelled'} for {first.kind}"]


def _is_its_own(failure: Failure) -> bool:
    """Whether it names the node, or the node was tested alone."""
    return failure.scope is not Scope.GROUP or failure.requirement.reach is Interconnect.NODE


def _refusals(
    suspects: list[str],
    members: list[str],
    on_failure: OnFailure,
    health: FleetHealth,
    settings: Settings,
) -> dict[str, str]:
    """Why some of the suspects are not put in quarantine. Nodes that are switched off count."""
    if not (suspects and settings.node_actions):
        return dict.fromkeys(suspects, "the chart's nodeActions are off")
    out = {n for n, entry in health.entries.items() if entry.failures and Mark.LABEL in entry.marks}
    out = {name for name, node in health.nodes.items() if node.quarantine or name in out}
    # A rack that is only labelled would use up the cap, and keeps no job out.
    out -= {name for name in out if _has_only_its_racks_label(health.entry(name))}
    refusals = {}
    for name in (each for each in suspects if each not in out):
        if len(out.intersection(members)) >= on_failure.max_nodes_per_group:
            refusals[name] = f"the group is at its cap of {on_failure.max_nodes_per_group}"
        elif len(out) >= settings.max_quarantined_nodes:
            refusals[name] = f"the fleet is at its cap of {settings.max_quarantined_nodes}"
        else:
            out.add(name)
    return refusals


def _has_only_its_racks_label(entry: NodeRecord) -> bool:
    return entry.marks == {Mark.LABEL} and all(each.is_of_rack for each in entry.failures)


def _review(name: str, entry: NodeRecord, stays: bool) -> str:
    if stays and entry.failures:
        worst = max(entry.failures, key=lambda each: each.repeated)
        return f"stays in quarantine until {worst.until}"
    return f"passed, and stays out until `commval release {name}`" if stays else "released"


def entry_after(
    result: Result, validation: Meta, name: str, found: Sequence[Failure], health: FleetHealth
) -> NodeRecord:
    """A node's entry with this result, in which `found` are the failures against the node."""
    key = key_of(name, result.coverage, health)
    old, at = health.entry(key), result.completed_at
    # A person may have released the node since the first try.
    if old.last_result == (stamp := f"{at.isoformat()} {result.compared:d}"):
        return old
    coverage = result.coverage if name in result.nodes else None
    seen = coverage.gpus.get(name, []) if coverage else []
    # A result that awaited its comparison may be older than the entry. A reading is no test.
    is_latest = _saw_them_last(old, at) or (old.tested_at <= at and _are_fitted(seen, old))
    entry = _with_gpus(old, key, seen if is_latest else [], at, health)
    before, node = entry.failures, health.nodes.get(key) or Node(name)
    if coverage and result.is_final_pass:
        entry = _with_cleared(entry, coverage, name, at, validation)
    new = _with_failures(entry, before, found, node, at, validation, health).changed(
        tested_at=max(at, old.changed().tested_at),
        last_result=stamp,
        was_quarantined=node.quarantine is not None,
        backend=result.backend,
        may_uncordon=bool(coverage and result.is_final_pass and not coverage.unattended),
        versions=(coverage.versions.get(name) if coverage and is_latest else None) or old.versions,
    )
    new = _with_pass(new, result, coverage, name, node, health)
    return read_back(new, node, health.namespaces) if new.failures else new


def entry_after_reading(
    result: Result, validation: Meta, name: str, found: Sequence[Failure], health: FleetHealth
) -> NodeRecord:
    """The same for a passive reading, which is no test: it adds failures, GPUs and counts."""
    key, coverage = key_of(name, result.coverage, health), result.coverage
    old, node = health.entry(key), health.nodes.get(key) or Node(name)
    # A held node's record may be lost, and a new entry would say that nothing stands.
    if coverage is None or (not found and key not in health.entries and node.hold):
        return old
    at, seen = coverage.read_at.get(name, result.completed_at), coverage.gpus.get(name, [])
    machine, placed = coverage.machines.get(name, node.machine), [e for e in seen if e.gpu >= 0]
    entry = old
    # A GPU's history has a tray's failure only if the GPU was seen then.
    if _saw_them_last(old, at) and (found or not _are_fitted(placed, old)):
        entry = _with_gpus(old, key, placed, at, health)
        entry = entry.model_copy(update={"system_uuid": old.system_uuid or machine.system_uuid})
    if found or entry.failures != old.failures:
        standing = set(map(identity, entry.failures))
        news = [each for each in found if identity(each) not in standing]
        before = combined(entry.failures, (each for each in found if each not in news))
        entry = entry.model_copy(update={"failures": before, "may_uncordon": False})
        entry = _with_failures(entry, before, news, node, at, validation, health)
        # Only a failure of its own makes the entry that of the machine which has the name now.
        entry = _with_pass(entry, result, coverage, name, node, health) if news else entry
        entry = read_back(entry, node, health.namespaces)
    entry = with_link_errors(entry, seen, machine.boot_id, at)
    return old if entry == old else entry.changed()


def _saw_them_last(entry: NodeRecord, at: datetime) -> bool:
    return all(part.last_seen <= at for part in entry.parts)


def _are_fitted(seen: Sequence[GpuSighting], entry: NodeRecord) -> bool:
    fitted = {(part.id, part.gpu) for part in entry.parts if not part.removed}
    return all((each.id, each.gpu) in fitted for each in seen)


def _with_gpus(
    entry: NodeRecord, key: str, seen: Sequence[GpuSighting], at: datetime, health: FleetHealth
) -> NodeRecord:
    """The entry with these GPUs, and the failures that they bring."""
    stays = {each.id: stay for each in seen if (stay := health.latest_stay(each.id))}
    parts, events = history.with_sightings(entry.parts, seen, at, stays)
    places = {each.id: each.gpu for each in seen}
    failures = combined(entry.failures, _carried_in(key, stays, health))
    changes = {
        "parts": parts,
        "failures": [_in_place(each, places) for each in failures],
        "events": history.with_events(entry.events, events),
    }
    return entry.model_copy(update=changes)


def _with_cleared(
    entry: NodeRecord, coverage: RunCoverage, name: str, at: datetime, validation: Meta
) -> NodeRecord:
    """The entry without what a final pass clears."""
    left = [after_pass(each, coverage, name) for each in entry.failures]
    standing = list(filter(None, left))
    ended = [each for each, rest in zip(entry.failures, left, strict=True) if rest is None]
    swapped = [each for each in entry.failures if is_swapped(each, coverage, name)]
    kinds = {(each.kind, each.gpu, each.nic) for each in standing}
    cleared = [each for each in ended if (each.kind, each.gpu, each.nic) not in kinds]
    events = history.events_of(Happening.CLEARED, cleared, at, validation)
    changes = {
        "parts": history.with_cleared(entry.parts, ended, swapped, standing),
        "failures": standing,
        "events": history.with_events(entry.events, events),
        "retested_at": coverage.started_at if ended else entry.retested_at,
    }
    return entry.model_copy(update=changes)


def _with_failures(
    entry: NodeRecord,
    before: Sequence[Failure],
    found: Sequence[Failure],
    node: Node,
    at: datetime,
    validation: Meta,
    health: FleetHealth,
) -> NodeRecord:
    """The entry with what a run or a reading found. `before` stood until this result."""
    found = [history.with_past(each, entry.parts, entry.events) for each in found]
    # A node that is out stays out for as long as any failure stands.
    marks = {mark for each in (*before, *found) for mark in each.marks}
    marks |= {Mark.HOLD} if node.is_held and health.of(node.name).waits else set()
    times = [entry.failed_at, *(each.found_at for each in (*before, *found))]
    events = history.events_of(Happening.FAILED, found, at, validation)
    changes = {
        "parts": history.with_failures(entry.parts, found, entry.failures),
        "failures": with_marks(combined(entry.failures, found), marks),
        "failed_at": max(filter(None, times), default=None),
        "events": history.with_events(entry.events, events),
    }
    return entry.model_copy(update=changes)


def _carried_in(name: str, stays: dict[str, history.Stay], health: FleetHealth) -> list[Failure]:
    """The failures that GPUs bring with them from where they were last."""
    carried = []
    for node, part in stays.values():
        standing = health.entry(node).failures if node != name else []
        kept = part.failures if part.removed or node != name else []
        for failure in (each for each in kept + standing if part.id in each.parts):
            needed = failure.requirement.model_copy(update={"partners": []})
            carried.append(failure.model_copy(update={"parts": [part.id], "requirement": needed}))
    return carried


def _in_place(failure: Failure, places: dict[str, int]) -> Failure:
    """The failure, with the index that its one GPU has now."""
    place = places.get(failure.parts[0], failure.gpu) if len(failure.parts) == 1 else failure.gpu
    return failure if place == failure.gpu else failure.model_copy(update={"gpu": place})


def _with_pass(
    entry: NodeRecord,
    result: Result,
    coverage: RunCoverage | None,
    name: str,
    node: Node,
    health: FleetHealth,
) -> NodeRecord:
    """Notes the node's group and, if the run was enough to make it fit, its pass."""
    machine = (coverage.machines.get(name) if coverage else None) or node.machine
    reach = coverage.reach if coverage else Interconnect.CLIQUE
    known = entry.reach if entry.system_uuid in (None, machine.system_uuid) else None
    uuid, passed = node.machine.system_uuid or machine.system_uuid or entry.system_uuid, False
    changes: dict[str, object] = {"system_uuid": uuid, "reach": known}
    fit = health.fit_requirement(node)
    if coverage and not result.provisional and fit.unmet(coverage, name) is None:
        # A failed tray slows every collective, so a gate wants a run in which none failed.
        if coverage.gate and result.is_final_pass:
            changes["gate_passes"] = entry.gate_passes | {coverage.gate: coverage.started_at}
        is_news = coverage.started_at >= (entry.failed_at or UNTESTED) and not entry.failures
        if passed := is_news and result.completed_at > (entry.last_pass or UNTESTED):
            changes |= {"last_pass": result.completed_at, "machine": machine}
    # A run alone or across racks leaves a tray under its own rack's name.
    if _BY_NVLINK_TESTED.index(reach) >= _BY_NVLINK_TESTED.index(known):
        of_last_pass = known if entry.last_pass and not passed else reach
        changes |= {"group": result.group, "reach": of_last_pass}
    return entry.model_copy(update=changes)

"""Decides which racks can be compared, what changed on them, and whether any got worse."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from commval.api.findings import Verdict
from commval.diff.figures import DRILL, REAL, Rack, Run
from commval.diff.matching import match
from commval.diff.model import Change, Diff, RackDiff, SetupChange, State
from commval.diff.noise import TOLERANCE_PERCENT
from commval.diff.speeds import Pair, compare_speeds
from commval.hosts import fold_hosts, natural
from commval.report.model import Finding
from commval.words import counted


def compare(before: Run, after: Run, tolerance_percent: float = TOLERANCE_PERCENT) -> Diff:
    matched = [(a, b, _rack_diff(a, b)) for a, b in match(before.racks, after.racks)]
    pairs = [Pair(a, b, shown) for a, b, shown in matched if a and b]
    cases = compare_speeds([each for each in pairs if not each.shown.reason], tolerance_percent)
    racks = sorted((shown for _, _, shown in matched), key=lambda rack: natural(rack.name))
    for rack in racks:
        rack.changes.sort(key=severity)
        rack.state = _rack_state(rack)
    state = _foremost({each.state for each in racks} | {each.state for each in cases})
    is_open = after.source.running and state is not State.REGRESSED
    return Diff(
        state=State.NOT_COMPARED if is_open else state,
        before=before.source,
        after=after.source,
        setup=_setup_changes(pairs),
        cases=sorted(cases, key=severity),
        racks=racks,
        notes=list(_notes(before, after)),
    )


def severity(change: Change) -> tuple[int, float]:
    """The sort key that puts first the regression that is furthest beyond its limit."""
    return list(State).index(change.state), -abs(change.change_percent) / change.limit_percent


def _foremost(states: Collection[State]) -> State:
    return next((state for state in State if state in states), State.NOT_COMPARED)


def _rack_state(rack: RackDiff) -> State:
    if rack.new_findings:
        return State.REGRESSED
    if rack.reason:
        return State.NOT_COMPARED
    mended = rack.verdict_before is Verdict.FAILED and rack.verdict_after is Verdict.PASSED
    usual = State.IMPROVED if mended else State.UNCHANGED
    return _foremost([usual, *(each.state for each in rack.changes)])


def _rack_diff(before: Rack | None, after: Rack | None) -> RackDiff:
    shown = RackDiff(
        name=next(each.name for each in (after, before) if each),
        verdict_before=before.verdict if before else None,
        verdict_after=after.verdict if after else None,
    )
    if not before or not after:
        shown.reason = f"only in the run {'before' if before else 'after'}"
        return shown
    shown.name_before = before.name if before.name != after.name else None
    shown.reason = _obstacle(before, after)
    if before.shape and before.mode == after.mode != DRILL:
        known = {part for each in before.problems for part in _parts(each)}
        new = (each for each in after.problems if not known.issuperset(_parts(each)))
        shown.new_findings = [f"{each.kind}: {each.message}" for each in new]
    if not shown.reason:
        shown.only_before = [case.title for case in before.figures if case not in after.figures]
        shown.only_after = [case.title for case in after.figures if case not in before.figures]
    return shown


def _parts(finding: Finding) -> list[tuple[str, str | None]]:
    """What makes it the same finding in another run, whatever its words and figures."""
    return [(finding.kind, each.node) for each in finding.suspects] or [(finding.kind, None)]


def _obstacle(before: Rack, after: Rack) -> str | None:
    """Why the two runs' speeds cannot be compared."""
    if not before.shape or not after.shape:
        side = "before" if after.shape else "after" if before.shape else "before or after"
        return f"not tested in the run {side}"
    if before.mode != after.mode:
        return f"{before.mode} before, and {after.mode} after"
    if after.mode != REAL:
        return f"{after.mode} says nothing of speed"
    if before.shape != after.shape:
        return f"{before.shape} before, and {after.shape} after"
    if not after.one_clique and before.nodes != after.nodes:
        return "other nodes, and across racks their places decide the speed"
    if before.figures.keys().isdisjoint(after.figures):
        return "no case has a speed in both runs"
    return None


def _setup_changes(pairs: Iterable[Pair]) -> list[SetupChange]:
    racks = defaultdict(list)
    for before, after, _ in pairs:
        if before.shape and after.shape:
            for change in _differences(before, after):
                racks[change].append(after.name)
    return [
        SetupChange(what=what, before=old, after=new, racks=sorted(names, key=natural))
        for (what, old, new), names in sorted(racks.items(), key=lambda e: (-len(e[1]), e[0]))
    ]


def _differences(before: Rack, after: Rack) -> Iterator[tuple[str, str, str]]:
    for name in before.versions.keys() & after.versions.keys():
        if before.versions[name] != after.versions[name]:
            yield name, before.versions[name], after.versions[name]
    for name in before.settings.keys() | after.settings.keys():
        if before.settings.get(name) != after.settings.get(name):
            yield name, before.settings.get(name, "unset"), after.settings.get(name, "unset")
    # A report that was cut to fit its stored size has no UUIDs.
    if before.gpus != after.gpus and all(gpu.uuid for gpu in before.gpus | after.gpus):
        gone, new = (
            f"{counted(len(gpus), 'GPU')} of {fold_hosts(g.node for g in gpus)}" if gpus else "none"
            for gpus in (before.gpus - after.gpus, after.gpus - before.gpus)
        )
        yield "GPUs", gone, new


def _notes(before: Run, after: Run) -> Iterator[str]:
    first, second = before.source, after.source
    if first.ended_at == second.ended_at and before.racks == after.racks:
        yield "Both are the same run."
    if first.ended_at and second.ended_at and first.ended_at > second.ended_at:
        yield f"{first.name} is the newer run. Give the older one first."
    yield from (f"{each.name} has not ended." for each in (first, second) if each.running)

"""Decides which racks can be compared, what changed on them, and whether any got worse."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from commval.api.findings import FindingKind, Verdict
from commval.diff.figures import DRILL, PASSIVE, REAL, Rack, Run
from commval.diff.matching import match
from commval.diff.model import Change, Diff, RackDiff, SetupChange, State
from commval.diff.noise import TOLERANCE_PERCENT
from commval.diff.overlap import pair_copies, shared_gpus
from commval.diff.speeds import Pair, compare_speeds
from commval.hosts import fold_hosts, natural
from commval.report.model import Finding
from commval.report.versions import versions_of
from commval.words import counted


def compare(before: Run, after: Run, tolerance_percent: float = TOLERANCE_PERCENT) -> Diff:
    matched = [(a, b, _rack_diff(a, b)) for a, b in match(before.racks, after.racks)]
    pairs = [Pair(a, b, shown) for a, b, shown in matched if a and b]
    alike = [_comparable(each) for each in pairs]
    cases = compare_speeds([each for each in alike if not each.shown.reason], tolerance_percent)
    vanished = _vanished(before, after)
    for old, new, shown in matched:
        # A run that is under way may yet test it.
        is_lost = _is_lost(old, new) if old and new else bool(old and old.nodes & vanished)
        shown.changes.sort(key=severity)
        shown.state = _rack_state(old, new, shown, is_lost and not after.source.running)
    racks = sorted((shown for _, _, shown in matched), key=lambda rack: natural(rack.name))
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


def _rack_state(before: Rack | None, after: Rack | None, shown: RackDiff, is_lost: bool) -> State:
    states = {each.state for each in shown.changes}
    if any(each.kind.verdict is Verdict.FAILED for each in _new_findings(before, after)):
        states.add(State.REGRESSED)
    if is_lost:
        states.add(State.INCONCLUSIVE)
    if before and after and not shown.reason:
        states.add(State.IMPROVED if _is_mended(before, after) else State.UNCHANGED)
    return _foremost(states)


def _is_mended(before: Rack, after: Rack) -> bool:
    """To leave a failed node out mends nothing."""
    suspects = {each.node for finding in before.findings for each in finding.suspects}
    passes_now = before.verdict is Verdict.FAILED and after.verdict is Verdict.PASSED
    return passes_now and suspects <= after.nodes


def _is_lost(before: Rack, after: Rack) -> bool:
    """Whether it ran before, and something other than being busy now keeps it from a verdict."""
    if not before.shape or after.verdict is None or after.mode in (DRILL, PASSIVE):
        return False
    if after.verdict is Verdict.INCONCLUSIVE and (
        before.verdict is Verdict.PASSED or _new_findings(before, after)
    ):
        return True
    # A rack may be short of nodes both times. The message counts them, and never a busy one.
    said = {each.message for each in before.findings}
    kinds = {each.kind for each in after.findings if each.message not in said}
    if not after.shape:
        return bool(kinds)
    return FindingKind.MISSING_NODES in kinds and not before.nodes <= after.nodes


def _vanished(before: Run, after: Run) -> set[str]:
    """The nodes that ran before, and that the run after would have selected, had it found them."""
    if after.selection is None or after.selection not in ({}, before.selection):
        return set()
    ran = {node for rack in before.racks if rack.shape for node in rack.nodes}
    return ran.difference(*(rack.nodes for rack in after.racks))


def _rack_diff(before: Rack | None, after: Rack | None) -> RackDiff:
    shown = RackDiff(
        name=next(each.name for each in (after, before) if each),
        verdict_before=before.verdict if before else None,
        verdict_after=after.verdict if after else None,
    )
    shown.new_findings = [f"{each.kind}: {each.message}" for each in _new_findings(before, after)]
    if not before or not after:
        shown.reason = f"only in the run {'before' if before else 'after'}"
    elif before.name != after.name:
        shown.name_before = before.name
    return shown


def _new_findings(before: Rack | None, after: Rack | None) -> list[Finding]:
    if not after or after.mode == DRILL:
        return []
    earlier = before.findings if before and before.mode != DRILL else []
    known = {part for each in earlier for part in _parts(each)}
    return [each for each in after.findings if not known.issuperset(_parts(each))]


def _comparable(pair: Pair) -> Pair:
    """The pair with the figures that can be compared. Notes in `shown` what cannot."""
    before, after, shown = pair
    if before.shape != after.shape and _differ_in_size_alone(before, after):
        before, after = pair_copies(before, after), pair_copies(after, before)
        if before.figures.keys() & after.figures.keys():
            shown.shared_gpus = len(shared_gpus(before, after))
    shown.reason = None if shown.shared_gpus else _obstacle(before, after)
    if not shown.reason:
        shown.only_before = [case.title for case in before.figures if case not in after.figures]
        shown.only_after = [case.title for case in after.figures if case not in before.figures]
    return Pair(before, after, shown)


def _differ_in_size_alone(before: Rack, after: Rack) -> bool:
    models = {info.gpu.name for info in (*before.ranks, *after.ranks) if info.gpu}
    alike = len(models) < 2 and before.burn_in == after.burn_in
    return alike and all(rack.mode == REAL and rack.one_clique for rack in (before, after))


def _parts(finding: Finding) -> list[tuple[str, str | None]]:
    """What makes it the same finding in another run, whatever its words and figures."""
    return [(finding.kind, each.node) for each in finding.suspects] or [(finding.kind, None)]


def _obstacle(before: Rack, after: Rack) -> str | None:
    """Why the two runs' speeds cannot be compared."""
    if PASSIVE in (before.mode, after.mode):
        return f"{PASSIVE} says nothing of speed"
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
    """On the nodes that are in both runs."""
    nodes = {gpu.node for gpu in before.gpus} & {gpu.node for gpu in after.gpus}
    ranks = [[info for info in rack.ranks if info.node in nodes] for rack in (before, after)]
    was, now = map(versions_of, ranks)
    for name in was.keys() & now.keys():
        if was[name] != now[name]:
            yield name, was[name], now[name]
    was, now = ({k: v for info in each for k, v in info.nccl_settings.items()} for each in ranks)
    for name in was.keys() | now.keys():
        if was.get(name) != now.get(name):
            yield name, was.get(name, "unset"), now.get(name, "unset")
    had, has = ({gpu for gpu in rack.gpus if gpu.node in nodes} for rack in (before, after))
    # A report that was cut to fit its stored size has no UUIDs.
    if had != has and all(gpu.uuid for gpu in had | has):
        gone, new = (
            f"{counted(len(gpus), 'GPU')} of {fold_hosts(g.node for g in gpus)}" if gpus else "none"
            for gpus in (had - has, has - had)
        )
        yield "GPUs", gone, new


def _notes(before: Run, after: Run) -> Iterator[str]:
    first, second = before.source, after.source
    if first.ended_at == second.ended_at and before.racks == after.racks:
        yield "Both are the same run."
    if first.ended_at and second.ended_at and first.ended_at > second.ended_at:
        yield f"{first.name} is the newer run. Give the older one first."
    yield from (f"{each.name} has not ended." for each in (first, second) if each.running)

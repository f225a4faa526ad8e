"""`commval diff` as text: the conclusion first, and the worst few of each list."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from commval.api.findings import Verdict
from commval.diff.compare import severity
from commval.diff.model import Change, Diff, FleetChange, RackDiff, State
from commval.diff.noise import Kind
from commval.hosts import fold_hosts
from commval.words import clipped, counted, figure, listed, some
from commval_cli.tables import paragraph, table

_MOST = 8
_FIGURES = ("CASE", "BEFORE", "AFTER", "CHANGE")


def diff_lines(diff: Diff) -> Iterator[str]:
    yield from paragraph(" ".join([*_conclusion(diff), *diff.notes]))
    for label, run in (("Before:", diff.before), ("After: ", diff.after)):
        ended = f", ended {run.ended_at:%Y-%m-%d %H:%M} UTC" if run.ended_at else ""
        yield f"{label} {run.name}, {run.verdict}{ended}"
    sections = {
        "What changed": _setup(diff),
        "New findings": _findings(diff),
        "Slower over the fleet, by the median rack": _fleet(diff, State.REGRESSED),
        "Slower racks, by their worst case": _racks(diff, State.REGRESSED),
        "Faster over the fleet, by the median rack": _fleet(diff, State.IMPROVED),
        "Faster racks, by their best case": _racks(diff, State.IMPROVED),
        "Not compared": _left_out(diff),
        "The smallest loss that counts": _limits(diff),
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _conclusion(diff: Diff) -> Iterator[str]:
    compared = sum(rack.state is not State.NOT_COMPARED for rack in diff.racks)
    if diff.state is State.REGRESSED:
        yield "REGRESSION."
    elif diff.state is State.INCONCLUSIVE:
        yield "INCONCLUSIVE."
    elif diff.state is State.NOT_COMPARED:
        yield "NO REGRESSION SO FAR." if compared else "NOTHING CAN BE COMPARED."
    else:
        yield f"NO REGRESSION in {counted(compared, 'rack')}."
    for state, word in ((State.REGRESSED, "slower"), (State.IMPROVED, "faster")):
        if cases := _over_the_fleet(diff, state):
            usual = median(abs(each.change_percent) for each in cases)
            racks, titles = max(each.racks for each in cases), {each.case for each in cases}
            where = counted(len(titles), "case")
            yield f"{racks:,} racks together are {usual:.1f}% {word} in {where}."
    said = defaultdict(list)
    for rack in sorted(diff.racks, key=lambda rack: list(State).index(rack.state)):
        if words := _outcome(rack):
            said[words].append(rack.name)
    for words, names in said.items():
        share = f"{len(names):,} of {len(diff.racks):,} racks" if diff.racks[1:] else "The rack"
        yield f"{share} {words}: {fold_hosts(names, 3)}."
    if resized := [rack.name for rack in diff.racks if rack.shared_gpus]:
        yield f"Only pair copies were compared in {fold_hosts(resized, 3)}."
    if lost := {case for rack in diff.racks for case in rack.only_before}:
        yield f"The run after lacks {counted(len(lost), 'case')}."


def _over_the_fleet(diff: Diff, state: State) -> list[FleetChange]:
    return [each for each in diff.cases if each.state is state and each.racks > 1]


def _outcome(rack: RackDiff) -> str | None:
    before, after = rack.verdict_before, rack.verdict_after
    if rack.state is State.REGRESSED:
        return "got worse"
    if rack.state is State.INCONCLUSIVE:
        return "ran before, and could not be fully tested after"
    if rack.state is State.NOT_COMPARED:
        return "could not be compared" + (", and failed" if after is Verdict.FAILED else "")
    if before is not after:
        return f"went from {before} to {after}"
    return "failed both times" if after is Verdict.FAILED else None


def _setup(diff: Diff) -> list[str]:
    lines = [f"{e.what}: {e.before} -> {e.after}, in {fold_hosts(e.racks, 3)}" for e in diff.setup]
    if renamed := [f"{e.name_before} -> {e.name}" for e in diff.racks if e.name_before]:
        lines.insert(0, f"Names: {some(renamed, 3)}")
    return _wrapped(lines) or ["Nothing that the reports show."] * bool(diff.cases)


def _findings(diff: Diff) -> list[str]:
    return _wrapped(
        [
            f"{rack.name}, {rack.verdict_before or 'not tested'} -> {rack.verdict_after}. "
            + clipped(finding, 300)
            for rack in sorted(diff.racks, key=lambda rack: list(State).index(rack.state))
            for finding in rack.new_findings
        ]
    )


def _fleet(diff: Diff, state: State) -> list[str]:
    shapes = {each.shape for each in diff.cases}
    is_partial = len({each.new_versions for each in diff.cases}) > 1
    rows = []
    for each in _over_the_fleet(diff, state):
        racks = f"{each.racks:,}" + (f" of {each.shape}" if len(shapes) > 1 else "")
        racks += " with new versions" if is_partial and each.new_versions else ""
        rows.append((racks, *_figures(each)))
    return _table(("RACKS", *_FIGURES), rows)


def _racks(diff: Diff, state: State) -> list[str]:
    moved = [(rack, [each for each in rack.changes if each.state is state]) for rack in diff.racks]
    rows = []
    for rack, changes in sorted((e for e in moved if e[1]), key=lambda e: severity(e[1][0])):
        where = rack.name
        if gpus := {(each.node, each.gpu) for each in changes if each.node}:
            nodes = fold_hosts((node for node, _ in gpus), 2)
            where += f" ({counted(len(gpus), 'GPU')} of {nodes})"
        others = len({each.case for each in changes}) - 1
        rows.append((where, *_figures(changes[0]), str(others)))
    return _table(("RACK", *_FIGURES, "OTHER CASES"), rows)


def _figures(change: Change) -> tuple[str, ...]:
    values = (f"{figure(each)} {change.unit}" for each in (change.before, change.after))
    return change.case, *values, f"{change.change_percent:+.1f}%"


def _left_out(diff: Diff) -> list[str]:
    racks = defaultdict(list)
    for rack in diff.racks:
        if rack.reason:
            racks[rack.reason].append(rack.name)
        if rack.shared_gpus:
            gpus = f"the {rack.shared_gpus:,} GPUs in both runs"
            racks[f"ran at two sizes, so all but pair copies on {gpus}"].append(rack.name)
        for side, cases in (("before", rack.only_before), ("after", rack.only_after)):
            if cases:
                named = listed(cases) if len(cases) < 3 else some(cases, 2)
                racks[f"only the run {side} has a figure for {named}"].append(rack.name)
    return _wrapped([f"{fold_hosts(names, 3)}: {reason}." for reason, names in racks.items()])


def _limits(diff: Diff) -> list[str]:
    columns = 3 if any(each.racks > 1 for each in diff.cases) else 2
    rows = []
    for kind in Kind:
        if cases := [each for each in diff.cases if each.kind is kind]:
            rack = median(each.rack_limit_percent for each in cases)
            fleet = median(each.limit_percent for each in cases)
            rows.append((kind, f"{rack:.1f}%", f"{fleet:.1f}%")[:columns])
    return _table(("KIND", "ONE RACK", "THE FLEET")[:columns], rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [*table(header, rows[:_MOST]), *_rest(rows)] if rows else []


def _wrapped(lines: Sequence[str]) -> list[str]:
    return [*(part for line in lines[:_MOST] for part in paragraph(line)), *_rest(lines)]


def _rest(items: Sequence[object]) -> list[str]:
    return [f"and {len(items) - _MOST:,} more, which -o json lists"] if items[_MOST:] else []

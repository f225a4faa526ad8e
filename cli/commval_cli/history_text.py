"""What `commval history` prints for people."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from commval.api.gate import Trigger
from commval.hosts import fold_hosts
from commval.units import format_duration
from commval.words import counted, figure
from commval_cli.cluster.history import GpuHistory, History, NodeEvent, NodeSpell
from commval_cli.tables import paragraph, table, version_table
from commval_operator.model.history import Happening
from commval_operator.model.spells import Cause
from commval_operator.policy.health.outages import Outcome
from commval_operator.policy.health.state import WHAT_HAPPENED
from commval_operator.policy.health.summary import Failures, Summary

_MINUTE = "%Y-%m-%d %H:%M"
_MOST_NAMES = 18
_BEGINNINGS = {
    Cause.GATE: ("Held", "by a gate"),
    Cause.JOIN: ("Held", f"by a gate, as it {WHAT_HAPPENED[Trigger.JOIN]}"),
    Cause.REBOOT: ("Held", f"by a gate, as it {WHAT_HAPPENED[Trigger.REBOOT]}"),
    Cause.DRIVER_CHANGE: ("Held", f"by a gate, as it {WHAT_HAPPENED[Trigger.DRIVER_CHANGE]}"),
    Cause.GPU_CHANGE: ("Held", f"by a gate, as it {WHAT_HAPPENED[Trigger.GPU_CHANGE]}"),
    Cause.TAINT: ("Held", "by the taint of a node that is not validated"),
    Cause.PERSON: ("Held", "by hand"),
    Cause.FAILURE: ("Held", "for its failure"),
    Cause.RACK_FAILURE: ("Held", "for its rack's failure"),
    Cause.QUARANTINE: ("Quarantined", ""),
    Cause.DEPARTED: ("Left", "the cluster"),
}


class _Line(NamedTuple):
    at: datetime
    node: str
    part: str
    what: str
    detail: str
    seconds_out: float | None = None


def of_history(found: History, *, brief: bool) -> Iterator[str]:
    """If `brief`, with no bandwidth, and only those GPUs that have failed."""
    sections = [version_table("NODES", found.versions.items())]
    if gpus := [gpu for gpu in found.gpus if gpu.failed_at or not brief]:
        sections.append(table(("PLACE", "SERIAL", "UUID", "FAILURES", "BEFORE"), map(_gpu, gpus)))
    if lines := [*map(_event, found.events), *_spells(found)]:
        sections.append(table(("TIME (UTC)", "PLACE", "EVENT", "DETAIL"), _folded(lines)))
    if not brief and (measured := [gpu for gpu in found.gpus if gpu.readings]):
        sections.append(_bandwidth(measured))
    sections.append(_incomplete(found.incomplete, "some of it may be missing"))
    for place, section in enumerate(filter(None, map(list, sections))):
        yield from [""] * bool(place) + section


def of_summary(found: Summary) -> Iterator[str]:
    span = f"{found.since:{_MINUTE}} to {found.until:{_MINUTE}} UTC"
    yield from (f"{counted(found.nodes, 'node')}, from {span}", "")
    rows = [_failures(kind, each) for kind, each in found.by_kind.items()]
    rows += [_failures("All", found.failures)] * (len(rows) > 1)
    header = ("KIND", "FAILURES", "NEW", *(each.upper() for each in Outcome), "MEDIAN REPAIR")
    yield from table(header, rows) if rows else ["No failure stood."]
    yield ""
    yield f"Held:             {figure(found.gpu_hours_held)} GPU-hours"
    yield f"Quarantined:      {figure(found.gpu_hours_quarantined)} GPU-hours"
    if (total := found.failures).median_repair_seconds is not None:
        times = _time(total.median_repair_seconds), _time(total.longest_repair_seconds)
        repaired = counted(total.outcomes[Outcome.REPAIRED], "failure")
        yield "Time to repair:   median {}, longest {}, of {} that a pass cleared".format(
            *times, repaired
        )
    if still_open := total.outcomes[Outcome.OPEN]:
        yield f"Still open:       {still_open}, the oldest for {_time(total.longest_open_seconds)}"
    if note := list(_incomplete(found.incomplete, "these figures may be too low")):
        yield from ["", *note]


def _failures(kind: str, each: Failures) -> tuple[str, ...]:
    counts = each.count, each.new, *each.outcomes.values()
    return kind, *map(str, counts), _time(each.median_repair_seconds)


def _time(seconds: float | None) -> str:
    """To the second under an hour, to the minute under a day, and then to the hour."""
    if seconds is None:
        return "-"
    unit = 1 if seconds < 3600 else 60 if seconds < 86400 else 3600
    return format_duration(round(seconds / unit) * unit)


def _incomplete(nodes: list[str], so: str) -> Iterator[str]:
    if nodes:
        names = fold_hosts(nodes)
        yield from paragraph(f"The history of {names} no longer reaches back so far: {so}.")


def _place(gpu: GpuHistory) -> str:
    last = gpu.stays[-1]
    return f"{last.node} GPU {last.gpu}" + ("" if last.fitted else " (removed)")


def _gpu(gpu: GpuHistory) -> tuple[str, ...]:
    before = ", ".join(f"{stay.node} GPU {stay.gpu}" for stay in gpu.stays[:-1])
    return _place(gpu), gpu.serial or "-", gpu.id, str(len(gpu.failed_at)), before or "-"


def _event(event: NodeEvent) -> _Line:
    kind = event.kind and f"{event.kind}{'' if event.named else ' of its whole group'}"
    details = [
        kind and f"{kind}, in {(event.validation or '').rpartition('/')[2]}",
        f"({event.runs} runs since {event.first_at:{_MINUTE}})" if event.first_at else None,
        None if kind else event.part,
        event.reason,
        event.by and f"({event.by})",
    ]
    part = "" if event.gpu is None else f" GPU {event.gpu}"
    part += f" NIC {event.nic}" if event.nic else ""
    return _Line(event.at, event.node, part, event.what, " ".join(filter(None, details)))


def _spells(found: History) -> Iterator[_Line]:
    """A line where each begins, and one where the last of an unbroken row of them ends."""
    held = [each for each in found.events if each.what is Happening.HELD]
    told = {(each.node, each.at.replace(microsecond=0)) for each in held}
    for node, own in groupby(found.spells, lambda each: each.node):
        spells: list[NodeSpell] = list(own)
        starts, out_since = {each.since for each in spells}, None
        for each in spells:
            out_since = out_since or each.since
            if each.cause is not Cause.PERSON or (node, each.since) not in told:
                yield _Line(each.since, node, "", *_BEGINNINGS[each.cause])
            if each.until and each.until not in starts:
                seconds, out_since = (each.until - out_since).total_seconds(), None
                yield _Line(each.until, node, "", "Returned", "to service", seconds)


def _folded(lines: list[_Line]) -> Iterator[tuple[str, ...]]:
    """One row for what happened to several nodes within a minute."""
    rows: list[list[_Line]] = []
    row_of_kind: dict[tuple[str, ...], int] = {}
    row_of_node: dict[str, int] = defaultdict(lambda: -1)
    # A spell's times are whole seconds, and it follows from an event in the same one.
    for line in sorted(lines, key=lambda each: each.at.replace(microsecond=0)):
        kind = line.part, line.what, line.detail
        place = row_of_kind.get(kind, -1)
        if place <= row_of_node[line.node] or (line.at - rows[place][0].at).total_seconds() >= 60:
            place = row_of_kind[kind] = len(rows)
            rows.append([])
        rows[place].append(line)
        row_of_node[line.node] = place
    for row in rows:
        first, nodes = row[0], fold_hosts((each.node for each in row), _MOST_NAMES)
        out = sorted(each.seconds_out for each in row if each.seconds_out is not None)
        after = " to ".join(dict.fromkeys(map(_time, out[:1] + out[-1:])))
        detail = f"{first.detail} after {after}" if after else first.detail
        yield f"{first.at:{_MINUTE}}", nodes + first.part, first.what, detail


def _bandwidth(gpus: list[GpuHistory]) -> Iterator[str]:
    columns = [{r.day: f"{r.bandwidth_gbps:.4g}" for r in gpu.readings} for gpu in gpus]
    days = sorted({day for column in columns for day in column})
    rows = ((str(day), *(column.get(day, "-") for column in columns)) for day in days)
    return table(("GB/s", *map(_place, gpus)), rows)

"""The sentences and figures that every format shares."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from commval.api.model import Backend
from commval.hosts import fold_hosts
from commval.report.model import (
    EarlierFailure,
    Finding,
    GroupReport,
    Measurement,
    Report,
    SchedulableNodes,
    Suspect,
    Verdict,
    WorkloadReport,
)
from commval.report.render.gpus import gpus_of
from commval.words import counted, some

NOT_JUDGED = "not judged"
RUNNING, SKIPPED = "Running", "Skipped"


def short_name(node: str, most: int) -> str:
    """A node's name for a picture. Names in one rack differ at the end of their first part."""
    first_part = node.partition(".")[0]
    if len(node) > most and not first_part.isdigit():
        node = first_part
    return node if len(node) <= most else f"…{node[1 - most :]}"


def figure(value: float) -> str:
    """Enough digits to show a 3% deficit, and no exponent."""
    size = abs(value)
    places = 0 if size >= 1e4 else 1 if size >= 10 else 4 if 0 < size < 0.01 else 2
    return f"{value:,.{places}f}"


def duration_us(value: float) -> str:
    if value >= 1e6:
        return f"{figure(value / 1e6)} s"
    return f"{figure(value / 1e3)} ms" if value >= 1e4 else f"{figure(value)} us"


def in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def seconds_taken(group: GroupReport) -> float | None:
    if group.started_at is None or group.ended_at is None:
        return None
    return max(0, (in_utc(group.ended_at) - in_utc(group.started_at)).total_seconds())


def worst_first(groups: Iterable[GroupReport]) -> list[GroupReport]:
    return sorted(groups, key=lambda group: -group.verdict.severity)


def outcome(part: Report | GroupReport) -> str:
    """Its verdict, or Running until it ends. A failure is final at once."""
    return RUNNING if part.running and part.verdict is not Verdict.FAILED else part.verdict


def lone_group(report: Report) -> GroupReport | None:
    return report.groups[0] if len(report.groups) == 1 and not report.skipped else None


def headline(report: Report) -> str:
    """What follows the verdict."""
    if lone := lone_group(report):
        return describe_group(lone)
    # Where all were skipped, a group without nodes says so.
    groups = [g for g in report.groups if g.nodes or not report.skipped or g.name != report.name]
    tally = Counter([*map(outcome, groups), *(SKIPPED for _ in report.skipped)])
    if not tally:
        return "nothing was tested"
    if tally[Verdict.PASSED] == tally.total():
        return f"all {tally.total():,} groups passed"
    order = [*reversed(Verdict), RUNNING, SKIPPED]
    parts = [f"{tally[each]:,} {each.lower()}" for each in order if tally[each]]
    return f"{counted(tally.total(), 'group')}: {', '.join(parts)}"


def standing_failure(failure: EarlierFailure) -> str:
    when = f" on {in_utc(failure.found_at):%Y-%m-%d}" if failure.found_at else ""
    part = Suspect(node=failure.node, gpu=failure.gpu, nic=failure.nic)
    return (
        f"{part} in {failure.group} was not tested, and "
        f"still has the {failure.kind} that {failure.validation} found{when}."
    )


def still_schedulable(failed: SchedulableNodes) -> str:
    """The sentence that goes before the command."""
    kinds = (failed.nodes, "which failed"), (failed.in_doubt, "untested since the rack failed")
    where = ", and on ".join(f"{fold_hosts(nodes)}, {what}" for nodes, what in kinds if nodes)
    return (
        f"Jobs can still land on {where} "
        f"(as of {in_utc(failed.read_at):%Y-%m-%d %H:%M} UTC). To keep them off:"
    )


def describe_group(group: GroupReport) -> str:
    size = group_size(group)
    return f"{group.name} ({size})" if size else group.name


def group_size(group: GroupReport) -> str:
    parts = [counted(len(group.nodes), "node")] if group.nodes else []
    gpus = [gpu for gpu in gpus_of(group) if gpu.rank is not None or not group.ranks]
    models = {gpu.info.name for gpu in gpus if gpu.info}
    model = models.pop() if len(models) == 1 and not is_rehearsal(group) else ""
    if group.ranks:
        parts.append(counted(len(gpus), "rank") + (model and f" on {model}"))
    elif gpus:
        parts.append(counted(len(gpus), "GPU") + (model and f", {model}"))
    return ", ".join(parts)


def is_rehearsal(part: Report | GroupReport) -> bool:
    return part.backend is Backend.CPU


def caveats(report: Report, groups: Iterable[GroupReport]) -> list[str]:
    """What the verdict does not cover."""
    groups, found = list(groups), []
    parts: list[Report | GroupReport] = [report, *groups]
    if any(group.passive for group in groups):
        found.append("Passive reading: no traffic was tested, so it makes no node fit.")
    if any(map(is_rehearsal, parts)):
        found.append("CPU rehearsal: no GPU or NVLink was tested.")
    if any(part.drill for part in parts):
        found.append("Drill: a fault was put in on purpose. Do not repair anything for it.")
    return found + report.notes


def shared_notes(groups: Iterable[GroupReport], most: int) -> list[str]:
    """The notes of groups that get no section of their own, each once."""
    holders: dict[str, list[str]] = {}
    for group in groups:
        for note in group.notes:
            holders.setdefault(note, []).append(group.name)
    notes = [f"{some(names, 2)}: {note}" for note, names in holders.items()]
    more = [f"and {counted(len(notes) - most, 'more note')}"] if len(notes) > most else []
    return notes[:most] + more


def has_speed(measurement: Measurement) -> bool:
    return measurement.bus_bandwidth_gbps is not None or measurement.time_us is not None


def prominence(measurement: Measurement) -> tuple[int, bool, bool, int]:
    """Sorts highest the case that a reader would look at first."""
    judged = measurement.judged_by is not None
    return measurement.verdict.severity, measurement.headline, judged, measurement.size_bytes


def bound(measurement: Measurement) -> str:
    """What a measurement was held to. Beside "Failed", only a bound that it missed reads right."""
    least, most = measurement.min_bus_bandwidth_gbps, measurement.max_latency_us
    alone = measurement.min_alone_bandwidth_gbps
    bounds: dict[str, bool] = {}
    if least is not None:
        text = f"{'floor' if measurement.is_floor else 'min'} {figure(least)} GB/s"
        bounds[text] = (measurement.bus_bandwidth_gbps or 0) < least
    if alone is not None:
        # It says more than a loose bound under load that was met.
        bounds = {text: missed for text, missed in bounds.items() if missed}
        bounds[f"min {figure(alone)} GB/s alone"] = (measurement.alone_bandwidth_gbps or 0) < alone
    if most is not None:
        text = f"{'ceiling' if measurement.is_loose else 'max'} {duration_us(most)}"
        bounds[text] = (measurement.time_us or 0) > most
    if measurement.verdict is not Verdict.PASSED:
        return ", ".join(text for text, missed in bounds.items() if missed)
    if bounds or not has_speed(measurement):
        return ", ".join(bounds)
    return "vs peers" if measurement.judged_by else NOT_JUDGED


def speed_coverage(groups: Sequence[GroupReport]) -> str | None:
    """Says how many timed cases had a bound, so that a pass claims no speed beyond those."""
    timed = [
        measurement
        for group in groups
        for workload in group.workloads
        for measurement in workload.measurements
        if has_speed(measurement)
    ]
    unjudged = sum(measurement.judged_by is None for measurement in timed)
    if not unjudged or any(group.verdict is Verdict.FAILED for group in groups):
        return None
    if unjudged == len(timed):
        return "Speed was not judged: no threshold, baseline or floor applies."
    return f"Speed was judged in {len(timed) - unjudged:,} of {counted(len(timed), 'timed case')}."


def path_taken(measurements: Iterable[Measurement]) -> str:
    transports: dict[str, None] = {}
    algorithms: dict[str, None] = {}
    for measurement in measurements:
        transports.update(dict.fromkeys(measurement.transports))
        if measurement.algorithm:
            algorithms[measurement.algorithm] = None
    named = (("transport", transports), ("algorithm", algorithms))
    return "; ".join(f"{label} {some(list(names), 4)}" for label, names in named if names)


def heat_summary(measurements: Iterable[Measurement]) -> str:
    gpus = [gpu for each in measurements for gpu in each.gpus or () if gpu.tflops]
    hottest = max((gpu.conditions.temperature_c or 0 for gpu in gpus if gpu.conditions), default=0)
    if not hottest:
        return ""
    rates = [gpu.tflops or 0 for gpu in gpus]
    return f"{min(rates):,.0f} to {max(rates):,.0f} TFLOP/s, at up to {hottest} C"


def comparison(finding: Finding) -> str | None:
    if finding.measured is None:
        return None

    def amount(value: float) -> str:
        number = f"{value:,.0f}" if value.is_integer() else figure(value)
        return f"{number} {finding.unit or ''}".rstrip()

    text = amount(finding.measured)
    if finding.expected is not None:
        text += f", expected {amount(finding.expected)}"
    return f"{text} ({finding.expected_from})" if finding.expected_from else text


def new_log_lines(finding: Finding) -> str:
    """The excerpt, unless the message already quotes it."""
    excerpt = (finding.log_excerpt or "").strip()
    return "" if excerpt.rstrip(".") in finding.message else excerpt


def workload_outcome(workload: WorkloadReport) -> str:
    """Its verdict, or Skipped if none of its cases applies to the group."""
    return workload.verdict if workload.applies else SKIPPED

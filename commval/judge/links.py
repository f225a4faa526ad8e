"""What NVML says about each NVLink: whether it is up, and the errors that it gathered."""

from collections.abc import Iterator

from commval.evidence import GpuHealth
from commval.judge.baselines import is_model
from commval.judge.clue import Clue, blameless, finding
from commval.judge.next_steps import CHECK_SWITCHES, pull
from commval.judge.roster import subject
from commval.judge.run import Run
from commval.judge.words import counted, listed
from commval.report import FindingKind

_LINKS = {"A100": 12, "H100": 18, "H200": 18, "B200": 18, "GB200": 18, "GB300": 18}
_NVLINK_XIDS = {74, *range(144, 151)}
_CONSEQUENCE_XID = 45
# A link mends these by sending again, and a healthy one has a few.
_CORRECTED = {"crc", "replay"}
_CORRECTED_ALLOWANCE = 100

_Readings = dict[int, GpuHealth]


def link_clues(run: Run) -> Iterator[Clue]:
    before, after = (
        {each.rank: each for each in readings if not each.error and each.rank in run.roster.ranks}
        for readings in (run.evidence.health_before, run.evidence.health_after)
    )
    yield from _links_down(run, before, after)
    errors = {rank: list(_errors(run, before.get(rank), after[rank])) for rank in after}
    for blame, ranks in run.roster.split([rank for rank in errors if errors[rank]]):
        said = listed(error for rank in ranks for error in errors[rank])
        message = f"{subject(blame, ranks, run.roster)} had NVLink errors during the run: {said}."
        found = finding(FindingKind.LINK_ERRORS, message, pull(blame), blame)
        yield Clue(found, set(run.health_keys))


def _links_down(run: Run, before: _Readings, after: _Readings) -> Iterator[Clue]:
    readings = [*before.values(), *after.values()]
    with_links = [reading for reading in readings if reading.links]
    if not with_links:
        if readings:
            run.note("These GPUs report no NVLink, so no link was checked.")
        return
    if silent := {reading.rank for reading in readings if not reading.links}:
        message = f"NVML listed no links for {run.roster.names(silent)}, as it did for the others."
        next_step = "Run nvidia-smi nvlink --status on that node."
        yield blameless(FindingKind.NOT_TESTED, message, next_step, *run.health_keys)

    model = run.roster.gpu_model or ""
    full = max(
        *(len(reading.links) for reading in with_links),
        next((count for name, count in _LINKS.items() if is_model(model, name)), 0),
    )
    short: dict[int, int] = {}
    down: dict[int, list[int]] = {}
    for reading in with_links:
        missing = full - sum(link.active for link in reading.links)
        if missing >= short.get(reading.rank, 0):
            short[reading.rank] = missing
            down[reading.rank] = [link.link for link in reading.links if not link.active]

    def clue(message: str, next_step: str, ranks: list[int], missing: int) -> Clue:
        numbers = [f"link {n}" for n in sorted({link for rank in ranks for link in down[rank]})]
        found = finding(
            FindingKind.LINK_DOWN,
            message + (f" Down: {listed(numbers)}." if numbers else ""),
            next_step,
            run.roster.together(ranks),
            measured=full - missing,
            expected=full,
            unit="links",
            expected_from="the links that this GPU has",
        )
        return Clue(found, set(run.health_keys))

    common = min(short.values()) if len(short) == run.roster.size else 0
    if common == full and not any(reading.cluster_uuid for reading in readings):
        message = "No GPU has an active NVLink."
        next_step = "Check that NVLink is fitted and enabled, and that the fabric manager runs."
        mistake = blameless(FindingKind.SETUP_ERROR, message, next_step, *run.health_keys)
        mistake.excuses = run.everything
        yield mistake
    elif common:
        message = (
            f"Every GPU is short of {counted(common, 'link')} of {full}, "
            "which points to a switch that they share."
        )
        yield clue(message, CHECK_SWITCHES, list(short), common)
    for blame, ranks in run.roster.split([rank for rank in short if short[rank] > common]):
        missing = max(short[rank] for rank in ranks)
        who = subject(blame, ranks, run.roster)
        message = f"{who} has only {full - missing} of its {full} NVLinks active."
        yield clue(message, pull(blame), ranks, missing)


def _errors(run: Run, before: GpuHealth | None, after: GpuHealth) -> Iterator[str]:
    for xid in sorted({event.xid for event in [*(before.xids if before else []), *after.xids]}):
        if xid in _NVLINK_XIDS:
            yield f"Xid {xid}"
        elif xid != _CONSEQUENCE_XID:
            run.note(f"{run.roster.name(after.rank)} logged Xid {xid}, which is not NVLink's.")
    earlier = {link.link: link.counters for link in before.links} if before else {}
    for link in after.links:
        if link.counters == earlier.get(link.link, link.counters):
            continue
        for name, count in link.counters.items():
            start = earlier[link.link].get(name, count)
            if count - start > (_CORRECTED_ALLOWANCE if name in _CORRECTED else 0):
                yield f"link {link.link} {name} rose from {start:,} to {count:,}"

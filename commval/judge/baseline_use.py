"""Which of the user's baselines judged something. A typo in one must not pass unnoticed."""

from collections.abc import Iterator, Sequence

from commval.api.baseline import Baseline
from commval.baselines.matching import is_about
from commval.judge.bounds import Bounds
from commval.judge.model.candidate import finding
from commval.judge.model.run import GroupRun
from commval.judge.words import listed
from commval.report.model import Finding, FindingKind, GroupReport, UnmatchedBaseline
from commval.units import format_size


def unmatched_baselines(
    run: GroupRun, of_commands: Sequence[GroupReport]
) -> list[UnmatchedBaseline] | None:
    """None if this group cannot tell: a rehearsal, or ranks that never said what they run on."""
    identified = run.plan.imported or run.roster.ranks
    if not (run.plan.baselines and run.has_own_gpus and identified):
        return None
    bounds, cases = Bounds(run), run.transfers
    matched = {id(each) for planned in cases for each in bounds.own_baselines(planned)}
    for unmatched in (report.unmatched_baselines for report in of_commands):
        if unmatched is not None:
            left = {each.index for each in unmatched}
            matched |= {id(b) for index, b in enumerate(run.plan.baselines) if index not in left}
    return [
        UnmatchedBaseline(
            index=index,
            description=_described(baseline),
            spare=bool(matched)
            and not any(is_about(baseline, e.workload.type, e.case) for e in cases),
        )
        for index, baseline in enumerate(run.plan.baselines)
        if id(baseline) not in matched
    ]


def idle_baselines(unmatched: list[UnmatchedBaseline]) -> Iterator[Finding]:
    if unmatched:
        named = listed(f"number {each.index + 1} ({each.description})" for each in unmatched)
        yield finding(
            FindingKind.NOT_TESTED,
            f"These baselines match nothing that ran, so they judged nothing: {named}.",
            "Correct their gpu, ranks, size and other fields, run those cases, or take them out.",
        )


def _described(baseline: Baseline) -> str:
    gpus = f"{baseline.ranks} × {baseline.gpu}" if baseline.ranks else baseline.gpu
    what = baseline.case or baseline.collective or baseline.workload
    return f"{gpus}, {what}, {format_size(baseline.size)}"

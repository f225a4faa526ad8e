"""Once every group of a validation has a result, each is judged again against the others.

That can only make a verdict worse, so until then a pass is provisional and counts for nothing.
"""

from collections.abc import Callable, Mapping, Sequence

from commval.api.model import WorkloadType
from commval.judge import Peers
from commval.report.model import GroupReport, Verdict, worst
from commval_operator.model.actions import Compare
from commval_operator.model.failure import Failure
from commval_operator.model.requirement import Strictness
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import FindingSummary, Result
from commval_operator.model.wording import unreadable
from commval_operator.policy.results.coverage import failed_cases, passed_large, speeds_in
from commval_operator.policy.results.summary import summarise


def awaits_comparison(result: Result, validation: Validation) -> bool:
    if (speed := result.speed) is None:
        return False
    has_peers = validation.roster is not None and len(validation.roster.groups) > 1
    return (has_peers and any(speed.figures())) or Peers([speed]).worsens(speed)


def comparisons(
    results: Mapping[str, Result], failures_of: Callable[[str], list[Failure]]
) -> dict[str, Compare]:
    """By group, for those that have yet to be compared."""
    speeds = {name: result.speed for name, result in results.items() if result.speed}
    peers = Peers(speeds.values())
    wanted = [
        name
        for name, speed in speeds.items()
        if not results[name].compared and (results[name].provisional or peers.worsens(speed))
    ]
    if not wanted:
        return {}
    sound = (
        speed
        for name, speed in speeds.items()
        if results[name].verdict is not Verdict.FAILED
        and not any(f.requirement.speeds for n in results[name].nodes for f in failures_of(n))
    )
    control_group = Peers(sound, fewest=1)
    return {name: Compare(peers, tuple(control_group.vouch_for(speeds[name]))) for name in wanted}


def after_comparison(
    old: Result, report: GroupReport, vouched: Sequence[WorkloadType], *, any_size: bool
) -> Result:
    """`old`, with what the other groups have shown in `report`."""
    new, coverage = summarise(report, None, old.completed_at), old.coverage
    if coverage:
        speeds = speeds_in(report)
        # Two slow racks keep up with each other, so only sound ones make a bound any stricter.
        strict = {w: dict.fromkeys(speeds.get(w, ()), Strictness.FIGURE) for w in vouched}
        changes = {
            "speeds": coverage.speeds | strict if new.verdict is Verdict.PASSED else speeds,
            "large": coverage.large and passed_large(report, any_size=any_size),
            "failed": failed_cases(report, coverage.cases),
            "missed": speeds_in(report, only_missed=True),
        }
        coverage = coverage.model_copy(update=changes)
    shown = {"verdict": new.verdict, "workloads": new.workloads, "headlines": new.headlines}
    return _compared(old, new.findings, coverage=coverage, **shown)


def not_compared(old: Result, config_map: str) -> Result:
    """For a group whose report cannot be read. Its failures stand, and its pass does not."""
    findings = [*old.findings, FindingSummary.of(unreadable("report", config_map))]
    coverage = old.coverage and old.coverage.model_copy(update={"large": False})
    verdict = worst(finding.kind.verdict for finding in findings)
    return _compared(old, findings, verdict=verdict, coverage=coverage)


def _compared(old: Result, findings: list[FindingSummary], **changes: object) -> Result:
    settled = [_cause(finding) for finding in old.findings] if old.settled else []
    marked = [each.model_copy(update={"acted_on": _cause(each) in settled}) for each in findings]
    return old.model_copy(
        update={**changes, "findings": marked, "provisional": False, "compared": True}
    )


def _cause(finding: FindingSummary) -> object:
    """A slow part stays the same finding when it comes to explain one more slow workload."""
    return finding.kind, finding.suspects or finding.workloads

"""Once every group of a validation has a result, each is judged again against the others.

That can only make a verdict worse, so until then a pass is provisional and releases no node.
"""

from collections.abc import Mapping, Sequence

from commval.api.model import WorkloadType
from commval.judge import Peers
from commval.report.model import GroupReport, Verdict, worst
from commval_operator.model.actions import Compare
from commval_operator.model.snapshot import Validation
from commval_operator.model.stored import FindingSummary, Result
from commval_operator.model.wording import unreadable
from commval_operator.policy.results.proof import failed_cases
from commval_operator.policy.results.records import NodeHealthIndex
from commval_operator.policy.results.summary import summarise


def awaits_comparison(result: Result, validation: Validation) -> bool:
    if (speed := result.speed) is None:
        return False
    has_peers = validation.roster is not None and len(validation.roster.groups) > 1
    return (has_peers and any(speed.figures())) or Peers([speed]).worsens(speed)


def comparisons(results: Mapping[str, Result], health: NodeHealthIndex) -> dict[str, Compare]:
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
    in_good_standing = (
        speed
        for name, speed in speeds.items()
        if results[name].verdict is not Verdict.FAILED
        and not any(map(health.awaits_judged_speed, results[name].nodes))
    )
    witnesses = Peers(in_good_standing, fewest=1)
    return {name: Compare(peers, tuple(witnesses.vouch_for(speeds[name]))) for name in wanted}


def after_comparison(old: Result, report: GroupReport, vouched: Sequence[WorkloadType]) -> Result:
    """`old`, with what the other groups have shown in `report`."""
    new = summarise(report, None, old.completed_at)
    passed = new.verdict is Verdict.PASSED
    return _compared(
        old,
        new.findings,
        verdict=new.verdict,
        workloads=new.workloads,
        proven=[name for name in old.proven if name in new.proven],
        # Two slow racks keep up with each other.
        speed_judged=sorted({*old.speed_judged, *vouched}) if passed else new.speed_judged,
        floor_judged={
            name: v for name, v in old.floor_judged.items() if not (passed and name in vouched)
        },
        missed=new.missed,
        thorough=old.thorough and new.thorough,
        headlines=new.headlines,
        proof=old.proof and old.proof.model_copy(update={"failed": failed_cases(report)}),
    )


def not_compared(old: Result, config_map: str) -> Result:
    """For a group whose report cannot be read. Its failures stand, and its pass does not."""
    findings = [*old.findings, FindingSummary.of(unreadable("report", config_map))]
    verdict = worst(finding.kind.verdict for finding in findings)
    return _compared(old, findings, verdict=verdict, proven=[], thorough=False)


def _compared(old: Result, findings: list[FindingSummary], **changes: object) -> Result:
    settled = [_cause(finding) for finding in old.findings] if old.settled else []
    marked = [each.model_copy(update={"acted_on": _cause(each) in settled}) for each in findings]
    return old.model_copy(
        update={**changes, "findings": marked, "provisional": False, "compared": True}
    )


def _cause(finding: FindingSummary) -> object:
    """A slow part stays the same finding when it comes to explain one more slow workload."""
    return finding.kind, finding.suspects or finding.workloads

"""Which of a validation's results are judged again, once every group has one."""

from collections.abc import Mapping

from commval.judge import Peers
from commval.report.model import Verdict
from commval_operator.actions import Compare
from commval_operator.policy.records import Standings
from commval_operator.stored import Result


def comparisons(results: Mapping[str, Result], standings: Standings) -> dict[str, Compare]:
    """For the groups that the others may fail, and those whose pass would clear a failure."""
    speeds = {name: result.speed for name, result in results.items() if result.speed}
    peers = Peers(speeds.values())
    wanted = [
        name
        for name, speed in speeds.items()
        if not results[name].compared
        and (peers.worsens(speed) or _may_clear(results[name], standings))
    ]
    if not wanted:
        return {}
    in_good_standing = (
        speed
        for name, speed in speeds.items()
        if results[name].verdict is not Verdict.FAILED
        and not any(map(standings.awaits_judged_speed, results[name].nodes))
    )
    witnesses = Peers(in_good_standing, fewest=1)
    return {name: Compare(peers, tuple(witnesses.vouch_for(speeds[name]))) for name in wanted}


def _may_clear(result: Result, standings: Standings) -> bool:
    return result.is_provisional_pass and (
        result.company.any_in_quarantine or any(map(standings.is_failing, result.nodes))
    )

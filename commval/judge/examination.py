"""Runs every check on a run, and sorts what they say. No words are written, and no verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from commval.judge.causes import choose_causes
from commval.judge.checks.conditions import check_conditions
from commval.judge.checks.corruption import check_corruption
from commval.judge.checks.coverage import check_coverage
from commval.judge.checks.fabric import check_fabric
from commval.judge.checks.faults import check_faults
from commval.judge.checks.heat import check_heat
from commval.judge.checks.host_link import check_host_links
from commval.judge.checks.link_errors import check_link_errors
from commval.judge.checks.links import check_links
from commval.judge.checks.network import check_network
from commval.judge.checks.passive import check_passive
from commval.judge.checks.recovery import check_recovery
from commval.judge.checks.slow_parts import check_slow_parts
from commval.judge.checks.speed import check_speed
from commval.judge.checks.throttling import check_throttling
from commval.judge.checks.transport import check_transport
from commval.judge.checks.trends import check_trends
from commval.judge.checks.versions import check_versions
from commval.judge.checks.xids import check_xids
from commval.judge.model.fact import CaseKey, Fact
from commval.judge.model.observation import Compared, Measured, Note, Observation, Untested
from commval.judge.model.run import GroupRun
from commval.report.model import Measurement

CHECKS: list[Callable[[GroupRun], Iterable[Observation]]] = [
    check_conditions, check_corruption, check_coverage, check_fabric, check_faults, check_heat,
    check_host_links, check_link_errors, check_links, check_network, check_passive,
    check_recovery, check_slow_parts, check_speed, check_throttling, check_transport,
    check_trends, check_versions, check_xids,
]  # fmt: skip
_OTHER_GPUS = "the other GPUs in the group"


@dataclass
class Examination:
    run: GroupRun
    causes: list[Fact] = field(default_factory=list)
    measurements: dict[CaseKey, Measurement] = field(default_factory=dict)
    untested: dict[CaseKey, set[str]] = field(default_factory=lambda: defaultdict(set))
    notes: set[str] = field(default_factory=set)


def examine(run: GroupRun, also: Iterable[Observation] = ()) -> Examination:
    """`also` is what is known about the same group from elsewhere."""
    found, facts, compared = Examination(run), [], []
    for each in (*also, *(observation for check in CHECKS for observation in check(run))):
        match each:
            case Fact():
                facts.append(each)
            case Measured(key, measurement):
                found.measurements[key] = measurement
            case Compared():
                compared.append(each)
            case Untested(key, reason):
                found.untested[key].add(reason)
            case Note(text):
                found.notes.add(text)
    for each in compared:
        shown = found.measurements[each.key].model_copy(update=each.fields)
        shown.judged_by = shown.judged_by or (_OTHER_GPUS if run.has_own_gpus else None)
        found.measurements[each.key] = shown
    found.causes = choose_causes(run, facts, found.untested.keys())
    return found

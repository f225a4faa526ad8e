"""A rack's record after a year of nightly runs, made by the operator's own policies."""

from datetime import UTC, datetime, timedelta
from functools import cache

from benchmarks.fleet_rig import NAMESPACE, TRAYS, Rig, for_rack, in_parallel
from commval.api.model import Profile
from commval.api.spec import ValidationSpec
from commval.api.status import ValidationStatus
from commval.judge import judge_group
from commval_operator.kube.storage import config_map
from commval_operator.model import names
from commval_operator.model.holds import Machine
from commval_operator.model.records import NodeRecord
from commval_operator.model.requirement import Interconnect
from commval_operator.model.snapshot import Meta, Record, Validation
from commval_operator.model.spells import Cause, Spell, as_text
from commval_operator.model.stored import Result, Run, Stores, from_text, to_text
from commval_operator.policy.health.commit import entry_after
from commval_operator.policy.health.failures import failures_in
from commval_operator.policy.health.fleet import FleetHealth
from commval_operator.policy.results.coverage import coverage_of
from commval_operator.policy.results.summary import summarise
from lab.simulated_rack import Corrupts, rack_evidence, rack_plan

NIGHTS = 365
NIGHTS_A_FAULT = 14
"""A GPU of the rack fails this often, and is replaced the next day."""
NIGHTS_A_REBOOT = 7
"""A gate holds every tray this often, which fills its spells out of service."""
_RACK = "RACK"


def _night(validation: Validation, faulty_rank: int | None) -> Result:
    plan, at = rack_plan(validation.spec, group=_RACK), validation.meta.created_at
    faults = [] if faulty_rank is None else [Corrupts(faulty_rank)]
    report = judge_group(plan, rack_evidence(plan, *faults))
    run = Run(nodes=plan.nodes, ranks_per_node=4, reach=Interconnect.CLIQUE, started_at=at)
    coverage = coverage_of(plan, report, validation, run, {}, any_size=False)
    return summarise(report, run, at).model_copy(update={"coverage": coverage})


def _with_gpus(result: Result, at: datetime, spares: dict[int, str]) -> Result:
    assert result.coverage is not None
    gpus = {
        node: [
            each.model_copy(update={"id": spares.get(4 * tray + each.gpu, each.id)})
            for each in fitted
        ]
        for tray, (node, fitted) in enumerate(result.coverage.gpus.items())
    }
    coverage = result.coverage.model_copy(update={"gpus": gpus, "started_at": at})
    return result.model_copy(update={"completed_at": at, "coverage": coverage})


@cache
def _year() -> dict[str, str]:
    """The GPUs that fail are the ones before the simulator's own, which are fitted at the end."""
    first = datetime.now(UTC) - timedelta(days=NIGHTS)
    meta = Meta(NAMESPACE, "nightly-29000000", "uid", first)
    nightly = Validation(meta, ValidationSpec(profile=Profile.QUICK), ValidationStatus())
    faults = {n: n // NIGHTS_A_FAULT * 11 % 72 for n in range(0, NIGHTS - 1, NIGHTS_A_FAULT)}
    doomed = {rank: f"GPU-{rank:036}" for rank in faults.values()}
    passed, entries = _night(nightly, None), dict[str, NodeRecord]()
    for night in range(NIGHTS):
        result = _night(nightly, faults[night]) if night in faults else passed
        result = _with_gpus(result, first + timedelta(days=night), doomed)
        health = FleetHealth([Record(NAMESPACE, _RACK, "", entries)], {}, [NAMESPACE])
        found = failures_in(result, meta)
        entries = {n: entry_after(result, meta, n, found.get(n, []), health) for n in result.nodes}
        doomed.pop(faults.get(night, -1), None)
    # Without a machine on record, a Node object made today would count as one that just joined.
    known = {"machine": Machine(), "origins": ["0123456789"]}
    reboots = (first + timedelta(days=night) for night in range(0, NIGHTS, NIGHTS_A_REBOOT))
    known["spells"] = as_text(Spell(Cause.REBOOT, at, at + timedelta(hours=1)) for at in reboots)
    return {tray: to_text(entry.model_copy(update=known)) for tray, entry in entries.items()}


def _data(rack: str) -> dict[str, str]:
    year = _year().items()
    return {f"{rack}-{tray}": for_rack(text.replace(_RACK, rack), rack) for tray, text in year}


def rack_bytes() -> int:
    data = _data("rack-0000")
    if len(data) != TRAYS or any(from_text(NodeRecord, each).failures for each in data.values()):
        raise SystemExit("the year did not end with every tray sound")
    return sum(len(tray) + len(text) for tray, text in data.items())


def store_history(rig: Rig, racks: int) -> None:
    def store(rack: str) -> None:
        metadata = {"name": names.record_name(rack), "labels": {names.GROUP_LABEL: rack}}
        rig.api.create(config_map(metadata, Stores.RECORD, {"data": _data(rack)}))

    _year()
    in_parallel(store, (f"rack-{number:04}" for number in range(racks)))

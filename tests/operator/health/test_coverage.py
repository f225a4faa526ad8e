"""What a pass proves, from a spec through the judge to the record."""

import re
from pathlib import Path

import pytest
import yaml

from commval.evidence.model import WorkloadEvidence
from commval.importers.commands import Printed, read_command
from commval.judge import judge_group
from commval.loading.loader import parse_spec
from commval.report.model import FindingKind
from commval_operator.kube.manifests import plan_for
from commval_operator.policy.results.coverage import coverage_of
from commval_operator.policy.results.summary import summarise
from lab.simulated_rack import Corrupts, SlowGpu
from tests.importers.outputs import SAMPLES
from tests.operator.builders import (
    ALLREDUCE,
    after,
    committed,
    entries_after,
    failing,
    finding,
    health_of,
    node,
    rack,
    result,
    run,
    validation,
    written,
)
from tests.operator.policy.test_grouping import selections
from tests.operator.stage import evidence_of

TRAYS = rack("a", 3, product="Lab")
NAMES = [tray.name for tray in TRAYS]
PAIRS, SUMS = {"type": "mnnvl-bandwidth"}, {"type": "allreduce", "sizes": ["1Gi"]}


def outcome(spec, *faults, nodes=TRAYS, at=1, records=(), edit=lambda evidence: None):
    (selection,) = selections(nodes, records=records, **spec).values()
    plan = plan_for(parse_spec(spec), "rack", selection.run)
    evidence = evidence_of(plan, *faults)
    edit(evidence)
    report = judge_group(plan, evidence, findings=selection.findings)
    turn = selection.run.model_copy(update={"started_at": after(at)})
    coverage = coverage_of(plan, report, validation(nodes, **spec), turn, {}, any_size=False)
    return summarise(report, turn, after(at)).model_copy(update={"coverage": coverage})


def command_outcome(sample, *arguments, at, edit=lambda text: text):
    command = {"type": "command", "name": "stock", "command": ["all_reduce_perf", *arguments]}
    spec, trays = {"workloads": [command]}, rack("tray")

    def printing(evidence):
        plan = plan_for(parse_spec(spec), "rack", run([tray.name for tray in trays]))
        text = (SAMPLES / "written" / sample).read_text() if sample else "all is well\n"
        printed = [Printed(name, name, edit(text) * (name == "tray-00")) for name in plan.nodes]
        said = read_command(plan, plan.workloads[1], printed)
        evidence.workloads.append(WorkloadEvidence(index=1, type="command", command=said))

    return outcome(spec, nodes=trays, at=at, edit=printing)


def test_what_a_command_found_is_cleared_only_by_a_recognised_pass_of_the_same_cases():
    def smaller(text):
        return re.sub(r"(?m)^ *\d{10,} .*\n", "", text)

    slow = command_outcome("table-slow-rack.txt", at=1)
    silent = command_outcome(None, at=2)
    weaker = command_outcome("table-healthy.txt", "-e", "512M", at=3, edit=smaller)
    assert [each.verdict for each in (slow, silent, weaker)] == ["Failed", "Passed", "Passed"]
    assert len(failing(slow, silent, weaker)) == 18
    assert failing(slow, command_outcome("table-healthy.txt", "-n", "50", at=4)) == []


@pytest.mark.parametrize("workload", ["fabric-health", "host-bandwidth", "heat", "command"])
def test_a_pass_that_moved_nothing_between_gpus_makes_no_node_fit(workload):
    is_command = workload == "command"
    idle = (
        command_outcome(None, at=1) if is_command else outcome({"workloads": [{"type": workload}]})
    )
    gated = idle.coverage.model_copy(update={"gate": "ns/gate"})
    entries = entries_after(idle.model_copy(update={"coverage": gated})).values()
    assert idle.verdict == "Passed"
    assert {(entry.last_pass, len(entry.gate_passes)) for entry in entries} == {(None, 0)}


def test_a_fault_of_a_heated_run_is_not_cleared_cold():
    hot, cold = {"workloads": [PAIRS], "heat": True}, {"workloads": [PAIRS]}
    failed = outcome(hot, Corrupts(1))
    assert failing(failed, outcome(cold, at=2)) == ["a-00"]
    assert failing(failed, outcome(hot, at=2)) == []


def test_a_fault_that_a_library_showed_too_is_cleared_without_the_library():
    own = {"type": "custom-allreduce"}
    failed = outcome({"workloads": [PAIRS, own | {"library": "torch"}]}, Corrupts(1))
    assert failing(failed) == ["a-00"]
    assert failing(failed, outcome({"workloads": [PAIRS, own]}, at=2)) == []


def held_to(gbps):
    return {"workloads": [SUMS | {"thresholds": [{"size": "1Gi", "minBusBandwidthGBps": gbps}]}]}


@pytest.mark.parametrize(("gpus", "expected"), [(4, []), (2, ["a-00"])])
def test_a_pass_on_some_of_a_trays_gpus_clears_nothing(gpus, expected):
    failed = outcome({"workloads": [PAIRS]}, Corrupts(1))
    retest = outcome({"workloads": [PAIRS], "gpusPerNode": gpus}, at=2)
    assert (retest.verdict, failing(failed, retest)) == ("Passed", expected)


@pytest.mark.parametrize(("workload", "expected"), [("fabric-health", ["a-00"]), ("allreduce", [])])
def test_link_errors_are_cleared_only_under_traffic(workload, expected):
    errors = finding("a-00", kind=FindingKind.LINK_ERRORS, workloads=["fabric-health"])
    traffic = outcome({"workloads": [{"type": "allreduce"}]}).coverage
    retest = outcome({"workloads": [{"type": workload}]})
    assert (retest.verdict, failing(result(errors, coverage=traffic), retest)) == (
        "Passed",
        expected,
    )


def test_a_slow_rack_is_not_cleared_by_a_floor():
    slow, by_floor = outcome(held_to(890)), outcome({"workloads": [SUMS]}, at=2)
    assert (slow.verdict, by_floor.verdict) == ("Failed", "Passed")
    assert failing(slow, by_floor) == NAMES
    assert failing(slow, by_floor, outcome(held_to(1), at=3)) == []


def test_a_slow_gpu_is_cleared_against_its_neighbours():
    retest = outcome({"workloads": [SUMS]})
    slow = finding("a-00", workloads=[ALLREDUCE])
    assert failing(result(slow, coverage=retest.coverage), retest) == []


def test_a_workload_that_does_not_apply_has_not_passed():
    spec = {"workloads": [PAIRS, SUMS], "target": {"groupBy": "all"}}
    over_the_network = outcome(spec, nodes=rack("a", 1) + rack("b", 1))
    assert over_the_network.workloads == {"fabric-health": True, "allreduce": True}


def test_a_node_that_no_rank_reported_from_has_not_passed():
    def drop_last_node(evidence):
        del evidence.ranks[-4:]

    partial = outcome({"workloads": [SUMS]}, edit=drop_last_node)
    assert not any(entry.last_pass for entry in entries_after(partial).values())


@pytest.mark.slow
@pytest.mark.parametrize("fault", [Corrupts(30), SlowGpu(30, 0.5)])
def test_the_examples_quarantine_a_tray_and_lift_it(fault):
    def example(name):
        return yaml.safe_load((Path(__file__).parents[3] / "examples" / name).read_text())["spec"]

    nightly, repair = example("nightly.yaml")["template"]["spec"], example("after-repair.yaml")
    trays = rack("tray")
    night = committed(outcome(nightly, fault, nodes=trays), health_of(nodes=trays), **nightly)
    ((tray, mark),), records = night.marks, written([], night.writes)
    trays[7] = node(tray.name, "tray.1", quarantine=mark.quarantine)
    retest = outcome(repair, nodes=trays, at=2, records=records)
    lifted = committed(retest, health_of(records, trays), **repair).marks
    assert [(each.name, mark.quarantine) for each, mark in lifted] == [("tray-07", None)]

import pytest

from commval.api.kubernetes import LabelSelector
from commval.catalogue.plan import build_plan
from commval.drill import Drill, DrillKind, parse_drill
from commval.errors import InputError
from commval.loading.loader import parse_spec
from commval.report.model import Verdict, worst


def plan_for(spec, nodes=2, ranks_per_node=4):
    names = [f"tray-{n}" for n in range(nodes)]
    return build_plan(parse_spec(spec), group="rack", nodes=names, ranks_per_node=ranks_per_node)


@pytest.mark.parametrize(
    ("backend", "types"), [("cuda", ["fabric-health", "allreduce"]), ("cpu", ["allreduce"])]
)
def test_fabric_health_always_runs_on_gpus_and_only_there(backend, types):
    plan = plan_for({"backend": backend, "workloads": [{"type": "allreduce"}]})
    assert [workload.type for workload in plan.workloads] == types


def test_a_burn_in_extends_the_deadline():
    plan = plan_for({"profile": "burn-in", "duration": "2h"})
    assert (plan.burn_in_seconds, plan.run_seconds) == (7200, 7200 + 2 * 900)


@pytest.mark.parametrize(("nodes", "ranks_per_node"), [(1, 1), (1025, 4)])
def test_a_group_outside_the_limits_is_refused(nodes, ranks_per_node):
    with pytest.raises(InputError, match="2 to 4096 ranks"):
        plan_for({}, nodes, ranks_per_node)


def test_failed_outranks_inconclusive_and_nothing_never_passes():
    assert worst([Verdict.PASSED, Verdict.FAILED, Verdict.INCONCLUSIVE]) is Verdict.FAILED
    assert worst([Verdict.PASSED, Verdict.INCONCLUSIVE]) is Verdict.INCONCLUSIVE
    assert worst([]) is Verdict.INCONCLUSIVE


def test_a_drill_reads_back():
    drill = parse_drill("slow:rank=3,factor=2.5")
    assert drill == Drill(DrillKind.SLOW, 3, 2.5)
    assert parse_drill(str(drill)) == drill


@pytest.mark.parametrize(
    "text",
    ["bitflip", "melt:rank=1", "hang:rank=-1", "hang:rank=1,factor=2", "slow:rank=1,factor=1"],
)
def test_a_bad_drill_is_quoted(text):
    with pytest.raises(InputError, match=text):
        parse_drill(text)


@pytest.mark.parametrize(
    ("operator", "values", "matches"),
    [
        ("In", ["a"], [True, False, False]),
        ("NotIn", ["a"], [False, True, True]),
        ("Exists", [], [True, True, False]),
        ("DoesNotExist", [], [False, False, True]),
    ],
)
def test_selectors_mean_what_they_do_in_kubernetes(operator, values, matches):
    selector = LabelSelector(
        match_expressions=[{"key": "rack", "operator": operator, "values": values}]
    )
    assert [selector.matches(labels) for labels in ({"rack": "a"}, {"rack": "b"}, {})] == matches

"""Groups of one shape share their cases, and still each get the plan that is theirs."""

from itertools import product

from commval.api.spec import ValidationSpec
from commval.catalogue.plan import build_plan
from commval_operator.manifests import plan_for
from commval_operator.stored import Reach
from tests.operator.builders import run


def test_each_plan_equals_one_built_from_nothing():
    specs = [ValidationSpec(), ValidationSpec(profile="quick")]
    shapes = list(product(specs, (2, 18), (2, 4), (Reach.CLIQUE, Reach.NETWORK)))
    for first, second in product(shapes, shapes):
        for group, (spec, size, ranks, reach) in (("a", first), ("b", second)):
            nodes = [f"{group}-{number}" for number in range(size)]
            plan = plan_for(spec, group, run(nodes, ranks_per_node=ranks, reach=reach))
            assert plan == build_plan(
                spec,
                group=group,
                nodes=nodes,
                ranks_per_node=ranks,
                one_clique=reach is Reach.CLIQUE,
            )


def test_the_cases_are_built_once():
    spec = ValidationSpec()
    first, second = (plan_for(spec, name, run([f"{name}-0", f"{name}-1"])) for name in "ab")
    assert first.workloads is second.workloads

"""Declaring `partitions` excuses a rack that is split on purpose, and nothing else."""

import pytest

from lab.simulated_rack import SlowPair
from tests.operator.builders import node
from tests.operator.cluster import Cluster

PAIRS = {"type": "mnnvl-bandwidth"}
HALVED = {"rackLabel": "rack", "partitions": 2}


def split(first, second):
    cliques = ["a.1"] * first + ["a.2"] * second
    return [node(f"a-{n:02}", clique, "a", "Lab") for n, clique in enumerate(cliques)]


@pytest.mark.parametrize(("sizes", "phase"), [((3, 3), "Passed"), ((4, 2), "Inconclusive")])
def test_a_pair_does_not_clear_across_partitions(sizes, phase):
    cluster = Cluster(split(6, 0))
    cluster.validate("night", PAIRS, fault=SlowPair(1, 22, 0.5))
    cluster.put(*split(*sizes))
    assert cluster.validate("apart", PAIRS, target=HALVED).phase == phase
    assert cluster.quarantined == cluster.failing == ["a-00", "a-05"]


def test_a_stray_is_not_cleared_by_calling_it_a_partition():
    cluster = Cluster(split(6, 2))
    cluster.validate("night", PAIRS, target={"rackLabel": "rack"})
    cluster.validate("own", PAIRS, target=HALVED | {"nodeNames": ["a-06", "a-07"]})
    assert cluster.failing == ["a-06", "a-07"]
    assert cluster.validate("meant", PAIRS, target=HALVED | {"expectedNodes": 2}).phase == "Passed"
    assert cluster.failing == []

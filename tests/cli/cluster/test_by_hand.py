import pytest

from commval.errors import InputError
from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.fleet_view import FleetView
from commval_cli.cluster.installation import Operator
from lab.simulated_rack import Corrupts
from tests.operator.builders import NOW, rack
from tests.operator.cluster import Cluster


def test_a_release_from_a_namespace_without_the_node_s_record_changes_nothing():
    cluster = Cluster(rack("a", 3, product="Lab"))
    cluster.validate("night", {"type": "mnnvl-bandwidth"}, fault=Corrupts(3))
    view = FleetView(dict(cluster.snapshot().fleet.nodes), [], [])
    person = ByHand(cluster, Operator("default", None, []), view, "why", None, NOW)
    with pytest.raises(InputError, match="pass -n ns"):
        person.release(["a-00"])
    assert cluster.quarantined == cluster.failing == ["a-00"]

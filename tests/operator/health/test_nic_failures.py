"""A NIC's failure is its own: only network-bandwidth clears it, and its GPU is not blamed."""

import pytest

from commval_operator.model.requirement import Interconnect
from commval_operator.policy.results.coverage import coverage_of
from commval_operator.policy.results.summary import summarise
from lab.simulated_network import SlowNic
from lab.simulated_rack import SlowGpu
from tests.judge.builders import Group
from tests.operator.builders import after, entries_after, run, validation

NETWORK, NVLINK = "network-bandwidth", "mnnvl-bandwidth"


def outcome(*workloads, faults=(), reach=Interconnect.CLIQUE):
    group = Group(*workloads, faults=faults)
    report, turn = group.judge(), run(group.plan.nodes, reach=reach)
    coverage = coverage_of(group.plan, report, validation([]), turn, {}, any_size=False)
    return summarise(report, turn, after(0)).model_copy(update={"coverage": coverage})


def record_after(*results):
    def dated(place, result):
        coverage = result.coverage.model_copy(update={"started_at": after(place)})
        return result.model_copy(update={"completed_at": after(place), "coverage": coverage})

    return entries_after(*(dated(*each) for each in enumerate(results)))["n1"]


def standing(record):
    return [(each.gpu, each.nic) for each in record.failures]


@pytest.mark.parametrize(
    ("later", "cleared"),
    [
        (lambda: outcome(), False),
        (lambda: outcome(NETWORK, faults=[SlowNic(0)]), False),
        (lambda: outcome({"type": NETWORK, "sizes": ["1Mi"]}), False),
        (lambda: outcome(NETWORK), True),
    ],
)
def test_only_a_pass_of_the_same_transfers_clears_it(later, cleared):
    found = outcome(NETWORK, faults=[SlowNic(6)], reach=Interconnect.NETWORK)
    assert standing(record_after(found, later())) == ([] if cleared else [(2, "mlx5_2")])


def test_a_nic_that_fails_twice_does_not_ask_for_a_new_gpu():
    failing = [outcome(NETWORK, faults=[SlowNic(6)]) for _ in range(2)]
    record = record_after(*failing, outcome(NETWORK))
    assert standing(record) == []
    assert [part.failed_at for part in record.parts] == [[]] * 4
    assert [(each.what, each.nic) for each in record.events] == [
        ("Failed", "mlx5_2"),
        ("Cleared", "mlx5_2"),
    ]


def test_a_gpus_failure_and_its_nics_stand_apart():
    nic, gpu = outcome(NETWORK, faults=[SlowNic(6)]), outcome(NVLINK, faults=[SlowGpu(6, 0.3)])
    assert standing(record_after(nic, gpu)) == [(2, "mlx5_2"), (2, None)]
    assert standing(record_after(nic, gpu, outcome(NVLINK))) == [(2, "mlx5_2")]
    assert standing(record_after(nic, gpu, outcome(NETWORK))) == [(2, None)]


def test_a_nic_that_fails_again_after_it_was_cleared_is_not_cleared_by_a_pass():
    failed, passed = outcome(NETWORK, faults=[SlowNic(6)]), outcome(NETWORK)
    record = record_after(failed, passed, failed, passed)
    assert [(each.nic, each.repeated) for each in record.failures] == [("mlx5_2", True)]
    assert [part.failed_at for part in record.parts] == [[]] * 4

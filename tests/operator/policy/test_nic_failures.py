"""A NIC's failure is its own: only network-bandwidth clears it, and its GPU is not blamed."""

import pytest

from commval_operator.model.snapshot import Record
from commval_operator.model.stored import GpuSighting, Interconnect, Proof
from commval_operator.policy.results.proof import cases_of, failed_cases
from commval_operator.policy.results.records import NodeHealthIndex, updated_records
from commval_operator.policy.results.summary import summarise
from lab.simulated_network import SlowNic
from lab.simulated_rack import SlowGpu
from tests.judge.builders import Group
from tests.operator.builders import after, meta

NETWORK, NVLINK = "network-bandwidth", "mnnvl-bandwidth"


def run(*workloads, faults=(), reach=Interconnect.CLIQUE):
    group = Group(*workloads, faults=faults)
    report = group.judge()
    proof = Proof(
        cases=cases_of(group.plan),
        failed=failed_cases(report),
        started_at=after(0),
        gpus={"n1": [GpuSighting(id=f"GPU-{gpu}", gpu=gpu) for gpu in range(4)]},
    )
    return summarise(report, None, after(0)).model_copy(update={"proof": proof, "reach": reach})


def record_after(*results):
    records = []
    for place, result in enumerate(results):
        dated = result.model_copy(update={"completed_at": after(place)})
        changed = updated_records(dated, meta(f"v{place}"), NodeHealthIndex(records))
        records.append(Record("ns", f"record-{place}", "1", changed))
    return NodeHealthIndex(records).newest["n1"]


def standing(record):
    return [(each.gpu, each.nic) for each in record.failures]


@pytest.mark.parametrize(
    ("later", "cleared"),
    [
        (lambda: run(), False),
        (lambda: run(NETWORK, faults=[SlowNic(0)]), False),
        (lambda: run({"type": NETWORK, "sizes": ["1Mi"]}), False),
        (lambda: run(NETWORK), True),
    ],
)
def test_only_a_pass_of_the_same_transfers_clears_it(later, cleared):
    found = run(NETWORK, faults=[SlowNic(6)], reach=Interconnect.NETWORK)
    assert standing(record_after(found, later())) == ([] if cleared else [(2, "mlx5_2")])


def test_a_nic_that_fails_twice_does_not_ask_for_a_new_gpu():
    failing = [run(NETWORK, faults=[SlowNic(6)]) for _ in range(2)]
    record = record_after(*failing, run(NETWORK))
    assert standing(record) == []
    assert [part.failed_at for part in record.parts] == [[]] * 4
    assert [(each.what, each.nic) for each in record.events] == [
        ("Failed", "mlx5_2"),
        ("Cleared", "mlx5_2"),
    ]


def test_a_gpus_failure_and_its_nics_stand_apart():
    nic, gpu = run(NETWORK, faults=[SlowNic(6)]), run(NVLINK, faults=[SlowGpu(6, 0.3)])
    assert standing(record_after(nic, gpu)) == [(2, "mlx5_2"), (2, None)]
    assert standing(record_after(nic, gpu, run(NVLINK))) == [(2, "mlx5_2")]
    assert standing(record_after(nic, gpu, run(NETWORK))) == [(2, None)]

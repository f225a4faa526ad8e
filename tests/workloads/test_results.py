"""From each rank's account to one result, and what the drills do to the data."""

import pytest
import torch

from commval.api.model import Collective
from commval.catalogue.case import Case
from commval.drill import Drill, DrillKind
from commval.evidence.model import Mismatch
from commval_workloads.backends.base import PathProof
from commval_workloads.harness.drills import DataPath
from commval_workloads.harness.results import Account, combine

CASE = Case(name="case", collective=Collective.ALLREDUCE, headline=True)


def test_time_is_the_median_of_the_slowest_rank():
    times = [[10, 50, 10], [20, 10, 10], [10, 10, 40], [10, 10, 10]]
    result = combine(CASE, [Account(1, size_bytes=1_000_000, times_us=each) for each in times])
    assert (result.time_us, result.spread_us, result.rank_times_us) == (40, 15, [10] * 4)
    assert (result.algorithm_bandwidth_gbps, result.bus_bandwidth_gbps) == (25, 37.5)


def test_one_rank_that_compared_nothing_leaves_the_case_unchecked():
    assert combine(CASE, [Account(1), Account(3)]).checked
    assert not combine(CASE, [Account(1), Account(0)]).checked


def test_one_ranks_fallback_shows_with_its_log_line():
    healthy = PathProof(("P2P/MNNVL",), "NVLS", 72, "via P2P/MNNVL")
    fallen = PathProof(("NET/IB",), None, 0, "via NET/IB")
    result = combine(CASE, [Account(path=path) for path in (healthy, healthy, fallen)])
    assert result.transports == ["NET/IB", "P2P/MNNVL"]
    assert (result.algorithm, result.mnnvl_clique_size) == ("NVLS", 0)
    assert result.log_excerpt == "via P2P/MNNVL\nvia NET/IB"


@pytest.mark.parametrize(
    ("said", "available"), [([None, None], None), ([True, None], True), ([True, False], False)]
)
def test_one_gpu_without_multicast_keeps_all_from_it(said, available):
    accounts = [Account(path=PathProof(nvls_available=each)) for each in said]
    assert combine(CASE, accounts).nvls_available is available


def test_repeats_add_up_and_keep_the_first():
    account = Account()
    for offset in (8, 4):
        account.add(Mismatch(rank=0, peer=1, count=3, first_offset=offset, stage="read"))
    assert [(each.count, each.first_offset) for each in account.mismatches.values()] == [(6, 8)]


@pytest.mark.parametrize("ranks", [72, 300])
def test_cutting_a_flood_of_mismatches_singles_nobody_out(ranks):
    accounts = [Account() for _ in range(ranks)]
    for rank, account in enumerate(accounts):
        for peer in range(ranks):
            account.add(Mismatch(rank=rank, peer=peer, count=1))
    kept = combine(CASE, accounts).mismatches
    assert len(kept) <= max(256, 2 * ranks)
    crossing = [each for each in kept if each.peer != each.rank]
    assert {each.rank for each in crossing} == {each.peer for each in crossing} == set(range(ranks))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32])
def test_bitflip_flips_one_bit_of_each_piece(dtype):
    data = torch.zeros(3, 8, dtype=dtype)
    DataPath(Drill(DrillKind.SLOW, 0), print, link_drops=False).send(data, pieces=3)
    assert not data.any()
    DataPath(Drill(DrillKind.BITFLIP, 0), print, link_drops=False).send(data, pieces=3)
    assert [sum(map(int.bit_count, row)) for row in data.view(torch.uint8).tolist()] == [1, 1, 1]


@pytest.mark.parametrize(
    ("drill", "copies"),
    [
        (None, []),
        (Drill(DrillKind.BITFLIP, 0), []),
        (Drill(DrillKind.SLOW, 0, 3), [1024, 1024]),
        (Drill(DrillKind.SLOW, 0, 1.0625), [64]),
    ],
)
def test_slow_repeats_the_copy_by_its_factor(drill, copies):
    made = []
    DataPath(drill, print, link_drops=False).repeat(made.append, 1024)
    assert made == copies

"""Slow and corrupting parts, from the pair matrix."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import localisation as benchmark
from commval import limits
from commval.evidence.model import Mismatch, PairMatrix, PairSample
from commval.judge import PairSchedule, judge_group
from lab.simulated_rack import (
    REALISTIC,
    Corrupts,
    Noise,
    SlowGpu,
    SlowPair,
    rack_evidence,
    rack_plan,
    slow_tray,
)
from tests.judge.builders import STILL, Group, outline

# Under the size that has floors, so that only the GPUs' differences count.
PAIRS = {
    "type": "mnnvl-bandwidth",
    "directions": ["write"],
    "engines": ["kernel"],
    "sizes": ["32Mi"],
}


def slow(faults, nodes=18, gpus=4, **options):
    return Group(PAIRS, nodes=nodes, gpus=gpus, faults=faults, **options)


def matrix_of(group):
    return group.results("mnnvl-bandwidth")[0].matrix


def between(these, those, deficit=0.2):
    return [SlowPair(one, other, deficit) for one in these for other in those]


SLOW = {
    "one dead link": ([SlowGpu(5)], ["gpu n1 GPU 1"]),
    "under three percent": ([SlowGpu(5, 0.025), SlowPair(0, 9, 0.025)], []),
    "stopped": ([SlowGpu(5, 1)], ["gpu n1 GPU 1"]),
    "tray": (slow_tray(2), ["node n2"]),
    "three of a tray": (slow_tray(2)[:3], [f"gpu n2 GPU {gpu}" for gpu in range(3)]),
    "pair": ([SlowPair(1, 9)], ["pair n0 GPU 1, n2 GPU 1"]),
    "pair, one way": ([SlowPair(9, 1, both_ways=False)], ["pair n0 GPU 1, n2 GPU 1"]),
    "pairs with a common end": (between([5], [0, 9, 10]), ["gpu n1 GPU 1"]),
    "two trays with each other": (between(range(4), range(8, 12)), ["pair n0, n2"]),
    "several": (
        [SlowGpu(5, 0.4), *slow_tray(3), SlowPair(0, 9)],
        ["node n3", "gpu n1 GPU 1", "pair n0 GPU 0, n2 GPU 1"],
    ),
}


@pytest.mark.parametrize("nodes", [6, 18, 37], ids=["24 GPUs", "72 GPUs", "summarised"])
@pytest.mark.parametrize(("faults", "expected"), SLOW.values(), ids=SLOW)
def test_slow_parts_are_named(faults, expected, nodes):
    group = slow(faults, nodes)
    assert bool(matrix_of(group).gbps) == (nodes * 4 <= limits.WHOLE_MATRIX_RANKS)
    assert group.found() == [f"LowBandwidth {part}" for part in expected]


@pytest.mark.parametrize("nodes", [18, 37])
def test_a_slow_majority_shows(nodes):
    faults = [fault for tray in range(nodes * 3 // 4) for fault in slow_tray(tray)]
    assert slow(faults, nodes).found() == [f"LowBandwidth node n{n}" for n in range(nodes * 3 // 4)]


@pytest.mark.parametrize(
    ("nodes", "gpus", "faults", "expected"),
    [
        (1, 2, [SlowGpu(1, receiving=False)], ["pair n0 GPU 0, n0 GPU 1"]),
        (1, 2, [SlowGpu(1)], []),
        (1, 3, [SlowGpu(1)], ["gpu n0 GPU 1"]),
        (1, 3, [SlowGpu(1, sending=False)], ["gpu n0 GPU 1"]),
        (1, 3, [SlowPair(0, 1)], ["pair n0 GPU 0, n0 GPU 1"]),
        (1, 4, [SlowGpu(0), SlowGpu(3, 0.5)], ["gpu n0 GPU 0", "gpu n0 GPU 3"]),
        (2, 2, slow_tray(1, gpus=2), ["node n1"]),
        (2, 4, slow_tray(1), ["node n1"]),
        (2, 4, between(range(4), range(4, 8)), ["pair n0, n1"]),
        (18, 4, between(range(4), range(4, 72)), ["node n0"]),
        (18, 4, between(range(36), range(36, 72)), ["group"]),
        (18, 4, [SlowPair(rank, rank + 30) for rank in range(20)], ["group"]),
    ],
)
def test_small_groups_and_wide_faults(nodes, gpus, faults, expected):
    assert slow(faults, nodes, gpus).found() == [f"LowBandwidth {part}" for part in expected]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (SlowGpu(5, receiving=False), "is slow sending:"),
        (SlowGpu(5, sending=False), "is slow receiving:"),
        (SlowGpu(5), "is slow sending and receiving:"),
    ],
)
def test_the_finding_says_which_way(fault, words):
    (found,) = slow([fault]).judge().findings
    assert words in found.message
    assert found.measured / found.expected == pytest.approx(17 / 18, abs=0.005)
    assert found.suspects[0].rank == 5
    assert found.reproduce == (
        "mpirun -np 12 -H n1:4,n0:4,n2:4 "
        "nvbandwidth -b 32 -t multinode_device_to_device_memcpy_write_sm"
    )


@pytest.mark.parametrize("fault", [SlowPair(1, 9, 0.3), SlowGpu(5, 0.3)])
def test_slowness_counts_only_if_more_measurements_agree(fault):
    group = slow([fault])
    for sample in matrix_of(group).rechecks:
        sample.loaded_gbps[1], sample.alone_gbps[:2] = 800, (717, 717)
    assert group.found() == []


@pytest.mark.parametrize("fault", [SlowPair(1, 9, 0.3), SlowGpu(5, 0.3)])
def test_far_too_slow_only_under_load_is_still_a_finding(fault):
    group = slow([fault])
    for sample in (*matrix_of(group).samples, *matrix_of(group).rechecks):
        sample.alone_gbps = [717] * 3
    (found,) = group.judge().findings
    assert "only while all GPUs copy at once" in found.message


@pytest.mark.parametrize("nodes", [1, 2, 18])
def test_the_spread_of_a_healthy_rack_under_load_blames_nobody(nodes):
    """The worst of it: most GPUs at 108% of the published median, and the rest at 94%."""
    faults = [SlowGpu(rank, 1 - 94 / 108, only_loaded=True) for rank in range(4 * nodes // 3)]
    assert slow(faults, nodes, noise=Noise(0.003, 0.002, 0)).found() == []


def test_a_gpu_that_looks_ordinary_under_load_is_found_alone():
    group = slow([SlowGpu(5), SlowGpu(5, -1 / 17, only_loaded=True)], noise=Noise(0.001, 0.001, 0))
    assert group.found() == ["LowBandwidth gpu n1 GPU 1"]


def imported(faults, nodes=18, gpus=4, seed=0, matrices=1, **noise):
    """Another tool's matrices: one pair at a time, and nothing measured again."""
    workload = PAIRS | {"directions": ["write", "read"][:matrices]}
    group = Group(workload, nodes=nodes, gpus=gpus)
    group.evidence = rack_evidence(
        group.plan, *faults, seed=seed, noise=replace(Noise(0.001, 0.001, 0), **noise)
    )
    for result in group.results("mnnvl-bandwidth"):
        result.matrix = PairMatrix(gbps=result.matrix.gbps, loaded=False)
    return group


@pytest.mark.parametrize("make", [imported, lambda *a, **n: slow(*a, noise=replace(STILL, **n))])
@pytest.mark.parametrize("nodes", [2, 3, 18])
@pytest.mark.parametrize("within_node", [0.95, 1.05])
def test_pairs_within_a_tray_may_differ_from_the_rest(make, nodes, within_node):
    assert make([], nodes, within_node=within_node).found() == []
    gpu, pair = (make([f], nodes, within_node=within_node) for f in (SlowGpu(5), SlowPair(4, 5)))
    assert gpu.found() == ["LowBandwidth gpu n1 GPU 1"]
    assert pair.found() == ["LowBandwidth pair n1 GPU 0, n1 GPU 1"]


def test_pairs_within_every_tray_may_not_be_far_slower():
    assert slow([], noise=replace(STILL, within_node=0.5)).found() == ["LowBandwidth group"]


@pytest.mark.parametrize(
    ("faults", "matrices", "expected"),
    [
        ([SlowPair(1, 9, 0.1, both_ways=False)], 1, []),
        ([SlowPair(1, 9, 0.1, both_ways=False), SlowPair(1, 20, 0.1, both_ways=False)], 1, []),
        ([SlowPair(1, 9, 0.5, both_ways=False)], 1, ["pair n0 GPU 1, n2 GPU 1"]),
        ([SlowPair(1, 9, both_ways=False)], 2, ["pair n0 GPU 1, n2 GPU 1"]),
        ([SlowPair(1, 9)], 1, ["pair n0 GPU 1, n2 GPU 1"]),
        ([SlowPair(1, other, both_ways=False) for other in (9, 20, 30)], 1, ["gpu n0 GPU 1"]),
    ],
)
def test_a_cell_measured_once_counts_if_it_is_far_off_or_borne_out(faults, matrices, expected):
    report = imported(faults, matrices=matrices).judge()
    assert outline(report) == [f"LowBandwidth {part}" for part in expected]
    assert any("blames nothing" in note for note in report.notes) == (not expected)


@pytest.mark.parametrize(("nodes", "gpus"), [(1, 2), (1, 3), (1, 4), (1, 8), (2, 4)])
def test_a_small_imported_matrix_fails_by_a_dead_link_and_not_by_noise(nodes, gpus):
    for seed in range(30):
        noisy = imported([], nodes, gpus, seed, matrices=2, measurement=0.02, spread=0.01)
        assert noisy.judge().verdict != "Failed", seed
    if gpus > 2:
        assert imported([SlowGpu(1)], nodes, gpus).found() == ["LowBandwidth gpu n0 GPU 1"]


def test_a_part_that_is_slow_in_several_matrices_is_one_finding():
    assert Group(profile="standard", faults=[SlowGpu(5)]).found() == ["LowBandwidth gpu n1 GPU 1"]


def test_a_noisy_matrix_raises_nothing_and_says_what_it_hides():
    plan = slow([]).plan
    report = judge_group(plan, rack_evidence(plan, noise=Noise(measurement=0.1)))
    assert (report.verdict, "too noisy" in report.notes[0]) == ("Passed", True)


def test_strays_are_measured_again_beside_many_slow_gpus():
    cells, nodes = np.full((72, 72), 800.0), [f"n{rank // 4}" for rank in range(72)]
    assert PairSchedule(cells, nodes, coarse=False).rechecks([]) == []
    cells[:40, :], cells[:, :40], cells[60, 70] = 400, 400, 700
    assert (60, 70) in PairSchedule(cells, nodes, coarse=False).rechecks([])


@pytest.mark.parametrize("ranks", [2, 8, 12, 72])
def test_every_gpu_is_measured_alone_in_both_directions(ranks):
    nodes = [f"n{rank // 4}" for rank in range(ranks)]
    survey = PairSchedule(np.full((ranks, ranks), 800.0), nodes, coarse=False).survey()
    assert {source for source, _ in survey} == {end for _, end in survey} == set(range(ranks))
    assert len(survey) <= max(128, 2 * ranks + 8)


@settings(max_examples=40, deadline=None)
@given(st.integers(2, 8), st.integers(0, 2**32), st.booleans())
def test_on_cpu_noise_is_no_finding_and_a_tenfold_slowdown_is(ranks, seed, drilled):
    group, random = slow([], 1, ranks, backend="cpu"), np.random.default_rng(seed)
    speeds = random.uniform(1, 1.6, ranks)
    speeds[1] /= 10 if drilled else 1

    def measure(source, count):
        return (speeds[source] * random.uniform(1, 1.6, count)).tolist()

    cells = [measure(source, ranks) for source in range(ranks)]
    rechecks = [
        PairSample(source=source, destination=destination, loaded_gbps=measure(source, 3))
        for source, destination in PairSchedule(cells, ["n0"] * ranks, coarse=True).rechecks([])
    ]
    group.results("mnnvl-bandwidth")[0].matrix = PairMatrix(gbps=cells, rechecks=rechecks)
    part = "gpu n0 GPU 1" if ranks > 2 else "pair n0 GPU 0, n0 GPU 1"
    assert group.found() == ([f"LowBandwidth {part}"] if drilled else [])


@pytest.mark.parametrize("worse", [False, True])
def test_the_benchmarks_scenarios(worse):
    plan, random = benchmark.matrix_plan(1), np.random.default_rng(7)
    scenarios = benchmark.scenarios(worse=worse).items()
    missed = {name: benchmark.misses(plan, draw, 5, random, REALISTIC) for name, draw in scenarios}
    # A slow pair of the two GPUs that are fastest under load can hide, about once in 500 tries.
    assert sum(missed.values()) <= 1, missed


def test_the_benchmark_counts_a_fault_that_goes_unnamed():
    plan, random = benchmark.matrix_plan(1), np.random.default_rng(7)
    assert benchmark.misses(plan, lambda _: [SlowGpu(5, 0.001)], 3, random, REALISTIC) == 3
    assert benchmark.upper_bound(0, 3000) == pytest.approx(0.001, rel=0.01)


def corrupted(pairs, nodes=3, gpus=4):
    group = Group("mnnvl-bandwidth", "allreduce", nodes=nodes, gpus=gpus)
    mismatches = [Mismatch(rank=rank, peer=peer, count=1) for peer, rank in pairs]
    group.results("mnnvl-bandwidth")[0].mismatches = mismatches
    group.results("allreduce")[0].mismatches = [Mismatch(rank=0, count=1)]
    return group


CORRUPTION = {
    "a sender": ([(5, rank) for rank in range(12)], ["gpu n1 GPU 1"]),
    "a receiver": ([(peer, 5) for peer in (0, 1, 9)], ["gpu n1 GPU 1"]),
    "its own copy": ([(5, 5)], ["gpu n1 GPU 1"]),
    "one pair": ([(5, 9), (9, 5)], ["pair n1 GPU 1, n2 GPU 1"]),
    "a tray": ([(p, r) for p in range(4, 8) for r in range(12)], ["node n1"]),
    "two GPUs": ([(p, r) for p in (0, 5) for r in range(12)], ["gpu n0 GPU 0", "gpu n1 GPU 1"]),
    "two trays": ([(p, r) for p in range(4) for r in range(8, 12)], ["pair n0, n2"]),
    "everyone": ([(p, r) for p in range(12) for r in range(12)], ["group"]),
    "everyone, cut short": (
        [((r + d) % 12, r) for d in (1, 2, 3) for r in range(12)][:29],
        ["group"],
    ),
    "only a sum": ([], ["group"]),
    "unknown ranks": ([(5, -1), (99, 2)], ["group"]),
}


@pytest.mark.parametrize(("pairs", "expected"), CORRUPTION.values(), ids=CORRUPTION)
def test_corruption_is_traced_to_the_common_endpoint(pairs, expected):
    report = corrupted(pairs).judge()
    assert outline(report) == [f"DataCorruption {part}" for part in expected]
    assert "allreduce" in report.findings[0].workloads


def test_of_two_ranks_both_are_named():
    assert corrupted([(1, 0)], 1, 2).found() == ["DataCorruption pair n0 GPU 0, n0 GPU 1"]


def test_a_slow_gpu_that_also_corrupts_is_one_finding_that_says_both():
    (found,) = Group(faults=[Corrupts(5), SlowGpu(5)]).judge().findings
    assert (found.kind, "is slow" in found.message) == ("DataCorruption", True)


def test_a_drill_is_marked_and_asks_nobody_to_pull_a_tray():
    group = Group(faults=[Corrupts(5)])
    group.evidence.ranks[0].drill = True
    report = group.judge()
    assert report.drill
    assert report.findings[0].next_step.startswith("This was a drill")


@pytest.mark.parametrize("gpus", [4, 8])
def test_a_small_noisy_group_is_rarely_blamed(gpus):
    """With so few cells, the luckiest GPU must not be taken for the healthy one."""
    plan, random = slow([], 1, gpus).plan, np.random.default_rng(7)
    assert benchmark.misses(plan, lambda _: [], 60, random, benchmark.NOISY) == 0
    assert benchmark.misses(plan, lambda _: [SlowGpu(1)], 20, random, REALISTIC) == 0


def test_a_tray_that_is_slow_alone_too_is_not_said_to_be_slow_only_under_load():
    (found,) = Group("mnnvl-bandwidth", nodes=2, faults=slow_tray(1, 0.2)).judge().findings
    assert (found.scope, "only while" in found.message) == ("node", False)


@pytest.mark.parametrize(
    ("model", "expected"), [("B200", "LowBandwidth group"), ("H100 NVL", "NotTested group")]
)
def test_two_halves_that_are_slow_with_each_other_name_no_gpu(model, expected):
    group = slow(between(range(4), range(4, 8), 0.9), nodes=1, gpus=8, model=model)
    if model == "H100 NVL":
        group.set_health(fabric_state=0, cluster_uuid=None)
    assert group.found() == [expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "named"), [(SlowGpu(30), ("gpu", (30,))), (SlowPair(30, 55, 0.5), ("pair", (30, 55)))]
)
def test_cells_that_were_slow_in_passing_blame_nobody_in_a_large_clique(fault, named):
    plan = rack_plan(nodes=144)
    assert benchmark.named_parts(judge_group(plan, rack_evidence(plan, fault))) == [named]

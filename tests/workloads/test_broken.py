"""Each workload fails when its data path is broken, and copes with what it was not planned for."""

import pytest

from commval.api.model import Collective, WorkloadType
from commval.drill import Drill, DrillKind
from commval_workloads.errors import SetupError
from tests.workloads.launch import MOVING, Scenario, assert_in_step, assert_passed, launch, plan_for
from tests.workloads.saboteurs import MAPPING_FAULTS, RESULT_FAULTS, VICTIM

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(1600)]

RANKS = 5  # odd, so that groups of 2 and 4 need their overlapping turn
MEMORY, BANDWIDTH = WorkloadType.MNNVL_MEMORY, WorkloadType.MNNVL_BANDWIDTH
MOE, NVLS = WorkloadType.MOE_ALLTOALL, WorkloadType.NVLS_ALLREDUCE
CUSTOM, SWEEP = WorkloadType.CUSTOM_ALLREDUCE, WorkloadType.ALLREDUCE
TP = WorkloadType.TP_CYCLE
REDUCTIONS = [NVLS, CUSTOM, SWEEP]
FLIPPING = [0, RANKS - 1]

SMALL = {
    BANDWIDTH: {"sizes": ["64Ki"]},
    NVLS: {"sizes": ["64Ki"]},
    SWEEP: {"sizes": ["4Ki"], "collectives": list(Collective), "iterations": 10},
}


def small(*workloads, **options):
    return plan_for(RANKS, *({"type": w, **SMALL.get(w, {}), **options} for w in workloads))


def edited(plan, **changes):
    for workload in plan.workloads:
        workload.cases = [case.model_copy(update=changes) for case in workload.cases]
    return plan


def graphs():
    return edited(small(*REDUCTIONS, modes=["graph"]), not_applicable=None)


def only_our_kernels(plan):
    for workload in plan.workloads:
        workload.cases = [case for case in workload.cases if case.algorithm != "NVLS"]
    return plan


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    odd_sizes = [
        {"type": MEMORY, "sizes": [1, 1001, "3Mi", 7]},
        {"type": BANDWIDTH, "sizes": [1, 1001], "iterations": 4},
        {"type": NVLS, "sizes": [1, 1001], "dtypes": ["float16"]},
        {"type": CUSTOM, "sizes": [1, 20001], "iterations": 12},
        {
            "type": SWEEP,
            "sizes": [1, 1001],
            "collectives": list(Collective),
            "dtypes": ["bfloat16"],
        },
    ]
    scenarios = {
        **{name: Scenario(small(*MOVING[1:]), sabotage=name) for name in RESULT_FAULTS},
        **{name: Scenario(small(MEMORY, BANDWIDTH), sabotage=name) for name in MAPPING_FAULTS},
        **{rank: Scenario(small(*MOVING), Drill(DrillKind.BITFLIP, rank)) for rank in FLIPPING},
        "peers swapped": Scenario(small(MOE, NVLS, CUSTOM), sabotage="peers-swapped"),
        "places swapped": Scenario(small(SWEEP, TP), sabotage="places-swapped"),
        "slow": Scenario(plan_for(RANKS), Drill(DrillKind.SLOW, 2)),
        "graphs": Scenario(only_our_kernels(graphs()), sabotage="graphs"),
        "idle graphs": Scenario(only_our_kernels(graphs()), sabotage="idle-graphs"),
        "odd sizes": Scenario(plan_for(RANKS, *odd_sizes)),
        "groups of 2": Scenario(edited(small(CUSTOM), group_size=2)),
        "one group short": Scenario(
            edited(small(CUSTOM), group_size=2), sabotage="no-room-in-one-group"
        ),
        "groups of 8": Scenario(edited(small(CUSTOM), group_size=8)),
        "no multicast": Scenario(small(NVLS, CUSTOM), sabotage="no-multicast"),
        "late multicast": Scenario(small(NVLS), sabotage="late-multicast"),
        "little memory": Scenario(plan_for(RANKS), sabotage="little-memory"),
        "uneven": Scenario(small(MEMORY), nodes=["a", "a", "b", "b", "c"]),
    }
    return launch(tmp_path_factory.mktemp("ranks"), RANKS, scenarios)


@pytest.mark.parametrize("fault", RESULT_FAULTS)
@pytest.mark.parametrize("workload", MOVING[1:])
def test_a_spoilt_result_fails(outcomes, workload, fault):
    results = outcomes[fault].cases(workload)
    # With no tokens in or out the victim has nothing to spoil.
    results = [result for result in results if not result.name.startswith("sparse")]
    assert results
    for result in results:
        assert any(VICTIM in (each.rank, each.peer) for each in result.mismatches), result.name


@pytest.mark.parametrize("fault", MAPPING_FAULTS)
@pytest.mark.parametrize("workload", [MEMORY, BANDWIDTH])
def test_a_wrong_mapping_fails(outcomes, workload, fault):
    results = outcomes[fault].cases(workload)
    assert results
    assert all(result.mismatches for result in results)


@pytest.mark.parametrize(
    ("scenario", "workload", "unaffected"),
    [
        ("peers swapped", MOE, ("sparse",)),  # where the victim may send nothing
        ("peers swapped", CUSTOM, ("one-shot",)),
        ("places swapped", SWEEP, ("allreduce",)),
        ("places swapped", TP, ("4 ranks, attention 2, dense 2",)),
    ],
)
def test_two_peers_swapped_fail_wherever_the_order_matters(
    outcomes, scenario, workload, unaffected
):
    """A sum that every rank gets whole is the same in any order, so no check could tell."""
    results = [r for r in outcomes[scenario].cases(workload) if not r.name.startswith(unaffected)]
    assert results
    for result in results:
        assert result.mismatches, result.name


def test_the_switchs_sum_is_right_whichever_way_its_peers_are_mapped(outcomes):
    assert_passed(outcomes["peers swapped"], NVLS)


def test_a_mismatch_says_where_and_what(outcomes):
    mismatch = outcomes["flipped"].cases(BANDWIDTH)[1].mismatches[0]
    assert (mismatch.rank, mismatch.peer, mismatch.stage) == (VICTIM, 1, "read")
    assert mismatch.first_offset == 40
    assert int(mismatch.expected, 16) ^ int(mismatch.actual, 16) == 1 << 16


@pytest.mark.parametrize("rank", FLIPPING)
@pytest.mark.parametrize("workload", MOVING)
def test_every_case_traces_a_bitflip_to_its_sender(outcomes, workload, rank):
    results = outcomes[rank].cases(workload)
    assert results
    for result in results:
        assert {mismatch.peer for mismatch in result.mismatches} - {None} == {rank}, result.name


def test_the_evidence_admits_a_drill_and_does_not_say_where(outcomes):
    assert [info.drill for info in outcomes[0].ranks] == [True] * RANKS


def test_a_slow_rank_is_measured_again_and_corrupts_nothing(outcomes):
    for workload in MOVING:
        assert_passed(outcomes["slow"], workload)
    for result, end in zip(
        outcomes["slow"].cases(BANDWIDTH), ["source", "destination"], strict=True
    ):
        again = [sample for sample in result.matrix.rechecks if getattr(sample, end) == 2]
        assert again
        assert {(len(each.loaded_gbps), len(each.alone_gbps)) for each in again} == {(3, 3)}


@pytest.mark.parametrize("workload", REDUCTIONS)
def test_a_graph_is_judged_by_its_replays(outcomes, workload):
    assert_passed(outcomes["graphs"], workload)
    assert all(result.mismatches for result in outcomes["idle graphs"].cases(workload))


@pytest.mark.parametrize("workload", [MEMORY, BANDWIDTH, *REDUCTIONS])
def test_any_size_moves_data(outcomes, workload):
    assert_passed(outcomes["odd sizes"], workload)
    assert all(result.size_bytes > 0 for result in outcomes["odd sizes"].cases(workload))


def test_a_rank_left_over_gets_its_own_turn(outcomes):
    assert_passed(outcomes["groups of 2"], CUSTOM)


def test_what_one_group_lacks_ends_the_case_for_all(outcomes):
    assert {result.unsupported for result in outcomes["one group short"].cases()} == {"no room"}


def test_a_group_larger_than_the_world_is_not_tested(outcomes):
    assert {(result.unsupported, result.checked) for result in outcomes["groups of 8"].cases()} == {
        ("it needs 8 ranks, and only 5 take part", False)
    }


def test_a_missing_capability_is_reported_and_the_rest_runs(outcomes):
    (result,) = outcomes["no multicast"].cases(NVLS)
    assert (result.unsupported, result.checked) == ("no multicast", False)
    assert_passed(outcomes["no multicast"], CUSTOM)


def test_a_bind_that_is_refused_at_first_is_tried_again(outcomes):
    assert_passed(outcomes["late multicast"], NVLS)


def test_sizes_are_cut_to_the_fullest_ranks_memory(outcomes):
    outcome = outcomes["little memory"]
    for workload in (BANDWIDTH, MOE, NVLS, SWEEP):
        assert_passed(outcome, workload)
        assert 0 < outcome.cases(workload)[-1].size_bytes < 1 << 20
    assert "bytes free" in outcome.cases(MEMORY)[0].unsupported


def test_uneven_nodes_are_a_set_up_error_on_every_rank(outcomes):
    for error in outcomes["uneven"].errors:
        assert isinstance(error, SetupError)
        assert "a has 2, c has 1" in str(error)


def test_ranks_stay_in_step_and_release_everything_whatever_happens(outcomes):
    for name, outcome in outcomes.items():
        assert_in_step(outcome)
        assert set(outcome.segments_left) == {0}, name
        assert name == "uneven" or not any(outcome.errors), name

"""Healthy ranks pass every case, whatever their number."""

import pytest

from commval.api.model import Collective, WorkloadType
from tests.workloads.launch import MOVING, Scenario, assert_in_step, assert_passed, launch, plan_for

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(1600)]

CUSTOM = WorkloadType.CUSTOM_ALLREDUCE
EXHAUSTIVE = pytest.mark.exhaustive


def run(tmp_path_factory, plan):
    folder = tmp_path_factory.mktemp("ranks")
    return launch(folder, plan.world_size, {"only": Scenario(plan)})["only"]


@pytest.fixture(
    scope="module",
    params=[*(pytest.param(ranks, marks=EXHAUSTIVE) for ranks in (3, 6)), 8],
    ids="{}-ranks".format,
)
def standard(request, tmp_path_factory):
    per_node = 2 if request.param % 2 == 0 else 1
    return run(
        tmp_path_factory, plan_for(request.param, profile="standard", ranks_per_node=per_node)
    )


@pytest.mark.parametrize("workload", MOVING)
def test_every_standard_case_passes(standard, workload):
    assert_passed(standard, workload)


def test_all_ranks_announce_the_same_steps(standard):
    assert_in_step(standard)


def test_a_transfer_begins_after_its_step_and_before_its_wait(standard):
    """A rank that hangs there has then said less than every rank that waits for it."""
    marks = standard.marks[0]
    steps = [marks[index - 1] for index, mark in enumerate(marks) if mark == ("transfer",)]
    assert all(step[0] == "step" and step[-1] is True for step in steps)
    assert {step[1:3] for step in steps} == {
        (workload, result.name) for workload in MOVING for result in standard.cases(workload)
    }


def test_set_up_is_not_announced_as_moving_data(standard):
    steps = [mark for mark in standard.marks[0] if mark[0] == "step"]
    for workload in MOVING:
        assert next(step for step in steps if step[1] == workload)[-1] is False


def test_a_wait_on_the_hosts_network_is_not_announced_as_moving_data(standard):
    """Or a stall in the pods' network would be a Hang, with a tray to pull."""
    assert [mark for mark in standard.marks[0] if mark[0] == "host wait in a transfer"] == []


@pytest.mark.parametrize("collective", ["alltoall", "sendrecv"])
def test_peers_connect_in_a_slow_step_before_sizes_are_fitted(standard, collective):
    marks = standard.marks[0]
    first = marks.index(("peers used", collective))
    before = [mark for mark in marks[:first] if mark[0] == "step"][-1]
    after = next(mark for mark in marks[first:] if mark[0] == "step")
    assert (before[3:], after[3]) == (("connect", True, False), "measure free memory")


def test_only_the_worlds_communicator_outlives_a_workload(standard):
    assert standard.groups_left == 1


def test_no_segment_is_left(standard):
    assert set(standard.segments_left) == {0}


def test_ranks_know_their_place(standard):
    per_node = standard.plan.ranks_per_node
    assert [(each.rank, each.node, each.local_rank, each.drill) for each in standard.ranks] == [
        (rank, f"tray-{rank // per_node}", rank % per_node, False)
        for rank in range(standard.plan.world_size)
    ]
    assert {"commval", "torch", "mpi"} <= standard.ranks[0].versions.keys()


def test_every_directed_pair_is_measured_and_some_alone(standard):
    ranks = range(standard.plan.world_size)
    for result in standard.cases(WorkloadType.MNNVL_BANDWIDTH):
        matrix = result.matrix
        assert [[bool(cell) for cell in row] for row in matrix.gbps] == [
            [source != destination for destination in ranks] for source in ranks
        ]
        assert matrix.rechecks is not None
        assert matrix.samples
        assert all(sample.alone_gbps for sample in matrix.samples)


def test_bandwidth_is_counted_as_nccl_tests_does(standard):
    n = standard.plan.world_size
    factors = {"allreduce": 2 * (n - 1) / n, "broadcast": 1, "sendrecv": 1}
    results = standard.cases(WorkloadType.ALLREDUCE)
    assert {result.name.split()[0] for result in results} == set(Collective)
    for result in results:
        factor = factors.get(result.name.split()[0], (n - 1) / n)
        rate = result.size_bytes / (result.time_us * 1e-6) / 1e9
        assert result.algorithm_bandwidth_gbps == pytest.approx(rate, rel=1e-3)
        assert result.bus_bandwidth_gbps == pytest.approx(rate * factor, rel=1e-3)


def test_tp_cycle_has_layouts_for_two_ranks(tmp_path_factory):
    outcome = run(tmp_path_factory, plan_for(2, WorkloadType.TP_CYCLE, profile="standard"))
    assert_passed(outcome, WorkloadType.TP_CYCLE)
    ran = {result.name.split(", tokens")[0] for result in outcome.cases()}
    assert ran == {"2 ranks, attention 2, dense 2", "2 ranks, attention 1, dense 2"}


@EXHAUSTIVE
@pytest.mark.parametrize(
    "workload",
    [{"type": CUSTOM, "sizes": [48, "64Ki"], "dtypes": ["bfloat16"]}, {"type": CUSTOM}],
    ids=["two-sizes", "all"],
)
def test_custom_allreduce_passes_at_16_ranks(tmp_path_factory, workload):
    outcome = run(tmp_path_factory, plan_for(16, workload, profile="standard", ranks_per_node=4))
    assert_passed(outcome, CUSTOM)
    assert any("groups of 8" in result.name for result in outcome.cases())
    assert_in_step(outcome)


@EXHAUSTIVE
def test_groups_of_8_overlap_to_cover_10_ranks(tmp_path_factory):
    workloads = {"type": CUSTOM, "sizes": ["1Ki", "64Ki"]}, WorkloadType.TP_CYCLE
    outcome = run(tmp_path_factory, plan_for(10, *workloads, profile="standard"))
    assert_passed(outcome, CUSTOM)
    assert_passed(outcome, WorkloadType.TP_CYCLE)
    assert_in_step(outcome)

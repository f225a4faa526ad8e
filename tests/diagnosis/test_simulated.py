import pytest

from commval.diagnosis import diagnose_paths
from lab.jobs.recorder import Recorder
from lab.jobs.simulate import KINDS, simulate


def named(job, folder):
    job.write(folder)
    return diagnose_paths([folder]).ranks


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_one_faulty_rank_is_named_in_any_layout(tmp_path, seed, kind):
    job = simulate(seed, 16, kinds=[kind], recorder=Recorder(256, earlier_steps=100))
    assert named(job, tmp_path) == job.faulty


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_healthy_job_names_nobody(tmp_path, seed, running):
    job = simulate(seed, 16, 0, running=running, recorder=Recorder(256, earlier_steps=100))
    assert named(job, tmp_path) == []


@pytest.mark.parametrize("seed", range(12))
def test_dumps_of_only_the_active_calls_are_enough(tmp_path, seed):
    recorder = Recorder(256, earlier_steps=100, only_active=True)
    job = simulate(seed, 16, seed % 2, kinds=["sleep", "kill"], running=False, recorder=recorder)
    assert named(job, tmp_path) == job.faulty


def test_of_a_pair_without_a_history_the_call_that_occurs_nowhere_else_is_wrong(tmp_path):
    job = simulate(50111, 16, 2)
    assert job.recorder.only_active
    assert named(job, tmp_path) == job.faulty

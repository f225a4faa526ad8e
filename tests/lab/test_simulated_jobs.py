"""The job simulator against the real recordings, and against its own promises."""

import pickle
import tarfile
from pathlib import Path

import pytest

from lab.jobs.execution import NEVER
from lab.jobs.program import Layout
from lab.jobs.recorder import Recorder
from lab.jobs.simulate import simulate

RECORDED = Path(__file__).parents[1] / "diagnosis" / "recorded"
YOUNG = Recorder(entries=2000, earlier_steps=0)


def recorded(name, rank):
    with tarfile.open(RECORDED / f"{name}.tar.gz") as archive:
        return pickle.load(archive.extractfile(f"{name}/trace_{rank}"))


def first_transfers(dump):
    """One step's worth, which ends with the first collective after it."""
    entries = [entry for entry in dump["entries"] if "barrier" not in entry["profiling_name"]]
    end = next(n for n, entry in enumerate(entries) if "all_reduce" in entry["profiling_name"])
    same = ("pg_id", "process_group", "collective_seq_id", "p2p_seq_id", "op_id", "profiling_name")
    same += ("state", "retired", "is_p2p")
    return [
        ([entry[key] for key in same], [(key, type(value)) for key, value in entry.items()])
        for entry in entries[:end]
    ]


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("pipeline-sleep", Layout(1, 1, 4, microbatches=2)),
        ("batched-sleep", Layout(1, 1, 4, microbatches=4, batched=True)),
    ],
)
def test_a_pipeline_is_written_down_as_the_real_one(name, layout, rank):
    dump = simulate(0, 4, kinds=["sleep"], layout=layout, recorder=YOUNG).dump(rank)
    real = recorded(name, rank)
    assert first_transfers(dump) == first_transfers(real)
    assert list(dump) == list(real)
    assert dump["pg_config"] == real["pg_config"]


@pytest.mark.parametrize("ranks", [8, 12, 32])
def test_healthy_jobs_end_and_faulty_ones_stop_every_rank(ranks):
    for seed in range(20):
        healthy = simulate(seed, ranks, faults=0)
        assert not healthy.faulty
        assert all(work.ended != NEVER for rank in healthy.ranks for work in rank.works)
        hung = simulate(seed, ranks, faults=1 + seed % 3)
        assert hung.faulty
        for rank in hung.ranks:
            assert rank.number in hung.faulty or rank.works[-1].ended == NEVER


def test_a_wrapped_buffer_is_the_end_of_a_whole_one():
    def entries(kept):
        job = simulate(3, 8, kinds=["sleep"], recorder=Recorder(kept, earlier_steps=20))
        return job.dump(5)["entries"]

    assert entries(10_000)[0]["record_id"] == 0
    assert entries(50) == entries(10_000)[-50:]


def test_a_seed_gives_the_same_files(tmp_path):
    for name in "ab":
        simulate(7, 8, faults=2).write(tmp_path / name)
    assert all(
        a.read_bytes() == (tmp_path / "b" / a.name).read_bytes() for a in tmp_path.glob("a/*")
    )

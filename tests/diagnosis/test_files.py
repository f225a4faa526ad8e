"""Files as people collect them: damaged, renamed, packed, partial or of another run."""

import gzip
import json
import os
import pickle
import subprocess
import sys
from collections import OrderedDict

import pytest

from commval import limits
from commval.diagnosis import diagnose_paths
from commval.errors import InputError


@pytest.fixture
def dumps(recorded):
    """The dumps of a job whose rank 5 slept."""
    folder = recorded("stuck")
    for each in (*folder.glob("*.log"), *folder.glob("ras.*")):
        each.unlink()
    return folder


def edit(path, change):
    dump = pickle.loads(path.read_bytes())
    change(dump)
    path.write_bytes(pickle.dumps(dump, protocol=2))


def shift(path, seconds, calls=0):
    def change(dump):
        for entry in dump["entries"]:
            entry["time_created_ns"] += seconds * 10**9
            entry["collective_seq_id"] += calls

    edit(path, change)


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_that_would_run_code_is_refused_by_name(dumps):
    (dumps / "trace_2").write_bytes(pickle.dumps({"entries": [Runs(dumps / "ran")]}))
    found = diagnose_paths([dumps])
    assert not (dumps / "ran").exists()
    assert found.ranks == [5]
    assert "asks for posix.mkdir" in found.unread[0].reason


BAD = {
    "cut off": (lambda data: data[: len(data) // 2], "damaged or cut off"),
    "a class": (lambda _: pickle.dumps(OrderedDict(), 2), "asks for collections.OrderedDict"),
    "a huge memo": (lambda _: b"\x80\x02}r\xff\xff\xff\x7f.", "MemoryError"),
    "deep tuples": (lambda _: b"\x80\x02})" + b"\x85" * 2_000_000 + b"Ns.", "damaged"),
    "a list": (lambda _: pickle.dumps([1], 2), "not a flight-recorder dump"),
    "wrong types": (lambda _: pickle.dumps({"entries": [{"collective_seq_id": ()}]}), "damaged"),
    "an old format": (lambda _: pickle.dumps({"entries": [{"seq_id": 1}]}), "2.3 or older"),
    "cut JSON": (lambda _: b'{"entries": [{"pg_id": 0', "damaged or cut off"),
    "cut gzip": (lambda data: gzip.compress(data)[:200], "cannot be read"),
    "an archive": (lambda _: b"PK\x03\x04", "unpack it"),
}


@pytest.mark.parametrize(("damage", "reason"), BAD.values(), ids=BAD)
def test_a_bad_file_is_reported_and_the_others_are_used(dumps, damage, reason):
    path = dumps / "trace_2"
    path.write_bytes(damage(path.read_bytes()))
    found = diagnose_paths([dumps])
    assert found.ranks == [5]
    assert [(each.file, reason in each.reason) for each in found.unread] == [(str(path), True)]


def test_a_dump_past_the_limit_is_refused(dumps):
    packed = gzip.compress(b"\x80\x02" + bytes(limits.DUMP_BYTES), 1)
    (dumps / "trace_2").write_bytes(packed)
    assert "over the limit of 64MiB" in diagnose_paths([dumps]).unread[0].reason


def as_json(data, encoding="utf-8", **how):
    return json.dumps(pickle.loads(data), **how).encode(encoding)


FORMS = {
    "nccl_trace_rank_{}": bytes,
    "job7-rank{}-try2.pkl": bytes,
    "trace_{} (1)": bytes,
    "node-3/rank{}/dump": bytes,
    "_dump_{}.gz": gzip.compress,
    "{}.json": as_json,
    "trace_{}.txt": lambda data: as_json(data, "utf-16", indent=2, sort_keys=True),
    "trace_00{}": lambda data: as_json(data, "utf-8-sig"),
}


@pytest.mark.parametrize("name", FORMS)
def test_dumps_are_read_however_they_were_saved(dumps, tmp_path, name):
    for rank in range(8):
        (path := tmp_path / "saved" / name.format(rank)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(FORMS[name]((dumps / f"trace_{rank}").read_bytes()))
    assert diagnose_paths([tmp_path / "saved"]) == diagnose_paths([dumps])


@pytest.mark.parametrize(
    ("name", "reason"), [("trace", "does not end in its rank"), ("trace_1.bak3", "not the dump of")]
)
def test_a_dump_whose_name_misleads_is_set_aside(dumps, name, reason):
    (dumps / name).write_bytes((dumps / "trace_1").read_bytes())
    found = diagnose_paths([dumps])
    assert (found.ranks, reason in found.unread[0].reason) == ([5], True)


@pytest.mark.parametrize("content", [None, b"", pickle.dumps({"entries": []})])
def test_a_missing_or_empty_dump_is_evidence(dumps, content):
    (dumps / "trace_5").unlink()
    if content is not None:
        (dumps / "trace_5").write_bytes(content)
    found = diagnose_paths([dumps])
    assert found.ranks == [5]
    assert ("left no dump" if content is None else "left an empty dump") in found.summary


def test_a_rank_that_logged_its_wait_is_not_named_for_a_lost_dump(recorded):
    folder = recorded("stuck")
    (folder / "trace_4").unlink()
    assert diagnose_paths([folder]).ranks == [5]


def test_a_few_dumps_of_many_name_nobody(dumps):
    found = diagnose_paths([dumps / "trace_0", dumps / "trace_1"])
    assert (found.ranks, found.cause) == ([], "Unknown")
    assert "ranks 2, 3, 4, 5, 6 and 7" in found.notes[-1]


def test_a_healthy_job_with_a_lost_dump_names_nobody(recorded):
    folder = recorded("healthy")
    (folder / "trace_3").unlink()
    assert diagnose_paths([folder]).cause == "None"


@pytest.mark.parametrize("calls", [-3, 900])
def test_an_earlier_runs_dump_counts_as_missing(dumps, calls):
    shift(dumps / "trace_5", -86400, calls)
    found = diagnose_paths([dumps])
    assert (found.ranks, "another run" in found.unread[0].reason) == ([5], True)


def test_one_dump_of_an_earlier_moment_is_no_all_clear(dumps):
    shift(dumps / "trace_5", 0, -3)
    assert diagnose_paths([dumps]).cause == "Unknown"


def test_a_wrong_clock_changes_nothing(dumps):
    before = diagnose_paths([dumps])
    for rank in range(8):
        shift(dumps / f"trace_{rank}", 3600 * rank)
    assert diagnose_paths([dumps]) == before


def test_a_pipe_in_the_folder_is_not_opened(dumps):
    os.mkfifo(dumps / "dump_0.pipe")
    assert diagnose_paths([dumps]).ranks == [5]


def test_nothing_to_go_by_is_an_error(tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n")
    with pytest.raises(InputError, match=r"notes\.txt: holds nothing"):
        diagnose_paths([tmp_path])
    with pytest.raises(InputError, match="absent: no such file"):
        diagnose_paths([tmp_path / "absent"])


def commval(*words):
    return subprocess.run([sys.executable, "-m", "commval", *words], capture_output=True, text=True)


def test_the_command_prints_json_that_report_shows_again(dumps, tmp_path):
    done = commval("diagnose", dumps, "-o", "json")
    diagnosis = json.loads(done.stdout)["diagnosis"]
    assert (done.returncode, diagnosis["ranks"], diagnosis["cause"]) == (3, [5], "Unknown")
    (saved := tmp_path / "saved.json").write_text(done.stdout)
    assert commval("report", saved).stdout.startswith("UNKNOWN  Rank 5 held the job up.")


def test_a_healthy_job_exits_with_0_and_passes_nothing(recorded):
    done = commval("diagnose", recorded("healthy"), "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "Inconclusive")


def test_one_more_batch_names_its_rank_and_not_those_at_the_barrier(recorded):
    """The others have left their pattern, and rank 5 has not."""
    folder = recorded("healthy")

    def go_on(dump, rank):
        group = dump["entries"][-3 if rank == 5 else -1]
        name = "nccl:all_reduce" if rank == 5 else "nccl:all_reduce_barrier"
        new = {"collective_seq_id": 13, "state": "scheduled", "profiling_name": name}
        dump["entries"][-1]["retired"] = True
        dump["entries"].append(group | new | {"retired": False, "record_id": 36})

    for rank in range(8):
        edit(folder / f"trace_{rank}", lambda dump, rank=rank: go_on(dump, rank))
    found = diagnose_paths(folder.glob("trace_*"))
    assert (found.ranks, found.cause) == ([5], "Job")

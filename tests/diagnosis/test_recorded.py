import json

import pytest

from commval.diagnosis import diagnose_paths
from commval.importers import Expectations, analyze_files
from tests.diagnosis.conftest import RECORDED
from tests.diagnosis.lines import raised

EXPECTED = json.loads((RECORDED / "expected.json").read_text())
# The faulty rank and its partner have the same calls open.
ALIKE = {"gpu-stuck": [], "late-first": [2, 3]}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recorded_job_names_its_ranks_from_all_its_files_and_from_its_dumps(recorded, name):
    folder, expected = recorded(name), EXPECTED[name]
    whole, dumps = diagnose_paths([folder]), diagnose_paths(folder.glob("trace_*"))
    assert whole.ranks == dumps.ranks == ALIKE.get(name, expected["ranks"])
    assert whole.cause in expected["causes"]
    assert dumps.cause in (["Unknown"] if name == "exception" else expected["causes"])


@pytest.mark.parametrize("files", ["*.log", "ras.json", "ras.txt"])
@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["ranks"]])
def test_logs_or_a_ras_report_alone_name_no_innocent_rank(recorded, name, files):
    if paths := list(recorded(name).glob(files)):
        found = diagnose_paths(paths)
        assert set(found.ranks) <= {*EXPECTED[name]["ranks"], *ALIKE.get(name, ())}
        assert found.cause != "Hardware"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        *((name, files) for name in ("stuck", "frozen") for files in ("*.log", "ras.*", "ras.txt")),
        *(("mismatch", files) for files in ("*.log", "ras.json")),
        ("frozen", "ras.json"),
    ],
)
def test_logs_or_a_ras_report_can_be_enough(recorded, name, files):
    assert diagnose_paths(recorded(name).glob(files)).ranks == EXPECTED[name]["ranks"]


def test_a_rank_is_given_with_its_place_and_its_last_call(recorded):
    (detail,) = diagnose_paths([recorded("mismatch")]).details
    assert (detail.rank, detail.host, detail.gpu, detail.pid) == (3, "127.0.0.1", 0, 698)
    assert detail.doing == (
        "called all_gather_base #5 (4,096 Float values) of data_parallel at /workspace/train.py:29 "
        "in <module>, where others called all_reduce #5 (4,096 Float values) of data_parallel"
    )


def test_a_held_gil_is_told(recorded):
    assert "holds Python's GIL" in diagnose_paths([recorded("gil")]).summary


def test_ranks_that_all_arrived_are_given_without_blame(recorded):
    assert "Ranks 0 and 1 are in such a call" in diagnose_paths([recorded("gpu-stuck")]).summary


@pytest.mark.parametrize("name", ["stuck", "mismatch", "killed-torchrun", "exception"])
def test_analyze_says_the_same_of_a_single_log(recorded, name):
    folder = recorded(name)
    log = folder / "whole.txt"
    log.write_text("".join(each.read_text() for each in sorted(folder.glob("*.log"))))
    (group,), found = analyze_files([log], Expectations()), diagnose_paths([log])
    assert found.ranks == EXPECTED[name]["ranks"]
    assert [(e.message, e.next_step) for e in group.findings] == [(found.summary, found.next_step)]


def test_counts_that_rise_between_ras_reports_name_nobody(recorded):
    report = recorded("stuck") / "ras.txt"
    text = report.read_text()
    later = text.replace("operation 8", "operation 18").replace("operation 7", "operation 17")
    assert "query it again" in diagnose_paths([report]).summary
    report.write_text(text + later)
    assert diagnose_paths([report]).cause == "None"
    report.write_text(text + later + later)
    found = diagnose_paths([report])
    assert (found.ranks, "query it again" in found.summary) == ([5], False)


def test_ras_may_list_the_ranks_that_are_ahead(tmp_path):
    (report := tmp_path / "ras.txt").write_text(
        "Job summary\n      1          4            1          4        4\n"
        "    0         1         1         4         4         4   RUNNING  MISMATCH\n"
        "#0-0 (36d04e30b7cb739c) MISMATCH\n"
        "  Communicator ranks have different AllReduce operation counts\n"
        "  3 ranks have launched up to operation 7\n"
        "  Rank 2 has launched up to operation 8 -- GPU 2 managed by process 6 on node 192.0.2.1\n"
    )
    assert diagnose_paths([report]).ranks == [0, 1, 3]


RAS_TROUBLE = {
    "an error": (
        "Errors\n======\n",
        "#0-0 (36d04e30b7cb739c) ERROR\n Asynchronous error on 1 rank\n",
    ),
    "many missing": ("Errors\n======\n", "INCOMPLETE\n Missing communicator data from 16 ranks\n"),
    "a cut": ("Warnings", ""),
}


@pytest.mark.parametrize(("old", "new"), RAS_TROUBLE.values(), ids=RAS_TROUBLE)
def test_a_ras_report_with_trouble_is_never_an_all_clear(recorded, old, new):
    report = recorded("healthy") / "ras.txt"
    assert diagnose_paths([report]).cause == "None"
    report.write_text(report.read_text().replace(old, new))
    assert diagnose_paths([report]).cause == "Unknown"


def test_equal_counts_that_stand_still_are_no_all_clear(recorded):
    report = recorded("size") / "ras.json"
    report.write_text(report.read_text() * 2)
    assert diagnose_paths([report]).cause == "Unknown"


def test_only_a_later_clean_report_in_its_file_clears_a_mismatch(recorded):
    stuck, healthy = (recorded(name) / "ras.txt" for name in ("stuck", "healthy"))
    assert diagnose_paths([stuck, healthy]).ranks == [5]
    stuck.write_text(stuck.read_text() + healthy.read_text())
    assert diagnose_paths([stuck]).cause == "None"


def test_a_rank_that_waits_by_its_dump_is_not_named_for_how_it_ended(recorded):
    folder = recorded("frozen")
    (log := folder / "end.txt").write_text(raised(0, "RuntimeError: worker exited unexpectedly"))
    assert diagnose_paths([*folder.glob("trace_*"), log]).ranks == [6]


def test_a_rank_without_its_dump_is_not_said_to_have_stopped(recorded):
    folder = recorded("gpu-stuck-timed")
    (folder / "trace_0").unlink()
    assert 0 not in diagnose_paths([folder]).ranks


@pytest.mark.parametrize("earlier", ["healthy", "mismatch"])
def test_dumps_of_an_earlier_attempt_do_not_outrank_the_logs(recorded, earlier):
    found = diagnose_paths([*recorded(earlier).glob("trace_*"), *recorded("stuck").glob("*.log")])
    assert (found.ranks, "set aside" in found.summary) == ([5], True)


@pytest.mark.parametrize(
    "line", ["TimeoutError: RPC call to execute_model timed out.", "Heartbeat monitor timed out! "]
)
def test_a_log_of_a_hang_outranks_clean_dumps(recorded, line):
    folder = recorded("healthy")
    (folder / "engine.log").write_text(f"{line} x\n")
    assert diagnose_paths([folder]).cause == "Unknown"

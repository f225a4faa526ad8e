"""Whose fault it is, by a job's log and its nodes' kernel logs."""

import re

import pytest

from commval.diagnosis import diagnose_paths
from commval.importers import Expectations, analyze_files
from tests.diagnosis.lines import exited, raised, started, timeout, waiting, xid

RANK_5_LATE = started(8) + waiting([0, 1, 2, 3, 4, 6, 7])
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ECHO = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
PEER_GONE = "torch.distributed.DistBackendError: NCCL error: remote process exited"

OOM = "torch.OutOfMemoryError: CUDA out of memory."
BEFORE_2_2 = "".join(e.partition("]:")[2] + "\n" for e in waiting([0, 1, 3]).splitlines()[::2])
CHAINED = "[rank1]: During handling of the above exception, another exception occurred:\n"


def teed(text):
    """As `torchrun --role rank --tee 3` prints it, with four ranks a node."""
    return re.sub(r"(?m)^\[rank(\d+)\]:", lambda e: f"[rank{int(e[1]) % 4}]:{e[0]}", text)


def fingerprints(rank, own, other, names):
    said = "Rank {} is running collective: CollectiveFingerPrint(SequenceNumber=5, OpType={})"
    both = f"{said.format(own, names[0])}, but {said.format(other, names[1])}"
    return raised(rank, f"RuntimeError: Detected mismatch between collectives on ranks. {both}")


NAN = "ValueError: the loss is NaN"
CASES = {
    "an exception after its node's Xid": (
        [started(8) + raised(5, NAN), xid("tray-1")],
        [5],
        "Hardware",
    ),
    "a peer's CUDA error after an Xid": (
        [started(8) + raised(0, "RuntimeError: CUDA error: misaligned address"), xid("tray-1")],
        [0],
        "Hardware",
    ),
    "ECC while it handles another error": (
        [raised(1, NAN) + CHAINED + raised(1, ECC)],
        [1],
        "Hardware",
    ),
    "ECC under a label that is not its host's name": (
        [started(8) + "".join(f"10.0.0.2: {e}\n" for e in raised(5, ECC).splitlines())],
        [5],
        "Hardware",
    ),
    "an Xid, and hosts that are containers": (
        [started(8, host="train-{}") + waiting([0, 1, 2, 3, 4, 6, 7]), xid("tray-1")],
        [5],
        "Hardware",
    ),
    "an exception that PyTorch only logged": (
        ["[rank0]:W0310 14:20:11.4 51 frame.py:1233] RuntimeError: no compiler\n" + RANK_5_LATE],
        [5],
        "Unknown",
    ),
    "killed by its own launcher": (
        [
            "Unable to shutdown process 5190 via 15, forcefully exiting via 9\n"
            + exited(4, -9)
            + waiting([0, 1, 2, 3, 6, 7])
        ],
        [4, 5],
        "Unknown",
    ),
    "local ranks before the global": ([teed(waiting({*range(16)} - {13}))], [13], "Unknown"),
    "an exception beside an Xid": ([raised(5, "KeyError: 'x'"), xid("tray-1")], [5], "Job"),
    "no memory beside an Xid": ([raised(5, OOM), xid("tray-1")], [5], "Setup"),
    "an Xid outside the job": ([started(8) + waiting([0, 1]), xid("tray-77")], [], "Unknown"),
    "ECC, and then a mismatch": (
        [raised(5, ECC) + waiting([0, 1, 2, 3, 4, 7]) + timeout(6, name="BROADCAST")],
        [5, 6],
        "Hardware",
    ),
    "a mistake that it got over": (
        ["ssh: Could not resolve hostname w-1: unknown\n" + RANK_5_LATE],
        [5],
        "Unknown",
    ),
    "a waiting rank's abort": ([BEFORE_2_2 + exited(0, -6)], [], "Unknown"),
    "an exit code alone": ([exited(1, 1)], [], "Unknown"),
    "a bystander's error, wrapped": (
        [raised(1, PEER_GONE) + CHAINED + raised(1, "CheckpointException: x") + exited(5, -9)],
        [5],
        "Unknown",
    ),
    "a bare Exception": ([raised(2, "Exception: loss scale at minimum")], [2], "Job"),
    "its own error about NCCL": ([raised(2, "ValueError: NCCL_ALGO is wrong")], [2], "Job"),
    "all but one time out in the store": (
        ["".join(raised(e, "torch.distributed.DistStoreError: wait timeout") for e in (0, 1, 3))],
        [2],
        "Unknown",
    ),
    "the watchdog's CUDA error": (
        [
            "[rank3]:[E905 21:05:38 x.cpp:1] [PG ID 2 PG GUID 3 Rank 1] Process group watchdog "
            "thread terminated with exception: CUDA error: misaligned address\n"
        ],
        [3],
        "Job",
    ),
    "a mismatch in a subgroup": (
        [fingerprints(0, 0, 1, ["GATHER", "REDUCE"]) + fingerprints(4, 1, 0, ["REDUCE", "GATHER"])],
        [0, 4],
        "Job",
    ),
    "a late rank alone": ([RANK_5_LATE], [5], "Unknown"),
    "an Xid on its node": ([RANK_5_LATE, xid("tray-1")], [5], "Hardware"),
    "an Xid on its node, by its full name": ([RANK_5_LATE, xid("tray-1.dc")], [5], "Hardware"),
    "an Xid elsewhere": ([RANK_5_LATE, xid("tray-0")], [5], "Unknown"),
    "a job's own Xid": ([RANK_5_LATE, xid("tray-1", number=31)], [5], "Unknown"),
    "all wait": ([started(8) + waiting(range(8))], [], "Unknown"),
    "all wait, and a GPU fell": (
        [started(8) + waiting(range(8)), xid("tray-1", 2)],
        [6],
        "Hardware",
    ),
    "a mismatch beside an Xid": (
        [started(4) + waiting([0, 1, 3]) + timeout(2, name="BROADCAST"), xid("tray-0")],
        [2],
        "Job",
    ),
    "another size": ([waiting([0, 1, 3]) + timeout(2, size=2)], [2], "Job"),
    "an alltoall's sizes differ by design": (
        ["".join(timeout(rank, name="ALLTOALL_BASE", size=rank) for rank in range(4))],
        [],
        "Unknown",
    ),
    "one node's log": ([waiting(range(8, 16))], [], "Unknown"),
    "one rank's log": ([timeout(1)], [], "Unknown"),
    "only the last attempt counts": (
        [waiting([0, 1, 3], at="01:00:00") + waiting([0, 2, 3], number=90, at="03:00:00")],
        [1],
        "Unknown",
    ),
    "an exception": ([raised(2, "KeyError: 'x'") + raised(1, PEER_GONE)], [2], "Job"),
    "an exception after a timeout": ([timeout(1) + raised(1, "ValueError: nan")], [], "Unknown"),
    "a bad address": ([raised(2, "RuntimeError: CUDA error: misaligned address")], [2], "Job"),
    "a vague CUDA error": ([raised(2, "RuntimeError: CUDA error: unknown error")], [2], "Unknown"),
    "no memory": ([raised(2, "torch.OutOfMemoryError: CUDA out of memory.")], [2], "Setup"),
    "ECC": ([raised(2, ECC), raised(3, ECHO), exited(2, 1)], [2], "Hardware"),
    "killed, with its node's other ranks": (
        [waiting([0, 1, 2, 3, 4, 7]) + exited(5, -9) + exited(0, -6)],
        [5],
        "Unknown",
    ),
    "a segmentation fault": ([exited(6, -11) + exited(0, 1)], [6], "Unknown"),
    "a monitored barrier": (
        ["[rank0]: RuntimeError: [Rank 0]: Ranks 1, 6 failed to pass monitoredBarrier in 9 ms\n"],
        [1, 6],
        "Unknown",
    ),
}


@pytest.fixture
def write(tmp_path):
    def write(*texts):
        paths = [tmp_path / f"{number}.log" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return write


@pytest.mark.parametrize(("texts", "ranks", "cause"), CASES.values(), ids=CASES)
def test_the_cause(write, texts, ranks, cause):
    for files in (texts, ["".join(texts)]):
        found = diagnose_paths(write(*files))
        assert (found.ranks, found.cause) == (ranks, cause)


def test_it_ends_with_the_command_that_tests_the_suspects(write):
    late = diagnose_paths(write(RANK_5_LATE))
    assert (late.details[0].host, late.details[0].gpu) == ("tray-1", 1)
    assert late.command == "commval start --node tray-1 --wait-for-busy"
    everyone = diagnose_paths(write(started(12) + waiting(range(12))))
    assert everyone.command == "commval start --node 'tray-[0-2]' --wait-for-busy"


def test_a_pod_is_no_node_to_test(write):
    log = started(8, host="train-worker-{}") + waiting([0, 1, 2, 3, 4, 6, 7])
    assert diagnose_paths(write(log)).command is None


@pytest.mark.parametrize(
    ("log", "nodes"),
    [
        (raised(13, ECC) + exited(13, 1), ["tray-9"]),
        (raised(13, ECC) + exited(2, 1), []),
        (raised(13, ECC) + raised(2, ECC) + exited(13, 1), []),
        # Every GPU that talks to a failed one says this.
        (raised(13, ECHO) + exited(13, 1), []),
    ],
)
def test_a_ranks_error_blames_its_host_only_if_that_is_sure(write, log, nodes):
    (group,) = analyze_files(write(log), Expectations())
    assert [each.node for finding in group.findings for each in finding.suspects] == nodes


def test_all_are_said_to_have_arrived_only_if_their_number_is_known(write):
    said = "Every rank of a group made the same call"
    assert said in diagnose_paths(write(started(4) + waiting(range(4)))).summary
    assert said not in diagnose_paths(write(waiting(range(4)))).summary
    assert said not in diagnose_paths(write(started(4) + waiting([0, 1], group="3(tp)"))).summary


@pytest.mark.parametrize(("host", "cause"), [("tray-0", "Unknown"), ("tray-1", "Hardware")])
def test_a_kernel_log_is_of_the_host_in_its_path(write, tmp_path, host, cause):
    write(RANK_5_LATE)
    (tmp_path / host).mkdir()
    (tmp_path / host / "dmesg.txt").write_text(xid("x").partition("kernel: ")[2])
    assert diagnose_paths([tmp_path]).cause == cause

from pathlib import Path

import pytest

from commval.evidence.nccl_log import MAX_ENTRIES, MAX_WARNINGS, Choice, NcclLog

PREFIX = "[1,0]<stdout>:tray-01:81:81 [0] NCCL INFO "


def parse(*messages):
    return NcclLog.parse(PREFIX + message + "\r\n" for message in messages)


def test_a_recorded_fallback_to_sockets():
    text = (Path(__file__).parent / "samples/nccl-debug-socket.txt").read_text()
    log = NcclLog.parse(text.splitlines())
    assert (log.version, log.ranks, log.nodes, log.mnnvl) == ("2.28.9", 2, 2, False)
    assert list(log.transports) == ["NET/Socket"]
    assert list(log.choices) == [Choice("allreduce", 1048576, "RING", "SIMPLE")]
    assert log.used_network


@pytest.mark.parametrize(
    ("message", "choice"),
    [
        (
            "AllReduce: 8589934592 Bytes -> Algo NVLS proto SIMPLE channel{Lo..Hi}={0..23}",
            Choice("allreduce", 8 << 30, "NVLS", "SIMPLE"),
        ),
        ("1024 Bytes -> Algo 5 proto 2 time 31.5", Choice("", 1024, "NVLS_TREE", "SIMPLE")),
        (
            "AllGather [Symmetric]: 512 Bytes -> Kernel AllGather_LLMC nchannels 1",
            Choice("allgather", 512, "SYMMETRIC", "AllGather_LLMC"),
        ),
    ],
)
def test_each_form_of_the_algorithm_line(message, choice):
    assert parse(message).choices == {choice: message}


@pytest.mark.parametrize(
    ("via", "name", "network"),
    [
        ("P2P/MNNVL", "P2P/MNNVL", False),
        ("P2P/CUMEM/read", "P2P/CUMEM", False),
        ("P2P/direct pointer/read", "P2P/direct", False),
        ("SHM/direct/direct", "SHM", False),
        ("NET/IB/3(1)/GDRDMA", "NET/IB", True),
        ("NET/AWS Libfabric/0/GDRDMA", "NET/AWS", True),
    ],
)
def test_transports_are_named_without_their_options(via, name, network):
    log = parse(f"Channel 00/0 : 3[3] -> 4[0] [send] via {via}")
    assert (list(log.transports), log.used_network) == ([name], network)


def test_capability_lines_prove_nothing():
    log = parse(
        "NVLS multicast support is available on dev 0",
        "24 coll channels, 24 collnet channels, 16 nvls channels, 32 p2p channels",
        "MNNVL busId 0x801000 fabric UUID ab.cd cliqueId 0x7ffe state 3 healthMask 0xaa",
    )
    assert log == NcclLog(nvls_available=True)


@pytest.mark.parametrize(
    "message",
    ["NVLS multicast support is not available on dev 1", "Proceeding without NVLS support"],
)
def test_one_gpu_without_multicast_leaves_all_without(message):
    available = "NCCL INFO NVLS multicast support is available on dev 0"
    assert NcclLog.parse([available, f"NCCL INFO {message}", available]).nvls_available is False


def test_a_sub_communicator_does_not_hide_the_clique():
    log = parse(
        "MNNVL 1 cliqueId 7ffe cliqueSize 72 cliqueRank 3 nvlDomainSize 72",
        "comm 0x1 rank 3 nRanks 72 nNodes 1 localRanks 72 localRank 3 MNNVL 1",
        "comm 0x2 rank 1 nRanks 2 nNodes 1 localRanks 2 localRank 1 MNNVL 0",
    )
    assert (log.mnnvl, log.clique_size, log.ranks) == (True, 72, 72)


def test_algorithms_by_collective_and_size():
    log = parse(
        "AllReduce: 16 Bytes -> Algo TREE proto LL",
        "AllReduce: 32 Bytes -> Algo NVLS proto SIMPLE",
        "AllGather: 32 Bytes -> Algo RING proto LL",
    )
    assert log.algorithms() == ["TREE", "NVLS", "RING"]
    assert log.algorithms("allreduce", 32) == ["NVLS"]


def test_memory_is_bounded():
    log = NcclLog()
    for index in range(MAX_ENTRIES + 10):
        assert log.feed(f"{PREFIX}AllReduce: {index} Bytes -> Algo RING proto LL")
        assert log.feed(f"host:1:1 [0] init.cc:1 NCCL WARN failure {index}")
    assert (len(log.choices), len(log.warnings)) == (MAX_ENTRIES, MAX_WARNINGS)
    assert not log.feed("# nccl-tests version 2.19.6")

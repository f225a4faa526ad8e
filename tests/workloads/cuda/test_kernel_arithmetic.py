"""The kernels' own indexing and pattern headers, compiled for this CPU, at rack sizes."""

import ctypes
import shutil
import subprocess
from importlib import resources
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.gpu.stream_ranks import Routing
from commval_workloads.backends.cuda import team
from commval_workloads.backends.cuda.kernels import PacketKernels
from commval_workloads.backends.layout import reduction_slice
from commval_workloads.backends.patterns import Bits, Term, Total

KERNELS = resources.files("commval_workloads") / "kernels"
SOURCE = """
#define __popc __builtin_popcount
#define inline extern "C"
#include "patterns.cuh"
"""

each_rack = pytest.mark.parametrize("ranks", [2, 3, 68, 72, 576])


class Pattern(ctypes.Structure):
    _fields_ = (("start", ctypes.c_uint64), *((n, ctypes.c_uint32) for n in ("seed", "rank", "of")))


@pytest.fixture(scope="module")
def device_code(tmp_path_factory):
    if not (cxx := shutil.which("c++")):
        pytest.skip("needs a C++ compiler")
    path = tmp_path_factory.mktemp("kernels") / "arithmetic.so"
    command = [cxx, "-x", "c++", "-shared", "-fPIC", f"-I{KERNELS}", "-o", path, "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(str(path))
    for function in (library.bits, library.term, library.total):
        function.restype = ctypes.c_uint32
    return library


@each_rack
@pytest.mark.parametrize("vectors", [1, 67, 71, 72, 73, 65_536, (1 << 31) - 1])
def test_slices_are_those_of_the_layout(device_code, ranks, vectors):
    starts = [16 * device_code.slice_start(vectors, rank, ranks) for rank in range(ranks + 1)]
    expected = [reduction_slice(16 * vectors, rank, ranks) for rank in range(ranks)]
    assert list(pairwise(starts)) == expected


@each_rack
@pytest.mark.parametrize("packets", [2, 128, 134, 146, 2002, 262_144])
def test_packet_slots_neither_collide_nor_leave_the_scratch(device_code, ranks, packets):
    half = PacketKernels.scratch_bytes(ranks, 8 * packets) // 32
    starts = [device_code.packet_slice_start(packets, rank, ranks) for rank in range(ranks + 1)]
    pitch = device_code.longest_packet_slice(packets, ranks)
    assert (starts[0], starts[-1], max(np.diff(starts))) == (0, packets, pitch)
    one_shot = [(row, packets, packets) for row in range(ranks)]
    two_shot = [(row, pitch, pitch) for row in range(ranks)] + [(ranks, pitch, packets)]
    for rows in (one_shot, two_shot):
        end = 0
        for row, row_pitch, length in rows:
            assert device_code.packet_slot(row, row_pitch, 0) >= end
            end = device_code.packet_slot(row, row_pitch, length - 1) + 1
        assert end <= half


@each_rack
def test_a_rotation_visits_every_peer_once(device_code, ranks):
    for first in (0, 1, ranks - 1, ranks):
        visited = [device_code.rotated(first, step, ranks) for step in range(ranks)]
        assert sorted(visited) == list(range(ranks))


@pytest.mark.parametrize("ranks", [2, 68, 72])
def test_inboxes_fill_by_source_rank_then_send_order(device_code, ranks):
    counts = [0 if rank % 5 == 1 else 40 + rank for rank in range(ranks)]
    routing, inboxes = Routing.uniform(counts), [{} for _ in range(ranks)]
    for rank in range(ranks):
        route = routing.route(rank, "cpu")
        ends, starts = (
            ctypes.c_void_p(t.data_ptr()) for t in (route.send_ends, route.inbox_starts)
        )
        for slot, token in enumerate(route.send_rows.tolist()):
            peer = device_code.peer_of_slot(ends, ranks, slot)
            inboxes[peer][device_code.inbox_row(ends, starts, peer, slot)] = (
                sum(counts[:rank]) + token
            )
    assert inboxes == [dict(enumerate(routing.arrivals(rank).tolist())) for rank in range(ranks)]


@each_rack
def test_patterns_are_those_of_the_host(device_code, ranks):
    seed, start, rank = 0xFEDCBA98, (1 << 32) - 500, ranks - 1
    parameters = ctypes.byref(Pattern(start, seed, rank, ranks))
    for function, pattern in [
        (device_code.bits, Bits(seed, start)),
        (device_code.term, Term(seed, rank, ranks, start)),
        (device_code.total, Total(seed, ranks, start)),
    ]:
        values = [function(parameters, ctypes.c_uint64(item)) for item in range(1000)]
        assert values == pattern.values(0, 1000).tolist()


def test_the_host_and_the_kernels_agree_on_the_control_block():
    from commval.limits import RANKS_PER_GROUP
    from commval_workloads.backends.cuda.compiler import _compile

    checks = f"""
    #include "team.cuh"
    static_assert(sizeof(Control) <= {team.CONTROL_BYTES});
    static_assert(sizeof(Team) == {ctypes.sizeof(team._Team)});
    static_assert(MAX_BLOCKS == {team.MAX_BLOCKS} && MAX_RANKS >= {RANKS_PER_GROUP});
    """
    headers = {path.name: path.read_bytes() for path in KERNELS.iterdir() if path.is_file()}
    assert _compile("checks.cu", checks.encode(), headers, ["-arch=sm_90"])

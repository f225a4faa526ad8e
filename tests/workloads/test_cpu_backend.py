"""Shared memory and the kernels over it."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch

from commval.units import GIB, KIB, MIB
from commval_workloads.backends.bootstrap import exchange_fds, together
from commval_workloads.backends.cpu import memory, open_backend
from commval_workloads.backends.patterns import Term, Total
from commval_workloads.errors import DeviceTimeout, SetupError
from tests.workloads.threads import on_threads, options


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    assert "memfd:commval" not in Path("/proc/self/maps").read_text()
    assert not [fd for fd in Path("/proc/self/fd").iterdir() if "commval" in fd.resolve().name]


def test_segments_are_one_strided_tensor_at_the_expected_offsets():
    def body(group):
        with closing(memory.SharedMemory(group)) as shared:
            first = shared.allocate(4 * MIB - 3 * KIB)
            addresses = first.placement.range
            assert addresses.used == 4 * MIB
            second = shared.allocate(30 * MIB - 2 * KIB)
            assert addresses.used == 34 * MIB
            assert second.rows.data_ptr() - first.rows.data_ptr() == 4 * MIB
            assert second.rows.stride() == (512 * MIB, 1)
            first.free()
            first.free()
            third = shared.allocate(768 * MIB)
            assert (third.rows.shape, third.rows.stride()) == ((3, 768 * MIB), (GIB, 1))
            second.rows[(group.rank + 1) % 3, -1] = third.rows[group.rank, -1] = group.rank + 1
            group.barrier()
            return second.rows[:, -1].tolist(), third.rows[:, -1].tolist()

    assert on_threads(3, body) == [([3, 1, 2], [1, 2, 3])] * 3


def test_unequal_sizes_are_refused():
    def body(group):
        with pytest.raises(SetupError, match=r"different sizes: \[100, 101\]"):
            memory.SharedMemory(group).allocate(100 + group.rank)

    on_threads(2, body)


def test_a_mapping_that_fails_on_one_rank_fails_on_all_and_leaves_nothing(monkeypatch):
    real_map = memory.SharedSegment.map

    def fail_on_one(segment, fds, nbytes):
        real_map(segment, fds, nbytes)
        if list(fds)[-1] == 1:  # a rank's own comes last
            raise SetupError("out of addresses")

    monkeypatch.setattr(memory.SharedSegment, "map", fail_on_one)

    def body(group):
        with pytest.raises(SetupError, match="out of addresses") as caught:
            memory.SharedMemory(group).allocate(100)
        return caught.value.ranks

    assert on_threads(3, body) == [(11,)] * 3


def test_together_returns_each_ranks_own_value():
    assert on_threads(3, lambda group: together(group, lambda: group.rank)) == [0, 1, 2]


def test_only_the_ranks_that_have_a_file_give_one(tmp_path):
    (tmp_path / "given").write_text("from rank 1")

    def body(group):
        with (tmp_path / "given").open() as file:
            fds = exchange_fds(group, file.fileno() if group.rank == 1 else None)
        texts = {rank: os.pread(fd, 100, 0) for rank, fd in fds.items()}
        for fd in fds.values():
            os.close(fd)
        return texts

    assert on_threads(3, body) == [{1: b"from rank 1"}, {}, {1: b"from rank 1"}]


def test_packet_calls_of_any_kind_follow_each_other_without_a_barrier():
    calls = [
        (algorithm, dtype, nbytes)
        for nbytes in (4096, 16, 48, 1024)
        for dtype in (torch.bfloat16, torch.float32)
        for algorithm in ("two-shot", "one-shot", "one-shot")
    ]

    def body(group):
        backend, wrong = open_backend(options(group)), []
        with closing(backend.packet_allreduce(group, "posix", 4096)) as kernel:
            for seed, (algorithm, dtype, nbytes) in enumerate(calls):
                output, source = torch.zeros(2, nbytes // dtype.itemsize, dtype=dtype)
                backend.fill(source, Term(seed, group.rank, group.size))
                kernel.allreduce(output, source, algorithm)
                wrong.append(backend.check(output, Total(seed, group.size)))
        return wrong

    assert on_threads(5, body) == [[None] * len(calls)] * 5


@pytest.mark.parametrize("kernel", ["pool", "packets"])
def test_a_rank_that_never_arrives_is_named(kernel):
    def body(group):
        backend = open_backend(options(group, timeout_s=0.2))
        create = backend.multicast_pool if kernel == "pool" else backend.packet_allreduce
        with closing(create(group, "posix", 64)) as made:
            if group.rank == 1:
                return None
            data = made.local.view(torch.float32) if kernel == "pool" else torch.zeros(16)
            arguments = [data] if kernel == "pool" else [data.clone(), data, "one-shot"]
            with pytest.raises(DeviceTimeout, match="rank 11 did not arrive") as caught:
                made.allreduce(*arguments)
            return caught.value.ranks

    assert on_threads(2, body) == [(11,), None]


def test_the_device_barrier_holds_every_rank_and_names_one_that_stays_away():
    arrived = []

    def body(group):
        backend = open_backend(options(group, timeout_s=1))
        with closing(backend.device_barrier(group, "posix")) as barrier:
            time.sleep(0.05 * group.rank)
            arrived.append(group.rank)
            barrier.arrive()
            assert len(arrived) == 3
            if group.rank == 1:
                return None
            with pytest.raises(DeviceTimeout) as caught:
                barrier.arrive()
            return caught.value.ranks

    assert on_threads(3, body) == [(11,), None, (11,)]

"""Peer memory and multicast against the strict fake driver."""

import itertools

import pytest

from commval_workloads.backends.cuda.memory import CudaPeerMemory
from commval_workloads.backends.cuda.window import multicast_window
from commval_workloads.errors import CapabilityMissing, DeviceError, NotReady, RankError, SetupError
from commval_workloads.harness import readiness
from tests.workloads.cuda.fake_driver import MIB

NODES = {"posix": ["a", "a", "a"], "fabric": ["a", "a", "b"]}
RELEASES = {"cuMemRelease", "cuMemUnmap", "cuMemAddressFree", "cuMulticastUnbind"}
UNKNOWN_ERROR = 999

each_handle = pytest.mark.parametrize("handle", ["posix", "fabric"])


def use_peer_memory(vmm, bootstrap):
    memory = CudaPeerMemory(vmm, bootstrap)
    try:
        for nbytes in (5, 3 * MIB, 600 * MIB):
            memory.allocate(nbytes)
    finally:
        memory.close()


def use_multicast(vmm, bootstrap):
    multicast_window(vmm, bootstrap, 40 * MIB).close()


@pytest.mark.parametrize("nodes", [NODES["posix"], [f"tray-{rank // 4}" for rank in range(12)]])
def test_each_row_is_that_ranks_memory(fake_driver, vmm_of, nodes):
    driver = fake_driver(nodes)

    def allocate(bootstrap):
        memory = CudaPeerMemory(vmm_of(bootstrap, "posix" if "a" in nodes else "fabric"), bootstrap)
        first = memory.allocate(4 * MIB - 3072)
        second = memory.allocate(30 * MIB - 2048)
        first.free()
        first.free()
        third = memory.allocate(768 * MIB)
        for segment, offset, stride in ((second, 4 * MIB, 512 * MIB), (third, 0, 1024 * MIB)):
            assert (segment.placement.offset, segment.rows.stride(0)) == (offset, stride)
            assert segment.rows.data_ptr() % (512 * MIB) == offset
            rows = [(bootstrap.rank, row.data_ptr()) for row in segment.rows]
            assert [driver.mappings[row].owner for row in rows] == list(range(len(nodes)))
            assert driver.accessible.issuperset(rows)
        assert tuple(second.rows.shape) == (len(nodes), 30 * MIB - 2048)
        memory.close()

    assert driver.run(allocate) == [None] * len(nodes)
    assert driver.leaks() == []


@each_handle
def test_a_multicast_window_is_bound_on_every_rank(fake_driver, vmm_of, handle):
    driver = fake_driver(NODES[handle])

    def open_window(bootstrap):
        window, rank = (
            multicast_window(vmm_of(bootstrap, handle), bootstrap, 40 * MIB),
            bootstrap.rank,
        )
        local, everywhere = (rank, window.local.data_ptr()), (rank, window.peers)
        multicast = driver.mappings[everywhere]
        assert (sorted(multicast.bound), window.local.nbytes) == ([0, 1, 2], 40 * MIB)
        assert multicast.bound[rank] is driver.mappings[local]
        assert driver.accessible.issuperset([local, everywhere])
        bootstrap.barrier()
        window.close()
        return multicast

    assert len(set(driver.run(open_window))) == 1
    assert driver.leaks() == []


@each_handle
@pytest.mark.parametrize("use", [use_peer_memory, use_multicast])
@pytest.mark.parametrize("victim", [0, 2])
def test_any_failing_call_ends_all_ranks_and_leaks_nothing(
    fake_driver, vmm_of, handle, use, victim
):
    def attempt(failing_call):
        driver, calls = fake_driver(NODES[handle]), itertools.count()
        driver.refuse = lambda rank, name, _: (
            rank == victim
            and name not in RELEASES
            and next(calls) == failing_call
            and UNKNOWN_ERROR
        )
        outcomes = driver.run(lambda bootstrap: use(vmm_of(bootstrap, handle), bootstrap))
        assert driver.leaks() == []
        return outcomes, [n for rank, n in driver.calls if rank == victim and n not in RELEASES]

    outcomes, sequence = attempt(None)
    assert outcomes == [None] * 3
    assert len(sequence) > 10
    for position, name in enumerate(sequence):
        for error in attempt(position)[0]:
            assert isinstance(error, DeviceError)
            assert str(error) == f"{name} failed with CUDA_ERROR_UNKNOWN (999)"
            assert error.ranks == (victim,)


@pytest.mark.parametrize("use", [use_peer_memory, use_multicast])
def test_after_a_lasting_fault_every_release_is_still_tried(fake_driver, vmm_of, use, caplog):
    def releases(code):
        driver = fake_driver(NODES["fabric"])
        driver.refuse = lambda rank, name, _: name in RELEASES and code
        assert driver.run(lambda b: use(vmm_of(b, "fabric"), b)) == [None] * 3
        return sorted(call for call in driver.calls if call[1] in RELEASES)

    assert releases(220) == releases(0)
    assert "cuMemUnmap failed with CUDA_ERROR_NVLINK_UNCORRECTABLE" in caplog.text


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        (800, SetupError, "CUDA_ERROR_NOT_PERMITTED (800): the ranks have no IMEX channel"),
        (801, CapabilityMissing, "CUDA_ERROR_NOT_SUPPORTED"),
        (802, NotReady, "Fabric Manager"),
        (2, SetupError, "out of memory"),
        (220, DeviceError, "CUDA_ERROR_NVLINK_UNCORRECTABLE"),
    ],
)
def test_errors_say_whose_fault_they_may_be(fake_driver, vmm_of, code, kind, words):
    driver = fake_driver(NODES["fabric"])
    driver.refuse = lambda rank, name, _: name == "cuMemCreate" and code
    for error in driver.run(lambda b: use_peer_memory(vmm_of(b, "fabric"), b)):
        assert type(error) is kind
        assert words in str(error)


def test_no_multicast_is_a_missing_capability(fake_driver, vmm_of):
    driver = fake_driver(NODES["posix"])
    driver.multicast = False
    outcomes = driver.run(lambda b: use_multicast(vmm_of(b, "posix"), b))
    assert [type(error) for error in outcomes] == [CapabilityMissing] * 3


def test_ranks_must_ask_for_the_same_size(fake_driver, vmm_of):
    driver = fake_driver(NODES["posix"])
    outcomes = driver.run(lambda b: CudaPeerMemory(vmm_of(b, "posix"), b).allocate(1 + b.rank))
    assert all(isinstance(error, RankError) and "differ" in str(error) for error in outcomes)
    assert driver.leaks() == []


@pytest.mark.parametrize(("timeout_s", "outcome"), [(180, type(None)), (0, NotReady)])
def test_a_fabric_manager_that_stalls_is_waited_for(
    fake_driver, vmm_of, monkeypatch, timeout_s, outcome
):
    monkeypatch.setattr(readiness, "RETRY_PAUSE_S", 0)
    driver, binds = fake_driver(NODES["fabric"]), itertools.count()
    driver.refuse = lambda rank, name, _: (
        (rank, name) == (1, "cuMulticastBindMem") and next(binds) < 8 and 802
    )
    outcomes = driver.run(
        lambda b: readiness.until_ready(b, timeout_s, lambda: use_multicast(vmm_of(b, "fabric"), b))
    )
    assert ([type(each) for each in outcomes], driver.leaks()) == ([outcome] * 3, [])

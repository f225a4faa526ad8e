"""Who is named, and when, on a clock that the test turns."""

import pytest

from commval.evidence.model import FaultKind
from commval_workloads.control.position import Phase, Position
from commval_workloads.progress import slow_step_seconds
from commval_workloads.supervisor.mpi.diagnosis import diagnose
from commval_workloads.supervisor.mpi.watch import START_SECONDS, Watch
from tests.supervisor.rig import make_plan

STALL = 60
WORKING = Position(10, Phase.RUNNING, 0, True, False, "case", "copy")
WAITING = WORKING._replace(steps=11, waiting=True)
AHEAD = WORKING._replace(steps=13, waiting=True, step="check")
PEER_GONE = "RuntimeError: Connection reset by peer"


def error(message, type_="RuntimeError", ranks=()):
    return {"event": "error", "type": type_, "message": message, "ranks": ranks, "tail": ""}


def death(status, tail=""):
    return {"event": "exit", "status": status, "tail": tail}


def xid(number):
    return {"event": "xid", "xid": number, "pci_address": None}


def watch_until_over(positions, events=(), silent=(), others=WAITING):
    """`events` are (time, rank, message). The `silent` are heard only at the start."""
    watch, now, pending = Watch(make_plan(3, 2, STALL), 1), 1, list(events)
    while not watch.is_over(now):
        now += 0.25
        for rank in range(6):
            if rank not in silent or now < 2:
                beat = {"event": "beat", "position": positions.get(rank, others), "frozen": False}
                watch.hear(rank, beat, now)
        while pending and pending[0][0] <= now:
            watch.hear(*pending.pop(0)[1:], now)
    return watch, now - 1


def verdict(*arguments, **options):
    fault = diagnose(watch_until_over(*arguments, **options)[0], {}, None).fault
    return fault.kind, fault.ranks


@pytest.mark.parametrize("silent", [(), (4, 5)])
def test_a_stall_is_called_soon_after_the_timeout(silent):
    assert STALL < watch_until_over({4: WORKING}, silent=silent)[1] < STALL + 6


@pytest.mark.parametrize(
    ("positions", "others", "behind"),
    [
        ({4: WORKING}, WAITING, [4]),
        ({4: WORKING, 5: WAITING}, AHEAD, [4]),
        ({1: WORKING, 4: WORKING}, WAITING, [1, 4]),
        ({}, WAITING, []),
        ({}, WORKING, []),
        ({1: WAITING, 2: WAITING}, AHEAD, []),
        ({4: WAITING, 5: WAITING}, WORKING, []),
    ],
)
def test_only_ranks_that_fell_behind_are_named(positions, others, behind):
    assert verdict(positions, others=others) == (FaultKind.STALL, behind)


@pytest.mark.parametrize(
    ("positions", "witnesses", "named"),
    [({}, [2], [2]), ({4: WORKING}, [2], [2]), ({}, [0, 2], []), ({4: WORKING}, [0, 4], [4])],
)
def test_an_xid_during_a_stall_is_kept(positions, witnesses, named):
    line = "NVML reports Xid (PCI:00000009:01:00.0): 74, on GPU-1"
    events = [(2, rank, {"event": "tail", "tail": line}) for rank in witnesses]
    fault = diagnose(watch_until_over(positions, events)[0], {}, None).fault
    assert (fault.kind, fault.ranks, fault.log_excerpt) == (FaultKind.STALL, named, line)


def test_kernels_get_the_time_to_name_a_gpu_that_never_began():
    from commval_workloads.session import _DEVICE_GRACE_S

    timeout = error("rank 4 did not arrive", "DeviceTimeout", [4])
    events = [(2 + STALL + _DEVICE_GRACE_S, rank, timeout) for rank in (0, 1, 2, 3, 5)]
    watch, took = watch_until_over({}, events)
    assert (diagnose(watch, {}, None).fault.ranks, took < STALL + 10) == ([4], True)


def test_silence_is_not_a_stalled_transfer():
    assert verdict({4: WORKING}, silent=[1]) == (FaultKind.EXIT, [1])
    fault = diagnose(watch_until_over({4: WORKING}, silent=[2, 3])[0], {}, None).fault
    assert (fault.kind, fault.nodes) == (FaultKind.WORKER_LOST, ["tray-1"])


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([(2, 0, error(PEER_GONE)), (5, 3, death(-9))], (FaultKind.EXIT, [3])),
        ([(2, 0, death(-6, "ncclRemoteError")), (3, 3, death(-6))], (FaultKind.EXIT, [3])),
        ([(2, 3, death(-11)), (2, 1, death(-7))], (FaultKind.EXIT, [3])),
        ([(2, 0, error("illegal address")), (2, 3, death(-9))], (FaultKind.EXIT, [3])),
        ([(2, rank, death(1)) for rank in range(6)], (FaultKind.EXIT, [])),
        ([(2, 0, error(PEER_GONE))], (FaultKind.ERROR, [])),
        ([(2, 0, error("NVLink")), (2, 4, error("NVLink"))], (FaultKind.ERROR, [])),
        ([(2, r, error("no", "SetupError", [5])) for r in range(6)], (FaultKind.SETUP, [5])),
        (
            [(2, 0, error("", "DeviceTimeout", [1, 4])), (2, 1, error("", "DeviceTimeout", [4]))],
            (FaultKind.STALL, [4]),
        ),
    ],
)
def test_the_cause_is_told_from_what_followed(events, expected):
    assert verdict({}, events) == expected


@pytest.mark.parametrize(
    ("phase", "patience"), [(Phase.STARTING, START_SECONDS), (Phase.FABRIC, 180 + STALL)]
)
def test_starting_has_a_clock_of_its_own_and_moves_no_data(phase, patience):
    watch, took = watch_until_over({}, others=Position(1, phase))
    assert patience < took < patience + 2
    assert not diagnose(watch, {}, None).fault.transfer_began


def test_progress_at_the_last_moment_clears_the_suspicion():
    watch = Watch(make_plan(1, 2, STALL), 0)
    for rank in (0, 1):
        watch.hear(rank, {"event": "beat", "position": WORKING, "frozen": False}, 1)
    assert not watch.is_over(100)
    watch.hear(0, {"event": "beat", "position": WAITING, "frozen": False}, 100.1)
    assert not watch.is_over(110)


def test_only_the_first_line_of_what_mpirun_says_is_the_reason():
    said = "ssh: Could not resolve hostname w-0\n-----\nORTE was unable to reliably start daemons"
    fault = diagnose(Watch(make_plan(), 0), {}, said).fault
    assert fault.kind is FaultKind.SETUP
    assert fault.message == "mpirun could not start the ranks: ssh: Could not resolve hostname w-0"


def test_connecting_has_a_clock_of_its_own_and_is_never_a_hang():
    connecting = Position(10, Phase.RUNNING, 0, False, True, "case", "connect", slow=True)
    watch, took = watch_until_over({4: connecting._replace(steps=9)}, others=connecting)
    diagnosis = diagnose(watch, {}, None)
    assert STALL < slow_step_seconds(STALL, 6) < took
    assert (diagnosis.fault.transfer_began, diagnosis.traced) == (False, False)
    assert slow_step_seconds(10, 72) > 4 * 50


PEERS_LOST = [(2, rank, each) for rank in (0, 1, 2, 3, 5) for each in (xid(145), death(-6))]


@pytest.mark.parametrize(
    ("events", "named", "traced"),
    [
        ([*PEERS_LOST, (6, 4, xid(149)), (6, 4, death(-6))], [4], True),
        ([*PEERS_LOST, (3, 4, xid(149))], [4], True),
        (PEERS_LOST, [], False),
        ([(2, 4, death(-9)), *PEERS_LOST], [4], False),
        ([(2, 1, xid(149)), (30, 4, death(-9))], [4], False),
        ([(2, 1, xid(63)), (2, 1, death(-6)), (2, 4, death(-6))], [1], False),
    ],
)
def test_ranks_that_only_lost_a_peer_are_not_named(events, named, traced):
    diagnosis = diagnose(watch_until_over({}, events)[0], {}, None)
    assert (diagnosis.fault.ranks, diagnosis.traced) == (named, traced)

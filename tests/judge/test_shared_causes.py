"""One fault that many GPUs report must not send many trays to repair, nor hide another."""

import pytest

from commval.evidence.model import XidEvent
from lab.simulated_rack import DeadLinks, SlowGpu
from tests.judge.builders import Group, outline, sweep

SMALL = {"nodes": 6}
RANKS = range(24)


def rack(*faults, **options):
    return Group("mnnvl-bandwidth", faults=faults, **SMALL, **options)


def log_xid(group, xid, ranks):
    for rank in ranks:
        group.evidence.health_after[rank].xids.append(XidEvent(xid=xid))


@pytest.mark.parametrize("ranks", [RANKS[1:], RANKS[::2], RANKS[:16]])
def test_the_same_links_down_on_most_nodes_point_to_a_switch(ranks):
    report = rack(*(DeadLinks(rank, 2) for rank in ranks)).judge()
    assert outline(report) == ["LinkDown group"]
    assert "switch that they share. Down: link 16 and link 17." in report.findings[0].message


def test_a_gpu_that_nvml_could_not_read_does_not_turn_a_switch_into_trays():
    group = rack(*map(DeadLinks, RANKS))
    group.set_health([9], error="NVML: Unknown Error")
    assert group.found() == ["LinkDown group", "NotTested group"]


def test_different_links_down_on_most_nodes_are_the_trays_own():
    group = rack()
    for tray in range(5):
        group.evidence.health_after[4 * tray].links[tray].active = False
    assert group.found() == [f"LinkDown gpu n{tray} GPU 0" for tray in range(5)]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (DeadLinks(2), ["LinkDown gpu n0 GPU 2", "LinkDown group"]),
        (SlowGpu(2, 0.3), ["LinkDown group", "LowBandwidth gpu n0 GPU 2"]),
        (SlowGpu(3), ["LinkDown group", "LowBandwidth gpu n0 GPU 3"]),
    ],
)
def test_a_switch_hides_no_gpu_with_a_fault_of_its_own(fault, expected):
    assert rack(*map(DeadLinks, RANKS[::2]), fault).found() == expected


def test_a_flag_on_most_nodes_is_the_fabrics_and_another_on_one_is_that_trays():
    group = rack()
    group.set_health(RANKS[4:], health_mask=0xA9)
    assert group.found() == ["FabricUnhealthy group"]
    group.set_health(RANKS[:4], health_mask=0x9A)
    assert group.found() == ["FabricUnhealthy node n0", "FabricUnhealthy group"]


def test_errors_on_most_nodes_name_no_tray():
    group = rack()
    for rank in RANKS[::4]:
        group.evidence.health_after[rank].links[3].counters["symbol"] = 7
    assert group.found() == ["LinkErrors group"]


def test_the_peers_of_a_failing_gpu_are_not_named():
    group = rack()
    log_xid(group, 145, RANKS[2:])
    group.evidence.health_after[0].links[3].counters["remote"] = 7
    assert group.found() == ["LinkErrors group"]
    log_xid(group, 149, [5])
    assert group.found() == ["LinkErrors gpu n1 GPU 1"]


def test_a_gpu_that_fell_off_the_bus_fails():
    group = rack()
    log_xid(group, 79, [5])
    assert group.found() == ["LinkDown gpu n1 GPU 1"]
    group = rack()
    group.evidence.health_after[5].error = "NVML: GPU is lost"
    assert group.found() == ["LinkDown gpu n1 GPU 1"]


def test_an_xid_counts_although_nvml_failed_afterwards():
    group = rack()
    log_xid(group, 74, [5])
    group.evidence.health_after[5].error = "NVML: Unknown Error"
    assert group.found() == ["LinkErrors gpu n1 GPU 1"]
    group.evidence.health_after[9].error = "NVML: Unknown Error"
    assert group.found() == ["LinkErrors gpu n1 GPU 1", "NotTested group"]


def test_gpus_that_have_links_do_not_pass_without_listing_them():
    group = rack()
    group.set_health(links=[])
    assert group.found() == ["NotTested group"]


def test_a_tray_that_joined_the_fabric_late_is_healthy():
    group = rack()
    for reading in group.evidence.health_before[:4]:
        reading.fabric_state, reading.cluster_uuid = 2, None
    assert group.found() == []


def test_one_dead_link_does_not_explain_a_rack_at_half_speed():
    group = Group(sweep(minBusBandwidthGBps=820), faults=[DeadLinks(5)], speed=0.5)
    assert group.found() == ["LinkDown gpu n1 GPU 1", "LowBandwidth group"]


def test_slowness_that_link_errors_absorb_is_still_said():
    group = Group(sweep(minBusBandwidthGBps=820), speed=0.5)
    log_xid(group, 74, [5])
    (found,) = group.judge().findings
    assert "below 820 GB/s" in found.message

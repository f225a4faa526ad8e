"""NVML's evidence, and the path that traffic took."""

import pytest

from commval.evidence.model import Fault, XidEvent
from lab.simulated_rack import DeadLinks, SlowGpu, slow_tray
from tests.judge.builders import Group, outline, sweep, workload_of

TRAY = range(4, 8)
HEALTH = {
    "unsupported mask": (None, {"health_mask": 0, "health_summary": 0}, []),
    "all flags good": (None, {"health_mask": 0x51AA}, []),
    "degraded": ([5], {"health_mask": 0xA9}, ["FabricUnhealthy gpu n1 GPU 1"]),
    "route unhealthy": (TRAY, {"health_mask": 0x9A}, ["FabricUnhealthy node n1"]),
    "misconfigured": (None, {"health_mask": 0x2AA}, ["FabricUnhealthy group"]),
    "no partition": ([5], {"health_mask": 0x20AA}, ["FabricUnhealthy gpu n1 GPU 1"]),
    "summary": ([5], {"health_summary": 3}, ["FabricUnhealthy gpu n1 GPU 1"]),
    "status": (TRAY, {"fabric_status": 999}, ["FabricUnhealthy node n1"]),
    "one tray unregistered": (TRAY, {"fabric_state": 2}, ["FabricUnhealthy node n1"]),
    "nobody registered": (None, {"fabric_state": 1}, ["SetupError group"]),
    "one tray in another clique": (TRAY, {"clique_id": 7}, ["FabricUnhealthy node n1"]),
    "one tray in no clique": (TRAY, {"cluster_uuid": None}, ["FabricUnhealthy node n1"]),
    "split in halves": (range(6), {"clique_id": 7}, ["FabricUnhealthy group"]),
    "a tray of another rack": (TRAY, {"cluster_uuid": "abc"}, ["SetupError group"]),
    "no fabric at all": (None, {"cluster_uuid": "0000-00"}, ["SetupError group"]),
    "no IMEX channel": (TRAY, {"imex_channel": False}, ["SetupError group"]),
    "NVLink Xid": ([5], {"xids": [XidEvent(xid=74)]}, ["LinkErrors gpu n1 GPU 1"]),
    "other Xids": ([5], {"xids": [XidEvent(xid=45), XidEvent(xid=13)]}, []),
}


@pytest.mark.parametrize(("ranks", "fields", "expected"), HEALTH.values(), ids=HEALTH)
def test_fabric_health(ranks, fields, expected):
    group = Group("allreduce")
    group.set_health(ranks, **fields)
    report = group.judge()
    assert outline(report) == expected
    assert workload_of(report, "fabric-health").verdict == report.verdict


@pytest.mark.parametrize("options", [{"nodes": 1}, {"one_clique": False}])
def test_where_no_fabric_is_needed_none_is_missed(options):
    group = Group("allreduce", **options)
    group.set_health(cluster_uuid=None, imex_channel=False)
    assert group.found() == []


def test_asking_for_fabric_handles_needs_imex_even_on_one_node():
    group = Group("allreduce", nodes=1, handleType="fabric")
    group.set_health(imex_channel=False)
    assert group.found() == ["SetupError group"]


def test_nodes_with_different_drivers_are_a_set_up_error():
    group = Group("allreduce")
    group.evidence.ranks[5].versions["driver"] = "570.1"
    (found,) = group.judge().findings
    assert (found.kind, "570.1 on n1" in found.message) == ("SetupError", True)


EVERY_GPU = [DeadLinks(rank, 2) for rank in range(12)]


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([DeadLinks(5)], ["LinkDown gpu n1 GPU 1"]),
        ([DeadLinks(rank) for rank in TRAY], ["LinkDown node n1"]),
        (EVERY_GPU, ["LinkDown group"]),
        ([*EVERY_GPU, DeadLinks(5)], ["LinkDown gpu n1 GPU 1", "LinkDown group"]),
        ([DeadLinks(5), SlowGpu(9)], ["LinkDown gpu n1 GPU 1", "LowBandwidth gpu n2 GPU 1"]),
        ([DeadLinks(5), *slow_tray(1)], ["LinkDown gpu n1 GPU 1", "LowBandwidth node n1"]),
    ],
)
def test_dead_links_absorb_the_slowness_that_they_cause(faults, expected):
    group = Group("mnnvl-bandwidth", sweep(minBusBandwidthGBps=820), faults=faults)
    assert group.found() == expected


def test_links_missing_everywhere_point_to_a_switch_even_if_nvml_does_not_list_them():
    group = Group("allreduce")
    for reading in group.readings():
        del reading.links[16:]
    (found,) = group.judge().findings
    assert (found.measured, found.expected, "switch" in found.message) == (16, 18, True)


def test_a_link_that_went_down_during_the_run_is_named():
    group = Group("allreduce")
    group.evidence.health_after[5].links[3].active = False
    (found,) = group.judge().findings
    assert "Down: link 3." in found.message
    assert found.reproduce == "nvidia-smi nvlink --status"


def test_a_machine_whose_nvlink_is_not_fitted_is_not_broken():
    group = Group("allreduce", nodes=1, faults=[DeadLinks(rank, 17) for rank in range(4)])
    group.set_health(cluster_uuid=None)
    for reading in group.readings():
        reading.links[0].active = False
    assert group.found() == ["SetupError group"]


@pytest.mark.parametrize(
    ("name", "before", "after", "grew"),
    [
        ("symbol", 0, 1, True),
        ("symbol", 900, 900, False),
        ("symbol", 900, 0, False),
        ("replay", 5, 6, True),
    ],
)
def test_only_the_growth_of_a_counter_counts(name, before, after, grew):
    group = Group("allreduce")
    group.evidence.health_before[5].links[3].counters[name] = before
    group.evidence.health_after[5].links[3].counters[name] = after
    report = group.judge()
    assert outline(report) == ["LinkErrors gpu n1 GPU 1"] * grew
    assert all(f"link 3 {name} rose from {before}" in each.message for each in report.findings)


def over_the_network(**options):
    group = Group(sweep(minBusBandwidthGBps=750), "nvls-allreduce", **options)
    result = group.results("allreduce")[0]
    result.transports, result.log_excerpt = ["P2P/CUMEM", "NET/IB"], "via NET/IB/0"
    return group


def on_ring(**options):
    group = Group("nvls-allreduce", **options)
    group.results("nvls-allreduce")[-1].algorithm = "RING"
    return group


@pytest.mark.parametrize("speed", [1, 0.1])
def test_the_network_is_a_fallback_whatever_its_speed(speed):
    report = over_the_network(speed=speed).judge()
    assert (report.verdict, outline(report)) == ("Failed", ["TransportFallback group"])
    assert report.findings[0].log_excerpt == "via NET/IB/0"
    assert "NCCL_DEBUG=INFO" in report.findings[0].reproduce


def test_across_cliques_the_network_is_the_right_path():
    group = over_the_network(one_clique=False)
    group.results("allreduce")[0].bus_bandwidth_gbps = 800
    assert group.found() == []


@pytest.mark.parametrize(
    ("transports", "settings", "expected"),
    [
        (["NET/Socket"], {}, ["SetupError group"]),
        (["NET/Socket"], {"NCCL_NET": "Socket"}, []),
        (["NET/Socket"], {"NCCL_IB_DISABLE": "1"}, []),
        ([], {}, ["NotTested group"]),
    ],
)
def test_across_cliques_tcp_passes_only_on_purpose(transports, settings, expected):
    group = Group("allreduce", one_clique=False)
    group.evidence.ranks[0].nccl_settings = settings
    for result in group.results("allreduce"):
        result.transports = transports
    assert group.found() == expected


@pytest.mark.parametrize(("nodes", "clique", "falls"), [(3, 0, True), (3, 8, True), (1, 0, False)])
def test_nccl_must_see_the_whole_clique(nodes, clique, falls):
    group = Group(sweep(), nodes=nodes)
    group.results("allreduce")[0].mnnvl_clique_size = clique
    assert group.found() == ["TransportFallback group"] * falls


def test_ring_is_a_fallback_only_where_nvls_was_forced():
    assert Group("allreduce").found() == []
    assert on_ring().found() == ["TransportFallback group"]


def setting(name, value):
    return lambda group: group.evidence.ranks[7].nccl_settings.update({name: value})


def nccl(version):
    return lambda group: [info.versions.update(nccl=version) for info in group.evidence.ranks]


def imex_warning(group):
    message = "MNNVL (cliqueSize 12) is available but not working on this system"
    group.evidence.faults.append(Fault(kind="error", message=message))


def without_nvlink(group):
    group.set_health(links=[])
    for info in group.evidence.ranks:
        info.gpu.name = "NVIDIA L40S"


EXPLAINED = {
    "MNNVL off": (over_the_network, setting("NCCL_MNNVL_ENABLE", "0"), "NCCL_MNNVL_ENABLE=0"),
    "P2P off": (over_the_network, setting("NCCL_P2P_DISABLE", "1"), "NCCL_P2P_DISABLE=1"),
    "old NCCL": (over_the_network, nccl("2.19.3"), "older than 2.21"),
    "no channel": (over_the_network, lambda g: g.set_health(TRAY, imex_channel=False), "IMEX"),
    "IMEX warning": (over_the_network, imex_warning, "IMEX"),
    "no NVLink": (over_the_network, without_nvlink, "no NVLink"),
    "shared GPU": (over_the_network, lambda g: setattr(g.plan, "share_gpu", True), "share a GPU"),
    "two racks": (over_the_network, lambda g: g.set_health(TRAY, cluster_uuid="abc"), "domains"),
    "NVLS off": (on_ring, setting("NCCL_NVLS_ENABLE", "0"), "NCCL_NVLS_ENABLE=0"),
    "forcing ignored": (on_ring, nccl("2.23.4"), "older than 2.24"),
}


@pytest.mark.parametrize(("fall", "explain", "words"), EXPLAINED.values(), ids=EXPLAINED)
def test_an_explained_fallback_is_a_set_up_error_and_absorbs_its_slowness(fall, explain, words):
    group = fall()
    explain(group)
    if words != "share a GPU":
        group.evidence.workloads[0].cases[0].bus_bandwidth_gbps = 20
    report = group.judge()
    assert (report.verdict, outline(report)) == ("Inconclusive", ["SetupError group"])
    assert words in report.findings[0].message


@pytest.mark.parametrize("harmless", [("NCCL_MNNVL_ENABLE", "1"), ("NCCL_NVLS_ENABLE", "0")])
def test_an_unrelated_setting_excuses_nothing(harmless):
    group = over_the_network()
    setting(*harmless)(group)
    assert group.found() == ["TransportFallback group"]


def test_ring_for_lack_of_multicast_is_not_tested():
    group = on_ring()
    for result in group.results("nvls-allreduce")[:-1]:
        result.unsupported = "no multicast on these GPUs"
    assert group.found() == ["NotTested group"]


def test_an_unregistered_tray_absorbs_the_fallback_that_it_causes():
    group = over_the_network(speed=0.1)
    group.set_health(TRAY, fabric_state=2)
    assert group.found() == ["FabricUnhealthy node n1"]


@pytest.mark.parametrize(
    ("workload", "nodes", "algorithm", "proven"),
    [
        ("allreduce", 3, "RING", False),
        ("allreduce", 3, "NVLS", False),
        ("allreduce", 1, "RING", False),
        ("allreduce", 1, "NVLS", True),
        ("tp-cycle", 3, None, False),
    ],
)
def test_an_algorithm_alone_rarely_proves_the_path(workload, nodes, algorithm, proven):
    group = Group(workload, nodes=nodes)
    for result in group.results(workload):
        result.transports, result.mnnvl_clique_size, result.algorithm = [], None, algorithm
    assert group.found() == ([] if proven else ["NotTested group"])


MISTAKES = {
    "driver": lambda group: group.evidence.ranks[5].versions.update(driver="570.1"),
    "NCCL": lambda group: group.evidence.ranks[5].versions.update(nccl="2.27.3"),
    "IMEX": lambda group: group.set_health(TRAY, imex_channel=False),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_tray_that_is_set_up_wrongly_is_not_pulled_for_hanging(mistake):
    group = Group(sweep(minBusBandwidthGBps=890), "tp-cycle")
    group.break_in("tp-cycle", "stall", ranks=list(TRAY))
    mistake(group)
    report = group.judge()
    assert (report.verdict, outline(report)) == ("Inconclusive", ["SetupError group"])


def test_mixed_versions_excuse_no_dead_link_and_nccl_no_slow_copy():
    group = Group("mnnvl-bandwidth", faults=[SlowGpu(9)])
    MISTAKES["NCCL"](group)
    assert group.found() == ["LowBandwidth gpu n2 GPU 1", "SetupError group"]
    group = Group("mnnvl-bandwidth", faults=[DeadLinks(9)])
    MISTAKES["driver"](group)
    assert group.found() == ["LinkDown gpu n2 GPU 1", "SetupError group"]

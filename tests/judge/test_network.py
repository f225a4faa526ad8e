"""network-bandwidth: which NIC is named, and when none is."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from commval.evidence.model import FaultKind, Mismatch
from commval.evidence.network import Port, RailSurvey
from commval.judge import compare_groups
from commval.judge.stats.rails import RECHECK_ROUNDS, recheck_round, survey_rounds
from commval.report.model import GroupReport
from lab.simulated_network import BadPort, SlowNic
from lab.simulated_rack import SlowGpu
from tests.judge.builders import Group, outline, sweep, workload_of

NETWORK = "network-bandwidth"


def network(*faults, also=(), nodes=6, **options):
    return Group(NETWORK, *also, faults=faults, nodes=nodes, **options)


def survey_of(group):
    return group.results(NETWORK)[0].rails


def rail(number, nodes=6):
    return [SlowNic(4 * node + number) for node in range(nodes)]


@pytest.mark.parametrize("nodes", [*range(2, 10), 630])
def test_everyone_meets_a_few_partners_in_three_rounds(nodes):
    rounds = survey_rounds(range(nodes))
    partners = {rank: set() for rank in range(nodes)}
    for pairs in rounds:
        assert len({rank for pair in pairs for rank in pair}) == 2 * len(pairs)
        for one, other in pairs:
            partners[one].add(other)
            partners[other].add(one)
    assert len(rounds) == 3
    assert min(map(len, partners.values())) >= min(2, nodes - 1)


@pytest.mark.parametrize("one_clique", [True, False])
@pytest.mark.parametrize("nodes", [2, 3, 18])
def test_healthy_nics_pass_and_are_held_to_their_ports_rate(nodes, one_clique):
    report = network(nodes=nodes, one_clique=one_clique).judge()
    (shown,) = workload_of(report, NETWORK).measurements
    assert (report.verdict, report.findings) == ("Passed", [])
    assert (shown.min_bus_bandwidth_gbps, shown.is_floor) == (35, True)
    assert [(each.node, each.nic, each.port_gbps) for each in shown.nics[4:6]] == [
        ("n1", "mlx5_0", 50),
        ("n1", "mlx5_1", 50),
    ]


def test_one_node_tests_no_nic():
    assert network(nodes=1).found() == ["NotTested group"]


@pytest.mark.parametrize("nodes", [3, 4, 7])
@pytest.mark.parametrize("way", ["sending", "receiving"])
def test_a_nic_that_is_slow_one_way_is_named(nodes, way):
    fault = SlowNic(6, 0.35, sending=way == "sending", receiving=way == "receiving")
    report = network(fault, nodes=nodes).judge()
    (found,) = report.findings
    assert outline(report) == ["LowBandwidth gpu n1 GPU 2 NIC mlx5_2"]
    assert f"is slow {way}:" in found.message
    assert "cable" in found.next_step
    assert "ssh n1 'ib_write_bw -b -d mlx5_2 --use_cuda=2" in found.reproduce


def test_two_nodes_name_the_rail_and_both_its_ends():
    assert network(SlowNic(6), nodes=2).found() == [
        "LowBandwidth pair n0 GPU 2 NIC mlx5_2, n1 GPU 2 NIC mlx5_2"
    ]


def test_of_two_nodes_the_port_tells_which():
    group = network(SlowNic(6), nodes=2)
    survey_of(group).ports["n1"][2].rate_gbps = 25
    assert group.found() == ["LinkDown gpu n1 GPU 2 NIC mlx5_2"]


def test_a_nic_whose_first_partners_are_all_slow_is_cleared_by_another():
    slow = [3, 5, 10]  # node 4's neighbours, and the one half the rail away
    found = network(*(SlowNic(4 * node) for node in slow), nodes=12).found()
    assert found == [f"LowBandwidth gpu n{node} GPU 0 NIC mlx5_0" for node in slow]


def test_of_three_nodes_the_two_sound_ones_meet_again():
    """Their one transfer was slow in passing, so no NIC has been fast both ways."""
    speeds = dict.fromkeys([(0, 1), (1, 0), (0, 2), (2, 0), (1, 2)], 20.0) | {(2, 1): 45.0}
    again = [recheck_round(range(3), speeds, n, coarse=False) for n in range(RECHECK_ROUNDS)]
    assert [(1, 2)] in again


@pytest.mark.parametrize("slow_nodes", [4, 6])
def test_a_slow_rail_blames_no_tray_and_hides_no_other_nic(slow_nodes):
    report = network(*rail(1, slow_nodes), SlowNic(3)).judge()
    assert outline(report) == ["LowBandwidth gpu n0 GPU 3 NIC mlx5_3", "LowBandwidth group"]
    assert "rail 1 " in report.findings[1].message.lower()


def test_many_slow_nics_share_a_finding_that_names_each():
    (found,) = network(*map(SlowNic, range(20)), nodes=60, gpus=1).judge().findings
    assert [each.node for each in found.suspects] == [f"n{node}" for node in range(20)]
    assert "share a switch" in found.next_step


@pytest.mark.parametrize("fault", [SlowNic, BadPort, lambda rank: BadPort(rank, 0.5)])
@pytest.mark.parametrize(
    ("sharing", "own", "named"),
    [
        (4, [], []),
        (6, [70], [70]),
        (14, [70], [70]),
        (3, [], [1, 5, 9]),
        (4, [70], [1, 5, 9, 13, 70]),
    ],
)
def test_more_bad_nics_on_a_rail_than_chance_explains_blame_no_node(fault, sharing, own, named):
    report = network(*map(fault, [*range(1, 4 * sharing, 4), *own]), nodes=18).judge()
    assert sorted(each.rank for found in report.findings for each in found.suspects) == named
    shared = [each.message for each in report.findings if not each.suspects]
    assert ["Rail 1 fails" in each and "n0" in each for each in shared] == [True] * (named == own)


def test_a_network_that_is_slow_all_over_neither_passes_nor_blames():
    assert network(speed=0.5).found() == ["NotTested group"]


def test_a_threshold_fails_it_and_speaks_of_the_network():
    least = {"size": "256Mi", "minBusBandwidthGBps": 40}
    group = Group({"type": NETWORK, "thresholds": [least]}, speed=0.5)
    (found,) = group.judge().findings
    assert (found.kind, found.suspects) == ("LowBandwidth", [])
    assert "network's switches" in found.next_step


def test_a_slow_path_between_fast_nics_is_only_noted():
    group = network()
    survey = survey_of(group)
    survey.transfers = [(s, d, 20 if (s, d) == (0, 12) else v) for s, d, v in survey.transfers]
    report = group.judge()
    assert report.verdict == "Passed"
    assert "from n0 GPU 0 NIC mlx5_0 to n3 GPU 0 NIC mlx5_0" in report.notes[0]


def test_an_older_model_of_nic_is_held_to_its_own_rate():
    group = network(*(SlowNic(rank) for rank in range(4)))
    for port in survey_of(group).ports["n0"]:
        port.model, port.rate_gbps = "MT4123", 25
    assert group.found() == []


def test_racks_with_unlike_nics_are_not_compared():
    older = network(name="older", speed=0.5)
    for port in (port for ports in survey_of(older).ports.values() for port in ports):
        port.rate_gbps = 25
    reports = compare_groups([network().judge(), older.judge()])
    assert [each.verdict for each in reports] == ["Passed", "Passed"]


@pytest.mark.parametrize("state", [{"active": False}, {"rate_gbps": 25}])
def test_a_port_that_nccl_passed_over_is_named_though_all_were_fast(state):
    group = network()
    survey = survey_of(group)
    survey.nics[9] = ["mlx5_0"]
    survey.ports["n2"][1] = survey.ports["n2"][1].model_copy(update=state)
    assert group.found() == ["LinkDown gpu n2 GPU 1 NIC mlx5_1"]


def test_a_worker_that_was_given_too_few_nics_does_not_pass():
    group = network()
    survey_of(group).nics[9] = ["mlx5_0"]
    del survey_of(group).ports["n2"][1]
    assert group.found() == ["NotTested group"]


def test_a_rail_that_is_down_on_every_node_does_not_pass():
    group = network()
    survey = survey_of(group)
    survey.nics = [["mlx5_0"] if names == ["mlx5_1"] else names for names in survey.nics]
    for ports in survey.ports.values():
        ports[1].active = False
    assert group.found() == ["NotTested group"]


def test_a_spare_port_may_be_down():
    group = network()
    survey_of(group).ports["n2"].append(Port(name="mlx5_9", model="MT4129", active=False))
    assert group.found() == []


@pytest.mark.parametrize(
    ("counter", "found"),
    [("link_downed", ["LinkErrors gpu n2 GPU 1 NIC mlx5_1"]), ("symbol_error", [])],
)
def test_a_lost_link_fails_and_other_errors_are_noted(counter, found):
    group = network()
    survey_of(group).ports["n2"][1].errors = {counter: 2}
    report = group.judge()
    assert outline(report) == found
    assert f"{counter} by 2" in (report.findings[0].message if found else report.notes[0])


@pytest.mark.parametrize("transport", ["NET/Socket", "P2P", "SHM", "PXN"])
@pytest.mark.parametrize("one_clique", [True, False])
def test_any_path_but_rdma_is_a_set_up_error_however_slow(transport, one_clique):
    group = network(SlowNic(6), speed=0.05, one_clique=one_clique)
    group.results(NETWORK)[0].transports = ["NET/IB", transport]
    for info in group.evidence.ranks:
        info.nccl_settings = {"NCCL_NET": "Socket"}
    assert group.found() == ["SetupError group"]


def test_a_nic_that_is_slow_without_gpudirect_is_a_set_up_error():
    group = network(SlowNic(6))
    survey_of(group).staged = [6]
    assert group.found() == ["SetupError group"]


@pytest.mark.parametrize("lost", ["nics", "transfers", "ports", "everything"])
def test_what_is_not_shown_does_not_pass(lost):
    group = network(also=["allreduce"])
    survey = survey_of(group)
    match lost:
        case "nics":
            survey.nics[5] = []
        case "transfers":
            survey.transfers = [each for each in survey.transfers if each[1] != 5]
        case "ports":
            survey.ports = {}
        case _:
            group.results(NETWORK)[0].rails = None
    assert group.found() == ["NotTested group"]


def test_nvlinks_faults_and_the_networks_do_not_explain_each_other():
    group = network(SlowGpu(6, 0.5), SlowNic(6), *rail(0), also=["mnnvl-bandwidth"])
    report = group.judge()
    assert dict(
        zip(outline(report), (each.workloads for each in report.findings), strict=True)
    ) == {
        "LowBandwidth gpu n1 GPU 2": ["mnnvl-bandwidth"],
        "LowBandwidth gpu n1 GPU 2 NIC mlx5_2": [NETWORK],
        "LowBandwidth group": [NETWORK],
    }


@pytest.mark.parametrize(("one_clique", "findings"), [(False, 1), (True, 2)])
def test_a_slow_nic_explains_a_slow_collective_only_between_racks(one_clique, findings):
    slow = sweep(minBusBandwidthGBps=890)
    assert len(network(SlowNic(6), also=[slow], one_clique=one_clique).found()) == findings


def test_wrong_data_names_the_nic_that_it_went_through():
    group = network()
    group.results(NETWORK)[0].mismatches = [Mismatch(rank=r, peer=6, count=1) for r in (2, 10)]
    assert group.found() == ["DataCorruption gpu n1 GPU 2 NIC mlx5_2"]


def test_a_stalled_transfer_does_not_pull_both_its_ends():
    group = network()
    group.break_in(NETWORK, FaultKind.STALL, ranks=[2, 6])
    assert group.found() == ["Hang pair n0 GPU 2, n1 GPU 2"]


ranks = st.integers(-1, 7)
figures = st.sampled_from([0, -1, 1e-300, 1e300, 48]) | st.floats(0, 60)
names = st.sampled_from(["mlx5_0", "mlx5_1", ""])
ports = st.builds(Port, name=names, active=st.booleans(), rate_gbps=st.none() | figures)


@given(
    nics=st.none() | st.lists(st.lists(names, min_size=1, max_size=2), min_size=6, max_size=7),
    ports=st.dictionaries(st.sampled_from(["n0", "n1", "other"]), st.lists(ports, max_size=3)),
    speeds=st.lists(figures, min_size=12, max_size=12),
    more=st.lists(st.tuples(ranks, ranks, figures), max_size=4),
    staged=st.lists(ranks, max_size=2),
)
@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
def test_any_survey_gives_a_report_about_this_group(nics, ports, speeds, more, staged):
    group = network(nodes=3, gpus=2)
    sound = survey_of(group)
    transfers = [(*each[:2], gbps) for each, gbps in zip(sound.transfers, speeds, strict=False)]
    group.results(NETWORK)[0].rails = RailSurvey(
        nics=nics or sound.nics,
        ports=sound.ports | ports,
        staged=staged,
        transfers=transfers + more,
    )
    report = GroupReport.model_validate_json(group.judge().model_dump_json())
    assert {each.node for found in report.findings for each in found.suspects} <= set(report.nodes)


@pytest.mark.parametrize(
    ("share", "sibling_up", "expected"),
    [
        (1, True, []),
        (0.22, True, ["NotTested group"]),
        (1, False, ["LinkDown gpu n1 GPU 1 NIC efa10+efa11+efa12+efa13"]),
    ],
)
def test_a_gpus_group_of_devices_counts_whole(share, sibling_up, expected):
    group = network(speed=share)
    survey = survey_of(group)
    survey.nics = [[f"efa{rank % 4}{n}" for n in range(4)] for rank in range(24)]
    names = [name for of_gpu in survey.nics[:4] for name in of_gpu]
    survey.ports = {node: [Port(name=n, rate_gbps=12.5) for n in names] for node in survey.ports}
    survey.ports["n1"][7].active = sibling_up
    assert group.found() == expected

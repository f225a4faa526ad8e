"""What several trays lose together is held against the switch side, and against no tray."""

from itertools import cycle

import numpy as np
import pytest

from benchmarks import switch_side as benchmark
from commval.evidence.model import WorkloadEvidence, XidEvent
from commval.importers import Expectations, analyze_files
from commval.importers.commands import Printed, read_command
from commval.judge import xids_in
from commval_operator.model.stored import FindingSummary
from lab.simulated_links import BadLinks, Trouble
from lab.simulated_rack import SlowGpu
from tests.importers import status_outputs as status
from tests.importers.outputs import HEALTHY, SLOW, table
from tests.judge.builders import Group, outline
from tests.operator import builders as operator

TRAYS = [f"n{number}" for number in range(18)]
GPUS = range(4)
FAR_END, BAD_SIGNAL = 0x21, 0x02
SWITCH_MAP = [{"name": f"slot {11 + n}", "links": [2 * n, 2 * n + 1]} for n in range(9)]


def on_trays(trays, links, gpus=GPUS):
    return {4 * tray + gpu: links for tray in trays for gpu in gpus}


def rack(*faults, nodes=18, **options):
    return Group("mnnvl-bandwidth", faults=faults, nodes=nodes, **options)


def sides(report):
    """Each finding's suspects, and its switch side as (name, links, nodes)."""
    return [
        (list(map(str, each.suspects)), side and (side.name, side.links, sorted(side.nodes)))
        for each in report.findings
        for side in [each.switch_side]
    ]


def shared(trays, links, name=None):
    return [], (name, links, sorted(f"n{tray}" for tray in trays))


def suspected(report):
    """The nodes that are named, and the links of each switch side."""
    nodes = {each.node for found in report.findings for each in found.suspects}
    return nodes, [found.switch_side.links for found in report.findings if found.switch_side]


def xid_149(gpu, link, reason):
    return (
        f"[5.1] NVRM: Xid (PCI:{gpu + 8:04x}:01:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 "
        f"Link {link:02} (0x{0x040105C6 | reason << 20:08x} 0x00000000 0x00000000)\n"
    )


def dmesg(links, reason=FAR_END, gpus=GPUS):
    return "".join(xid_149(gpu, link, reason) for gpu in gpus for link in links)


def states(host, links=(), gpus=GPUS, **options):
    down = {(gpu, link): "<inactive>" for gpu in gpus for link in links}
    return status.nvlink(down, machine=host, **options)


def counters(host, links=()):
    grown = {(gpu, link): "Symbol Errors: 70" for gpu in GPUS for link in links}
    return "".join(
        status.nvlink(said, rate="Symbol Errors: 0", machine=host) for said in ({}, grown)
    )


def first_drops(links, reason):
    """Each GPU logs the one link that it lost first."""
    return "".join(xid_149(gpu, link, reason) for gpu, link in zip(GPUS, cycle(links)))


PRINTS = {
    "states": states,
    "counters": counters,
    "far end": lambda host, links: first_drops(links, FAR_END),
    "bad signal": lambda host, links: first_drops(links, BAD_SIGNAL),
    "states and dmesg": lambda host, links: states(host, links) + dmesg(links),
}
SHARED_FAULTS = [(range(8), [4, 5]), (range(3), [8]), (range(18), [4, 5])]


def printed(kind, trays, links):
    return {host: PRINTS[kind](host, links if n in trays else ()) for n, host in enumerate(TRAYS)}


@pytest.fixture
def analyze(tmp_path):
    def analyze(text, **expected):
        (path := tmp_path / "output.txt").write_text(text)
        return analyze_files([path], Expectations(**expected))

    return analyze


def with_dmesg(group, texts):
    for node, text in texts.items():
        group.evidence.xids += [each.model_copy(update={"node": node}) for each in xids_in(text)]
    return group


@pytest.mark.parametrize("flagged", [False, True])
@pytest.mark.parametrize("trouble", Trouble)
@pytest.mark.parametrize(("trays", "links"), SHARED_FAULTS)
def test_a_live_run_gives_one_finding_for_all_the_symptoms(trays, links, trouble, flagged):
    report = rack(BadLinks(on_trays(trays, links), trouble, flagged, error_cost=0.9)).judge()
    assert (report.verdict, sides(report)) == ("Failed", [shared(trays, links)])
    assert f"link {links[0]}" in report.findings[0].message
    assert report.findings[0].next_step.startswith("Pull no compute tray")


@pytest.mark.parametrize("tables", [0, 1, 18])
@pytest.mark.parametrize("kind", PRINTS)
@pytest.mark.parametrize(("trays", "links"), SHARED_FAULTS)
def test_a_file_of_all_trays(analyze, trays, links, kind, tables):
    beside = {0: "", 1: table(host="n{}"), 18: "".join(table(hosts=1, host=n) for n in TRAYS)}
    reports = analyze(beside[tables] + status.pdsh(**printed(kind, trays, links)))
    failed = [each for each in reports if each.verdict == "Failed"]
    assert [sides(each) for each in failed] == [[shared(trays, links)]] * len(failed)
    assert len(failed) == (len(trays) if tables > 1 else 1)


def test_a_log_counts_each_link_that_a_gpu_lost(analyze):
    logs = dict.fromkeys(TRAYS[:3], dmesg([4, 5], BAD_SIGNAL))
    logs["n1"] += dmesg([11], BAD_SIGNAL, gpus=[2])
    (report,) = analyze(status.pdsh(**logs))
    assert suspected(report) == ({"n1"}, [[4, 5]])


def test_a_table_that_the_lost_links_slowed_is_no_second_finding(analyze):
    slowed = {size: gbps * 16 / 18 for size, gbps in HEALTHY.items()}
    dumps = status.pdsh(**printed("states", range(8), [4, 5]))
    for figures in (slowed, SLOW):
        (report,) = analyze(table(figures, host="n{}") + dumps)
        assert sides(report) == [shared(range(8), [4, 5])]


@pytest.mark.parametrize("kind", PRINTS)
@pytest.mark.parametrize(("trays", "links"), SHARED_FAULTS)
def test_a_command_on_each_node(trays, links, kind):
    command = {"type": "command", "name": "look", "command": ["a"], "launch": "perNode"}
    group = Group(command, nodes=18, switchMap=SWITCH_MAP)
    output = [Printed(node, "pod", text) for node, text in printed(kind, trays, links).items()]
    result = read_command(group.plan, group.plan.workloads[1], output)
    group.evidence.workloads.append(WorkloadEvidence(index=1, type="command", command=result))
    failing = [each for each in sides(group.judge()) if any(each)]
    assert failing == [shared(trays, links, f"slot {11 + links[0] // 2}")]


@pytest.mark.parametrize(
    ("links", "switch_map", "name"),
    [
        ([4, 5], None, None),
        ([4, 5], SWITCH_MAP, "slot 13"),
        ([5], SWITCH_MAP, "slot 13"),
        ([5, 6], SWITCH_MAP, "slot 13, slot 14"),
        ([4, 5], SWITCH_MAP[:2], None),
    ],
)
def test_only_the_sites_map_names_a_switch_tray(analyze, links, switch_map, name):
    group = rack(BadLinks(on_trays(range(8), links)), switchMap=switch_map)
    dumps = status.pdsh(**printed("states", range(8), links))
    for report in (group.judge(), *analyze(dumps, switch_map=group.spec.switch_map)):
        assert sides(report) == [shared(range(8), links, name)]
        assert (name or "switchMap") in report.findings[0].next_step


@pytest.mark.parametrize("links", [[3], [0, 5, 9], list(range(18))])
def test_one_position_of_several_trays_points_to_their_cartridge(links):
    report = rack(BadLinks(on_trays([2, 7, 11], links, gpus=[1]))).judge()
    assert sides(report) == [shared([2, 7, 11], links)]
    assert "Only GPU 1 of each tray" in report.findings[0].next_step


@pytest.mark.parametrize("trouble", Trouble)
@pytest.mark.parametrize("trays", [range(8), range(18)])
@pytest.mark.parametrize(
    ("own", "named"),
    [
        (BadLinks({9: [11]}), "n2"),
        (BadLinks({9: [11]}, Trouble.DROPS), "n2"),
        (BadLinks(on_trays([2], [11]), Trouble.ERRS), "n2"),
        (BadLinks(on_trays([12], range(18))), "n12"),
    ],
)
def test_a_bad_tray_beside_it_is_still_named(trouble, trays, own, named):
    report = rack(BadLinks(on_trays(trays, [4, 5]), trouble), own).judge()
    assert suspected(report) == ({named}, [[4, 5]])


@pytest.mark.parametrize("trouble", [Trouble.DOWN, Trouble.SLOW, Trouble.ERRS])
@pytest.mark.parametrize("trays", [range(8), range(18)])
def test_a_gpu_that_is_slower_than_the_others_behind_the_switch_is_named(trouble, trays):
    report = rack(BadLinks(on_trays(trays, [4, 5]), trouble), SlowGpu(9, 2 / 18)).judge()
    assert suspected(report) == ({"n2"}, [[4, 5]])


@pytest.mark.parametrize("trouble", [Trouble.DOWN, Trouble.DROPS])
@pytest.mark.parametrize("gpus", [GPUS, [1]])
def test_a_gpu_that_nvml_could_not_read_may_be_behind_the_switch_too(trouble, gpus):
    group = rack(BadLinks(on_trays(range(8), [4, 5], gpus), trouble))
    group.set_health([9], error="NVML: Unknown Error", links=[], conditions=None)
    assert group.found() == ["LinkDown group", "NotTested group"]


@pytest.mark.parametrize(
    ("trays", "expected"),
    [([3], [(["n3"], None)]), ([3, 4, 9], [shared([3, 4, 9], [])])],
)
def test_nvmls_xids_name_no_link_and_count_by_their_trays(trays, expected):
    group = rack()
    for rank in on_trays(trays, ()):
        group.evidence.health_after[rank].xids = [XidEvent(xid=149), XidEvent(xid=154)]
    assert sides(group.judge()) == expected


@pytest.mark.parametrize("gpus", [GPUS, [2]])
def test_on_one_tray_the_reason_decides(analyze, gpus):
    for reason, named in ((FAR_END, False), (BAD_SIGNAL, True)):
        text = dmesg([8], reason, gpus)
        dropped = rack(BadLinks(on_trays([3], [8], gpus), Trouble.DROPS))
        for report in (with_dmesg(dropped, {"n3": text}).judge(), *analyze(status.pdsh(n3=text))):
            (found,) = report.findings
            assert {each.node for each in found.suspects} == ({"n3"} if named else set())
            assert named or sides(report) == [shared([3], [8])]


def test_a_gpu_that_gave_up_all_its_links_over_a_far_end_is_not_pulled(analyze):
    text = states("n3", range(18), gpus=[2]) + dmesg([8], gpus=[2])
    (report,) = analyze(status.pdsh(n3=text))
    assert suspected(report) == (set(), [[8]])


def test_a_link_that_software_took_down_blames_no_tray_for_being_down(analyze):
    text = states("n3", [8], gpus=[2]) + dmesg([8], 0x11, gpus=[2])
    (report,) = analyze(status.pdsh(n3=text))
    assert (report.verdict, suspected(report)[0]) == ("Inconclusive", set())


DEAD_GPU_2 = {(2, link): "<inactive>" for link in range(18)}


@pytest.mark.parametrize(
    ("reason", "texts"),
    [
        (FAR_END, {"n3": status.nvlink(DEAD_GPU_2 | {(0, 8): "<inactive>"})}),
        (0x11, {"n3": status.nvlink(DEAD_GPU_2 | {(0, 8): "<inactive>"})}),
        (0x11, {"n3": states("n3", [8], gpus=[0, 2])}),
        (0x11, {"n3": dmesg([8], BAD_SIGNAL, gpus=[2])}),
        (0x11, {"n3": counters("n3", [8]), "n4": counters("n4"), "n5": counters("n5")}),
        (0x11, {"n3": states("n3", [9], gpus=[2]), "n4": dmesg([9], 0x11, gpus=[2])}),
    ],
)
def test_one_gpus_xid_excuses_no_other_fault(analyze, reason, texts):
    texts = texts | {"n3": texts["n3"] + dmesg([8], reason, gpus=[0])}
    (report,) = analyze(status.pdsh(**texts))
    assert (report.verdict, suspected(report)[0]) == ("Failed", {"n3"})


@pytest.mark.parametrize(("reason", "verdict"), [(FAR_END, "Failed"), (0x11, "Inconclusive")])
@pytest.mark.parametrize(
    ("shown", "logged"),
    [
        ("GPU 2: Only 17 NvLinks are up out of the expected 18\n", {2: 8}),
        (status.nvlink(DEAD_GPU_2), {2: 8}),
        (states("n3", range(18)), dict.fromkeys(GPUS, 8)),
        (status.nvlink({(gpu, gpu): "<inactive>" for gpu in GPUS}), {gpu: gpu for gpu in GPUS}),
    ],
    ids=["counted", "a dead GPU", "a dead tray", "different links"],
)
def test_what_follows_an_xid_that_points_away_names_no_tray(
    analyze, shown, logged, reason, verdict
):
    log = "".join(xid_149(gpu, link, reason) for gpu, link in logged.items())
    log += "NVRM: Xid (PCI:000a:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x1\n"
    peer = states("n5") + "RuntimeError: CUDA error: uncorrectable NVLink error detected\n"
    (report,) = analyze(status.pdsh(n3=shown + log, n4=states("n4"), n5=peer))
    assert (report.verdict, suspected(report)[0]) == (verdict, set())


@pytest.mark.parametrize("trouble", Trouble)
@pytest.mark.parametrize("gpus", [GPUS, [1]])
def test_a_widespread_fault_hides_no_smaller_shared_one(trouble, gpus):
    wide, small = on_trays(range(18), [4, 5]), on_trays(range(3), [11], gpus)
    nodes, links = suspected(rack(BadLinks(wide, trouble), BadLinks(small, trouble)).judge())
    assert (nodes, sorted(links)) == (set(), [[4, 5], [11]])


@pytest.mark.parametrize(
    "text",
    [
        "NVRM: Xid (PCI:0000:3b:00): 74, NVLink: fatal error detected on link 3(0x0, 0x0, 0x10000)",
        status.nvlink({(6, 4): "<inactive>"}, model="NVIDIA Graphics Device", gpus=range(8)),
    ],
    ids=["Xid 74", "eight GPUs"],
)
def test_hosts_that_can_be_no_trays_are_each_named(analyze, text):
    (report,) = analyze(status.pdsh(**dict.fromkeys(TRAYS[:3], text)))
    assert suspected(report) == ({*TRAYS[:3]}, [])


def test_what_the_kernel_logs_after_it_is_no_second_finding(analyze):
    aftermath = "".join(
        f"[5.2] NVRM: Xid (PCI:{gpu + 8:04x}:01:00): {words}\n"
        for gpu in GPUS
        for words in (
            "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            "45, pid=7, name=python, Ch 00000008 caused by previous Xid 149",
        )
    )
    logs = dict.fromkeys(TRAYS[:3], dmesg([8]) + aftermath)
    (report,) = analyze(status.pdsh(**logs))
    assert sides(report) == [shared(range(3), [8])]
    assert "need a reset" in report.findings[0].next_step


def test_awaited_resets_flags_and_slowness_are_no_second_finding():
    group = rack(BadLinks(on_trays(range(3), [8]), flagged=True))
    for reading in group.readings(range(12)):
        reading.conditions.recovery_action = "reset"
    report = with_dmesg(group, dict.fromkeys(TRAYS[:3], dmesg([8]))).judge()
    assert sides(report) == [shared(range(3), [8])]
    assert "reset" in report.findings[0].message + report.findings[0].next_step


def in_rack(host, cluster, links=()):
    """One GPU of the tray lacks the links."""
    fabric = {gpu: {"ClusterUUID": status.CLUSTER[:-1] + str(cluster)} for gpu in GPUS}
    return status.query(fabric, machine=host) + states(host, links, gpus=[int(host[1:]) % 4])


@pytest.mark.parametrize(
    ("trays", "expected"),
    [
        ([0, 1, 2], [shared([0, 1, 2], [4])]),
        ([0, 1, 4], [([f"n{n} GPU {n % 4}"], None) for n in (0, 1, 4)]),
        ([0, 1, 2, 4], [(["n4 GPU 0"], None), shared([0, 1, 2], [4])]),
        ([0, 1, 2, 4, 5, 6], [shared([0, 1, 2], [4]), shared([4, 5, 6], [4])]),
    ],
)
def test_two_racks_in_one_file_share_no_switch(analyze, trays, expected):
    dumps = {host: in_rack(host, n // 4, [4] * (n in trays)) for n, host in enumerate(TRAYS[:8])}
    (report,) = analyze(status.pdsh(**dumps))
    assert sides(report) == expected


SWITCHES = [f"00000000:0{bus}:00.0" for bus in range(5, 9)]
LINKS_TO = [0] * 4 + [1] * 5 + [2] * 5 + [3] * 4


def switch_of(rank, link):
    """Each GPU of a board numbers its links differently."""
    return SWITCHES[LINKS_TO[(link + 5 * (rank % 8)) % 18]]


def to_switch(ranks, switch):
    return {r: [n for n in range(18) if switch_of(r, n) == SWITCHES[switch]] for r in ranks}


def hgx(*faults, nodes=1, model="H100 80GB HBM3", forgets=False):
    """`forgets`: a link that is down does not say where it leads."""
    group = Group(
        "allreduce", faults=faults, nodes=nodes, gpus=8, model=model, one_clique=nodes < 2
    )
    group.set_health(cluster_uuid="00000000-0000-0000-0000-000000000000", clique_id=0)
    for reading in group.readings() if "H100" in model else ():
        for link in (each for each in reading.links if each.active or not forgets):
            link.switch_address = switch_of(reading.rank, link.link)
    return group


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.parametrize("trouble", Trouble)
@pytest.mark.parametrize("ranks", [range(8), [2, 5]])
def test_on_hopper_the_far_ends_address_names_the_nvswitch(ranks, trouble, forgets):
    (found,) = hgx(BadLinks(to_switch(ranks, 1), trouble), forgets=forgets).judge().findings
    assert list(map(str, found.suspects)) == ["n0"]
    if forgets and trouble is Trouble.DOWN and len(ranks) == 8:
        assert found.switch_side.name is None  # No reading has its address.
    else:
        assert found.switch_side.name == f"NVSwitch {SWITCHES[1]}"
        assert "baseboard" in found.next_step


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.parametrize(
    ("links", "named"),
    [(to_switch([2], 1), ["n0 GPU 2"]), ({0: [0], 1: [0]}, ["n0 GPU 0", "n0 GPU 1"])],
)
def test_on_hopper_links_that_share_no_nvswitch_are_their_gpus_own(links, named, forgets):
    assert sides(hgx(BadLinks(links), forgets=forgets).judge()) == [([n], None) for n in named]


@pytest.mark.parametrize("trouble", Trouble)
@pytest.mark.parametrize("model", ["H100 80GB HBM3", "B200"])
@pytest.mark.parametrize("gpus", [[2], range(8)])
@pytest.mark.parametrize(("bad", "nodes"), [(3, 6), (5, 6), (3, 3)])
def test_hgx_nodes_share_no_switch(bad, nodes, gpus, model, trouble):
    links = {8 * node + gpu: [4] for node in range(bad) for gpu in gpus}
    report = hgx(BadLinks(links, trouble), nodes=nodes, model=model).judge()
    assert suspected(report)[0] == {*TRAYS[:bad]}
    assert all(found.suspects for found in report.findings)


@pytest.mark.parametrize("bad", [3, 5])
def test_nor_do_they_in_a_file(analyze, bad):
    options = {"model": "NVIDIA H100 80GB HBM3", "rate": "26.562 GB/s", "gpus": range(8)}
    down = [{(2, 4): "<inactive>"} if n < bad else {} for n in range(6)]
    dumps = {h: status.nvlink(d, machine=h, **options) for h, d in zip(TRAYS, down, strict=False)}
    (report,) = analyze(status.pdsh(**dumps))
    assert outline(report) == [f"LinkDown gpu {host} GPU 2" for host in TRAYS[:bad]]


def test_the_far_end_of_an_hgx_gpus_link_is_in_its_node():
    group = with_dmesg(hgx(nodes=3, model="B200"), dict.fromkeys(TRAYS[:2], dmesg([8], gpus=[2])))
    report = group.judge()
    assert outline(report) == ["LinkErrors node n0", "LinkErrors node n1"]
    assert [each.switch_side.links for each in report.findings] == [[8], [8]]


@pytest.mark.parametrize(
    ("rates", "fails"),
    [
        ({"effective_ber": None, "symbol_ber": None}, False),
        ({"effective_ber": 0.0, "symbol_ber": 0.0}, False),
        ({"effective_ber": 1e-12}, False),
        ({"effective_ber": 2e-12}, True),
        ({"symbol_ber": 1e-254}, True),
    ],
)
@pytest.mark.parametrize(
    ("links", "expected"),
    [({9: [3]}, (["n2 GPU 1"], None)), (on_trays(range(3), [3]), shared(range(3), [3]))],
)
def test_bit_error_rates_fail_where_dcgm_fails_them(links, expected, rates, fails):
    group = rack(nodes=6)
    for reading in group.readings(links):
        reading.links[3] = reading.links[3].model_copy(update=rates)
    report = group.judge()
    assert sides(report) == [expected] * fails
    assert report.verdict == ("Failed" if fails else "Passed")


@pytest.mark.parametrize("action", ["Taint", "Cordon"])
@pytest.mark.parametrize(("own", "marked"), [([], []), ([BadLinks({9: [11]})], ["n2"])])
@pytest.mark.parametrize("trouble", Trouble)
def test_the_operator_quarantines_no_tray_for_it(trouble, own, marked, action):
    report = rack(BadLinks(on_trays(range(4), [4, 5]), trouble), *own, nodes=6).judge()
    result = operator.result(*map(FindingSummary.of, report.findings), nodes=report.nodes)
    health = operator.health_of(nodes=map(operator.node, report.nodes))
    marks = operator.committed(result, health, onFailure={"action": action}).marks
    assert (result.verdict, [node.name for node, _ in marks]) == ("Failed", marked)


@pytest.mark.parametrize("bad_tray", [False, True])
@pytest.mark.parametrize("cause", benchmark.SHARED)
def test_the_benchmarks_scenarios(cause, bad_tray):
    random = np.random.default_rng(7)
    right = [benchmark.runs_right(random, 1, cause, each, bad_tray=bad_tray) for each in Trouble]
    assert all(right)

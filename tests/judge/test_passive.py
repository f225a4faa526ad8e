"""What one reading beside a running job may hold against the hardware, and what it may not."""

import pytest

from commval.api.spec import ValidationSpec
from commval.catalogue.plan import build_plan
from commval.evidence.framing import encode_evidence
from commval.evidence.model import Evidence
from commval.evidence.readings import joined_readings, unread
from commval.judge import judge_group
from commval.judge.known_good import why_not_known_good
from tests.operator.readings import counters, healthy, link_down

NODES = ["a", "b", "c", "d"]
RECOVERING_ROUTES, UNHEALTHY_ROUTE = 0x1A6, 0x19A
CLEAN, OPEN = ("Passed", []), ("Inconclusive", [("NotTested", [])])


def judged(edits=(), on=("b",), outputs=None, others=()):
    logs = {}
    for node in NODES:
        readings = healthy(f"GPU-{node}{n}" for n in range(4))
        for edit in edits if node in on else others:
            edit(readings)
        logs[node] = encode_evidence(Evidence(health_after=readings, complete=True))
    plan = build_plan(ValidationSpec(profile="passive"), group="g", nodes=NODES, ranks_per_node=4)
    return judge_group(plan, joined_readings(logs | (outputs or {})))


def outcome(report):
    return report.verdict, [(e.kind, list(map(str, e.suspects))) for e in report.findings]


def reads(*gpus, **fields):
    return lambda all: [setattr(all[n], k, v) for n in gpus or range(4) for k, v in fields.items()]


def state(**fields):
    return lambda all: [setattr(all[1].conditions, k, v) for k, v in fields.items()]


def bit_errors(readings):
    readings[1].links[7].effective_ber = 1e-9


def fails(kind):
    return "Failed", [(kind, ["b GPU 1"])]


def on_every_gpu(**fields):
    return lambda all: [setattr(e.links[7], k, v) for e in all for k, v in fields.items()]


def no_link_up(*gpus):
    return lambda all: [link_down(n, link)(all) for n in gpus or range(4) for link in range(18)]


def lose_gpu_1(readings):
    del readings[1]
    for index, each in enumerate(readings):
        each.gpu.index = index


JUST_BOOTED, MIG = reads(uptime_seconds=200), reads(has_mig=True)
NO_PARTITION, NO_MANAGER = reads(health_mask=0x21AA), reads(health_mask=0x81AA)
NO_CLIQUE, OTHER_CLIQUE = reads(cluster_uuid="0" * 32, clique_id=0), reads(clique_id=5)
NO_FABRIC = reads(fabric_state=None, cluster_uuid=None, clique_id=None)
SET_UP = "Inconclusive", [("SetupError", [])]
CASES = {
    "healthy": ([], CLEAN),
    "a power cap and software's slowdown": (
        [state(throttle_reasons=["power-cap", "sw-thermal"])],
        CLEAN,
    ),
    "an idle PCIe link": ([state(pcie_generation=1)], CLEAN),
    "counters above zero": ([counters(1, 7, recovery_total=9, effective=70)], CLEAN),
    "healthy just after the boot": ([JUST_BOOTED], CLEAN),
    "MIG with its links up": ([reads(has_mig=True)], CLEAN),
    "links in training": ([JUST_BOOTED, link_down(1, 7), bit_errors], OPEN),
    "no partition yet": ([JUST_BOOTED, NO_PARTITION], OPEN),
    "no partition": ([NO_PARTITION], SET_UP),
    "no fabric manager": ([NO_MANAGER], SET_UP),
    "no clique yet": ([JUST_BOOTED, NO_CLIQUE], OPEN),
    "another clique after the boot": ([JUST_BOOTED, OTHER_CLIQUE], OPEN),
    "no fabric state yet": ([JUST_BOOTED, NO_FABRIC], OPEN),
    "MIG in no clique": ([MIG, NO_CLIQUE], OPEN),
    "MIG in another clique": ([MIG, OTHER_CLIQUE], OPEN),
    "MIG without a fabric state": ([MIG, NO_FABRIC], OPEN),
    "another clique": ([OTHER_CLIQUE], ("Failed", [("FabricUnhealthy", ["b"])])),
    "one GPU yet to register": ([reads(1, fabric_state=2), link_down(1, 7)], OPEN),
    "a neighbour reboots": ([reads(health_mask=RECOVERING_ROUTES)], OPEN),
    "MIG took links down": ([reads(0, has_mig=True), link_down(1, 7)], OPEN),
    "a GPU is not listed": ([list.pop], OPEN),
    "no GPU is listed": ([list.clear], OPEN),
    "no link is listed": ([reads(1, links=[])], OPEN),
    "NVML hangs on a GPU": ([reads(1, error="NVML: no answer in 30 s", links=[])], OPEN),
    "a change of clocks": ([state(throttle_reasons=["hw-slowdown"])], OPEN),
    "a dead link": ([link_down(1, 7)], fails("LinkDown")),
    "bit errors": ([bit_errors], fails("LinkErrors")),
    "an unhealthy route": ([reads(1, health_mask=UNHEALTHY_ROUTE)], fails("FabricUnhealthy")),
    "a pending reset": ([state(recovery_action="reset")], fails("GpuFault")),
    "bad memory just after the boot": ([JUST_BOOTED, state(remap_failed=True)], fails("GpuFault")),
    "the power brake": ([state(throttle_reasons=["power-brake"])], fails("GpuFault")),
    "a lost GPU": ([reads(1, error="NVML: GPU is lost", links=[])], fails("LinkDown")),
}


@pytest.mark.parametrize(("edits", "expected"), CASES.values(), ids=CASES)
def test_one_nodes_reading(edits, expected):
    assert outcome(judged(edits)) == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [(reads(health_mask=RECOVERING_ROUTES), OPEN), (NO_MANAGER, SET_UP), (NO_PARTITION, SET_UP)],
)
def test_a_whole_rack_is_not_blamed_for_a_neighbour_or_its_fabric_manager(edit, expected):
    assert outcome(judged([edit], on=NODES)) == expected


def blamed(report):
    return [suspects for kind, suspects in outcome(report)[1] if kind.verdict == "Failed"]


OF_A_SWITCH = {
    "a link": on_every_gpu(active=False),
    "a slow link": on_every_gpu(rate_gbps=25),
    "bit errors": on_every_gpu(effective_ber=1e-9),
    "degraded bandwidth": reads(health_mask=0x1A9),
}
OF_A_CARTRIDGE = {"a link": link_down(1, 7), "all links": no_link_up(1), "bit errors": bit_errors}
UNREAD = {node: unread("It hung") for node in "acd"}


@pytest.mark.parametrize("fault", OF_A_SWITCH.values(), ids=OF_A_SWITCH)
def test_a_whole_tray_is_named_only_beside_peers_that_are_judged_healthy(fault):
    assert blamed(judged([fault])) == [["b"]]
    assert blamed(judged([fault], others=[JUST_BOOTED])) == [["b"]]
    assert blamed(judged([fault], outputs=UNREAD)) == [[]]
    for peers in [JUST_BOOTED, fault], [JUST_BOOTED, no_link_up()], [NO_MANAGER], [MIG, NO_CLIQUE]:
        assert blamed(judged([fault], others=peers)) == [[]]


@pytest.mark.parametrize("fault", OF_A_CARTRIDGE.values(), ids=OF_A_CARTRIDGE)
def test_one_gpu_is_named_unless_unsettled_peers_show_the_same(fault):
    assert blamed(judged([fault], others=[NO_MANAGER, fault])) == [[]]
    assert blamed(judged([fault], outputs=UNREAD)) == [["b GPU 1"]]
    for peers in no_link_up(), link_down(2, 3):
        assert blamed(judged([fault], others=[JUST_BOOTED, peers])) == [["b GPU 1"]]


def test_what_only_unsettled_trays_show_fails_nothing():
    assert outcome(judged(others=[JUST_BOOTED, on_every_gpu(active=False)])) == OPEN


def test_beside_a_missing_gpu_the_others_are_named_by_address():
    report = judged([link_down(2, 7), lose_gpu_1])
    assert blamed(report) == [["b"]]
    assert f"(PCI {healthy('0123')[2].gpu.pci_address})" in report.findings[0].message


def test_cards_without_nvlink_are_clean():
    def card(readings):
        for each in readings:
            each.gpu.name, each.links, each.fabric_state = "NVIDIA L40S", [], None

    plan = build_plan(ValidationSpec(profile="passive"), group="a", nodes=["a"], ranks_per_node=1)
    card(readings := healthy(["GPU-0"], "a"))
    report = judge_group(plan, Evidence(health_after=readings, complete=True))
    assert (outcome(report), report.notes) == (
        CLEAN,
        ["These GPUs report no NVLink, so no link was checked."],
    )


def test_nodes_without_a_reading_share_their_cause_and_hide_no_other():
    outputs = {
        "a": b"No module named reader",
        "c": unread("It hung"),
        "d": unread("It hung"),
    }
    report = judged([link_down(1, 7)], outputs=outputs)
    assert outcome(report) == ("Failed", [("LinkDown", ["b GPU 1"]), *[("SetupError", [])] * 2])
    assert {each.log_excerpt for each in report.findings} == {None, "No module named reader"}
    assert any("It hung. Seen on c and d." in each.message for each in report.findings)


def test_a_clean_reading_is_no_baseline():
    assert "passive" in why_not_known_good(judged())


def test_trays_that_have_just_booted_do_not_turn_the_vote_against_a_healthy_one():
    logs, nodes = {}, list("abcdef")
    for node in nodes:
        readings = healthy(f"GPU-{node}{n}" for n in range(4))
        reads(**{"clique_id": 5} if node in "ab" else {})(readings)
        reads(**{"uptime_seconds": 200} if node in "def" else {})(readings)
        logs[node] = encode_evidence(Evidence(health_after=readings, complete=True))
    plan = build_plan(ValidationSpec(profile="passive"), group="g", nodes=nodes, ranks_per_node=4)
    assert outcome(judge_group(plan, joined_readings(logs))) == OPEN

"""Runs and gates among other people's jobs."""

import pytest

from commval_operator.model import names
from commval_operator.uninstall import remove_reservations
from tests.operator.site import QUICK, Site

RACK = [f"a-{n}" for n in range(1, 7)]


def full_rack(**settings):
    """a-1 is held. A job has a-2 to a-4, and a-5 and a-6 have one each."""
    site = Site(RACK, **settings)
    site.occupy("a-2", "a-3", "a-4", job="train")
    site.occupy("a-5", "a-6")
    site.gate()
    site.reboot("a-1")
    site.wait(2)
    return site


def started(site, nodes=RACK, **spec):
    site.apply("CommValidation", "run", QUICK | {"target": {"nodeNames": nodes}} | spec)
    site.wait(1)


def test_a_held_tray_reserves_its_busy_mates_and_takes_the_first_that_comes_free():
    site = full_rack()
    assert (site.held, site.reserved) == (["a-1"], RACK[1:])
    assert "job team/train on a-[2-4]" in site.status()["a-1"]["gates"]["gate"]
    site.vacate("a-5")
    assert (site.launched, site.reserved) == ([["a-1", "a-5"]], ["a-5"])
    site.run()
    assert site.out == []


def test_a_reserved_tray_is_as_fit_as_it_was():
    site = Site(RACK)
    site.validate(*RACK)
    site.occupy(*RACK[1:])
    site.gate()
    site.reboot("a-1")
    site.wait(2)
    assert (site.state("a-2"), "a-2" in site.reserved) == ("fit", True)


@pytest.mark.parametrize("phase", ["Failed", None])
@pytest.mark.parametrize(("tray", "job", "pause"), [("a-2", "train", 80), ("a-5", "job-a-5", 10)])
def test_a_pod_that_restarts_gets_its_reserved_tray_back(tray, job, pause, phase):
    site = full_rack()
    site.vacate(tray, phase=phase)
    site.wait(pause)
    assert (site.launched, tray in site.reserved) == ([], True)
    site.occupy(None, job=job)
    site.wait(60)
    assert (site.launched, tray in site.out) == ([], False)
    site.api.patch("pods", "job-None", {"spec": {"nodeName": tray}}, "team")
    site.operate()
    assert site.reserved == RACK[1:]


def test_a_job_that_is_deleted_gives_up_its_trays_and_only_two_are_kept():
    site = full_rack()
    site.vacate("a-2", "a-3", "a-4", phase=None)
    assert (site.launched, site.reserved) == ([], ["a-2", "a-3", "a-5", "a-6"])
    site.wait(16)
    assert site.launched == [RACK[:3]]


def test_a_job_whose_pod_has_restarted_elsewhere_gives_up_the_tray():
    site = full_rack()
    site.vacate("a-2", phase="Failed")
    site.occupy("elsewhere", job="train")
    site.operate()
    assert site.launched == [["a-1", "a-2"]]


def test_a_held_tray_is_not_kept_for_the_pod_that_its_reboot_ended():
    site = Site(RACK)
    site.occupy("a-1", job="train")
    site.gate()
    site.vacate("a-1", phase="Failed")
    site.occupy(None, job="train")
    site.reboot("a-1")
    site.wait(2)
    assert site.launched == [RACK[:3]]


@pytest.mark.parametrize(
    "ending",
    [
        lambda site: site.api.delete("commvalidationgates", "gate"),
        lambda site: site.api.delete("nodes", "a-1"),
        lambda site: site.untaint("a-1", names.HOLD_KEY),
        lambda site: site.upgrade("a-1", state="cordon-required"),
        lambda site: site.upgrade(*RACK[1:], state="upgrade-required"),
    ],
)
def test_reservations_end_with_the_need_for_them(ending):
    site = full_rack()
    ending(site)
    site.operate()
    assert site.reserved == []


def test_all_holds_lifts_reservations_with_the_operator_down():
    site = full_rack()
    site.stop_operator()
    assert site.commval("release", "--all-holds", "--reason", "outage")[0] == 0
    assert site.out == []


def test_an_uninstall_lifts_reservations_and_leaves_holds():
    site = full_rack()
    site.stop_operator()
    remove_reservations(site.person, site.settings)
    assert site.out == ["a-1"]


def test_a_reserved_tray_that_reboots_is_held():
    site = full_rack()
    site.reboot("a-2")
    site.operate()
    assert (site.held, "a-2" in site.reserved) == (["a-1", "a-2"], False)


def test_under_the_cap_every_rack_gets_a_reservation():
    trays = [f"{rack}-{n}" for rack in "ab" for n in range(1, 5)]
    site = Site(trays, max_held_nodes=2)
    site.occupy(*(each for each in trays if each[-1] != "1"))
    site.gate()
    site.reboot("a-1", "b-1")
    site.wait(2)
    assert site.reserved == ["a-2", "b-2"]


def test_another_operators_reservation_is_left_alone():
    site = Site(RACK)
    taint = {"key": names.HOLD_KEY, "value": "peer-theirs", "effect": "NoSchedule"}
    site.api.patch("nodes", "a-1", {"spec": {"taints": [taint]}})
    site.gate()
    assert (site.held, site.reserved) == ([], ["a-1"])


@pytest.mark.parametrize(
    ("priority", "ours", "is_filler"),
    [
        (-10, None, True),
        (0, None, False),
        (0, {"value": 100}, True),
        (100, {"value": 100}, False),
        (-10, {"value": 100, "preemptionPolicy": "Never"}, False),
    ],
)
def test_filler_that_the_scheduler_would_evict_makes_no_tray_busy(priority, ours, is_filler):
    site = Site(RACK)
    site.api.create("priorityclasses", {"metadata": {"name": "ours"}} | (ours or {"value": 0}))
    site.occupy(*RACK[1:5], priority=priority)
    site.gate(QUICK | ({"priorityClassName": "ours"} if ours else {}))
    site.wait(15)
    site.reboot("a-1")
    site.wait(2)
    assert site.launched == [["a-1", "a-6", *["a-2"] * is_filler]]


def test_a_run_takes_no_gpu_until_it_can_have_all_and_names_the_job():
    site = Site(RACK)
    site.occupy(*RACK, job="train")
    code, _ = site.commval("start", "--pods", "job-name=train", "--detach")
    site.wait(1)
    assert (code, site.launched) == (0, [])
    assert "Waiting for job team/train on a-[1-6]" in site.validations[0]["status"]["message"]
    site.vacate("a-2", phase="Failed")
    site.wait(100)
    assert site.launched == []
    site.vacate("a-1", *RACK[2:])
    assert site.launched == [RACK]


def test_a_run_leaves_the_nodes_of_a_job_that_restarts_whole():
    site = Site(RACK)
    site.occupy(*RACK, job="train")
    started(site)
    site.vacate(*RACK, phase=None)
    site.wait(10)
    site.occupy(None, job="train")
    site.wait(60)
    assert site.launched == []


def test_a_run_that_waits_too_long_says_for_what():
    site = Site(RACK)
    site.occupy("a-2", job="train")
    started(site)
    site.wait(1801)
    status = site.validations[0]["status"]
    assert (status["phase"], site.out) == ("Inconclusive", [])
    assert "within 30m. Waiting for job team/train on a-2" in status["message"]


def test_a_run_gives_its_gpus_back_if_a_job_gets_to_a_node_first():
    site = Site(RACK)
    started(site)
    assert site.launched == [RACK]
    site.occupy("a-2")
    site.wait(1)
    assert site.launched == []
    site.vacate("a-2")
    site.run()
    assert site.validations[0]["status"]["phase"] == "Passed"


@pytest.mark.parametrize(("taken", "starts"), [(2, True), (3, False)])
def test_a_run_on_some_gpus_shares_a_node_that_has_room(taken, starts):
    site = Site(RACK)
    site.occupy("a-2", gpus=taken)
    started(site, gpusPerNode=2)
    assert bool(site.launched) == starts


def test_a_gates_run_gives_up_a_tray_that_a_job_has_got_and_the_rest_go_ahead():
    site = Site(RACK, max_held_nodes=1)
    site.gate()
    site.reboot("a-1", "a-2")
    site.wait(2)
    site.occupy("a-2")
    site.wait(1)
    assert site.launched == [["a-1", "a-3", "a-4"]]


def test_a_gates_run_that_has_lost_its_peer_is_not_launched_alone():
    site = Site(RACK[:2])
    site.gate()
    site.reboot("a-1")
    site.wait(2)
    site.occupy("a-2")
    site.wait(1)
    assert (site.launched, site.reserved) == ([], ["a-2"])
    site.vacate("a-2")
    assert site.launched == [RACK[:2]]


def test_the_trays_of_one_run_are_reserved_for_the_next():
    site = full_rack()
    site.vacate("a-5")
    site.vacate("a-6")
    site.occupy("a-6")
    site.reboot("a-6")
    site.vacate("a-6")
    was_open = []
    site.api.watchers.append(lambda *_: was_open.append("a-5" not in site.out))
    site.end_launchers()
    site.wait(1)
    assert (len(site.launched), site.launched[0][0], any(was_open)) == (1, "a-6", False)


def test_a_job_that_waits_for_the_held_tray_lends_it_the_trays_that_it_has_left():
    site = Site(RACK)
    site.occupy(*RACK, job="train")
    site.gate()
    site.reboot("a-1")
    site.vacate("a-1", phase="Failed")
    site.occupy(None, job="train")
    site.wait(2)
    assert "may be waiting for it" in site.status()["a-1"]["gates"]["gate"]
    site.vacate(*RACK[1:], phase=None)
    site.wait(181)
    assert [len(nodes) for nodes in site.launched] == [3]


def test_a_pod_that_is_deleted_keeps_its_tray_although_it_exits_with_0():
    site = full_rack()
    site.api.patch("pods", "job-a-2", {"metadata": {"finalizers": ["kubelet"]}}, "team")
    site.api.delete("pods", "job-a-2", "team")
    site.occupy(None, job="train")
    site.api.patch("pods", "job-a-2", {"status": {"phase": "Succeeded"}}, "team")
    site.operate()
    assert (site.launched, "a-2" in site.out) == ([], False)


def test_a_job_whose_pods_fail_in_turn_keeps_every_tray_until_the_last_is_back():
    site = full_rack()
    site.vacate("a-2", "a-3", "a-4", phase="Failed")
    site.occupy("a-2", job="train")
    site.operate()
    assert site.launched == []
    site.occupy(None, job="train")
    site.operate()
    assert (site.launched, {"a-3", "a-4"} & {*site.out}) == ([], set())


def test_a_run_that_waits_for_a_job_lets_the_gate_go_ahead_and_then_tests_the_new_boot():
    site = Site(RACK)
    site.gate()
    site.occupy("a-6")
    started(site)
    site.reboot("a-1")
    site.wait(2)
    assert site.launched == [RACK[:3]]
    site.vacate("a-6")
    assert site.launched == [RACK[:3]]
    site.run()
    assert {each["status"]["phase"] for each in site.validations} == {"Passed"}
    assert set(site.states().values()) == {"fit"}


def test_runs_that_wait_for_one_job_start_one_at_a_time():
    site = Site(RACK)
    site.occupy("a-6")
    started(site)
    site.apply("CommValidation", "second", QUICK | {"target": {"nodeNames": RACK[3:]}})
    site.wait(1)
    site.vacate("a-6")
    assert site.launched == [RACK]
    site.run()
    assert [each["status"]["phase"] for each in site.validations] == ["Passed"] * 2


@pytest.mark.parametrize(("gpus", "template", "count"), [(1, {}, 2), (4, {"backend": "cpu"}, 0)])
def test_no_more_is_reserved_than_may_pay(gpus, template, count):
    site = Site(RACK)
    site.occupy(*RACK[1:], gpus=gpus)
    site.gate(QUICK | template)
    site.reboot("a-1")
    site.wait(2)
    assert len(site.reserved) == count


def test_a_run_that_has_waited_for_a_job_chooses_its_peers_afresh():
    site = Site(RACK)
    site.occupy("a-1")
    started(site, target={"nodeNames": ["a-1"], "withPeers": 2})
    site.commval("hold", "a-2", "a-3", "--reason", "r")
    site.vacate("a-1")
    assert site.launched == [["a-1", "a-4", "a-5"]]


def test_a_run_whose_job_has_gone_waits_its_turn_with_no_deadline():
    site = Site(RACK)
    site.occupy("a-6")
    started(site, timeouts={"scheduling": "1m"})
    site.apply("CommValidation", "second", QUICK | {"target": {"nodeNames": RACK[:3]}})
    site.wait(1)
    site.vacate("a-6")
    site.wait(120)
    assert site.launched == [RACK[:3]]
    site.run()
    assert [each["status"]["phase"] for each in site.validations] == ["Passed"] * 2


def test_a_reserved_tray_stays_so_while_it_drains():
    site = Site(RACK)
    site.occupy("a-2", "a-3", "a-5", "a-6", gpus=1)
    site.occupy("a-4", gpus=2)
    site.occupy("beside", gpus=2, nodeName="a-4")
    site.gate()
    site.reboot("a-1")
    site.wait(2)
    site.vacate("beside")
    assert site.reserved == ["a-2", "a-3", "a-4"]

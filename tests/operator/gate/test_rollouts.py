"""A gate beside GPU Operator's upgrade controller."""

import pytest

from commval_operator.model import names
from tests.operator.site import QUICK, Site

RACK = [f"a-{n}" for n in range(1, 7)]
UNDER_WAY = [
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "node-maintenance-required",
    "post-maintenance-required",
    "pod-restart-required",
    "validation-required",
    "uncordon-required",
    "upgrade-failed",
    "a-state-of-a-later-release",
]


def gated(**spec):
    site = Site(RACK)
    site.upgrade(*RACK, state="upgrade-done", driver="580.1")
    site.gate(**spec)
    return site


def upgraded(site, *nodes, driver="590.1"):
    site.upgrade(*nodes, state="pod-restart-required")
    site.wait(1)
    site.upgrade(*nodes, state="upgrade-done", driver=driver)
    site.wait(1)
    site.wait(2)


@pytest.mark.parametrize("state", UNDER_WAY)
def test_a_node_is_held_from_the_start_of_its_upgrade_and_not_tested_during_it(state):
    site = gated(template=QUICK | {"target": {"includeCordoned": True}})
    site.upgrade("a-1", state=state)
    site.run()
    assert (site.held, site.validations) == (["a-1"], [])
    assert state in site.status()["a-1"]["gates"]["gate"]


def test_a_node_that_only_awaits_its_upgrade_takes_jobs():
    site = gated()
    site.validate()
    site.upgrade(*RACK, state="upgrade-required")
    assert (set(site.states().values()), site.out) == ({"fit"}, [])


def test_a_gate_without_the_trigger_holds_nothing():
    site = gated(triggers=["Reboot"])
    upgraded(site, "a-1")
    assert site.out == []


def test_a_gate_that_is_made_during_an_upgrade_holds_that_node():
    site = Site(RACK)
    site.upgrade("a-1", state="validation-required")
    site.gate()
    assert site.held == ["a-1"]


def test_the_hold_outlasts_the_uncordon_although_the_drivers_label_lags():
    site = gated()
    site.upgrade(*RACK, state="upgrade-required")
    upgraded(site, "a-1", driver=None)
    site.run()
    assert (site.held, site.node("a-1").cordoned, site.validations) == (["a-1"], False, [])


@pytest.mark.parametrize("others", ["upgrade-done", "upgrade-required"])
def test_a_tray_is_tested_only_with_peers_of_its_own_driver(others):
    site = gated()
    site.upgrade(*RACK, state=others)
    upgraded(site, "a-5")
    assert site.launched == []
    assert "No clique-mate with driver 590.1" in site.status()["a-5"]["gates"]["gate"]
    upgraded(site, "a-6")
    assert site.launched == [["a-5", "a-6"]]
    site.run()
    upgraded(site, "a-4")
    assert site.launched == [["a-4", "a-5", "a-6"]]
    site.run()
    assert site.out == []


def test_trays_that_wait_with_two_drivers_make_two_batches():
    site = gated()
    site.reboot("a-1", "a-2", "a-3")
    site.upgrade("a-4", "a-5", "a-6", state="upgrade-done", driver="590.1")
    site.wait(2)
    assert sorted(site.launched) == [RACK[:3], RACK[3:]]


def test_retest_takes_peers_of_the_same_driver():
    site = Site(RACK)
    site.upgrade(*RACK, state="upgrade-done", driver="580.1")
    site.upgrade("a-1", "a-6", state="upgrade-done", driver="590.1")
    assert site.commval("retest", "a-1")[0] == 0
    assert [name for name, state in site.states().items() if state == "fit"] == ["a-1", "a-6"]


def test_no_run_starts_on_a_node_whose_upgrade_is_due_unless_it_is_skipped():
    site = Site(RACK)
    site.upgrade("a-1", "a-2", state="upgrade-required")
    site.edit("a-2", {names.UPGRADE_SKIP_LABEL: "true"})
    status = site.validate(*RACK)
    (finding,) = status["findings"]
    assert (status["coverage"]["testedNodes"], finding["suspects"]) == (5, [])
    assert "a-1 is in a driver upgrade (upgrade-required)" in finding["message"]
    status = site.validate(target={"nodeNames": RACK, "onlyIdle": True})
    assert (status["phase"], status["coverage"]["busyNodes"]) == ("Passed", 1)


def test_a_run_makes_way_as_soon_as_an_upgrade_is_due():
    site = Site(RACK)
    site.apply("CommValidation", "run", QUICK | {"target": {"nodeNames": RACK}})
    site.wait(1)
    assert site.launched == [RACK]
    site.upgrade("a-3", state="upgrade-required")
    site.wait(1)
    status = site.validations[0]["status"]
    assert (site.launched, status["phase"]) == ([], "Inconclusive")
    assert "made way for a driver upgrade of a-3" in status["message"]


@pytest.mark.parametrize(
    ("driver", "next_one", "starts"),
    [("590.1", "upgrade-required", True), ("590.1", "drain-required", False), (None, "", False)],
)
def test_upgraded_trays_wait_no_window_unless_a_mate_or_a_label_is_to_come(
    driver, next_one, starts
):
    site = gated(batchWindow="2m")
    site.upgrade("a-3", state=next_one)
    upgraded(site, "a-1", "a-2", driver=driver)
    assert bool(site.launched) == starts

"""Rule 2 where machines change names and GPUs change trays before any run has seen it."""

from contextlib import suppress

import pytest

from lab.simulated_rack import Corrupts
from tests.operator.health.test_failures import TAINT, TRAYS, WHY, breaks, failed, failed_again
from tests.operator.site import QUICK, Site

RACK = [*TRAYS, "a-4"]


def takes_a_used_name(site):
    site.api.delete("nodes", "a-4")
    site.register("a-4", machine="a-1")


def leaves_its_name_to_a_new_machine(site):
    takes_a_used_name(site)
    site.register("a-1")


def swaps_names(site):
    site.register("a-9", machine="a-4")
    site.register("a-4", machine="a-1")
    site.register("a-1", machine="a-9")


def takes_a_free_name(site):
    site.api.delete("nodes", "a-4")
    site.register("a-9", machine="a-1")
    del site.gpus["a-4"]


def takes_a_free_name_and_leaves_its_own(site):
    takes_a_free_name(site)
    site.register("a-1")


TO_A_USED_NAME = [takes_a_used_name, leaves_its_name_to_a_new_machine, swaps_names]
MOVES = [*TO_A_USED_NAME, takes_a_free_name, takes_a_free_name_and_leaves_its_own]


def moved(site, move):
    """Returns the name that the machine a-1 has afterwards."""
    gpus = site.gpus["a-1"]
    move(site)
    return next(name for name, own in site.gpus.items() if own == gpus)


def stop_after(site, writes):
    left = iter(range(writes))
    site.operator.client.before_write = lambda *_: next(left)
    with suppress(StopIteration):
        site.operate()
    site.stop_operator()


@pytest.mark.parametrize("writes", range(3))
@pytest.mark.parametrize("move", MOVES)
def test_a_move_that_was_cut_short_is_finished(move, writes):
    site = failed(RACK)
    name = moved(site, move)
    stop_after(site, writes)
    assert site.status()[name]["state"] == "failed"
    site.start_operator()
    assert (site.state(name), site.out) == ("failed", [name])


def swaps_slots(site):
    """Both Node objects stay."""
    one, other = (site.api.get("nodes", name)["status"]["nodeInfo"] for name in ("a-1", "a-4"))
    site.edit("a-1", nodeInfo=other)
    site.edit("a-4", nodeInfo=one)
    site.gpus["a-1"], site.gpus["a-4"] = site.gpus["a-4"], site.gpus["a-1"]


def is_replaced(site):
    site.api.delete("nodes", "a-1")
    site.gpus.pop("a-1")
    site.register("a-1")


def is_replaced_and_goes_elsewhere(site):
    site.register("a-9", machine="a-1")
    site.register("a-1")


def launch_and_stop(site, trays=RACK):
    site.apply("CommValidation", "v", QUICK | {"target": {"nodeNames": trays}} | TAINT)
    site.wait(1)
    site.stop_operator()


def fails_unseen(site, trays=TRAYS):
    breaks(site)
    launch_and_stop(site, trays)
    site.end_launchers()
    site.wait(60)


def failing_after_a_restart(site):
    site.start_operator()
    site.run()
    return [name for name, state in site.states().items() if state == "failed"]


@pytest.mark.parametrize("move", [*MOVES, swaps_slots])
def test_a_failure_that_is_judged_after_a_move_goes_to_its_machine(move):
    site = Site(RACK)
    site.validate(*RACK)
    fails_unseen(site, RACK)
    name = moved(site, move)
    assert failing_after_a_restart(site) == site.out == [name]
    (note,) = site.api.get("commvalidations", "v", "ns")["status"]["nodeActions"]
    assert note.startswith(f"{name}: quarantined")


def tells_no_uuids(site):
    def edit(evidence):
        for info in (each for each in evidence.ranks if each.node == "a-1"):
            info.gpu = None

    site.edit_evidence = edit


@pytest.mark.parametrize("move", [*MOVES, is_replaced_and_goes_elsewhere])
def test_a_failure_goes_to_its_machine_although_no_gpu_told_its_uuid(move):
    site = Site(RACK)
    site.validate(*RACK)
    tells_no_uuids(site)
    fails_unseen(site)
    name = moved(site, move)
    assert failing_after_a_restart(site) == site.out == [name]


def test_a_failure_outlasts_the_same_runs_pass_of_the_slot_that_its_tray_moved_to():
    """That slot's tray was never tested and its Node stays, so nothing shows that it has left."""
    # Without a quarantine, only the record knows of the failure.
    site = Site(RACK, node_actions=False)
    site.validate(*TRAYS)
    fails_unseen(site, RACK)
    swaps_slots(site)
    site.api.delete("nodes", "a-1")
    site.start_operator()
    site.run()
    assert site.status()["a-4"]["state"] == "failed"


def test_a_note_about_a_tray_that_was_pulled_has_the_name_that_it_ran_under():
    site = Site(RACK, max_quarantined_nodes=0)
    fails_unseen(site)
    is_replaced(site)
    assert failing_after_a_restart(site) == []
    (note,) = site.api.get("commvalidations", "v", "ns")["status"]["nodeActions"]
    assert note.startswith("a-1: not quarantined")


def test_a_machine_that_was_never_tested_takes_its_failure_to_a_tested_ones_name():
    site = Site(RACK)
    site.validate("a-3", "a-4")
    fails_unseen(site)
    swaps_names(site)
    assert failing_after_a_restart(site) == site.out == ["a-4"]


@pytest.mark.parametrize("writes", range(6))
@pytest.mark.parametrize("tested", [RACK, RACK[1:]], ids=["tested", "new"])
def test_a_spare_is_not_blamed_for_the_tray_that_was_pulled_before_its_verdict(tested, writes):
    site = Site(RACK)
    site.validate(*tested)
    fails_unseen(site)
    info, gpus = site.api.get("nodes", "a-1")["status"]["nodeInfo"], site.gpus.pop("a-1")
    site.api.delete("nodes", "a-1")
    site.register("a-1", machine="a-4")
    site.start_operator(operate=False)
    stop_after(site, writes)
    assert (failing_after_a_restart(site), site.out, site.history("a-1")) == ([], [], [])
    site.register("a-9")
    site.edit("a-9", nodeInfo=info)
    site.gpus["a-9"] = gpus
    assert (site.state("a-9"), site.out) == ("failed", ["a-9"])


@pytest.mark.parametrize("tested", [TRAYS, TRAYS[1:]], ids=["tested", "new"])
def test_a_machine_is_not_blamed_for_one_that_left_and_had_its_uuid(tested):
    site = Site()
    for name in ("a-1", "a-2"):
        site.edit(name, nodeInfo={"systemUUID": "the same"})
    site.validate(*tested)
    fails_unseen(site)
    site.api.delete("nodes", "a-1")
    assert failing_after_a_restart(site) == site.out == []
    site.register("a-1")
    assert site.state("a-1") == "failed"


@pytest.mark.parametrize("tested", [RACK, RACK[1:3]], ids=["tested", "new"])
@pytest.mark.parametrize(
    "move", [is_replaced, is_replaced_and_goes_elsewhere, swaps_names, swaps_slots]
)
def test_a_tray_that_was_fitted_while_a_run_waited_has_its_own_failure(move, tested):
    site = Site(RACK)
    site.validate(*tested)
    launch_and_stop(site)
    site.wait(60)
    move(site)
    breaks(site)
    site.end_launchers()
    assert failing_after_a_restart(site) == site.out == ["a-1"]
    (failure,) = site.node("a-1").quarantine.failures
    assert failure.boot_id == site.node("a-1").machine.boot_id


def test_a_tray_that_left_before_the_run_is_not_blamed_for_one_that_was_pulled_after_it():
    site = Site(RACK)
    site.validate(*RACK)
    launch_and_stop(site, TRAYS)
    site.wait(60)
    swaps_names(site)
    breaks(site)
    site.end_launchers()
    site.api.delete("nodes", "a-1")
    assert failing_after_a_restart(site) == site.out == []


@pytest.mark.parametrize(("which_ran", "failing"), [("new", []), ("old", ["a-1"])])
def test_only_a_replacements_own_pass_releases_it(which_ran, failing):
    site = failed(RACK)
    launch_and_stop(site)
    if which_ran == "old":
        site.end_launchers()
    is_replaced(site)
    site.end_launchers()
    assert failing_after_a_restart(site) == site.out == failing


@pytest.mark.parametrize("move", MOVES)
def test_a_release_after_a_move_lasts_although_the_operator_was_down(move):
    site = Site(RACK)
    site.commval("hold", "a-1", *WHY)
    site.stop_operator()
    assert "is released" in site.commval("release", moved(site, move), *WHY)[1]
    site.start_operator()
    site.operate()
    assert site.out == []


@pytest.mark.parametrize("move", TO_A_USED_NAME)
def test_a_failed_machine_stays_out_under_a_name_that_was_anothers(move):
    site = Site(RACK)
    for is_broken in (True, False, True):
        breaks(site) if is_broken else site.faults.clear()
        site.validate(*RACK, **TAINT)
    site.faults.clear()
    move(site)
    assert (site.state("a-4"), "a-4" in site.out) == ("failed", True)
    site.validate(*site.gpus)
    assert site.out == ["a-4"]
    assert site.history("a-4").count("Failed") == 2
    site.commval("release", "a-4", *WHY)
    site.validate(*site.gpus)
    assert set(site.states().values()) == {"fit"}


@pytest.mark.parametrize("writes", range(5))
@pytest.mark.parametrize("at_once", [True, False])
def test_a_hold_stays_with_its_machine_when_names_are_swapped(at_once, writes):
    """The operator is stopped after so many writes."""
    site = Site(["a-1", "a-2", "b-1", "b-2"])
    site.validate(*site.gpus)
    site.commval("hold", "a-1", *WHY)
    held = site.api.get("nodes", "a-1")["status"]["nodeInfo"]
    gpus = site.gpus["a-1"]
    site.api.delete("nodes", "a-1")
    site.register("a-1", machine="b-1")
    if not at_once:
        site.operate()
    site.register("b-1")
    site.edit("b-1", nodeInfo=held)
    site.gpus["b-1"] = gpus
    stop_after(site, writes)
    site.start_operator()
    site.validate(*site.gpus)
    assert (site.out, site.state("a-1"), site.history("b-1")) == (["b-1"], "fit", ["Held"])
    assert not any(
        ".was-" in key for each in site.api.list("configmaps") for key in each.get("data", ())
    )


def test_the_hold_of_a_machine_that_was_never_tested_follows_it():
    site = Site()
    site.commval("hold", "a-1", *WHY)
    site.register("a-9", machine="a-1")
    assert (site.state("a-9"), site.out) == ("held", ["a-9"])


@pytest.mark.parametrize("tested", [TRAYS, ["a-1", "a-2"]])
def test_machines_with_one_uuid_keep_their_own_records(tested):
    site = Site()
    for name in TRAYS:
        site.edit(name, nodeInfo={"systemUUID": "the same"})
    breaks(site)
    site.validate(*tested, **TAINT)
    for name in ("a-1", "a-3"):
        site.api.delete("nodes", name)
        assert (site.state("a-2"), site.out) == ("fit", [])
    site.register("a-1")
    assert site.state("a-1") == "failed"


def test_a_release_after_a_swap_does_not_waive_the_gpu_that_came_out():
    site = failed_again([*TRAYS, "b-1", "b-2"])
    bad = site.swap("a-1", 2)
    site.commval("release", "a-1", *WHY)
    site.swap("b-2", 0, bad)
    site.validate("b-1", "b-2")
    assert (site.state("b-2"), site.out) == ("failed", ["b-2"])


def test_a_gpu_that_was_released_and_then_seen_in_its_tray_moves_freely():
    site = failed([*TRAYS, "b-1", "b-2"])
    site.commval("release", "a-1", *WHY)
    site.validate(*TRAYS)
    site.swap("b-2", 0, site.swap("a-1", 2))
    site.validate("b-1", "b-2")
    assert site.state("b-2") == "fit"


def test_a_release_outlasts_two_changes_of_name_that_the_operator_missed():
    site = Site()
    site.faults[site.gpus["a-1"][0]] = Corrupts
    site.validate("a-1", "a-2", "a-3")
    site.stop_operator()
    site.register("a-8", machine="a-1")
    site.commval("release", "a-8", "--reason", "reseated")
    site.register("a-9", machine="a-8")
    site.start_operator()
    assert site.state("a-9") == "stale"

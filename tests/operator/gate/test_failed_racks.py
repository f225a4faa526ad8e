"""A failure that names no tray keeps its whole rack out."""

import pytest

from commval_operator.model import names
from commval_operator.settings import Defaults
from lab.simulated_links import BadLinks
from tests.operator.site import QUICK, Site

A, B = ([f"{rack}-{n}" for n in range(1, 7)] for rack in "ab")
TAINT = {"onFailure": {"action": "Taint"}}


def switch_fails(site, trays):
    gpus = (gpu for tray in trays for gpu in site.gpus[tray])
    site.faults |= dict.fromkeys(gpus, lambda rank: BadLinks({rank: [16, 17]}))


@pytest.mark.parametrize(
    ("action", "out"), [("Taint", A), ("Cordon", A), ("Label", []), ("None", [])]
)
@pytest.mark.parametrize("fault", ["switch", "slow"])
def test_an_action_that_keeps_jobs_off_holds_the_whole_rack(fault, action, out):
    site = Site(A + B, max_quarantined_nodes=1, max_held_nodes=1)
    switch_fails(site, A) if fault == "switch" else setattr(site, "speed", 0.5)
    status = site.validate(*A, onFailure={"action": action})
    assert (status["phase"], status.get("suspects"), site.held) == ("Failed", None, out)
    assert all(bool(site.node(name).quarantine) == (action == "Label") for name in A)
    site.faults, site.speed = {}, 1
    assert site.commval("retest", "a-1")[0] == 0
    assert (site.out, {site.state(name) for name in A}) == ([], {"fit"})


@pytest.mark.parametrize(("spec", "state"), [(TAINT, "held"), ({}, "stale")])
def test_the_trays_that_were_not_tested_are_not_fit_until_they_pass(spec, state):
    site = Site(A + B)
    site.validate(*A, *B)
    switch_fails(site, A[:3])
    site.validate(*A[:3], **spec)
    assert list(site.states().values()) == ["failed"] * 3 + [state] * 3 + ["fit"] * 6
    assert "is in a rack that failed with LinkDown" in site.status()["a-4"]["reason"]
    site.validate("a-4", "a-5")
    assert [site.state(name) for name in A[3:]] == ["fit", "fit", state]


@pytest.mark.parametrize("ending", [["retest", "a-1"], ["release", "a-[1-3]", "--reason", "r"]])
def test_the_rest_of_the_rack_is_let_go_when_the_failure_ends(ending):
    site = Site(A)
    site.validate(*A)
    site.occupy(*A[3:])
    switch_fails(site, A)
    site.validate(*A[:3], **TAINT)
    assert site.held == A
    site.faults = {}
    assert site.commval(*ending)[0] == 0
    site.operate()
    assert (site.out, {site.state(name) for name in A[3:]}) == ([], {"stale"})


def test_a_person_can_lift_the_hold_of_an_untested_tray_only():
    site = Site(A)
    switch_fails(site, A)
    site.validate(*A[:3], **TAINT)
    site.commval("release", "--hold", "a-1", "a-4", "--reason", "r")
    site.operate()
    assert site.held == ["a-1", "a-2", "a-3", "a-5", "a-6"]


def test_lifting_a_persons_hold_leaves_the_racks():
    site = Site(A)
    switch_fails(site, A)
    site.validate(*A[:3], **TAINT)
    site.stop_operator()
    site.commval("hold", "a-4", "--reason", "r")
    said = site.commval("release", "--hold", "a-4", "--reason", "r")[1]
    assert (site.held, "Still out" in said) == (A, True)


def test_a_gate_that_finds_a_shared_fault_holds_the_rack_and_tests_the_rest_as_they_come_free():
    site = Site(A + B)
    site.occupy(*A[3:])
    site.gate()
    switch_fails(site, A)
    site.reboot("a-1")
    site.run()
    assert (site.held, site.launched) == (A, [])
    assert site.state("a-4") == "held"
    site.vacate("a-4", "a-5")
    site.run()
    assert [site.state(name) for name in A[3:]] == ["failed", "failed", "held"]
    made = len(site.validations)
    site.run(7200)
    assert (site.held, len(site.validations)) == (A, made)


def test_a_gate_lets_go_the_trays_that_do_not_share_the_fault():
    site = Site(A)
    site.gate()
    switch_fails(site, A[:3])
    site.reboot("a-1")
    site.run()
    site.run()
    assert site.held == A[:3]


def test_racks_have_a_cap_of_their_own_and_use_up_no_other():
    site = Site([*A, *B, "c-1", "c-2"], max_held_racks=1, max_held_nodes=1)
    switch_fails(site, A + B)
    status = site.validate(*A, *B, **TAINT, maxParallelGroups=1)
    assert site.held == A
    assert status["nodeActions"] == [
        "a.1: held whole for LinkDown",
        "b.1: not held, as the fleet is at its cap of 1 rack",
    ]
    site.gate()
    site.reboot("c-1")
    site.wait(1)
    (ready,) = site.api.get("commvalidationgates", "gate")["status"]["conditions"]
    assert ready["message"] == "nodeActions.maxHeldRacks is 1 rack. Not held: b.1."
    assert site.held == [*A, "c-1"]


@pytest.mark.parametrize(("spec", "state"), [(TAINT, "held"), ({}, "fit")])
def test_what_two_trays_show_holds_the_rack_and_else_leaves_the_rest_fit(spec, state):
    site = Site(A)
    site.validate(*A)
    switch_fails(site, A)
    site.validate("a-1", "a-2", **spec)
    assert list(site.states().values()) == ["failed"] * 2 + [state] * 4


def test_a_node_that_is_slow_all_over_alone_is_quarantined():
    site = Site(["x-1"], gpus=8, product="NVIDIA-B200")
    site.speed = 0.5
    site.validate(target={"groupBy": "node"}, **QUICK | TAINT)
    assert site.out == ["x-1"]


LABELS = dict.fromkeys([names.CLIQUE_LABEL, names.PRODUCT_LABEL])


@pytest.mark.parametrize(
    "mishap",
    [
        lambda site: [site.edit(name, LABELS) for name in A[:3]],
        lambda site: [site.edit(name, LABELS) for name in A],
        lambda site: [site.api.delete("nodes", name) for name in A[:3]],
    ],
)
def test_the_rack_stays_held_when_its_trays_lose_their_labels_or_leave(mishap):
    site = Site(A)
    switch_fails(site, A)
    site.validate(*A[:3], **TAINT)
    mishap(site)
    site.wait(2)
    assert site.held[-3:] == A[3:]


def test_a_racks_other_partition_is_held_too():
    site = Site(A + B)
    for name in A[3:]:
        site.edit(name, {names.CLIQUE_LABEL: "a.2"})
    switch_fails(site, A)
    site.validate(target={"nodeNames": A[:3], "partitions": 2}, **TAINT)
    assert site.held == A


def test_a_sound_tray_is_not_failed_by_a_run_with_its_failed_mates():
    site = Site(A)
    site.occupy(*A[3:])
    site.gate()
    switch_fails(site, A[:3])
    site.reboot("a-1")
    site.run()
    for name in A[3:]:
        site.vacate(name)
        site.run()
    assert site.out == A[:3]


def test_a_tray_that_moves_takes_no_doubt_to_its_new_rack():
    site = Site(A + B)
    switch_fails(site, A)
    site.validate(*A[:3], **TAINT)
    site.edit("a-1", {names.CLIQUE_LABEL: "b.1"})
    site.wait(2)
    assert site.held == A


def test_a_rack_label_keeps_the_hold_off_another_rack_and_nodes_that_are_no_trays():
    site = Site([*A, *B, "cpu-1", "hgx-1"], defaults=Defaults(rack_label="rack"))
    for name in A + B:
        site.edit(name, {"rack": name[0], names.CLIQUE_LABEL: f"shared.{name[0]}"})
    site.edit("cpu-1", LABELS | {"rack": "a", names.GPU_COUNT_LABEL: None}, allocatable=None)
    site.edit("hgx-1", LABELS | {"rack": "a"})
    switch_fails(site, A)
    site.validate(*A[:3], **TAINT)
    site.edit("hgx-1", {names.PRODUCT_LABEL: "NVIDIA-B200"})
    site.wait(2)
    assert site.held == A

"""The commands that take `--rack`."""

import pytest

from commval.errors import InputError
from commval_cli.cluster.installation import Operator, read_health
from commval_cli.cluster.nodes import nodes_of_racks
from commval_operator.model import names
from lab.simulated_rack import Corrupts, DeadLinks
from tests.cli.cluster.test_reports import refuse
from tests.operator.health.test_failures import TAINT, WHY
from tests.operator.health.timed_site import STRICT, TimedSite
from tests.operator.site import Site

A = [f"a-{number}" for number in range(1, 7)]


def test_racks_are_named_as_status_names_them():
    site = Site(("left-10", "left-2", "right-1", "lone-1"))
    site.edit("lone-1", {names.CLIQUE_LABEL: None})
    health = read_health(site.person, Operator("ns", site.settings))
    assert {each["rack"] for each in site.status().values()} == {"left.1", "right.1", "no-clique"}
    assert nodes_of_racks(health, ["right.1", "left.1"]) == ["left-2", "left-10", "right-1"]
    assert nodes_of_racks(health, []) == []
    with pytest.raises(InputError, match=r"no rack named left.*did you mean .?left\.1"):
        nodes_of_racks(health, ["left"])
    with pytest.raises(InputError, match="no-clique is not a rack"):
        nodes_of_racks(health, ["no-clique"])


def rack_with_a_dead_switch(*tested, **spec):
    """Rack a has failed with no tray named, and has since been mended."""
    site = Site([*A, "b-1", "b-2"])
    for gpu in (gpu for name in A for gpu in site.gpus[name]):
        site.faults[gpu] = DeadLinks
    status = site.validate(*(tested or A), **spec)
    assert (status["phase"], status.get("suspects")) == ("Failed", None)
    site.faults.clear()
    return site


def retest(site, *words):
    """The exit code, the output, and the nodes that each new validation names."""
    before = len(site.validations)
    code, said = site.commval("retest", "--rack", "a.1", *words)
    return code, said, [v["spec"]["target"]["nodeNames"] for v in site.validations[before:]]


def test_a_rack_is_held_and_released_in_one_line():
    site = Site([*A, "b-1", "b-2"])
    held = site.commval("hold", "b-1", "a-1", "--rack", "a.1", *WHY)
    assert held == (0, "a-[1-6], b-1 are held. Their pods go on, and they take no new ones.\n")
    assert site.out == [*A, "b-1"]
    lifted = site.commval("release", "--hold", "b-1", "--rack", "b.1", *WHY)
    assert (lifted, site.out) == ((0, "Lifted 1 hold: b-1.\n"), A)
    said = site.commval("release", "a-1", "--rack", "a.1", "--rack", "b.1", *WHY)[1]
    assert said.splitlines() == [
        "a-[1-6] are released from their hold.",
        "b-1, b-2 have no failure, quarantine or hold.",
    ]
    assert site.out == []


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["hold", *WHY], "or give --rack"),
        (["hold", "a-1", "--rack", "a.2", *WHY], "no rack named a.2; did you mean a.1"),
        (["release", "--rack", "a.1", "--all-holds", *WHY], "either --rack or --all-holds"),
        (["release", "--rack", "no-clique", *WHY], "no-clique is not a rack"),
        (["retest"], "or give --rack"),
        (["retest", "a-1", "--rack", "a.1"], "or give --rack"),
    ],
)
def test_bad_racks_change_nothing(words, complaint):
    site = Site()
    code, said = site.commval(*words)
    assert (code, complaint in said, site.out, site.validations) == (2, True, [], [])


def test_one_run_clears_a_failure_that_names_no_tray():
    site = rack_with_a_dead_switch(**TAINT)
    code, said, runs = retest(site)
    assert (code, runs, site.out) == (0, [A], [])
    assert said.endswith("\na-[1-6] are released.\n")


@pytest.mark.parametrize("gated", [False, True])
def test_the_trays_that_a_rack_s_failure_did_not_test_join_its_run(gated):
    site = rack_with_a_dead_switch(*A[:4], **TAINT)
    if gated:
        site.gate(batchWindow="1h")
    assert site.out == A
    code, said, runs = retest(site)
    assert (code, runs, site.out) == (0, [A], [])
    assert said.endswith("\na-[1-6] are released.\n")
    assert {site.states()[name] for name in A} == {"fit"}


def test_a_repair_that_missed_the_untested_trays_fails():
    site = rack_with_a_dead_switch(*A[:3], **TAINT)
    site.faults = {gpu: DeadLinks for name in A[3:] for gpu in site.gpus[name]}
    code, said, _ = retest(site)
    assert (code, "are released" in said) == (1, False)
    assert "fit" not in {site.states()[name] for name in A[3:]}


@pytest.mark.parametrize("gated", [False, True])
def test_an_untested_tray_that_is_busy_is_named_and_does_not_pass(gated):
    site = rack_with_a_dead_switch(*A[:3], **TAINT)
    site.occupy("a-6")
    if gated:
        site.gate(batchWindow="1h")
    code, said, runs = retest(site)
    *_, released, busy = said.splitlines()
    assert (code, runs, released) == (3, [A[:5]], "a-[1-5] are released.")
    assert busy.startswith("Busy, and not tested since the failure: a-6. Run `commval retest --r")
    assert retest(site) == (3, f"{busy}\n", [])
    site.vacate("a-6")
    assert retest(site)[::2] == (0, [["a-6"]])


def test_a_slow_group_runs_at_its_own_size_and_the_untested_trays_after_it():
    site = TimedSite(A)
    site.speed = 0.5
    site.validate(*A[:3], **STRICT, **TAINT)
    site.speed = 1
    assert retest(site)[::2] == (0, [A[:3], A[3:]])


def test_trays_whose_failure_was_waived_are_untested_too():
    site = rack_with_a_dead_switch(*A[:3], **TAINT)
    site.commval("release", "--rack", "a.1", *WHY)
    assert retest(site)[::2] == (0, [A])


def test_a_failed_rack_s_hold_is_lifted_from_the_trays_that_did_not_fail():
    site = rack_with_a_dead_switch(*A[:4], **TAINT)
    site.commval("hold", "a-5", "--reason", "leak")
    site.commval("hold", "--rack", "a.1", *WHY)
    said = site.commval("release", "--hold", "--rack", "a.1", *WHY)[1]
    assert said.splitlines()[1:3] == [
        "Still out, for a failure that stands: a-[1-4].",
        "Still out, held by hand (leak): a-5.",
    ]
    assert site.out == A[:5]
    site.wait(2)
    assert site.out == A[:5]
    site.commval("release", "--rack", "a.1", *WHY)
    site.wait(2)
    assert site.out == ["a-5"]


@pytest.mark.parametrize("words", [["--hold"], []])
def test_a_tray_s_own_hold_and_gate_wait_outlast_the_rack_s_hold(words):
    site = Site(A)
    site.gate(batchWindow="1h")
    site.commval("hold", "a-6", "--reason", "leak")
    said = site.commval("hold", "--rack", "a.1", *WHY)[1]
    assert said.endswith("\nHeld before, and left as it was: a-6.\n")
    site.reboot("a-5")
    site.wait(2)
    said = site.commval("release", *words, "--rack", "a.1", *WHY)[1]
    assert said.splitlines()[1:3] == [
        "Still out, until it passes its gate: a-5.",
        "Still out, held by hand (leak): a-6.",
    ]
    assert site.out == ["a-5", "a-6"]
    site.wait(2)
    assert (site.out, site.node("a-6").hold.reason) == (["a-5", "a-6"], "leak")


@pytest.mark.parametrize("words", [["--hold"], []])
def test_a_gate_wait_from_before_the_rack_s_failure_outlasts_its_hold(words):
    site = Site(A)
    site.gate(batchWindow="1h")
    site.reboot("a-5")
    site.faults = {gpu: DeadLinks for name in A for gpu in site.gpus[name]}
    site.validate(*A[:3], **TAINT)
    site.commval("release", *words, "--rack", "a.1", *WHY)
    site.wait(2)
    assert site.out == [*(A[:3] if words else []), "a-5"]


def test_a_taint_put_on_with_kubectl_outlasts_the_rack_s_hold():
    site = Site(A)
    taint = {"key": names.HOLD_KEY, "effect": "NoSchedule"}
    site.api.patch("nodes", "a-2", {"spec": {"taints": [taint]}})
    site.commval("hold", "--rack", "a.1", *WHY)
    assert site.out == A
    site.commval("release", "--rack", "a.1", *WHY)
    site.wait(2)
    assert site.out == ["a-2"]


@pytest.mark.parametrize("shares_it", [False, True])
def test_waiving_a_rack_s_failure_leaves_a_tray_s_own(shares_it):
    site = TimedSite(A)
    site.faults[site.gpus["a-2"][0]] = Corrupts
    site.validate(**TAINT)
    site.faults, site.speed = {}, 0.5
    site.validate(*(name for name in A if shares_it or name != "a-2"), **STRICT, **TAINT)
    assert len(site.status()["a-2"]["failures"]) == 1 + shares_it
    said = site.commval("release", "--rack", "a.1", *WHY)[1]
    assert "\nStill out, for its own DataCorruption: a-2.\n" in said
    site.wait(2)
    left = [each["kind"] for node in site.status().values() for each in node["failures"]]
    assert (site.out, left) == (["a-2"], ["DataCorruption"])
    outcomes = site.summary()["failures"]["outcomes"]
    assert (outcomes["open"], outcomes["waived"]) == (1, 1)


def test_a_rack_that_is_held_by_hand_is_told_how_to_lift_that():
    site = rack_with_a_dead_switch(*A[:3])
    site.commval("hold", "--rack", "a.1", *WHY)
    assert "commval retest --rack a.1" in site.status()["a-6"]["needs"][0]
    code, said, runs = retest(site)
    assert (code, runs, site.out) == (3, [A], A)
    assert said.endswith("`commval release --hold --rack a.1 --reason TEXT`.\n")
    site.commval("release", "--hold", "--rack", "a.1", *WHY)
    assert site.commval("status", "--rack", "a.1")[0] == 0


def test_start_knows_a_rack_by_its_name_after_its_clique_has_changed():
    site = rack_with_a_dead_switch()
    for name in A:
        site.edit(name, {names.CLIQUE_LABEL: "new.7"})
    assert site.status()["a-1"]["rack"] == "a.1"
    assert site.commval("start", "--rack", "a.1", "--detach")[0] == 0
    site.wait(2)
    assert site.launched == [A]
    refuse(site, "configmaps")
    assert site.commval("start", "--rack", "new.7", "--detach")[0] == 0


def test_a_busy_tray_does_not_keep_the_idle_ones_waiting():
    site = rack_with_a_dead_switch()
    site.occupy("a-1")

    def end_the_job(_):
        if site.api.get("pods", "job-a-1", "team"):
            site.api.delete("pods", "job-a-1", "team")

    site.edit_evidence = end_the_job
    code, _, runs = retest(site)
    assert (code, runs) == (0, [A[1:], ["a-1"]])


def test_trays_that_failed_in_one_validation_share_a_run():
    site = Site(A)
    for name in ("a-2", "a-5"):
        site.faults[site.gpus[name][0]] = Corrupts
    site.validate(**TAINT)
    assert site.out == ["a-2", "a-5"]
    site.faults.clear()
    code, _, runs = retest(site)
    assert (code, runs, site.out) == (0, [["a-2", "a-5"]], [])


def test_trays_that_wait_for_a_gate_share_a_run():
    site = Site(A)
    site.gate(batchWindow="1h")
    site.reboot(*A[:3])
    site.wait(2)
    assert site.out == A[:3]
    code, _, runs = retest(site)
    assert (code, runs, site.out) == (0, [A[:3]], [])


def test_a_tray_that_is_down_keeps_only_itself_out():
    site = rack_with_a_dead_switch()
    site.edit("a-1", conditions=[{"type": "Ready", "status": "False"}])
    code, said, runs = retest(site)
    assert (code, runs) == (1, [A[1:]])
    assert "\na-[2-6] are released.\na-1 cannot be retested now." in said


def test_untested_trays_run_where_a_tray_that_is_down_keeps_the_rack_s_failure():
    site = rack_with_a_dead_switch(*A[:4], **TAINT)
    site.edit("a-1", conditions=[{"type": "Ready", "status": "False"}])
    code, _, runs = retest(site)
    assert (code, runs, site.out) == (1, [A[1:]], ["a-1"])


def test_a_rack_that_still_fails_is_told_in_one_line():
    site = rack_with_a_dead_switch()
    site.faults = {gpu: DeadLinks for name in A for gpu in site.gpus[name]}
    code, said, runs = retest(site)
    assert (code, runs) == (1, [A])
    assert said.splitlines()[-1].startswith("a-[1-6] are not released. For each, its LinkDown")


def test_a_sound_rack_runs_whole_and_a_hold_by_hand_stays():
    site = Site(A)
    assert retest(site)[::2] == (0, [A])
    site.commval("hold", "a-3", "--reason", "NODE swap")
    code, said, _ = retest(site)
    assert (code, site.out) == (3, ["a-3"])
    assert "a-3 is not released: it is held by hand: NODE swap. Lift" in said
    assert "`commval release --hold a-3 " in said

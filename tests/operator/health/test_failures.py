"""Rules 2 to 4: a failure follows its part, stands until it passes, and keeps its node out."""

import json

import pytest

from commval_cli.cluster.by_hand import ByHand
from commval_cli.cluster.installation import Operator
from commval_operator.kube.client import ApiError
from commval_operator.model import actions as do
from commval_operator.model import names
from lab.simulated_network import SlowNic
from lab.simulated_rack import Corrupts
from tests.operator.health.test_fit import command, table
from tests.operator.site import QUICK, Site

TRAYS = ["a-1", "a-2", "a-3"]
TAINT = {"onFailure": {"action": "Taint"}}
WHY = ("--reason", "a test")


def breaks(site, name="a-1", place=2, fault=Corrupts):
    site.faults[site.gpus[name][place]] = fault


def failed(trays=TRAYS, spec=TAINT, **options):
    """A site whose a-1 has failed on GPU 2, and whose fault has since gone."""
    site = Site(trays, **options)
    breaks(site)
    assert site.validate(*TRAYS, **spec)["phase"] == "Failed"
    site.faults.clear()
    return site


def failed_again(trays=TRAYS):
    site = failed(trays)
    site.validate(*TRAYS)
    assert site.state("a-1") == "fit"
    breaks(site)
    site.validate(*TRAYS, **TAINT)
    site.faults.clear()
    return site


def failed_at_a_gate(template=QUICK, **spec):
    site = Site()
    site.gate(template, **spec)
    breaks(site)
    site.reboot("a-1")
    site.run()
    site.faults.clear()
    assert (site.state("a-1"), site.out) == ("failed", ["a-1"])
    return site


def rewrite_entry(site, name, change):
    records = site.api.list("configmaps", f"{names.STORES_LABEL}=record")
    (record,) = (each for each in records if name in each["data"])
    data = {name: change(record["data"][name])}
    site.api.patch("configmaps", record["metadata"]["name"], {"data": data})


# A failure belongs to the part.


@pytest.mark.parametrize("seen_gone", [False, True], ids=["at once", "after a stay on the shelf"])
def test_a_gpu_that_failed_again_takes_its_failure_and_its_taint_to_another_tray(seen_gone):
    site = failed_again([*TRAYS, "b-1", "b-2", "b-3"])
    site.gate()
    bad = site.swap("a-1", 2)
    if seen_gone:
        site.run()
    site.swap("b-2", 0, bad)
    site.run()
    states, (failure,) = site.states(), site.status()["b-2"]["failures"]
    assert (states["a-1"], states["b-2"], site.out) == ("fit", "failed", ["b-2"])
    assert (failure["gpu"], failure["repeated"]) == (0, True)
    site.swap("b-2", 0)
    site.run()
    assert site.out == []


@pytest.mark.parametrize(("sizes", "state"), [(["512Mi"], "fit"), (["256Mi"], "failed")])
def test_a_moved_gpu_must_pass_what_it_failed(sizes, state):
    site = failed()
    site.swap("a-2", 1, site.swap("a-1", 2))
    site.validate("a-2", "a-3", workloads=[QUICK["workloads"][0] | {"sizes": sizes}])
    assert site.state("a-2") == state


def test_a_gpu_that_is_put_back_brings_its_failure_back():
    site = failed_again()
    bad = site.swap("a-1", 2)
    site.validate(*TRAYS)
    assert site.state("a-1") == "fit"
    site.swap("a-1", 2, bad)
    site.validate(*TRAYS)
    assert (site.state("a-1"), site.out) == ("failed", ["a-1"])


@pytest.mark.parametrize("same_uuid", [True, False])
def test_a_machine_under_a_new_name_has_its_failure(same_uuid):
    site = failed_again()
    site.gate()
    site.register("a-9", machine="a-1")
    if same_uuid:
        assert (site.state("a-9"), site.history("a-9")) == (
            "failed",
            ["Failed", "Cleared", "Failed"],
        )
    else:
        site.edit("a-9", nodeInfo={"systemUUID": "made anew"})
    site.run()
    assert (site.state("a-9"), site.out) == ("failed", ["a-9"])


@pytest.mark.parametrize(("uses", "state"), [("mlx5_0", "failed"), (None, "fit")])
def test_a_nics_failure_is_cleared_only_through_that_nic(uses, state):
    def one_nic(evidence):
        for case in (case for each in evidence.workloads for case in each.cases if case.rails):
            case.rails.nics = [[uses] for _ in case.rails.nics]

    site, spec = Site(), {"workloads": [{"type": "network-bandwidth"}, *QUICK["workloads"]]}
    breaks(site, fault=SlowNic)
    site.validate(*TRAYS, **spec)
    assert [each["nic"] for each in site.status()["a-1"]["failures"]] == ["mlx5_2"]
    site.faults.clear()
    if uses:
        site.edit_evidence = one_nic
    assert site.validate(*TRAYS, **spec)["phase"] == "Passed"
    assert (site.state("a-1"), "Cleared" in site.history("a-1")) == (state, state == "fit")


XID = "NVRM: Xid (PCI:0028:01:00): 79, pid=1, GPU has fallen off the bus.\n"


@pytest.mark.parametrize(
    ("spec", "prints", "cleared"),
    [
        ({"workloads": [command("perNode") | {"command": ["mended"]}]}, table, True),
        ({"workloads": None, "profile": "standard"}, None, True),
        ({"workloads": None}, None, False),
        ({"workloads": [command("perNode")]}, lambda *_: "all is well\n", False),
    ],
    ids=["the corrected script", "standard", "quick", "a script that shows nothing"],
)
@pytest.mark.parametrize("failure", ["an Xid", "wrong data"])
def test_what_clears_the_failure_of_a_command(failure, spec, prints, cleared):
    def at_first(node, plan):
        good = table([node], 4)
        bad = XID if failure == "an Xid" else good.replace("680.00 0", "680.00 12")
        return bad if node == "a-1" else good

    site = Site()
    site.prints = at_first
    site.validate(*TRAYS, workloads=[command("perNode")])
    assert site.state("a-1") == "failed"
    site.prints = lambda node, plan: prints([node], 4)
    assert site.validate(*TRAYS, **spec)["phase"] == "Passed"
    assert (site.state("a-1") != "failed") is cleared


# Failing again.


def test_a_power_cycle_that_does_not_help_does_not_condemn_the_gpu():
    site = failed_at_a_gate()
    breaks(site)
    site.reboot("a-1")
    site.run()
    assert [each["repeated"] for each in site.status()["a-1"]["failures"]] == [False]
    assert site.series("commval_gpu_failures")["a-1"][1] == 1
    site.faults.clear()
    code, said = site.commval("retest", "a-1")
    assert (code, "a-1 is released" in said, site.state("a-1")) == (0, True, "fit")


def test_a_gpu_that_fails_again_after_it_was_cleared_needs_a_swap_or_a_release():
    site = failed_again()
    site.reboot("a-1")
    assert (site.commval("retest", "a-1")[0], site.out) == (1, ["a-1"])
    assert "Replace GPU 2" in site.status()["a-1"]["needs"][0]
    site.commval("release", "a-1", *WHY)
    assert (site.state("a-1"), site.out) == ("stale", [])


# Staying out.


@pytest.mark.parametrize(
    "attempt",
    [
        lambda site: site.commval("release", "--all-holds", *WHY),
        lambda site: site.commval("release", "--hold", "a-1", *WHY),
        lambda site: site.api.delete("commvalidationgates", "gate"),
        lambda site: site.register("a-1"),
        lambda site: site.register("a-9", machine="a-1"),
        lambda site: site.untaint("a-1", names.HOLD_KEY),
    ],
    ids=["all holds", "one hold", "gate deleted", "registered", "renamed", "kubectl"],
)
def test_a_tray_that_failed_at_a_gate_stays_out_with_its_report(attempt):
    site = failed_at_a_gate(triggers=["Reboot"])
    attempt(site)
    site.run()
    (name,) = site.out
    (failure,) = site.status()[name]["failures"]
    assert site.commval("report", failure["validation"])[0] == 1
    assert (site.commval("retest", name)[0], site.out, site.state(name)) == (0, [], "fit")


def test_a_report_goes_with_its_deleted_gate_once_no_failure_cites_it():
    site = failed_at_a_gate()
    site.api.delete("commvalidationgates", "gate")
    site.commval("release", "a-1", *WHY)
    site.operate()
    # A real API server then collects it.
    assert [each["metadata"]["ownerReferences"][0]["name"] for each in site.validations] == ["gate"]


def test_lifting_a_hold_waives_nothing():
    site = failed_again()
    site.gate()
    site.reboot("a-1", "a-2")
    site.operate()
    code, said = site.commval("release", "--hold", "a-[1-2]", *WHY)
    assert (code, said) == (
        0,
        "Lifted 2 holds: a-1, a-2.\nStill out, for a failure that stands: a-1.\n",
    )
    assert (site.state("a-1"), site.out) == ("failed", ["a-1"])
    assert [taint.key for taint in site.node("a-1").taints] == [names.QUARANTINE_KEY]


def test_a_taint_that_somebody_takes_off_comes_back_while_the_failure_stands():
    site = failed()
    site.untaint("a-1", names.QUARANTINE_KEY)
    site.operate()
    assert site.out == ["a-1"]


def test_a_released_tray_is_tested_again_by_its_gate():
    site = failed_at_a_gate()
    site.commval("release", "a-1", *WHY)
    assert (site.state("a-1"), site.out) == ("stale", [])
    site.run()
    assert site.state("a-1") == "fit"


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-9],
        lambda text: "",
        lambda text: "[]",
        lambda text: json.dumps(json.loads(text) | {"version": 3}),
        lambda text: json.dumps({"version": 1, "failures": 7}),
    ],
)
@pytest.mark.parametrize("marked", [True, False])
def test_an_entry_that_cannot_be_read_is_never_taken_for_a_clean_one(damage, marked):
    site = failed_again() if marked else failed(spec={})
    rewrite_entry(site, "a-1", damage)
    site.validate(*TRAYS)
    assert (site.state("a-1"), site.out) == (("failed", ["a-1"]) if marked else ("stale", []))
    assert "unreadable record" in site.commval("release", "a-1", *WHY)[1]
    site.validate(*TRAYS)
    assert site.state("a-1") == "fit"


def test_a_lost_record_is_read_back_from_the_node():
    site = failed_again()
    site.api.delete("configmaps", names.record_name("a.1"))
    site.operate()
    site.register("a-1")
    site.validate(*TRAYS)
    assert (site.state("a-1"), site.out) == ("failed", ["a-1"])


# Nothing is lost.


def until_commit(site):
    """Starts a run of the rack, and returns the step that is about to store its result."""
    site.apply("CommValidation", "racing", QUICK | {"target": {"nodeNames": TRAYS}})
    site.operate()
    site.end_launchers()
    while True:
        steps, _ = site.decide()
        if any(isinstance(each.actions[0], do.CommitResult) for each in steps):
            return steps
        site.carry_out(steps)


@pytest.mark.parametrize("first", ["the person", "the operator"])
@pytest.mark.parametrize(
    ("words", "event", "out"), [("release", "Released", []), ("hold", "Held", ["a-1"])]
)
def test_a_command_and_a_result_at_once_both_count(first, words, event, out):
    site = failed_again()
    breaks(site, "a-2")
    steps = until_commit(site)
    if first == "the operator":
        site.person.before_write = lambda _, path: (
            "configmaps" in path and steps and site.carry_out([steps.pop() for _ in steps[:]])
        )
    assert site.commval(words, "a-1", *WHY)[0] == 0
    assert len(site.carry_out(steps)) == (first == "the person")
    site.run()
    assert (site.history("a-1")[-1], site.out, site.state("a-2")) == (event, out, "failed")


@pytest.mark.parametrize("first", ["the person", "the operator"])
def test_a_hold_and_a_first_result_in_different_records_both_count(first):
    site = Site()
    site.apply("CommValidation", "alone", QUICK | TAINT | {"target": {"groupBy": "node"}})
    breaks(site)
    steps = until_commit(site)
    if first == "the operator":
        site.person.before_write = lambda _, path: (
            "configmaps" in path and steps and site.carry_out([steps.pop() for _ in steps[:]])
        )
    site.commval("hold", "a-1", *WHY)
    site.carry_out(steps)
    site.run()
    site.register("a-1")
    site.operate()
    assert {"Failed", "Held"} <= set(site.history("a-1"))
    assert {taint.key for taint in site.node("a-1").taints} == {
        names.HOLD_KEY,
        names.QUARANTINE_KEY,
    }


def test_a_result_that_is_stored_twice_does_not_undo_a_release():
    def killed(method, path):
        if "racing" in path and "configmaps" in path:
            raise ApiError(409, "killed before the result was marked as settled")

    site = Site()
    breaks(site)
    steps = until_commit(site)
    site.operator.client.before_write = killed
    assert site.carry_out(steps)
    site.commval("release", "a-1", *WHY)
    site.start_operator()
    assert site.state("a-1") == "stale"


def test_a_hold_outlasts_the_node_object_with_the_operator_down():
    site = Site()
    site.stop_operator()
    site.commval("hold", "a-1", *WHY)
    site.register("a-1")
    site.start_operator()
    assert (site.state("a-1"), site.out) == ("held", ["a-1"])
    site.untaint("a-1", names.HOLD_KEY)
    site.operate()
    site.register("a-1")
    assert (site.state("a-1"), site.out) == ("never-tested", [])


@pytest.mark.parametrize("reason", ["caf\udce9", "red \x1b[31m", "\u202eright to left"])
def test_a_reason_that_is_not_plain_text_is_refused(reason):
    site = Site()
    code, said = site.commval("hold", "a-1", "--reason", reason)
    assert (code, "--reason" in said, said.isprintable(), site.out) == (2, True, True, [])


def test_a_failure_in_many_workloads_names_them_without_their_cases():
    kinds = ["mnnvl-bandwidth", "allreduce", "moe-alltoall"]
    site = failed(spec={"workloads": [{"type": each} for each in kinds]})
    assert site.status()["a-1"]["failures"][0]["until"].startswith(
        "what failed in mnnvl-bandwidth, allreduce and moe-alltoall passes on all its GPUs"
    )


def test_lifting_a_persons_hold_leaves_the_gates_under_it():
    site = Site()
    site.gate()
    site.commval("hold", "a-1", *WHY)
    site.occupy("a-1")
    site.swap("a-1", 2)
    site.run()
    for out, says in ((["a-1"], "Still out, until it passes its gate: a-1."), ([], "1 hold: a-1.")):
        assert says in site.commval("release", "--hold", "a-1", *WHY)[1]
        assert site.out == out
        site.run()
        assert site.out == out


def test_no_gates_hold_is_left_for_an_operator_that_may_not_lift_it():
    site = Site(node_actions=False)
    site.gate()
    site.commval("hold", "a-1", *WHY)
    site.reboot("a-1")
    site.operate()
    ByHand(site.person, Operator("ns", site.settings), "a test").lift_holds(["a-1"], every=False)
    assert site.out == []


def test_no_hold_is_lifted_over_a_record_that_cannot_be_read():
    site = failed_at_a_gate()
    rewrite_entry(site, "a-1", lambda text: text[:-9])
    assert "as its record cannot be read: a-1" in site.commval("release", "--all-holds", *WHY)[1]
    site.run()
    assert site.out == ["a-1"]


@pytest.mark.parametrize(
    ("steps", "state"), [("FPhFP", "failed"), ("FhPFP", "failed"), ("FPFrFP", "fit")]
)
def test_only_a_waiver_starts_a_nics_count_again(steps, state):
    """F fails, P passes, h is a hold that is lifted, and r a release."""
    site = Site()
    for step in steps:
        if step in "FP":
            breaks(site, fault=SlowNic) if step == "F" else site.faults.clear()
            site.validate(*TRAYS, workloads=[{"type": "network-bandwidth"}, *QUICK["workloads"]])
        else:
            site.commval("hold", "a-1", *WHY)
            site.commval("release", "a-1", *["--hold"] * (step == "h"), *WHY)
    assert site.state("a-1") == state


def test_a_failure_that_names_no_tray_asks_for_no_repair_and_is_shown_once():
    site = Site()
    site.gate()
    site.speed = 0.4
    site.reboot(*TRAYS)
    site.run()
    said = site.commval("status")[1]
    assert (said.count("Pull no tray yet"), "a-[1-3] in" in said) == (1, True)
    assert f"commval report {site.validations[0]['metadata']['name']}" in " ".join(said.split())


def test_a_pass_among_trays_that_split_off_clears_nothing():
    site = failed([*TRAYS, "a-4", "a-5"])
    for name in ("a-1", "a-2"):
        site.edit(name, {names.CLIQUE_LABEL: "a.2"})
    site.wait(10)
    assert "apart from the rest of its rack" in site.commval("retest", "a-1")[1]
    assert (site.validate("a-1", "a-2")["phase"], site.out) == ("Passed", ["a-1"])
    assert "target.partitions" in site.status()["a-2"]["needs"][0]

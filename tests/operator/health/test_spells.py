"""Every way in which commval keeps a node out, and every way that ends, is on record."""

from datetime import timedelta

import pytest

from commval_operator.model import names
from commval_operator.model.records import NodeRecord
from commval_operator.model.spells import SPELLS_KEPT, Cause, Spell, as_text, newest_first
from commval_operator.policy.health.entries import joined
from lab.simulated_rack import Corrupts
from tests.operator.builders import NOW
from tests.operator.health.timed_site import HOUR, STRICT, TimedSite


@pytest.fixture
def site():
    site = TimedSite()
    site.validate()
    return site


def by_a_gate(site):
    site.gate(batchWindow="2h")
    site.reboot("a-1")


def by_hand(site):
    site.commval("hold", "a-1", "--reason", "leak")


def in_quarantine(action):
    def fail(site):
        site.faults = {site.gpus["a-1"][0]: Corrupts}
        site.validate(onFailure={"action": action})
        site.faults = {}

    return fail


def for_a_failure(site):
    site.gate()
    site.reboot("a-1")
    site.faults = {site.gpus["a-1"][0]: Corrupts}
    site.run()
    site.faults = {}
    site.api.delete("commvalidationgates", "gate", "ns")


ENDS = {
    "pass": lambda site: site.validate(),
    "retest": lambda site: site.commval("retest", "a-1"),
    "release": lambda site: site.commval("release", "a-1", "--reason", "fine"),
    "kubectl": lambda site: site.untaint("a-1", names.HOLD_KEY),
    "deleted gate": lambda site: site.api.delete("commvalidationgates", "gate", "ns"),
}


@pytest.mark.parametrize(
    ("begin", "end", "causes"),
    [
        *((by_a_gate, end, ["reboot"]) for end in ("retest", "release", "kubectl", "deleted gate")),
        *((by_hand, end, ["person"]) for end in ("release", "kubectl")),
        *((for_a_failure, end, ["reboot", "failure"]) for end in ("pass", "release")),
        (in_quarantine("Taint"), "pass", ["quarantine"]),
        (in_quarantine("Cordon"), "release", ["quarantine"]),
    ],
)
def test_the_time_that_a_node_was_out_is_on_record(site, begin, end, causes):
    begin(site)
    site.wait(HOUR)
    assert (site.out, site.spells("a-1")[-1]) == (["a-1"], (causes[-1], None))
    ENDS[end](site)
    site.wait(HOUR)
    spells = site.spells("a-1")
    assert (site.out, [cause for cause, _ in spells], spells[-1][1]) == ([], causes, 60)
    assert site.spells("a-2") == []


def test_a_gates_hold_and_release_show_in_the_history(site):
    site.gate(batchWindow="5m")
    site.reboot("a-1")
    site.run(300)
    assert site.rows("history", "a-1", under="TIME") == [
        ["2026-03-10 02:00", "a-1", "Held", "by a gate, as it rebooted"],
        ["2026-03-10 02:05", "a-1", "Returned", "to service after 5m"],
    ]


def test_a_racks_failure_holds_the_trays_that_it_was_not_seen_on_too(site):
    site.register("a-4")
    site.speed = 0.3
    site.validate("a-1", "a-2", "a-3", onFailure={"action": "Taint"}, **STRICT)
    site.speed = 1
    site.wait(HOUR)
    site.validate(**STRICT)
    assert site.spells("a-1") == site.spells("a-4") == [("rack-failure", 60)]
    assert site.gpu_hours() == (16, 0)


def test_a_reserved_peer_is_not_held(site):
    site.occupy("a-2")
    site.occupy("a-3")
    site.gate()
    site.reboot("a-1")
    site.wait(HOUR)
    assert site.node("a-2").reservation
    assert (site.spells("a-1"), site.spells("a-2")) == ([("reboot", None)], [])


def test_a_label_keeps_no_job_off(site):
    in_quarantine("Label")(site)
    assert (site.state("a-1"), site.spells("a-1")) == ("failed", [])


def test_a_hold_under_a_quarantine_is_not_counted_twice(site):
    by_hand(site)
    site.wait(HOUR)
    in_quarantine("Taint")(site)
    site.wait(2 * HOUR)
    site.validate()
    site.wait(3 * HOUR)
    assert site.spells("a-1") == [("person", 60), ("quarantine", 120), ("person", None)]
    assert site.gpu_hours() == (4 * 4, 4 * 2)


def test_a_persons_hold_is_timed_by_the_person_while_the_operator_is_down(site):
    for act in (by_hand, ENDS["release"]):
        site.stop_operator()
        act(site)
        site.wait(HOUR)
        site.start_operator()
    assert site.spells("a-1") == [("person", 60)]


def test_a_node_that_leaves_the_cluster_costs_nothing_more(site):
    in_quarantine("Taint")(site)
    site.wait(HOUR)
    site.api.delete("nodes", "a-1")
    site.wait(5 * HOUR)
    assert site.spells("a-1") == [("quarantine", 60), ("departed", None)]
    assert site.gpu_hours() == (0, 4)


def test_an_entry_that_is_made_for_a_hold_is_no_test(site):
    site.gate(batchWindow="2h")
    site.register("b-1")
    site.wait(HOUR)
    ENDS["deleted gate"](site)
    site.wait(1)
    shown = site.status("b-1")["b-1"]
    assert (site.state("b-1"), shown["rack"], "lastPass" in shown) == ("never-tested", "b.1", False)
    assert (site.spells("b-1"), site.history("b-1")) == ([("join", 60)], [])


def test_no_entry_is_made_that_would_free_a_failed_node_whose_record_is_lost(site):
    for_a_failure(site)
    site.wait(1)
    for record in site.operator.snapshot.records:
        site.api.delete("configmaps", record.name, "ns")
    site.wait(HOUR)
    assert (site.out, site.spells("a-1")) == (["a-1"], [])


def test_reboots_push_no_failure_out_and_a_short_history_is_owned_up_to(site):
    in_quarantine("Taint")(site)
    site.validate()
    site.gate()
    for _ in range(SPELLS_KEPT + 1):
        site.reboot("a-1")
        site.run(HOUR)
    assert (site.history("a-1"), len(site.spells("a-1"))) == (["Failed", "Cleared"], SPELLS_KEPT)
    assert [site.summary("--since", since)["incomplete"] for since in ("7d", "3h")] == [["a-1"], []]
    assert "history of a-1 no longer reaches back" in site.commval("history", "--summary")[1]
    assert len(site.shown("a-1", "--since", "150m")["spells"]) == 3
    assert site.shown("a-1", "--since", "150m")["events"] == []


def test_joined_entries_keep_each_spell_once():
    def spell(cause, since, until=None):
        return Spell(cause, NOW + timedelta(hours=since), until and NOW + timedelta(hours=until))

    first, second = spell(Cause.JOIN, 0, 1), spell(Cause.PERSON, 3)
    older = NodeRecord(group="a", spells=as_text([first, spell(Cause.REBOOT, 2)]))
    both = joined(older, NodeRecord(group="a", spells=as_text([first, second])))
    assert list(newest_first(both.spells)) == [second, spell(Cause.REBOOT, 2, 3), first]

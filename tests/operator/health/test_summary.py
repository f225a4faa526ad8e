"""`commval history` for a rack or the fleet, the metrics that show the same, and versions."""

import pytest

from commval_operator.model import names
from lab.simulated_rack import Corrupts
from tests.operator.health.timed_site import HOUR, STRICT, TimedSite

DAY = 24 * HOUR
TAINT = {"onFailure": {"action": "Taint"}}
RACK_A, RACK_B = ("a-1", "a-2", "a-3"), ("b-1", "b-2", "b-3")


@pytest.fixture
def site():
    site = TimedSite(RACK_A + RACK_B)
    site.validate()
    return site


def fail(site, *nodes, **spec):
    site.faults = {site.gpus[name][0]: Corrupts for name in nodes}
    site.validate(**spec)
    site.faults = {}


def outcomes(failures):
    return {outcome: count for outcome, count in failures["outcomes"].items() if count}


def test_a_week_is_summed_up(site):
    for _ in range(2):
        fail(site, "a-1", **TAINT)
        site.wait(DAY)
    site.validate()
    fail(site, "b-1", **TAINT)
    site.wait(10 * HOUR)
    site.commval("release", "b-1", "--reason", "false alarm")
    site.commval("hold", "a-3", "--reason", "leak")
    fail(site, "b-1")
    site.wait(5 * HOUR)

    assert site.commval("history", "--summary")[1].splitlines() == [
        "6 nodes, from 2026-03-05 17:01 to 2026-03-12 17:01 UTC",
        "",
        "KIND             FAILURES   NEW   OPEN   WAIVED   REPAIRED   DEPARTED   MEDIAN REPAIR",
        "DataCorruption   3          3     1      1        1          0          2d",
        "",
        "Held:             20 GPU-hours",
        "Quarantined:      232 GPU-hours",
        "Time to repair:   median 2d, longest 2d, of 1 failure that a pass cleared",
        "Still open:       1, the oldest for 5h",
    ]
    assert (site.gpu_hours("--rack", "b.1"), site.gpu_hours("a-1")) == ((0, 40), (0, 192))
    assert site.gpu_hours("--since", "2h") == (8, 0)
    recent = site.summary("--since", "2h")["failures"]
    assert (outcomes(recent), recent["new"], "medianRepairSeconds" in recent) == ({"open": 1}, 0, 0)

    week = site.summary()
    assert site.samples("commval_week_failures") == {
        ("DataCorruption", outcome): n for outcome, n in week["failures"]["outcomes"].items()
    }
    assert site.samples("commval_week_out_of_service_gpu_seconds") == {
        ("held",): week["gpuHoursHeld"] * HOUR,
        ("quarantined",): week["gpuHoursQuarantined"] * HOUR,
    }
    repair = site.samples("commval_week_repair_seconds")["median",]
    assert repair == week["failures"]["medianRepairSeconds"] == pytest.approx(2 * DAY, abs=60)


def test_a_racks_failure_counts_once_and_is_one_line(site):
    site.speed = 0.5
    for _ in range(2):
        site.validate(**STRICT)
        site.wait(DAY)
    site.speed = 1
    site.validate(*RACK_A, name="mended", **STRICT)
    assert outcomes(site.summary()["byKind"]["LowBandwidth"]) == {"open": 1, "repaired": 1}
    failed, cleared = site.rows("history", "--rack", "a.1", under="TIME")
    assert failed[1:3] == ["a-[1-3]", "Failed"]
    assert cleared[1:] == ["a-[1-3]", "Cleared", "LowBandwidth of its whole group, in mended"]


def test_a_racks_reboot_is_two_lines(site):
    site.gate(batchWindow="5m")
    for name in RACK_A:
        site.reboot(name)
        site.wait(10)
    site.run(300)
    assert [row[1:] for row in site.rows("history", "--rack", "a.1", under="TIME")] == [
        ["a-[1-3]", "Held", "by a gate, as it rebooted"],
        ["a-[1-3]", "Returned", "to service after 5m10s to 5m30s"],
    ]


def test_lifting_a_hold_waives_no_failure(site):
    fail(site, "a-1")
    site.commval("hold", "a-1", "--reason", "leak")
    site.wait(HOUR)
    site.commval("release", "--hold", "a-1", "--reason", "dry")
    site.wait(HOUR)
    site.validate()
    failures = site.summary()["failures"]
    assert (outcomes(failures), failures["longestRepairSeconds"] // 60) == ({"repaired": 1}, 120)


def test_a_pulled_tray_is_neither_open_nor_repaired_and_stays_in_its_racks_past(site):
    fail(site, "a-1")
    site.api.delete("nodes", "a-1")
    site.wait(DAY)
    assert outcomes(site.summary("--rack", "a.1")["failures"]) == {"departed": 1}
    assert site.summary("--since", "1h")["byKind"] == {}
    shown = (site.rows("history", "--rack=a.1", "--since", s, under="PLACE") for s in ("2d", "1h"))
    assert [[row[0] for row in rows] for rows in shown] == [["a-1 GPU 0"]] * 2


def test_a_failure_that_stands_is_shown_however_old_it_is(site):
    def shown():
        found = site.shown("a-1", "--since", "1h")
        return len(found["gpus"][0]["failedAt"]), [each["what"] for each in found["events"]]

    fail(site, "a-1")
    site.wait(DAY)
    assert shown() == (1, ["Failed"])
    site.commval("release", "a-1", "--reason", "no fault")
    assert shown() == (0, ["Released"])


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "give one of NODE, --rack"),
        (["a-1", "--rack", "a.1"], "give one of NODE, --rack"),
        (["--summary", "--repeats"], "not of single GPUs"),
        (["--summary", "--since", "a week"], "--since: 'a week' is not a duration"),
        (["--summary", "a-9"], "no node named a-9"),
        (["--rack", "c.1"], "no rack named c.1"),
    ],
)
def test_bad_input_is_named(words, says):
    code, said = TimedSite().commval("history", *words)
    assert (code, says in said) == (2, True), said


def test_versions_show_and_an_odd_one_out_in_a_rack_earns_a_note(site):
    def flash(evidence):
        for info in (each for each in evidence.ranks if each.node == "a-2"):
            info.gpu.vbios = "97.00.99"

    site.edit_evidence = flash
    site.validate()
    for name in RACK_B:
        site.edit(name, {names.DRIVER_LABEL: "590.1"})
    site.operate()

    usual, note = "97.00.82.00.00", "The VBIOS version differs: 97.00.99 on a-2; "
    assert site.rows("status", under="DRIVER") == [
        ["580.95.05", usual, "2.28.9", "a.1"],
        ["580.95.05", "97.00.99", "2.28.9", "a.1"],
        ["590.1", usual, "2.28.9", "b.1"],
        [f"Note on a.1: {note}{usual} on the other 2."],
    ]
    assert note in site.commval("status", "a-2")[1]
    odd = {"driver": "580.95.05", "vbios": "97.00.99", "nccl": "2.28.9"}
    assert site.status()["a-2"]["versions"] == site.shown("a-2")["versions"]["a-2"] == odd
    assert site.rows("history", "b-1", under="DRIVER") == [["590.1", usual, "2.28.9", "b-1"]]
    assert site.samples("commval_nodes_by_version") == {
        ("580.95.05", "a.1", "2.28.9", usual): 2,
        ("580.95.05", "a.1", "2.28.9", "97.00.99"): 1,
        ("590.1", "b.1", "2.28.9", usual): 3,
    }


def test_another_machine_does_not_show_the_versions_of_the_last(site):
    site.edit("a-1", nodeInfo={"systemUUID": "other"})
    assert site.status()["a-1"]["versions"] == {}

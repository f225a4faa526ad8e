"""`commval diff` on judged reports of simulated racks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from commval.api.model import Backend
from commval.bundle.archive import write_bundle
from commval.bundle.judge_input import JudgeInput
from commval.bundle.model import Bundle, BundledGroup
from commval.judge import build_report, judge_group, shrink_report, untested_group
from commval.loading.loader import parse_spec
from commval.report.model import Finding, SkippedGroup
from commval_operator.model.names import CLIQUE_LABEL, GPU_RESOURCE
from lab.simulated_rack import Corrupts, rack_evidence, rack_plan, slow_tray
from tests.cli.test_report import commval as commval
from tests.operator.site import Site

RELEASED = Path(__file__).parents[1] / "released"
ALLREDUCE = "allreduce float32 512Mi eager"


def rack(name="a", *faults, trays=3, hosts=None, spec=(), **options):
    nodes = [f"{hosts or name}-{n}" for n in range(trays)]
    plan = rack_plan(parse_spec({"profile": "quick", **dict(spec)}), group=name, nodes=nodes)
    return judge_group(plan, rack_evidence(plan, *faults, **options))


def measured(group, case):
    return next(m for w in group.workloads for m in w.measurements if m.case == case)


def upgraded(group):
    for rank in group.ranks:
        rank.versions["driver"] = "590.1"
    return group


@pytest.fixture
def diff(commval, tmp_path):
    """Gives the exit code, the text on one line, and the JSON."""

    def run(before, after, *flags, **fields):
        paths = [tmp_path / "before.json", tmp_path / "after.json"]
        for path, groups, update in zip(paths, (before, after), ({}, fields), strict=True):
            report = build_report(groups, backend=Backend.CUDA).model_copy(update=update)
            path.write_text(report.to_json())
        code, text, _ = commval("diff", *paths, *flags)
        json_code, data, _ = commval("diff", *paths, *flags, "-o", "json")
        assert code == json_code
        return code, " ".join(text.split()), json.loads(data)

    return run


def test_two_healthy_runs_do_not_differ_and_the_limits_are_shown(diff):
    code, text, data = diff([rack()], [rack()])
    assert (code, data["state"], data["notes"]) == (0, "unchanged", ["Both are the same run."])
    assert text.startswith("NO REGRESSION in 1 rack.")
    assert "The smallest loss that counts KIND ONE RACK pair copies" in text


def test_a_fleet_that_lost_six_percent_and_still_passes_has_regressed(diff):
    before, after = [rack(n) for n in "ab"], [upgraded(rack(n, speed=0.94)) for n in "ab"]
    code, text, data = diff(before, after)
    assert (code, data["after"]["verdict"]) == (1, "Passed")
    assert text.startswith("REGRESSION. 2 racks together are 6.0% slower")
    assert "driver: 580.95.05 -> 590.1, in a, b" in text
    assert not any("node" in change for each in data["racks"] for change in each["changes"])
    assert diff(before, after, "--tolerance", "8")[0] == 0
    code, text, data = diff(after, before)
    assert (code, data["state"]) == (0, "improved")
    assert "2 racks together are 6.4% faster" in text


@pytest.mark.parametrize("losses", [range(25, 96, 10), range(25, 86, 10), range(30, 91, 4)])
def test_an_uneven_loss_is_not_taken_for_noise(diff, losses):
    before = [rack(f"r{n}", trays=1) for n in losses]
    code, text, data = diff(before, [rack(f"r{n}", trays=1, speed=1 - n / 1000) for n in losses])
    worse = {each["name"] for each in data["racks"] if each["state"] == "regressed"}
    assert (code, f"{len(losses)} racks together are" in text) == (1, True)
    assert worse >= {f"r{n}" for n in losses if n >= 35}


@pytest.mark.parametrize("speed", [0.96, 0.95])
def test_racks_that_move_apart_say_nothing_of_the_fleet(diff, speed):
    before, after = ([rack(n, trays=1) for n in "ab"] for _ in range(2))
    for group, factor in zip(after, (speed, 1.048), strict=True):
        measured(group, ALLREDUCE).bus_bandwidth_gbps *= factor
    assert diff(before, after)[2]["state"] == "unchanged"


@pytest.mark.parametrize("others", [1, 0.98, 0.9])
def test_a_slower_gpu_is_not_excused_by_a_loss_in_the_rest(diff, others):
    after = rack()
    cells = measured(after, "read kernel 512Mi").matrix.gbps
    for source, row in enumerate(cells):
        factor = min(others, 0.96) if source == 0 else others
        row[:] = [cell and cell * factor for cell in row]
    measured(after, "read kernel 512Mi").bus_bandwidth_gbps *= others
    assert diff([rack()], [after])[0] == 1


def test_one_slow_rack_does_not_speak_for_the_fleet(diff):
    code, text, data = diff([rack(), rack("b")], [rack(), rack("b", speed=0.94)])
    assert (code, [each["state"] for each in data["racks"]]) == (1, ["unchanged", "regressed"])
    assert text.startswith("REGRESSION. 1 of 2 racks got worse: b.")


def test_the_racks_that_a_rollout_has_reached_are_taken_together(diff):
    before, after = ([rack(n, trays=1) for n in "abcdefg"] for _ in range(2))
    for group in after[:3]:
        measured(upgraded(group), ALLREDUCE).bus_bandwidth_gbps *= 0.945
    code, text, data = diff(before, after)
    assert (code, {each["state"] for each in data["racks"]}) == (1, {"unchanged"})
    assert f"3 with new versions allreduce ({ALLREDUCE})" in text


@pytest.mark.parametrize("summarised", [False, True])
def test_a_slower_tray_is_named(diff, summarised):
    runs = [rack(trays=8), rack("a", *slow_tray(5, 0.1), trays=8)]
    if summarised:
        case = "read kernel 512Mi"
        runs = [shrink_report(e, 0, lambda g: len(measured(g, case).matrix.gbps)) for e in runs]
    code, text, data = diff(runs[:1], runs[1:])
    assert (code, {each.get("node") for each in data["racks"][0]["changes"]} - {None}) == (
        1,
        {"a-5"},
    )
    assert "GPUs of a-5)" in text


@pytest.mark.parametrize(("factor", "throttled", "code"), [(1.3, 0, 0), (2.5, 0, 1), (2.5, 1, 0)])
def test_latency_counts_beyond_its_wide_noise(diff, factor, throttled, code):
    after = rack()
    small = measured(after, "allreduce float32 1Ki eager")
    small.time_us, small.host_throttled = small.time_us * factor, bool(throttled)
    got, text, _ = diff([rack()], [after])
    assert (got, "+150.0%" in text, "lacks 1 case" in text) == (code, bool(code), bool(throttled))


def test_a_new_failure_is_a_regression_and_an_old_one_is_said(diff):
    sound, broken, other = [rack()], [rack("a", Corrupts(5))], [rack("a", Corrupts(9))]
    code, text, _ = diff(sound, broken)
    assert (code, "a, Passed -> Failed. DataCorruption" in text) == (1, True)
    assert diff(broken, other)[0] == diff(sound, [rack("a", Corrupts(5), trays=2)])[0] == 1
    code, text, _ = diff(broken, broken)
    assert (code, "failed both times" in text) == (0, True)
    code, text, data = diff(broken, sound)
    assert (code, data["state"], "from Failed to Passed" in text) == (0, "improved", True)


def found(kind, message="It went wrong."):
    return Finding(kind=kind, message=message, next_step="Look.")


def with_finding(group, finding):
    verdict = max(group.verdict, finding.kind.verdict, key=lambda each: each.severity)
    return group.model_copy(update={"verdict": verdict, "findings": [*group.findings, finding]})


@pytest.mark.parametrize("kind", ["Crash", "SetupError", "MissingNodes", "NotTested"])
@pytest.mark.parametrize("ran", [False, True])
def test_a_rack_that_no_longer_passes_is_inconclusive_unless_another_regressed(diff, kind, ran):
    lost = untested_group("a", Backend.CUDA, ["a-0"], [found(kind)])
    before, lost = [rack(), rack("b")], with_finding(rack(), found(kind)) if ran else lost
    code, text, data = diff(before, [lost, rack("b")])
    assert (code, data["state"]) == (3, "inconclusive")
    assert text.startswith("INCONCLUSIVE. 1 of 2 racks ran before, and could not be fully tested")
    assert f"a, Passed -> Inconclusive. {kind}: It went wrong." in text
    assert diff(before, [lost, rack("b", speed=0.94)])[0] == 1
    assert diff([lost, rack("b")], [lost, rack("b")])[0] == 0


@pytest.mark.parametrize("faults", [(), (Corrupts(1),)])
@pytest.mark.parametrize(("missing", "code"), [(1, 0), (2, 3)])
def test_a_rack_that_was_short_of_nodes_can_lose_more(diff, faults, missing, code):
    before, after = (
        with_finding(rack("a", *faults, trays=trays), found("MissingNodes", f"{count} of 4 nodes"))
        for trays, count in ((3, 1), (2, missing))
    )
    assert diff([before], [after])[0] == code


@pytest.mark.parametrize("before", [[], [untested_group("a", Backend.CUDA, ["a-0"], [])]])
def test_a_new_failure_counts_in_a_rack_that_did_not_run_before(diff, before):
    code, text, _ = diff([*before, rack("b")], [rack("a", Corrupts(5)), rack("b")])
    assert (code, "-> Failed. DataCorruption" in text) == (1, True)


@pytest.mark.parametrize(("speed", "code"), [(1, 0), (0.92, 1)])
@pytest.mark.parametrize("sizes", [(6, 5), (2, 6)])
def test_pair_copies_are_compared_across_sizes(diff, sizes, speed, code):
    got, text, data = diff([rack(trays=sizes[0])], [rack(trays=sizes[1], speed=speed)])
    assert (got, data["racks"][0]["sharedGpus"], data["setup"]) == (code, 4 * min(sizes), [])
    assert {each["kind"] for each in data["cases"]} == {"pair copies"}
    alone = [each["changePercent"] for each in data["cases"] if "alone" in each["case"]]
    assert alone == pytest.approx([100 * (speed - 1)] * 2, abs=0.5)
    assert "Only pair copies were compared in a." in text


def test_nodes_of_one_run_alone_change_nothing(diff):
    before = rack("a", *(each for tray in (2, 3) for each in slow_tray(tray, 0.3)), trays=4)
    before.ranks[-1].gpu.vbios, before.ranks[-1].nccl_settings = "98", {"NCCL_ALGO": "Ring"}
    _, _, data = diff([before], [rack(trays=2)])
    assert (data["state"], data["setup"]) == ("unchanged", [])


A, B = ("a-1", "a-2", "a-3"), ("b-1", "b-2", "b-3")
EVENTS = {
    "offers no GPUs": (3, lambda site: [site.edit(n, allocatable={GPU_RESOURCE: "0"}) for n in A]),
    "lost a node": (3, lambda site: site.edit("a-1", allocatable={GPU_RESOURCE: "0"})),
    "lost its labels": (3, lambda site: [site.edit(n, {CLIQUE_LABEL: None}) for n in A]),
    "is busy": (0, lambda site: site.occupy(*A)),
    "has a busy node": (0, lambda site: site.occupy("a-1")),
}


@pytest.mark.parametrize("event", EVENTS)
def test_a_lost_rack_is_told_from_a_busy_one(event):
    site, (code, happen) = Site(A + B), EVENTS[event]
    site.validate(name="old")
    happen(site)
    site.validate(name="new", target={"onlyIdle": True})
    assert site.commval("diff", "old", "new")[0] == code


@pytest.mark.parametrize(("target", "code"), [({}, 3), ({"nodeNames": ["b-0"]}, 0)])
def test_a_rack_that_is_gone_is_told_from_one_that_was_not_selected(diff, target, code):
    fields = {"namespace": "ns", "spec": {"target": target}}
    assert diff([rack(), rack("b")], [rack("b")], **fields)[0] == code


UNLIKE = {
    "and 4 × NVIDIA GB200 on 1 node after": lambda: rack(trays=1),
    "and 8 × NVIDIA GB300 on 2 nodes after": lambda: rack(trays=2, model="GB300"),
    "and 12 × NVIDIA GB300 on 3 nodes after": lambda: rack(model="GB300"),
    "and a rehearsal on CPUs after": lambda: rack(spec={"backend": "cpu"}),
    "and a drill after": lambda: rack("a", Corrupts(5)).model_copy(update={"drill": True}),
    "no case has a speed in both": lambda: rack(spec={"workloads": [{"type": "tp-cycle"}]}),
    "b: only in the run after": lambda: rack("b"),
}


@pytest.mark.parametrize("reason", UNLIKE)
def test_unlike_runs_are_not_compared(diff, reason):
    code, text, _ = diff([rack()], [UNLIKE[reason]()])
    assert (code, text.startswith("NOTHING CAN BE COMPARED."), reason in text) == (3, True, True)


def test_what_is_on_one_side_only_is_in_the_conclusion(diff):
    fewer = rack(spec={"workloads": [{"type": "mnnvl-bandwidth"}]})
    busy = [SkippedGroup(name="c", nodes=["c-0"], reason="Busy.")]
    code, text, data = diff([rack(n) for n in "abc"], [fewer], skipped=busy)
    assert code == 0
    assert "2 of 3 racks could not be compared: b, c. The run after lacks" in text
    assert f"allreduce ({ALLREDUCE})" in data["racks"][0]["onlyBefore"]


def test_a_run_that_has_not_ended_can_regress_but_not_pass(diff):
    assert diff([rack()], [rack()], running=True)[0] == 3
    assert diff([rack()], [rack(speed=0.9)], running=True)[0] == 1


def test_racks_are_found_by_their_nodes_even_if_they_swap_names(diff):
    before = [rack("a"), rack("b", speed=0.94)]
    code, text, data = diff(before, [rack("b", hosts="a"), rack("a", hosts="b", speed=0.94)])
    assert (code, data["state"], "Names: b -> a, a -> b" in text) == (0, "unchanged", True)


def test_what_changed_is_listed_as_text(diff):
    after = rack()
    after.ranks[4].gpu.uuid, after.ranks[4].gpu.vbios = "GPU-new", "98\x1b[2J"
    after.ranks[0].nccl_settings = {"NCCL_ALGO": "Ring"}
    code, text, data = diff([rack()], [after])
    assert [(each["what"], each["before"], each["after"]) for each in data["setup"]] == [
        ("GPUs", "1 GPU of a-1", "1 GPU of a-1"),
        ("NCCL_ALGO", "unset", "Ring"),
        ("VBIOS", "97.00.82.00.00", "97.00.82.00.00 and 98\x1b[2J"),
    ]
    assert (code, "\x1b" in text) == (0, False)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_report_is_compared_without_kubernetes(release):
    path = RELEASED / release / "report.json"
    program = "import sys, commval_cli; sys.modules['kubernetes'] = None; commval_cli.main()"
    command = [sys.executable, "-c", program, "diff", path, "-"]
    done = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=False)
    assert (done.returncode, done.stdout[:24]) == (0, b"NO REGRESSION in 1 rack.")


def test_bundles_are_compared(commval, tmp_path):
    plan = rack_plan(parse_spec({"profile": "quick"}), nodes=2)
    for name, speed in (("a.zip", 1), ("b.zip", 0.94)):
        given = JudgeInput(plan=plan, evidence=rack_evidence(plan, speed=speed))
        report = build_report([given.judge()], backend=Backend.CUDA)
        groups = [BundledGroup.of(report.groups[0], given)]
        write_bundle(Bundle(report, groups, None), tmp_path / name)
    code, text, _ = commval("diff", tmp_path / "a.zip", tmp_path / "b.zip")
    assert (code, "-6.0%" in text) == (1, True)


def test_validations_in_the_cluster_are_compared():
    site = Site(("left-1", "left-2"))
    for name, site.speed in (("old", 1), ("new", 0.94)):
        site.validate(name=name)
    code, text = site.commval("diff", "old", "cv/new")
    assert (code, "Before: old, " in text) == (1, True)
    assert site.commval("diff", "old", "nwe")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gone.json", "gone.json"], "gone.json: cannot be read"),
        (["-", "-"], "only one of the two"),
        (["a.json", "b.json", "--tolerance", "nan"], "--tolerance: nan is not a percentage"),
    ],
)
def test_bad_input_is_named(commval, arguments, words):
    code, out, err = commval("diff", *arguments)
    assert (code, out, words in err) == (2, "", True)

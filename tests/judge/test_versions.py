import pytest

from commval.api.model import Backend
from commval.judge import build_report
from commval.report.excerpt import excerpt
from commval.report.render import render_report
from commval.versions import odd_ones_out
from tests.judge.builders import Group


@pytest.mark.parametrize(
    ("drivers", "said"),
    [
        ([], None),
        (["580", "580", ""], None),
        (["580", "570", "580"], "570 on tray-1; 580 on the other 2"),
        (["580", "570"], "570 on tray-1; 580 on tray-0"),
        (["570"] * 3 + ["580"] * 4 + ["9"], "9 on tray-7; 570 on tray-[0-2]; 580 on the other 4"),
    ],
)
def test_the_rare_versions_are_named_with_their_nodes(drivers, said):
    nodes = {f"tray-{n}": {"driver": each, "VBIOS": "97"} for n, each in enumerate(drivers)}
    assert odd_ones_out(nodes) == ([f"The driver version differs: {said}."] if said else [])


def test_a_tray_with_another_vbios_or_library_passes_with_a_note():
    group = Group()
    for rank in group.evidence.ranks[4:8]:
        rank.gpu.vbios, rank.versions["cuda"] = "97.00.5F", "12.8"
    report = group.judge()
    assert report.verdict == "Passed"
    assert report.notes == [
        "The CUDA version differs: 12.8 on n1; 13.0 on the other 2.",
        "The VBIOS version differs: 97.00.5F on n1; 97.00.82.00.00 on the other 2.",
    ]


def test_a_tray_with_another_driver_is_a_finding_and_not_a_note_too():
    group = Group()
    group.evidence.ranks[5].versions["driver"] = "570.1"
    assert (group.found(), group.judge().notes) == (["SetupError group"], [])


def test_racks_that_differ_in_driver_are_noted_but_not_on_one_racks_ticket():
    racks = [Group(name=name) for name in "abc"]
    for rank in racks[1].evidence.ranks:
        rank.versions["driver"] = "570.1"
    report = build_report([each.judge() for each in racks], backend=Backend.CUDA)
    assert report.verdict == "Passed"
    assert "driver version differs: 570.1 on b;" in render_report(report, "text")
    assert excerpt(report, ["a"], []).notes == []

import pytest

from commval.versions import odd_ones_out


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

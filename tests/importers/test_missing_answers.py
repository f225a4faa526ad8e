"""GPUs, hosts and checks that gave no answer, beside a table that passes."""

import pytest

from tests.importers.outputs import table
from tests.importers.status_outputs import diag, nvlink, pdsh
from tests.importers.test_command_output import judged
from tests.importers.test_other_tools import mlxlink
from tests.judge.builders import outline

B200 = {"model": "NVIDIA B200", "gpus": range(8)}
HGX = table({8 << 30: 830}, hosts=1, gpus=8, host="hgx-{:02}", model="NVIDIA B200")
NOT_OPENED = '-E- Failed to open device: "mlx5_1", No such file or directory\n'


def listing(count, model="NVIDIA B200"):
    return nvlink(model=model, gpus=range(count), links=0)


def tray(count):
    return listing(count, "NVIDIA GB200")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HGX + listing(7), "only 7 GPUs on hgx-00"),
        (HGX + listing(4), "only 4 GPUs on hgx-00"),
        (HGX + nvlink(**B200) + listing(7), "only 7 GPUs on hgx-00"),
        (table() + pdsh(tray_07=tray(2)), "only 2 GPUs on tray-07"),
        (table() + pdsh(other_1=tray(4), other_2=tray(3)), "only 3 GPUs on other-2"),
        (table() + "pdsh@head: tray-07: command timeout\n", "tray-07"),
        (table() + "pdsh@head: tray-07: ssh killed by signal 9\n", "tray-07"),
        (table() + "pdsh@head: tray-07: connect: Connection refused\n", "tray-07"),
        (table() + "pdsh@head: tray-07: ssh exited with exit code 127\n", "tray-07"),
        (table() + "clush: tray-[07-08] (2): exited with exit code 15\n", "tray-[07-08]"),
        (table() + "clush: tray-07: command timeout\nclush: tray-09: command timeout\n", "tray-09"),
        (table() + "Error: Unable to connect to host engine. Host engine connection\n", "dcgmi"),
        (table() + "Error: Health watches not enabled. Please enable watches.\n", "dcgmi"),
        (table() + "Error: Unable to complete diagnostic for group 2. Return: (-11)\n", "dcgmi"),
        (table() + "Error: Diagnostic could not be run while DCGM is paused.\n", "dcgmi"),
        (table() + mlxlink() + NOT_OPENED + mlxlink(), "mlx5_1"),
        (table() + pdsh(tray_07=NOT_OPENED), "tray-07"),
    ],
    ids=lambda text: text[-50:],
)
def test_it_keeps_the_file_from_passing(analyze, text, said):
    group = analyze(text)
    assert (group.verdict, outline(group)) == ("Inconclusive", ["NotTested group"])
    assert said in f"{group.findings[0].message} {group.findings[0].log_excerpt}"


@pytest.mark.parametrize(
    "text",
    [
        HGX + listing(8) + nvlink(model="NVIDIA B200", gpus=[0]),
        HGX + nvlink(model="NVIDIA B200", gpus=[3, 5]),
        HGX + "".join(line * 2 for line in listing(8).splitlines(keepends=True)),
        table() + pdsh(other_1=listing(8), other_2=listing(4)),
        table() + pdsh(other_1=listing(8, "NVIDIA L40S"), other_2=listing(6, "NVIDIA L40S")),
        table(gpus=2) + pdsh(tray_01=tray(2), tray_02=tray(4)),
        table() + "pdsh@head: tray-07: ssh exited with exit code 1\n",
    ],
    ids=["one GPU", "some GPUs", "interleaved", "two boards", "cards", "a job's share", "grep"],
)
def test_fewer_by_design_pass(analyze, text):
    assert analyze(text).verdict == "Passed"


@pytest.mark.parametrize(
    "no_answer",
    [
        "pdsh@head: tray-03: ssh exited with exit code 139\n",
        "Error: Health watches not enabled. Please enable watches.\n",
        NOT_OPENED,
        pdsh(other_1=tray(4), other_2=tray(3)),
    ],
    ids=["pdsh", "dcgmi", "mlxlink", "a short list"],
)
@pytest.mark.parametrize(
    "trouble",
    ["tray-03: Segmentation fault\n", diag("Memory", "Fail - All"), table().partition("# Out")[0]],
    ids=["crash", "diag", "cut off"],
)
def test_it_hides_no_other_finding(analyze, trouble, no_answer):
    alone, beside = (
        {each.message for each in analyze(text).findings} for text in (trouble, trouble + no_answer)
    )
    assert alone < beside


MISMATCH = "GPU driver interface version 550.1 don\u2019t match with driver version 550.2\n"
STARTED = "Started nvidia-fabricmanager.service - NVIDIA fabric manager service.\n"
NOT_STARTED = "Failed to start NVIDIA fabric manager service.\n"


def without_links(model, gpus):
    return nvlink(model=model, gpus=range(gpus), rate="<inactive>")


@pytest.mark.parametrize(
    ("second", "third", "blamed"),
    [
        (without_links("NVIDIA B200", 8) + MISMATCH, "", []),
        (without_links("NVIDIA B200", 8) + NOT_STARTED, "", []),
        (without_links("NVIDIA B200", 8) + NOT_STARTED, MISMATCH, []),
        (without_links("NVIDIA B200", 8), "", ["node-2"]),
        (without_links("NVIDIA B200", 8), MISMATCH, ["node-2"]),
        (without_links("NVIDIA B200", 8) + NOT_STARTED + STARTED, "", ["node-2"]),
        (nvlink({(1, 3): "<inactive>"}, **B200) + MISMATCH, "", ["node-2"]),
        (without_links("NVIDIA GB200", 4) + NOT_STARTED, "", ["node-2"]),
    ],
    ids=["mismatch", "failed", "both", "no reason", "another's", "mended", "one link", "a tray"],
)
def test_a_node_without_its_fabric_manager_is_not_blamed_for_having_no_link(
    analyze, second, third, blamed
):
    healthy = nvlink() if "GB200" in second else nvlink(**B200)
    group = analyze(pdsh(node_1=healthy, node_2=second, node_3=healthy + third))
    assert [suspect.node for each in group.findings for suspect in each.suspects] == blamed
    assert group.verdict == ("Failed" if blamed else "Inconclusive")


@pytest.mark.parametrize(("count", "verdict"), [(4, "Passed"), (3, "Inconclusive")])
def test_the_nodes_of_a_command_are_compared(count, verdict):
    printed = {0: nvlink(machine="a"), 1: nvlink(gpus=range(count), machine="b")}
    assert judged(printed, "perNode", nodes=2).verdict == verdict

"""Whose lines are these? Echoes, runs that overlap, fleets, and hosts that share a name."""

import pytest

from tests.importers.outputs import (
    HEALTHY,
    SLOW,
    copies,
    kinds,
    loom,
    pair_cells,
    sample,
    speeds,
    table,
)

INFO = "localhost:4000:4000 [0] NCCL INFO "
FORMS = [
    (copies, "multinode_device_to_device_memcpy_read_ce"),
    (loom, "device_to_device_unidir_read_ce"),
]


def alone(host, figures=HEALTHY, gpus=4):
    return table(figures, hosts=1, host=host, gpus=gpus, one_process=True)


@pytest.mark.parametrize("form", [{}, {"hosts": 1, "one_process": True}])
@pytest.mark.parametrize("last_lines", [3, 4, 6, 8])
def test_an_echo_of_a_runs_end_changes_nothing(analyze, last_lines, form):
    text = table(**form)
    echo = "".join(text.splitlines(keepends=True)[-last_lines:])
    assert analyze(f"{text}== summary ==\n{echo}") == analyze(text)


def test_other_rows_after_the_end_are_no_echo(analyze_all):
    groups = analyze_all(table() + table(SLOW).partition("(GB/s)\n")[2])
    assert [group.verdict for group in groups] == ["Passed", "Inconclusive"]


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize("head_start", range(13))
def test_runs_whose_lines_mix_were_built_without_mpi(analyze, head_start, gpus):
    first = alone("a", gpus=gpus).splitlines(keepends=True)
    second = alone("b", gpus=gpus).replace(": 1.5", ": 1.6").splitlines(keepends=True)
    mixed = zip(first[head_start:] + [""] * head_start, second, strict=True)
    group = analyze("".join(first[:head_start]) + "".join(map("".join, mixed)))
    assert (group.verdict, kinds(group)[0]) == ("Inconclusive", "SetupError")
    assert not any("cut off" in finding.message for finding in group.findings)
    assert "MPI=1" in group.findings[0].next_step


@pytest.mark.parametrize(
    "text",
    [
        "$ mpirun -np 2 -H a,b all_reduce_perf -g 4\n" + alone("a") + alone("b"),
        alone("a", gpus=1) + alone("b", gpus=1),
    ],
    ids=["one command", "one GPU each"],
)
def test_whole_runs_that_were_meant_to_be_one(analyze, text):
    assert "MPI=1" in analyze(text).findings[0].next_step


@pytest.mark.parametrize("command", ["", "+ srun -w host all_reduce_perf -g 4\n"])
def test_a_sweep_of_a_fleet_judges_each_host(analyze_all, command):
    cut_off = alone("c").partition("# Out of")[0]
    groups = analyze_all(command.join(["", alone("a"), alone("b", SLOW), cut_off, alone("d")]))
    assert [(*group.nodes, group.verdict) for group in groups] == [
        ("a", "Passed"),
        ("b", "Failed"),
        ("c", "Inconclusive"),
        ("d", "Passed"),
    ]
    assert any("nothing between hosts was tested" in note for note in groups[0].notes)


def test_hosts_that_share_a_name_stay_apart(analyze):
    group = analyze(table(SLOW, host="localhost"))
    assert (len(group.nodes), group.share_gpu, kinds(group)) == (18, False, ["LowBandwidth"])
    assert (group.ranks[5].node, group.findings[0].reproduce) == ("localhost#2", None)
    assert speeds(group) == speeds(analyze(table(SLOW)))


def test_virtual_machines_with_one_name_and_other_addresses_are_not_one_host(analyze):
    lines = table(hosts=2, host="vm", gpus=8, model="NVIDIA H100 80GB HBM3").split("\n")
    text = "\n".join(line.replace(":01:00", f":{n:02}:00") for n, line in enumerate(lines))
    group = analyze(text)
    assert (group.nodes, group.one_clique) == (["vm#1", "vm#2"], False)


@pytest.mark.parametrize(
    "text",
    [
        sample("nccl-tests-allreduce.txt"),
        table(hosts=2, host="vm", log=[INFO + "NCCL_HOSTID set by environment to rank-0"]),
    ],
    ids=["one GPU", "posing as hosts"],
)
def test_ranks_that_share_a_gpu_are_one_host(analyze, text):
    group = analyze(text)
    assert (group.nodes, group.share_gpu) == (["vm"], True)


@pytest.mark.parametrize(("form", "name"), FORMS)
def test_a_matrix_tells_namesakes_from_shared_gpus(analyze, form, name):
    def on_one_name(cells):
        return analyze(form((name, cells)).replace("tray-01", "tray-00"))

    group = on_one_name(pair_cells(slow=lambda *ends: 5 in ends))
    assert [str(each) for each in group.findings[0].suspects] == ["tray-00#2 GPU 1"]
    cells = pair_cells()
    for rank in range(8):
        cells[rank][(rank + 4) % 8] = 3200.0
    group = on_one_name(cells)
    assert (group.nodes, group.share_gpu) == (["tray-00"], True)

import pytest

from tests.importers.outputs import (
    MIB,
    cases,
    copies,
    copies_json,
    kinds,
    pair_cells,
    suspects,
    table,
)

READ = "multinode_device_to_device_memcpy_read_ce"
WRITE = "multinode_device_to_device_memcpy_write_sm"
BOTH = "device_to_device_bidirectional_memcpy_read_ce"
SLOW_ROW = pair_cells(slow=lambda row, column: row == 5)


@pytest.mark.parametrize("form", [copies, copies_json])
@pytest.mark.parametrize(("name", "slow_cell"), [(READ, (0, 5)), (WRITE, (5, 0))])
def test_the_matrix_follows_the_data_and_not_the_titles_arrow(analyze, form, name, slow_cell):
    group = analyze(form((name, SLOW_ROW)))
    gbps, (source, destination) = cases(group)[0].matrix.gbps, slow_cell
    assert (gbps[source][destination], gbps[destination][source]) == (560, 800)
    assert [suspect.rank for suspect in group.findings[0].suspects] == [5]


@pytest.mark.parametrize("form", [copies, copies_json])
@pytest.mark.parametrize(
    ("name", "title"),
    [
        (
            "device_to_device_latency_sm",
            "Device to Device Latency SM GPU(row) <-> GPU(column) (ns)",
        ),
        ("host_to_device_memcpy_ce", "memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)"),
        ("all_to_one_write_ce", "memcpy CE GPU(row) <- GPU(column) bandwidth (GB/s)"),
        ("multinode_device_to_device_broadcast_all_to_all_sm", "multicast SM All -> All (GB/s)"),
    ],
)
def test_other_square_tables_are_not_pair_matrices(analyze, form, name, title):
    group = analyze(form((name, SLOW_ROW, title)))
    assert (group.verdict, suspects(group)) == ("Inconclusive", [])
    (case,) = cases(group)
    figures = (0.8, None) if "latency" in name else (None, 560)
    assert (case.matrix, case.time_us, case.bus_bandwidth_gbps) == (None, *figures)
    assert analyze(form((name, SLOW_ROW, title), (READ, pair_cells()))).verdict == "Passed"


def test_the_bisection_table_has_pairs_as_its_row_labels(analyze):
    bisect = """
Running multinode_bisect_write_ce.
Bisect benchmarking, simultaneous write CE BW
               0
 0-> 1    771.20
 1-> 0    769.40

SUM multinode_bisect_write_ce 1540.60
"""
    group = analyze(copies((READ, pair_cells())) + bisect)
    assert (group.verdict, cases(group)[-1].bus_bandwidth_gbps) == ("Passed", 769.4)


@pytest.mark.parametrize(("version", "total"), [("v0.5", 800), ("v0.8", 1600)])
def test_bidirectional_copies_locate_faults(analyze, version, total):
    slow = pair_cells(slow=lambda *ends: 5 in ends)
    group = analyze(copies((BOTH, slow), version=version))
    (case,) = cases(group)
    assert case.matrix.gbps[0][1] == total
    assert suspects(group) == ["tray-01 GPU 1"]


def test_json_runs_the_three_bidirectional_tables_together(analyze):
    total = [[cell and 2 * cell for cell in row] for row in pair_cells()]
    group = analyze(copies_json((BOTH, pair_cells() * 2 + total, "memcpy Total bandwidth")))
    assert (group.verdict, cases(group)[0].bus_bandwidth_gbps) == ("Passed", 1600)


@pytest.mark.parametrize(
    ("version", "host", "size"), [("v0.4", "unnamed-host", 64), ("v0.8", "hgx-1", 512)]
)
def test_one_host_by_version(analyze, version, host, size):
    name = READ.removeprefix("multinode_")
    group = analyze(copies((name, SLOW_ROW), version=version, one_host=True))
    assert (suspects(group), cases(group)[0].size_bytes) == ([f"{host} GPU 5"], size * MIB)


def test_a_small_buffer_meets_no_baseline(analyze):
    text = copies((READ, pair_cells(slow=lambda *_: True)))
    assert kinds(analyze(text)) == ["LowBandwidth"]
    note = "NOTE: You have chosen a buffer size that is smaller than the default buffer size.\n"
    assert kinds(analyze(text.replace("Driver", note + "Driver"))) == []


def test_json_from_several_hosts_blames_no_host_by_guesswork(analyze):
    group = analyze(copies_json((READ, SLOW_ROW), listed=4))
    (finding,) = group.findings
    assert ([each.node for each in finding.suspects], finding.reproduce) == (
        ["host-of-rank-5"],
        None,
    )


def test_a_paste_of_only_the_table_is_named_by_its_sum(analyze):
    text = copies((READ, SLOW_ROW))
    group = analyze(text[text.index("memcpy CE") :])
    assert (cases(group)[0].case, kinds(group)) == (READ, ["LowBandwidth"])


def test_the_perf_formatter_ends_a_table_too(analyze):
    assert analyze(copies((READ, pair_cells())).replace("SUM", "&&&& PERF")).verdict == "Passed"


def test_cards_without_a_switch_are_not_compared(analyze):
    group = analyze(copies((READ, SLOW_ROW), one_host=True, model="NVIDIA RTX A6000"))
    assert (group.verdict, suspects(group)) == ("Inconclusive", [])


@pytest.mark.parametrize("lost", [0, 3, 7])
def test_a_lost_row_never_passes(analyze, lost):
    lines = copies((READ, pair_cells()), (WRITE, pair_cells())).split("\n")
    del lines[next(n for n, line in enumerate(lines) if line.startswith(f" {lost}  "))]
    assert set(kinds(analyze("\n".join(lines)))) == {"NotTested"}


def test_a_pair_without_a_figure_is_not_tested(analyze):
    cells = pair_cells()
    cells[1][2] = None
    assert kinds(analyze(copies((READ, cells)))) == ["NotTested"]


def test_a_failed_pattern_check_is_corruption(analyze):
    failed = "ASSERT in expression h_errorFlag == 0 in void memcmpPatternHelper() : memcpy.cpp:165"
    text = f"{copies()}\nRunning {READ}.\n Invalid value when checking the pattern at 0x7\n{failed}"
    assert kinds(analyze(text)) == ["DataCorruption"]
    assert kinds(analyze(copies_json(error=failed))) == ["DataCorruption"]


def test_an_error_explains_the_missing_table(analyze):
    error = "[CUDA_ERROR_NOT_PERMITTED] no in expression cuMemCreate(&h) on tray-01, rank = 4"
    assert kinds(analyze(f"{copies()}\nRunning {READ}.\n{error}")) == ["SetupError"]
    assert kinds(analyze(copies_json(error=error))) == ["SetupError"]


def test_both_tools_on_one_rack_give_one_finding(analyze):
    slow = pair_cells(4, slow=lambda *ends: 2 in ends)
    group = analyze(table({512 * MIB: 440.0}, hosts=1) + copies((READ, slow), ranks=4))
    assert [workload.verdict for workload in group.workloads] == ["Failed", "Failed"]
    assert (len(group.findings), suspects(group)) == (1, ["tray-00 GPU 2"])


def test_a_board_of_four_h100s_is_not_held_to_the_figure_of_a_switched_one(analyze):
    def board(gpus):
        cells = [[cell and 132.0 for cell in row] for row in pair_cells(gpus)]
        test = ("device_to_device_memcpy_read_ce", cells)
        return analyze(copies(test, ranks=gpus, one_host=True, model="NVIDIA H100 80GB HBM3"))

    assert (board(4).verdict, board(8).verdict) == ("Inconclusive", "Failed")


def test_unnamed_gpus_at_pcie_speed_are_not_compared(analyze):
    cells = [
        [cell and cell / 32 for cell in row] for row in pair_cells(8, lambda r, c: 7 in (r, c))
    ]
    group = analyze(copies(("device_to_device_memcpy_read_ce", cells), ranks=0))
    assert (kinds(group), "no NVSwitch" in group.findings[0].message) == (["NotTested"], True)


def only(pairs):
    return [[800.0 if (r, c) in pairs else None for c in range(8)] for r in range(8)]


@pytest.mark.parametrize("pairs", [{(0, 2)}, {(3, 5)}, {(3, 5), (5, 3)}])
@pytest.mark.parametrize("form", ["text", "rows with figures", "json"])
def test_a_chosen_pair_is_shown_and_the_rest_asked_for(analyze, form, pairs):
    text = (copies_json if form == "json" else copies)((READ, only(pairs)))
    if form == "rows with figures":
        lines = text.replace("12345.67", f"{800 * len(pairs)}.00").split("\n")
        text = "\n".join(line for line in lines if line.count("N/A") < 8)
    group = analyze(text)
    assert (kinds(group), cases(group)[0].bus_bandwidth_gbps) == (["NotTested"], 800)
    assert "without --pair" in group.findings[0].next_step


def test_sampled_pairs_name_their_option(analyze):
    group = analyze(copies((READ, only({(n, n + 1) for n in range(0, 8, 2)}))))
    assert (kinds(group), "--targetNumPairs" in group.findings[0].next_step) == (
        ["NotTested"],
        True,
    )


def test_sums_alone_ask_for_the_matrices_and_an_echo_of_them_changes_nothing(analyze):
    text = copies((READ, pair_cells()), (BOTH, pair_cells()))
    sums = "".join(line for line in text.splitlines(keepends=True) if "SUM" in line)
    group = analyze(sums)
    assert [(case.case, case.bus_bandwidth_gbps) for case in cases(group)] == [
        (READ, None),
        (BOTH, None),
    ]
    assert (kinds(group), "matrices" in group.findings[0].next_step) == (["NotTested"], True)
    assert analyze(text + sums) == analyze(text)


def test_tma_copies_locate_faults(analyze):
    group = analyze(copies((WRITE.replace("_sm", "_tma"), SLOW_ROW), version="v0.10.0"))
    assert (suspects(group), cases(group)[0].size_bytes) == (["tray-01 GPU 1"], 512 * MIB)


def test_a_test_case_with_a_new_title_is_shown(analyze):
    new = ("multinode_multimem_reduce", [[410.0, 400.0]], "multimem reduce bandwidth (GB/s)")
    group = analyze(copies((READ, pair_cells()), new))
    assert (group.verdict, cases(group)[-1].bus_bandwidth_gbps) == ("Passed", 400)


def test_newer_json_names_every_hosts_gpus(analyze):
    listed = [
        f"Process {n} (tray-{n // 4}): device {n % 4}: NVIDIA GB200 (8:1:0)" for n in range(8)
    ]
    group = analyze(copies_json((READ, SLOW_ROW), **{"GPU Device list": listed}))
    assert suspects(group) == ["tray-1 GPU 1"]


def test_a_pasted_command_gives_the_buffer_and_the_data_check(analyze):
    text = copies((READ, pair_cells()))
    assert cases(analyze(f"$ ./nvbandwidth -b 1024\n{text}"))[0].size_bytes == 1024 * MIB
    assert "not checked" in analyze(f"$ ./nvbandwidth -s\n{text}").findings[0].message


def test_the_perf_format_gives_the_matrix(analyze):
    lines = [
        f"&&&& PERF nvbandwidth/{BOTH}/GPU{row}/GPU{column} {cell * times:g} +GB/s\n"
        for times in (1, 1, 2)
        for row, cells in enumerate(pair_cells(slow=lambda *ends: 5 in ends))
        for column, cell in enumerate(cells)
        if cell
    ]
    group = analyze("".join(lines) + "&&&& nvbandwidth test PASSED\n")
    assert (cases(group)[0].bus_bandwidth_gbps, suspects(group)) == (1600, ["host-of-rank-5 GPU 0"])
    assert "cut off" in analyze("".join(lines[:14])).model_dump_json()

import pytest

from tests.importers.outputs import GIB, MIB, cases, copies, kinds, loom, pair_cells, suspects

WRITE, READ = "device_to_device_unidir_write_sm", "device_to_device_unidir_read_ce"
SLOW_GPU = pair_cells(slow=lambda *ends: 5 in ends)


@pytest.mark.parametrize(
    ("form", "size"),
    [
        ({"version": "1.0"}, 512 * MIB),
        ({"version": "1.3.0"}, GIB),
        ({"version": "2.1.0"}, GIB),
        ({"version": "2.1.0", "unit": "MB/s"}, GIB),
    ],
)
def test_every_version_gives_a_matrix_of_pairs_alone(analyze, form, size):
    group = analyze(loom((READ, pair_cells()), **form))
    (case,) = cases(group)
    assert (group.verdict, group.nodes) == ("Passed", ["tray-00", "tray-01"])
    assert (case.size_bytes, case.engine, case.direction) == (size, "copy-engine", "read")
    assert (case.bus_bandwidth_gbps, case.matrix.loaded) == (800, False)
    assert suspects(analyze(loom((READ, SLOW_GPU), **form))) == ["tray-01 GPU 1"]


@pytest.mark.parametrize("name", [WRITE, READ, "pairwise_device_to_device_write_sm"])
def test_the_column_sends_whichever_end_issues_the_copy(analyze, name):
    group = analyze(loom((name, pair_cells(slow=lambda row, column: column == 5))))
    gbps = cases(group)[0].matrix.gbps
    assert (gbps[5][0], gbps[0][5]) == (560, 800)


@pytest.mark.parametrize(
    "name",
    [
        "egm_to_egm_unidir_write_ce",
        "device_to_egm_unidir_read_sm",
        "gpu_to_rack_device_to_device_unidir_write_sm",
        "bisect_device_to_device_write_ce",
        "multicast_one_to_all_mc",
    ],
)
def test_other_test_cases_are_shown_and_prove_nothing(analyze, name):
    group = analyze(loom((name, SLOW_GPU)))
    assert (group.verdict, suspects(group)) == ("Inconclusive", [])
    assert [(case.case, case.bus_bandwidth_gbps) for case in cases(group)] == [(name, 560)]
    assert "nvloom_cli -s pairwise" in group.findings[0].next_step


def test_latency_is_shown_by_its_longest(analyze):
    (case,) = cases(analyze(loom(("latency_device", SLOW_GPU), unit="ns")))
    assert (case.time_us, case.bus_bandwidth_gbps) == (0.8, None)


def test_a_waived_test_is_no_gap(analyze):
    waived = "Running egm_to_egm_unidir_write_ce\ntestcase WAIVED\n"
    assert analyze(loom((READ, pair_cells())) + waived).verdict == "Passed"


def test_a_run_cut_anywhere_before_its_summary_never_passes(analyze):
    text = loom((READ, pair_cells()))
    for end in range(text.index("Process"), text.index("Min "), 7):
        assert analyze(text[:end]).verdict == "Inconclusive"


@pytest.mark.parametrize("lost", [0, 3, 7])
def test_a_lost_row_never_passes(analyze, lost):
    lines = loom((READ, pair_cells())).split("\n")
    text = "\n".join(line for line in lines if not line.startswith(f"{lost}\t"))
    assert set(kinds(analyze(text))) == {"NotTested"}


def test_wrong_data_is_corruption(analyze):
    text = loom((READ, pair_cells())).partition("\n3\t")[0] + (
        "\n3\t800.00\t[tray-01:2]: ASSERT in expression 0 == copy.dst->check(copy.src->uniqueId, "
        "copy.copyType, 17) in doBenchmark() : nvloom.cpp:169\n"
    )
    assert kinds(analyze(text)) == ["DataCorruption"]


def test_summary_lines_alone_ask_for_the_matrix(analyze):
    lines = loom((READ, pair_cells())).split("\n")
    group = analyze("\n".join(line for line in lines if "GB/s" in line))
    assert (group.verdict, cases(group)[0].bus_bandwidth_gbps) == ("Inconclusive", 800)
    assert "matrices" in group.findings[0].next_step


def test_folding_many_repeats_hides_no_bad_one(analyze):
    repeats = [(f"{READ}_iter_{n}", SLOW_GPU if n == 20 else pair_cells()) for n in range(40)]
    group = analyze(loom(*repeats))
    assert (len(cases(group)), suspects(group)) == (8, ["tray-01 GPU 1"])


def test_each_rack_is_judged_by_its_own_pairs(analyze_all):
    def racks(slow):
        return analyze_all(loom((READ, pair_cells(16, slow)), ranks=16, rack=lambda n: n // 8))

    first, second, between = racks(lambda row, column: row // 8 != column // 8)
    assert (first.verdict, second.verdict, between.verdict) == ("Passed", "Passed", "Inconclusive")
    assert (second.nodes, cases(between)[0].bus_bandwidth_gbps) == (["tray-02", "tray-03"], 560)
    assert list(map(suspects, racks(lambda *ends: 13 in ends))) == [[], ["tray-03 GPU 1"], []]


def test_it_shares_a_file_with_nvbandwidth(analyze):
    name = "multinode_device_to_device_memcpy_read_ce"
    ours, theirs = loom((READ, pair_cells())), copies((name, pair_cells()))
    for text in (ours + theirs, theirs + ours):
        group = analyze(text)
        assert (group.verdict, {case.case for case in cases(group)}) == ("Passed", {READ, name})

"""No collective passes at any speed, and none that misses only a loose bound blames hardware."""

from statistics import harmonic_mean

import pytest

from commval.evidence.model import Mismatch
from commval.judge import build_report, compare_groups
from commval.judge.fitness import why_never_fit
from commval.judge.known_good import make_baselines, why_not_known_good
from commval.report.render import render_report
from commval.units import KIB, MIB
from commval_operator.policy.results.coverage import passed_large
from lab.simulated_rack import DeadLinks, SlowGpu, slow_tray
from tests.judge.builders import Group, outline, sweep, workload_of

MOE, NVLS, CUSTOM = "moe-alltoall", "nvls-allreduce", "custom-allreduce"
LARGE_MOE = "uniform 4096"
HGX = {"nodes": 1, "gpus": 8}
# Model, ranks, and dispatch and combine in GB/s with local tokens counted.
PUBLISHED_MOE = {
    "TensorRT-LLM on 8": ("GB200", 8, 753, 728),
    "TensorRT-LLM on 16": ("GB200", 16, 684, 674),
    "TensorRT-LLM on 32": ("GB200", 32, 629, 636),
    "TensorRT-LLM on 64": ("GB200", 64, 588, 631),
    "DeepEP on 8": ("GB200", 8, 764, 737),
    "DeepEP on 36": ("GB200", 36, 632, 597),
    "DeepEP through torch on 8": ("GB200", 8, 546, 569),
    "DeepEP through torch on 36": ("GB200", 36, 479, 448),
    "DeepEP on B200": ("B200", 8, 735, 674),
    "DeepEP's README": ("B200", 8, 726, 740),
}


def timed(group, named="", *, us=None, gbps=None, slower=1, index=-1, **fields):
    """Sets the speed of one workload's cases whose names hold `named`."""
    entry = group.evidence.workloads[index]
    for result in (e for e in entry.cases if named in e.name and e.time_us):
        moved = result.time_us * result.bus_bandwidth_gbps
        result.time_us = us or (moved / gbps if gbps else result.time_us * slower)
        result.bus_bandwidth_gbps = gbps or moved / result.time_us
        for name, value in fields.items():
            setattr(result, name, value)
    return group


def shown(report, named="", index=-1):
    return next(each for each in report.workloads[index].measurements if named in each.case)


def sized(workload, size, **options):
    return {"type": workload, "sizes": [size], **options}


@pytest.mark.parametrize("library", [None, "flashinfer"])
@pytest.mark.parametrize("whole_rack", [False, True])
@pytest.mark.parametrize("row", PUBLISHED_MOE.values(), ids=PUBLISHED_MOE)
def test_published_moe_figures_pass_and_half_of_them_do_not(row, whole_rack, library):
    model, ranks, *legs = row
    shape = {"model": model, **HGX} if model == "B200" else {"nodes": ranks // 4}
    workload = {"type": MOE, "library": library}
    group = Group("mnnvl-bandwidth", sweep(), workload, **{"nodes": 18} if whole_rack else shape)
    converted = harmonic_mean(legs) * (ranks - 1) / ranks
    assert timed(group, LARGE_MOE, gbps=converted).found() == []
    for half in (converted / 2, max(legs) / 2):
        report = timed(group, LARGE_MOE, gbps=half).judge()
        assert report.verdict == shown(report, LARGE_MOE).verdict == "Inconclusive"
        assert outline(report) == ["LibraryFault group" if library else "NotTested group"]


@pytest.mark.parametrize(
    ("workload", "named", "shape", "least"),
    [
        (MOE, LARGE_MOE, {"nodes": 18}, 401.6),
        (MOE, LARGE_MOE, {"nodes": 1}, 344.2),
        (MOE, LARGE_MOE, {"nodes": 1, "gpus": 2}, 229.5),
        (MOE, LARGE_MOE, {"model": "H200", **HGX}, 200.8),
        (MOE, LARGE_MOE, {"model": "A100", **HGX}, 126),
        (NVLS, "multimem float32 1Gi", {"nodes": 18}, 401.6),
        (NVLS, "multimem float32 1Gi", {"model": "H200", **HGX}, 200.8),
        (NVLS, "multimem float32 1Gi", {"nodes": 1}, 309.8),
        (NVLS, "multimem float32 1Gi", {"nodes": 1, "gpus": 2}, 172.1),
        (NVLS, "NCCL", {"nodes": 1}, 309.8),
        (sized(NVLS, "256Mi"), "multimem", {"nodes": 2}, 401.6),
        ("mnnvl-bandwidth", "read kernel", {"model": "H200", **HGX}, 200.8),
    ],
)
def test_floors(workload, named, shape, least):
    group = Group(workload, **shape)
    assert group.found() == []
    report = timed(group, named, gbps=least).judge()
    case = shown(report, named)
    assert (report.verdict, case.min_bus_bandwidth_gbps) == ("Passed", least)
    assert (case.is_floor, case.is_loose, case.max_latency_us) == (True, True, None)
    assert timed(group, named, gbps=least - 0.1).found() == ["NotTested group"]


@pytest.mark.parametrize(
    ("workload", "shape", "most"),
    [
        (sized(CUSTOM, "1Ki"), {"nodes": 2}, 208),
        (sized(CUSTOM, "1Ki"), {"nodes": 18}, 272),
        (sized(CUSTOM, "1Mi"), {"model": "A100", **HGX}, 330.3),
        (sized(CUSTOM, "16Mi"), {"nodes": 18}, 964),
        (sized(CUSTOM, "1Ki", library="flashinfer"), {"nodes": 18}, 208),
        (sized(CUSTOM, "16Mi", library="torch"), {"nodes": 2}, 822.1),
        (sized(NVLS, "256Ki"), {"nodes": 18}, 282.8),
        (sweep("1Ki"), {"nodes": 2}, 280),
        (sweep("1Ki"), {"nodes": 18}, 920),
        (sweep("1Ki"), {"model": "H800", **HGX}, 280.1),
        (MOE, {"nodes": 18}, 573.4),
    ],
)
def test_ceilings(workload, shape, most):
    group = Group(workload, **shape)
    name = group.evidence.workloads[-1].cases[0].name
    report = timed(group, name, us=most).judge()
    case = shown(report)
    assert (report.verdict, case.max_latency_us, case.is_loose) == ("Passed", most, True)
    assert "ceiling" in case.judged_by
    assert timed(group, name, us=most + 0.1).judge().verdict == "Inconclusive"


@pytest.mark.parametrize(
    ("workload", "model", "us"),
    [
        (sized(CUSTOM, "1Ki"), "H200", 38),
        (sized(CUSTOM, "64Ki"), "A100", 9),
        (sized(CUSTOM, "1Mi"), "A100", 83),
        (sized(CUSTOM, "1Mi"), "H200", 44),
        (sized(CUSTOM, "1Mi"), "B200", 28),
        (sweep("1Ki"), "B200", 28),
    ],
)
def test_the_slowest_published_latencies_pass_twice_over_with_a_slow_launch(workload, model, us):
    assert timed(Group(workload, model=model, **HGX), us=2 * us + 100).found() == []


@pytest.mark.parametrize("model", ["GB200", "H200", "H800"])
@pytest.mark.parametrize("nodes", [1, 18])
@pytest.mark.parametrize("workload", ["allreduce", NVLS, CUSTOM])
def test_no_size_goes_unjudged(workload, nodes, model):
    sizes = [KIB << power for power in range(15 if workload == CUSTOM else 24)]
    group = Group({"type": workload, "sizes": sizes}, nodes=nodes, model=model)
    cases = timed(group, slower=500).judge().workloads[-1].measurements
    assert len(cases) >= len(sizes)
    assert [each.case for each in cases if each.verdict == "Passed"] == []


@pytest.mark.parametrize(("us", "verdict"), [(220, "Passed"), (225, "Inconclusive")])
def test_a_small_pair_copy_has_a_ceiling(us, verdict):
    report = timed(Group(sized("mnnvl-bandwidth", "1Mi"), nodes=18), us=us).judge()
    assert {report.verdict, *(e.verdict for e in report.workloads[-1].measurements)} == {verdict}


@pytest.mark.parametrize("shape", [{"nodes": 18}, {"model": "H200", **HGX}])
def test_every_timed_case_of_standard_is_judged(shape):
    report = Group(profile="standard", **shape).judge()
    cases = [each for workload in report.workloads for each in workload.measurements]
    assert [each.case for each in cases if each.time_us and not each.judged_by] == []


@pytest.mark.parametrize(("workload", "named"), [(MOE, LARGE_MOE), (NVLS, "multimem float32 1Gi")])
def test_a_size_that_was_cut_to_fit_gets_the_ceiling_of_what_ran(workload, named):
    group = timed(Group(workload), named, us=300, size_bytes=14 * MIB)
    report = group.judge()
    assert (report.verdict, shown(report, named).min_bus_bandwidth_gbps) == ("Passed", None)
    assert timed(group, named, us=1000).found() == ["NotTested group"]


def test_without_a_switch_an_exchange_has_only_its_ceiling():
    group = Group(MOE, model="H200", nodes=1, gpus=2)
    group.set_health(fabric_state=None, fabric_status=None, cluster_uuid=None, clique_id=None)
    assert timed(group, slower=3).found() == []
    assert timed(group, slower=10).found() == ["NotTested group"]


def test_a_ceiling_alone_passes_no_large_transfer():
    (found,) = Group(sweep() | {"collectives": ["broadcast"]}).judge().findings
    assert "No threshold, baseline or floor" in found.message


@pytest.mark.parametrize(
    ("beside", "fast"),
    [
        ([], None),
        (["mnnvl-bandwidth"], "the copy engine's pair copies"),
        ([sweep()], "NCCL's large transfers"),
        ([sweep("1Ki")], None),
        (["mnnvl-bandwidth", sweep()], "the copy engine's pair copies and NCCL's large transfers"),
    ],
)
def test_a_miss_says_what_was_slow_what_was_fast_and_what_to_give(beside, fast):
    (found,) = timed(Group(*beside, MOE), LARGE_MOE, gbps=300).judge().findings
    assert found.message == (
        "moe-alltoall (uniform 4096 x 7168 bfloat16) reached 300 GB/s, below 402 GB/s (the loose "
        "floor, 42% of NVLink's 956 GB/s)."
        + (f" In the same run, {fast} met their bounds." if fast else "")
        + " This is not held against the hardware, since no healthy figure is published for "
        "commval's own kernels."
    )
    give = "`commval baseline` on this report and give the spec only the entries of the slow cases."
    assert (give in found.next_step, found.suspects, found.remedy) == (True, [], "bound")


def test_nccl_is_not_called_fast_where_it_missed_a_tentative_floor():
    group = Group(sweep(), MOE, speed=0.3)
    group.evidence.ranks[0].nccl_settings["NCCL_MAX_NCHANNELS"] = "4"
    report = group.judge()
    assert report.verdict == "Inconclusive"
    assert not any("met their bounds" in each.message for each in report.findings)


def test_many_misses_are_one_finding_and_a_library_is_not_blamed_beside_our_own():
    group = Group(MOE, {"type": CUSTOM, "library": "torch"})
    for index in range(3):
        timed(group, index=index, slower=100)
    (found,) = group.judge().findings
    assert (found.kind, found.workloads) == ("NotTested", [MOE, CUSTOM])
    assert "US} on an entry for custom-allreduce without a library" in found.next_step


def test_a_miss_only_through_a_library_names_it():
    (found,) = timed(Group({"type": CUSTOM, "library": "torch"}), us=400).judge().findings
    assert (found.kind, found.suspects) == ("LibraryFault", [])
    assert "only through torch 2.11.0, while commval's own custom-allreduce passed" in found.message
    assert "maxLatencyUs: US} on custom-allreduce with torch" in found.next_step


@pytest.mark.parametrize(
    ("library", "shape", "passes", "misses"),
    [
        ("torch", {"nodes": 18}, 402, 401),
        ("torch", {"nodes": 1, "gpus": 2}, 48, 47),
        ("mscclpp", {"nodes": 18}, 48, 47),
    ],
)
def test_a_librarys_sum_in_the_switch_has_a_floor_only_in_large_groups(
    library, shape, passes, misses
):
    group = Group({"type": NVLS, "library": library}, **shape)
    assert timed(group, "1Gi", gbps=passes).found() == []
    assert timed(group, "1Gi", gbps=misses).found() == ["LibraryFault group"]


@pytest.mark.parametrize("profile", ["quick", "standard"])
@pytest.mark.parametrize(
    ("trouble", "expected"),
    [
        ({"faults": [SlowGpu(5, 0.5)]}, "LowBandwidth gpu n1 GPU 1"),
        ({"faults": [SlowGpu(5, 0.98)]}, "LowBandwidth gpu n1 GPU 1"),
        ({"faults": slow_tray(2, 0.6)}, "LowBandwidth node n2"),
        ({"faults": [DeadLinks(5, 12)]}, "LinkDown gpu n1 GPU 1"),
        ({"speed": 0.4}, "LowBandwidth group"),
        ({"speed": 0.02}, "LowBandwidth group"),
    ],
)
def test_a_miss_beside_slow_hardware_is_its_effect(trouble, expected, profile):
    report = Group(profile=profile, nodes=6, **trouble).judge()
    assert outline(report) == [expected]
    (found,) = report.findings
    assert MOE in found.message
    assert not {MOE, CUSTOM} & {*found.workloads}
    assert workload_of(report, MOE).verdict == "Inconclusive"


def test_a_slow_host_link_explains_no_miss():
    group = timed(Group("host-bandwidth", MOE), slower=2)
    for result in group.results("host-bandwidth"):
        result.gpus[5].gbps, result.gpus[5].conditions.pcie_width = 12, 4
    assert group.found() == ["LowBandwidth gpu n1 GPU 1", "NotTested group"]


def test_a_set_up_mistake_explains_a_miss():
    group = timed(Group(sweep("1Ki")), us=4500, transports=["NET/Socket"])
    group.evidence.ranks[0].nccl_settings["NCCL_MNNVL_ENABLE"] = "0"
    assert group.found() == ["SetupError group"]


@pytest.mark.parametrize("figure", [{"minBusBandwidthGBps": 1e-5}, {"maxLatencyUs": 1e6}], ids=str)
@pytest.mark.parametrize("as_baseline", [False, True])
@pytest.mark.parametrize(
    ("workload", "size", "of"),
    [
        ({"type": MOE}, "56Mi", {"collective": "alltoall", "algorithm": None}),
        (sized(CUSTOM, "1Ki"), "1Ki", {"algorithm": "one-shot"}),
        (sweep("1Ki"), "1Ki", {}),
    ],
)
def test_any_bound_of_the_users_replaces_a_loose_one(workload, size, of, as_baseline, figure):
    names = {"minBusBandwidthGBps": "busBandwidthGBps", "maxLatencyUs": "timeUs"}
    baseline = {"gpu": "GB200", "ranks": 12, "workload": workload["type"], "size": size, **of}
    baseline |= {"source": "ours", **{names[name]: value for name, value in figure.items()}}
    if as_baseline:
        group = Group(workload, baselines=[baseline])
    else:
        group = Group(workload | {"thresholds": [{"size": size, **figure}]})
    named = LARGE_MOE if size == "56Mi" else ""
    report = timed(group, named, us=9000).judge()
    assert (report.verdict, shown(report, named).is_loose) == ("Passed", None)


@pytest.mark.parametrize(
    ("workload", "named", "at_half_speed"),
    [
        (MOE, LARGE_MOE, "Passed"),
        (NVLS, "multimem float32 1Gi", "Failed"),
        ("mnnvl-bandwidth", "kernel", "Failed"),
    ],
)
def test_the_advised_baseline_accepts_a_missed_floor_and_no_other_case(
    workload, named, at_half_speed
):
    def judged(**options):
        return timed(Group(workload, model="H200", **HGX, **options), named, gbps=150).judge()

    assert "threshold" not in judged().findings[0].next_step
    assert why_not_known_good(judged()) is None
    baselines = [each.model_dump(mode="json") for each in make_baselines([judged()])]
    assert judged(baselines=baselines).verdict == "Passed"
    assert judged(baselines=baselines, speed=0.45).verdict == at_half_speed


@pytest.mark.parametrize(("gbps", "us"), [(20, 280 + 2936), (500, 280 + 614)])
def test_a_low_bound_on_a_large_size_raises_the_ceiling_of_the_smaller(gbps, us):
    thresholds = [{"size": "8Gi", "minBusBandwidthGBps": gbps}]
    workload = {"type": "allreduce", "sizes": ["1Ki", "16Mi", "8Gi"], "thresholds": thresholds}
    report = Group(workload, nodes=2).judge()
    assert shown(report, "1Ki").max_latency_us == pytest.approx(280, abs=1)
    assert shown(report, "16Mi").max_latency_us == pytest.approx(us, abs=1)


@pytest.mark.parametrize(
    ("workload", "never_fit"),
    [
        (sized(NVLS, "256Mi"), True),
        ({"type": "mnnvl-bandwidth", "engines": ["kernel"]}, True),
        (sized(NVLS, "256Mi", thresholds=[{"size": "256Mi", "minBusBandwidthGBps": 9}]), False),
        (
            sized(
                NVLS,
                "256Mi",
                sizes=["1Mi", "256Mi"],
                thresholds=[{"size": "1Mi", "maxLatencyUs": 99}],
            ),
            True,
        ),
        ({"type": NVLS}, False),
        (sweep("256Mi"), True),
        (sweep("512Mi"), False),
        (sweep() | {"collectives": ["broadcast"]}, True),
        (sized("mnnvl-bandwidth", "256Mi"), False),
    ],
)
def test_a_gate_with_only_loose_bounds_is_known_to_release_nothing(workload, never_fit):
    group = Group(workload)
    assert ("loose" in (why_never_fit(group.spec) or "")) == never_fit
    assert passed_large(group.judge(), any_size=False) != never_fit


@pytest.mark.parametrize(("nodes", "never_fit"), [(2, False), (3, True)])
def test_a_medium_exchange_makes_fit_only_on_one_board(nodes, never_fit):
    group = Group(sweep("512Mi") | {"collectives": ["alltoall"]}, nodes=nodes)
    assert bool(why_never_fit(group.spec, ranks=4 * nodes)) == never_fit
    assert passed_large(group.judge(), any_size=False) != never_fit


@pytest.mark.parametrize(
    ("fields", "never_fit"),
    [({}, False), ({"engine": "copy-engine"}, True), ({"acrossCliques": True}, True)],
)
def test_only_a_baseline_for_its_own_cases_lets_such_a_gate_release(fields, never_fit):
    copies = {"gpu": "GB200", "workload": "mnnvl-bandwidth", "size": "512Mi", "source": "x"}
    copies |= {"engine": "kernel", "busBandwidthGBps": 700, **fields}
    group = Group({"type": "mnnvl-bandwidth", "engines": ["kernel"]}, baselines=[copies])
    assert bool(why_never_fit(group.spec)) == never_fit


def test_a_skewed_exchange_has_no_bound_since_no_threshold_could_replace_it():
    group = Group(MOE)
    for result in (each for each in group.results(MOE) if not each.size_bytes):
        result.time_us = 9000
    assert group.found() == []


@pytest.mark.parametrize(
    "options", [{"backend": "cpu"}, {"share_gpu": True}, {"one_clique": False}], ids=str
)
def test_where_nvlink_is_not_timed_there_is_no_loose_bound(options):
    report = Group(speed=0.01, **options).judge()
    assert not any(each.is_loose for work in report.workloads for each in work.measurements)


def test_a_throttled_host_excuses_only_small_calls():
    report = timed(Group(CUSTOM), us=9000, host_throttled=True).judge()
    assert (report.verdict, shown(report).judged_by) == ("Passed", None)
    for workload in (MOE, sized(CUSTOM, "16Mi")):
        (found,) = timed(Group(workload), slower=100, host_throttled=True).judge().findings
        assert "since a host's CPU was throttled" in found.message


def test_speed_under_heat_is_only_shown_and_one_slow_round_counts():
    group = timed(Group(MOE, heat=True), slower=100)
    assert group.evidence.workloads[-1].heated
    assert group.found() == []
    group, slow = Group(CUSTOM), timed(Group(CUSTOM), us=500).entry(CUSTOM)
    group.evidence.workloads.append(slow.model_copy(update={"round": 1}))
    assert group.found() == ["NotTested group"]


@pytest.mark.parametrize("workload", [MOE, sweep("1Mi")])
def test_a_loose_bound_is_no_baseline(workload):
    (found,) = Group(workload, requireBaseline=True).judge().findings
    assert "requireBaseline" in found.message


@pytest.mark.parametrize(
    ("workload", "named", "slower", "verdicts", "loose"),
    [
        (MOE, LARGE_MOE, (1, 1, 1.2), ["Passed", "Passed", "Failed"], None),
        (MOE, LARGE_MOE, (1, 1, 2), ["Passed", "Passed", "Failed"], None),
        (MOE, LARGE_MOE, (2, 2, 2), ["Inconclusive"] * 3, True),
        (CUSTOM, "1Ki eager", (1, 1, 5), ["Passed", "Passed", "Failed"], None),
        (CUSTOM, "1Ki eager", (20, 20, 20), ["Passed"] * 3, None),
        (CUSTOM, "1Ki eager", (50, 50, 50), ["Inconclusive"] * 3, True),
    ],
)
def test_peers_still_judge_and_never_excuse(workload, named, slower, verdicts, loose):
    compared = compare_groups(timed(Group(workload), named, slower=by).judge() for by in slower)
    assert [each.verdict for each in compared] == verdicts
    assert (len(compared[-1].findings) < 2, shown(compared[-1], named).is_loose) == (True, loose)
    assert compare_groups(compared[-1:]) == compared[-1:]


@pytest.mark.parametrize("slower", [1.2, 2])
@pytest.mark.parametrize(
    ("nccl_slower", "expected"), [(1, "NotTested group"), (1.15, "LowBandwidth group")]
)
def test_a_group_slower_than_its_peers_only_in_our_kernels_is_not_blamed(
    slower, nccl_slower, expected
):
    odd = timed(timed(Group(sweep(), MOE), slower=slower), index=0, slower=nccl_slower)
    *_, compared = groups = compare_groups([Group(sweep(), MOE).judge(), odd.judge()])
    assert (outline(compared), MOE in compared.findings[0].workloads) == ([expected], True)
    assert compare_groups(groups) == groups


@pytest.mark.parametrize(
    ("named", "expected"), [("multimem", "NotTested group"), ("", "LowBandwidth group")]
)
def test_nccls_own_sum_tells_a_slow_switch_from_our_slow_kernel(named, expected):
    odd = timed(Group(NVLS), named, slower=1.2)
    assert outline(compare_groups([Group(NVLS).judge(), odd.judge()])[-1]) == [expected]


@pytest.mark.parametrize(
    ("named", "expected"), [("multimem", "NotTested group"), ("", "HighLatency group")]
)
def test_nccls_own_sum_does_so_at_small_sizes_too(named, expected):
    usual, odd = Group(sized(NVLS, "1Mi")), timed(Group(sized(NVLS, "1Mi")), named, slower=5)
    assert outline(compare_groups([usual.judge(), odd.judge()])[-1]) == [expected]


def test_peers_that_show_a_slow_switch_end_the_doubt_about_our_kernel():
    own = [each.model_dump(mode="json") for each in make_baselines([Group(NVLS).judge()])]
    odd = timed(Group(NVLS, baselines=own), slower=1.2).judge()
    *_, compared = compare_groups([Group(NVLS, baselines=own).judge(), odd])
    assert (outline(odd), outline(compared)) == (["NotTested group"], ["LowBandwidth group"])


@pytest.mark.parametrize("size", ["1Mi", "64Mi", "1Gi"])
@pytest.mark.parametrize(("workload", "named"), [(NVLS, "NCCL"), ("allreduce", "")])
def test_a_limiting_nccl_setting_is_never_failed_by_peers(workload, named, size):
    usual, limited = (Group("mnnvl-bandwidth", sized(workload, size)) for _ in range(2))
    for info in timed(limited, named, slower=5).evidence.ranks:
        info.nccl_settings["NCCL_MAX_NCHANNELS"] = "4"
    assert compare_groups([usual.judge(), limited.judge()])[-1].verdict != "Failed"


@pytest.mark.parametrize("size", ["1Ki", "64Mi", "8Gi"])
def test_a_limiting_nccl_setting_excuses_no_slow_copy(size):
    usual, limited = (Group("mnnvl-bandwidth", sweep(size)) for _ in range(2))
    for info in timed(limited, index=0, slower=1.15).evidence.ranks:
        info.nccl_settings["NCCL_PROTO"] = "Simple"
    assert outline(compare_groups([usual.judge(), limited.judge()])[-1]) == ["LowBandwidth group"]


def test_a_call_slower_than_its_peers_ends_no_doubt_about_bandwidth():
    own = [each.model_dump(mode="json") for each in make_baselines([Group(NVLS).judge()])]
    usual, odd = (Group(sweep("1Ki"), NVLS, baselines=own) for _ in range(2))
    timed(timed(odd, "multimem", slower=1.3), index=0, slower=5)
    *_, compared = compare_groups([usual.judge(), odd.judge()])
    assert outline(compared) == ["HighLatency group", "NotTested group"]


def test_a_baseline_of_next_to_nothing_lets_any_speed_pass():
    tiny = {"gpu": "GB200", "ranks": 12, "workload": "allreduce", "size": "8Gi", "source": "x"}
    tiny["busBandwidthGBps"] = 1e-7
    assert Group({"type": "allreduce", "sizes": ["1Ki", "8Gi"]}, baselines=[tiny]).found() == []


def test_our_slow_kernel_adds_no_suspect_to_another_failure():
    odd = timed(Group("mnnvl-bandwidth", MOE), slower=1.2)
    odd.results(MOE)[0].mismatches = [Mismatch(rank=rank, peer=5, count=1) for rank in range(5)]
    *_, compared = compare_groups([Group("mnnvl-bandwidth", MOE).judge(), odd.judge()])
    kinds = [each.kind for each in compared.findings]
    assert (compared.verdict, kinds) == ("Failed", ["DataCorruption", "NotTested"])


@pytest.mark.parametrize("output", ["text", "html"])
def test_a_report_calls_a_ceiling_a_ceiling(output):
    group = timed(Group(CUSTOM), us=500)
    report = build_report([group.judge()], backend=group.plan.backend)
    assert "ceiling 212" in render_report(report, output)

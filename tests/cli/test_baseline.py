import sys
import textwrap

import pytest
import yaml

from commval.errors import InputError
from commval.judge import build_report, load_baselines
from commval.loading.loader import parse_spec
from commval_cli import main
from lab.simulated_rack import SlowGpu
from tests.judge.builders import Group, sweep


@pytest.fixture
def baseline(tmp_path, monkeypatch, capsys):
    """Runs the command on one report for each group."""

    def run(*groups, options=()):
        paths = [tmp_path / f"{number}.json" for number in range(len(groups))]
        for path, group in zip(paths, groups, strict=True):
            path.write_text(build_report([group.judge()], backend=group.plan.backend).to_json())
        monkeypatch.setattr(sys, "argv", ["commval", "baseline", *options, *map(str, paths)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("options", [{"profile": "standard"}, {"one_clique": False}])
def test_its_output_satisfies_require_baseline_and_catches_a_slow_group(
    baseline, tmp_path, options
):
    first = Group(requireBaseline=True, speed=1.1, **options)
    assert first.judge().verdict == "Inconclusive"
    code, output, _ = baseline(first)
    assert code == 0

    in_a_spec = yaml.safe_load("spec:\n" + textwrap.indent(output, "  "))["spec"]
    (tmp_path / "ours.yaml").write_text(output)
    assert load_baselines(tmp_path / "ours.yaml") == parse_spec(in_a_spec).baselines

    assert Group(requireBaseline=True, speed=1.05, **in_a_spec, **options).found() == []
    (found,) = Group(speed=0.95, **in_a_spec, **options).judge().findings
    assert found.kind == "LowBandwidth"
    assert found.expected_from.endswith("1 run of rack to 2026-01-15, NCCL 2.28.9")


def test_it_takes_the_median_of_the_runs(baseline):
    groups = [Group(sweep()) for _ in range(3)]
    for group, gbps in zip(groups, (800, 840, 810), strict=True):
        group.results("allreduce")[0].bus_bandwidth_gbps = gbps
    _, output, _ = baseline(*groups, options=["--source", "acceptance"])
    (row,) = yaml.safe_load(output)["baselines"]
    assert (row["size"], row["busBandwidthGBps"], row["source"]) == ("8Gi", 810, "acceptance")


def drilled():
    group = Group()
    group.evidence.ranks[0].drill = True
    return group


def cut_off():
    group = Group(requireBaseline=True)
    group.evidence.complete = False
    return group


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (
            lambda: Group(faults=[SlowGpu(5)]),
            "1.json: rack is not known to be good, as it is Failed",
        ),
        (cut_off, "it is Inconclusive"),
        (lambda: Group(backend="cpu"), "rehearsal"),
        (drilled, "drill"),
        (lambda: Group(nodes=1, share_gpu=True), "shared a GPU"),
        (lambda: Group(sweep("512Mi"), speed=0.85, name="slow"), "disagree on allreduce: slow"),
    ],
)
def test_it_refuses_runs_that_are_not_known_good(baseline, bad, words):
    code, output, errors = baseline(Group(), bad())
    assert (code, output) == (2, "")
    assert words in errors


def test_it_refuses_reports_with_no_bandwidth(baseline):
    code, _, errors = baseline(Group("tp-cycle"))
    assert (code, "no headline bandwidth" in errors) == (2, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no baselines"),
        ("baselines: [{gpu: H100}]", r"baselines\[0\].workload: missing"),
        (
            "- {gpu: H100, workload: allreduce, ranks: 8, size: 1Gi, source: x}",
            "busBandwidthGBps or timeUs",
        ),
        ("- {gpu: H100, workload: allreduce, size: 1Gi, source: x, timeUs: 9}", "needs ranks"),
    ],
)
def test_a_bad_baseline_file_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "ours.yaml").write_text(text)
    with pytest.raises(InputError, match=f"ours.yaml: .*{words}"):
        load_baselines(tmp_path / "ours.yaml")

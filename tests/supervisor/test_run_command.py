"""`commval run` as a user calls it, with the real workloads on the cpu backend."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from commval.bundle.archive import read_bundle
from commval.bundle.replay import replay
from commval.catalogue import WORKLOADS
from tests.supervisor.rig import LOOPBACK, processes_with

QUICK = Path(__file__).parents[2] / "examples" / "quick.yaml"
MOVING = [str(each) for each, traits in WORKLOADS.items() if traits.in_profiles]
FOUR = ("--backend", "cpu", "--ranks", 4)
SIX = ("--backend", "cpu", "--ranks", 6, "--ranks-per-node", 2)
COMMAND = [sys.executable, "-m", "commval", "run"]


def run(*arguments, command=COMMAND, **environment):
    return subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def report(*arguments, code, **environment):
    result = run(*arguments, "-o", "json", **environment)
    assert result.returncode == code, result.stderr + result.stdout[:4000]
    return json.loads(result.stdout)


def replayed(bundle):
    return json.loads(replay(read_bundle(bundle))[0].to_json())


def write_specs(folder, *specs):
    documents = [
        {
            "apiVersion": "commval.dev/v1alpha1",
            "kind": "CommValidation",
            "metadata": {"name": f"spec-{place}"},
            "spec": {"profile": "quick", **spec},
        }
        for place, spec in enumerate(specs)
    ]
    (folder / "spec.yaml").write_text(yaml.safe_dump_all(documents))
    return folder / "spec.yaml"


def only(workload):
    return {"workloads": [{"type": workload}]}


@pytest.mark.mpi
def test_without_a_file_quick_runs_and_passes(tmp_path):
    result = run(*FOUR, "-o", "json", TMPDIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
    [group] = json.loads(result.stdout)["groups"]
    assert {each["type"]: each["verdict"] for each in group["workloads"]} == dict.fromkeys(
        MOVING, "Passed"
    )
    assert group["name"] == "quick"
    assert all(f"{workload}: " in result.stderr for workload in MOVING)
    assert not processes_with(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.mpi
def test_heat_and_host_bandwidth_pass_and_catch_a_flipped_bit(tmp_path):
    workloads = [{"type": "host-bandwidth"}, {"type": "mnnvl-bandwidth"}]
    two = ("--backend", "cpu", "--ranks", 2)
    [group] = report(write_specs(tmp_path, {"heat": True, "workloads": workloads}), *two, code=0)[
        "groups"
    ]
    heat, host, pairs = (each["measurements"][0] for each in group["workloads"])
    assert [bool(gpu["tflops"]) for gpu in heat["gpus"]] == [True, True]
    assert host["busBandwidthGBps"] == min(gpu["gbps"] for gpu in host["gpus"])
    assert pairs["heatedBandwidthGBps"]

    spec = write_specs(tmp_path, {"heat": True, **only("host-bandwidth")})
    [group] = report(spec, *two, "--inject", "bitflip:rank=1", code=1)["groups"]
    [finding] = group["findings"]
    assert [each["rank"] for each in finding["suspects"]] == [1]
    assert finding["workloads"] == ["heat", "host-bandwidth"]
    assert "wrong matrix products" in finding["message"]


@pytest.mark.mpi
def test_a_flipped_bit_fails_every_workload_and_names_its_rank():
    result = report(QUICK, *SIX, "--inject", "bitflip:rank=2", code=1)
    [group] = result["groups"]
    assert {each["verdict"] for each in group["workloads"]} == {"Failed"}
    [finding] = group["findings"]
    assert finding["kind"] == "DataCorruption"
    assert finding["suspects"] == [{"node": "node-1", "gpu": 0, "rank": 2}]
    assert result["drill"]


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("drill", "ranks", "kind", "code"),
    [
        ("slow:rank=3,factor=10", 6, "LowBandwidth", 1),
        ("hang:rank=3", 4, "Hang", 1),
        ("crash:rank=3", 4, "Crash", 3),
        pytest.param("hang:rank=3", 6, "Hang", 1, marks=pytest.mark.exhaustive),
        pytest.param("crash:rank=3", 6, "Crash", 3, marks=pytest.mark.exhaustive),
    ],
)
def test_a_drill_names_its_rank(tmp_path, drill, ranks, kind, code):
    spec = write_specs(tmp_path, {**only("mnnvl-bandwidth"), "timeouts": {"stall": "10s"}})
    shape = ("--backend", "cpu", "--ranks", ranks, "--ranks-per-node", 2)
    [finding] = report(spec, *shape, "--inject", drill, code=code)["groups"][0]["findings"]
    assert finding["kind"] == kind
    assert finding["suspects"] == [{"node": "node-1", "gpu": 1, "rank": 3}]


@pytest.mark.mpi
def test_a_link_that_drops_names_its_rank_alone_and_the_rest_is_not_tested():
    shape = ("--backend", "cpu", "--ranks", 4, "--ranks-per-node", 2)
    [group] = report(QUICK, *shape, "--inject", "linkdown:rank=2", code=1)["groups"]
    [finding] = group["findings"]
    assert (finding["kind"], "Xid 149" in finding["message"]) == ("LinkErrors", True)
    assert finding["suspects"] == [{"node": "node-1", "gpu": 0, "rank": 2}]
    assert [each["verdict"] for each in group["workloads"]] == ["Failed"] + ["Inconclusive"] * 6


@pytest.mark.mpi
def test_a_drill_by_variable_and_a_secret_that_a_library_prints(tmp_path):
    """Python warns of a bad PYTHONWARNINGS as it starts, and quotes it."""
    env = [
        {"name": "COMMVAL_INJECT", "value": "linkdown:rank=1"},
        {"name": "PYTHONWARNINGS", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        {"name": "RETRIES", "value": "149"},
    ]
    spec = write_specs(tmp_path, {**only("allreduce"), "env": env})
    options = ("--backend", "cpu", "--ranks", 2, "--bundle", bundle := tmp_path / "b.zip")
    result = report(spec, *options, code=1, PYTHONWARNINGS="qzqzqzqzqz")
    [finding] = result["groups"][0]["findings"]
    assert [suspect["rank"] for suspect in finding["suspects"]] == [1]
    assert "${PYTHONWARNINGS}" in finding["logExcerpt"]
    assert "): 149," in finding["logExcerpt"]
    assert "qzq" not in json.dumps(result) + repr(read_bundle(bundle))
    assert replayed(bundle) == result


@pytest.mark.mpi
def test_hosts_by_ssh_and_several_documents(rig):
    for host in ("tray-a", "tray-b"):
        (rig.pods / host).mkdir(parents=True)
    rig.hostfile.write_text("tray-a slots=1\ntray-b slots=1\n")
    spec = write_specs(
        rig.folder, only("allreduce"), {**only("mnnvl-memory"), "target": {"expectedNodes": 3}}
    )
    arguments = (spec, "--backend", "cpu", "--hostfile", rig.hostfile)
    environment = {**LOOPBACK, "PATH": rig.path, "GLOO_SOCKET_IFNAME": "lo"}
    result = report(*arguments, "--bundle", rig.folder / "b.zip", code=3, **environment)
    assert replayed(rig.folder / "b.zip") == result
    first, second = result["groups"]
    assert (first["verdict"], first["nodes"]) == ("Passed", ["tray-a", "tray-b"])
    assert [finding["kind"] for finding in second["findings"]] == ["MissingNodes"]
    assert second["workloads"][0]["verdict"] == "Passed"

    (rig.pods / "tray-b").rmdir()
    [finding] = report(*arguments, code=3, **environment)["groups"][0]["findings"]
    assert finding["kind"] == "SetupError"
    assert "Could not resolve hostname tray-b" in finding["message"]


@pytest.mark.mpi
def test_ctrl_c_reports_what_was_not_tested_and_leaves_nothing(tmp_path):
    spec = write_specs(tmp_path, {"profile": "burn-in", **only("mnnvl-bandwidth")}, {})
    bundle = tmp_path / "b.zip"
    with subprocess.Popen(
        [*COMMAND, spec, "--backend", "cpu", "--ranks", "2", "-ojson", "--bundle", bundle],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "round 1 done" in line)
        os.killpg(process.pid, signal.SIGINT)
        groups = json.loads(process.communicate()[0])["groups"]
    assert process.returncode == 3
    assert [group["verdict"] for group in groups] == ["Inconclusive"] * 2
    assert replayed(bundle)["groups"] == groups
    assert not processes_with(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "--backend cpu"),
        ((*FOUR, "--inject", "bitflip:rank=4"), "ranks are 0 to 3"),
        ((*FOUR, "--inject", "melt:rank=1"), "not a drill"),
        ((*FOUR, "--inject", "hang:rank=1", "--inject", "crash:rank=2"), "one drill"),
        ((*FOUR, "--ranks-per-node", 3), "do not divide"),
        ((*FOUR, "--profile", "quick", "--duration", "2h"), "--duration is for a burn-in"),
        ((*FOUR, "--share-gpu"), "cuda backend"),
        ((*FOUR, "--hostfile", "absent"), "absent"),
        ((*FOUR, "--baseline", "absent"), "absent"),
        ((*FOUR, "--bundle", "absent/b.zip"), "cannot be written"),
        (("--backend", "cpu", "--ranks", 5000), "limit of 4096"),
    ],
)
@pytest.mark.mpi
def test_bad_input_is_refused_before_anything_runs(arguments, words):
    result = run(QUICK, *arguments, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_all_that_is_missing_is_named_at_once():
    without = "sys.modules['mpi4py'] = None; shutil.which = lambda *_, **__: None"
    program = f"import shutil, sys; {without}; from commval_cli import main; main()"
    result = run(command=[sys.executable, "-c", program, "run"], CUDA_VISIBLE_DEVICES="")
    packages, mpi, driver = result.stderr.splitlines()
    assert result.returncode == 2
    assert f"{sys.executable} -m pip install '.[cuda]'" in packages
    assert "apt install openmpi-bin" in mpi
    assert "NVIDIA driver" in driver


@pytest.mark.mpi
@pytest.mark.exhaustive
@pytest.mark.parametrize("workload", MOVING)
def test_each_workload_alone_passes_and_catches_a_flipped_bit(tmp_path, workload):
    spec = write_specs(tmp_path, only(workload))
    assert report(spec, *FOUR, code=0)["verdict"] == "Passed"
    findings = report(spec, *FOUR, "--inject", "bitflip:rank=2", code=1)["groups"][0]["findings"]
    assert [finding["kind"] for finding in findings] == ["DataCorruption"]


@pytest.mark.mpi
@pytest.mark.exhaustive
@pytest.mark.timeout(3600)
def test_twenty_healthy_runs_in_a_row_give_no_finding():
    for _ in range(20):
        assert report(QUICK, *SIX, code=0)["groups"][0]["findings"] == []

"""`commval run --backend cuda`, as a user calls it. COMMVAL_TEST_HOSTFILE adds a whole rack."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.gpu.validation import two_ranks, validate
from commval_workloads.backends.cuda.driver import attribute
from commval_workloads.backends.cuda.imex import has_imex_channel

pytestmark = pytest.mark.gpu

OWN_KERNELS = ["mnnvl-memory", "mnnvl-bandwidth", "moe-alltoall"]
OPTIONS = {"allreduce": {"sizes": ["1Ki", "1Mi"], "iterations": 5}}


def run(workloads, *flags, **spec):
    listed = [{"type": name, **OPTIONS.get(name, {})} for name in workloads]
    return validate({"profile": "quick", "workloads": listed, **spec}, *flags).groups[0]


def findings(group):
    return [(str(finding.kind), finding.suspects) for finding in group.findings]


def named(group):
    with_suspects = (each for each in group.findings if each.suspects)
    return [(each.kind, [suspect.rank for suspect in each.suspects]) for each in with_suspects]


@pytest.fixture
def hostfile():
    if not (path := os.environ.get("COMMVAL_TEST_HOSTFILE")):
        pytest.skip("FABRIC handles and NVLS between trays: set COMMVAL_TEST_HOSTFILE to a rack")
    return path


def test_data_moves_between_processes(gpu_count):
    group = run(OWN_KERNELS, *two_ranks(gpu_count))
    # Nothing can judge the speed of ranks that share a GPU.
    assert all(each == ("NotTested", []) for each in findings(group))
    assert gpu_count < 2 or group.verdict == "Passed"
    assert [(bool(w.measurements), w.not_tested) for w in group.workloads[1:]] == [(True, [])] * 3
    used = {name for w in group.workloads for each in w.measurements for name in each.transports}
    assert used == {"posix"}


def test_a_flipped_bit_is_caught_by_every_workload(gpu_count):
    workloads = [*OWN_KERNELS, "custom-allreduce", "allreduce"]
    group = run(workloads, *two_ranks(gpu_count), "--inject", "bitflip:rank=1")
    corruption = [finding for finding in group.findings if finding.kind == "DataCorruption"]
    assert group.verdict == "Failed"
    assert {name for finding in corruption for name in finding.workloads} == set(workloads)


@pytest.mark.parametrize("workload", ["moe-alltoall", "mnnvl-bandwidth"])
def test_a_rank_that_hangs_is_named_and_not_waited_for_again(gpu_count, workload):
    flags = (*two_ranks(gpu_count), "--inject", "hang:rank=1")
    group = run([workload, "allreduce"], *flags, timeouts={"stall": "10s"})
    assert named(group) == [("Hang", [1])]
    assert [each.verdict for each in group.workloads] == ["Passed", "Failed", "Inconclusive"]


def test_a_link_that_drops_names_its_rank(gpu_count):
    flags = ["--ranks", "4", "--ranks-per-node", "2"] + ["--share-gpu"] * (gpu_count < 4)
    group = run(OWN_KERNELS, *flags, "--inject", "linkdown:rank=2")
    assert (group.verdict, named(group)) == ("Failed", [("LinkErrors", [2])]), group.findings


@pytest.mark.parametrize(("refusals", "verdict"), [(3, "Passed"), (1000, "Inconclusive")])
def test_error_802_is_waited_out(gpu_count, tmp_path, refusals, verdict):
    """Everything but the refusal is real."""
    source, library = Path(__file__).with_name("late_driver.c"), tmp_path / "late_driver.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    settings = {"LD_PRELOAD": library, "REFUSALS": refusals, "TRIES": tmp_path / "tries"}
    group = run(
        ["mnnvl-memory"],
        *two_ranks(gpu_count),
        env=[{"name": name, "value": str(value)} for name, value in settings.items()],
        timeouts={"fabric": "15s", "stall": "10s"},
    )
    assert (tmp_path / "tries").stat().st_size > 3
    assert group.verdict == verdict
    assert findings(group) == [("SetupError", [])] * (verdict != "Passed")
    assert all("802" in finding.message for finding in group.findings)
    assert [bool(info.gpu.uuid) for info in group.ranks] == [True, True]


def test_fabric_handles_without_an_imex_channel(gpu_count):
    if has_imex_channel():
        pytest.skip("the finding for no IMEX channel: this machine has one")
    group = run(["mnnvl-memory"], *two_ranks(gpu_count), "--handle-type", "fabric")
    [finding] = group.findings
    assert (group.verdict, finding.kind) == ("Inconclusive", "SetupError")
    assert "IMEX" in finding.message


def test_nvls_without_multicast(gpu_count):
    if gpu_count > 1 and attribute(0, "MULTICAST_SUPPORTED"):
        pytest.skip("the finding for no multicast: this machine has it")
    group = run(["nvls-allreduce"], *two_ranks(gpu_count))
    assert (group.verdict, findings(group)) == ("Inconclusive", [("NotTested", [])])
    assert "multicast" in group.findings[0].message


def test_nccl_on_sockets(gpu_count):
    """Ranks that share a GPU have nothing else, so that is the set-up's doing."""
    group = run(
        ["allreduce"], *two_ranks(gpus=1), env=[{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}]
    )
    assert (group.verdict, findings(group)) == ("Inconclusive", [("SetupError", [])])
    assert "via NET/Socket" in group.findings[0].log_excerpt
    sums = [m for w in group.workloads for m in w.measurements if m.collective == "allreduce"]
    assert {(each.algorithm in ("RING", "TREE"), *each.transports) for each in sums} == {
        (True, "NET/Socket")
    }


def test_every_collective_and_layout_on_four_ranks(gpu_count):
    collectives = ["allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "sendrecv"]
    sweep = {"collectives": collectives, "modes": ["eager", "graph"], "sizes": ["64Ki"]}
    workloads = [{"type": "allreduce", "iterations": 2, **sweep}, {"type": "tp-cycle"}]
    sharing = ["--share-gpu"] * (gpu_count < 4)
    group = validate({"workloads": workloads}, "--ranks", "4", *sharing).groups[0]
    assert findings(group) == [("SetupError", [])] * len(sharing)
    _, swept, cycled = group.workloads
    assert (len(swept.measurements), swept.not_tested, cycled.not_tested) == (12, [], [])
    assert all(each.transports for each in swept.measurements + cycled.measurements)


def test_this_machine_over_nvlink(gpu_count):
    if gpu_count < 4 or not attribute(0, "MULTICAST_SUPPORTED"):
        pytest.skip("NVLink, multimem and NCCL's NVLS need 4 GPUs behind an NVSwitch")
    group = validate({"profile": "standard"}).groups[0]
    assert (group.verdict, group.findings) == ("Passed", [])


@pytest.mark.timeout(1200)
def test_a_rack(hostfile):
    group = validate({"profile": "standard"}, "--hostfile", hostfile).groups[0]
    assert (group.verdict, group.findings) == ("Passed", [])


def test_a_rack_names_the_gpu_that_corrupts(hostfile):
    [finding] = run(
        ["mnnvl-bandwidth"], "--hostfile", hostfile, "--inject", "bitflip:rank=5"
    ).findings
    assert (finding.kind, [suspect.rank for suspect in finding.suspects]) == ("DataCorruption", [5])

"""The kernels across processes, through handles and real peer mappings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from commval_workloads.supervisor.mpi.mpirun import find_mpirun

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=["two", "four or every GPU"])
def results(request, gpu_count):
    ranks = 2 if request.param == "two" else max(4, gpu_count)
    # Processes on one GPU take turns, so each wait costs milliseconds.
    rounds = 1000 if ranks <= gpu_count else 10
    mpirun = find_mpirun()
    command = [mpirun.path, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    command += ["-np", str(ranks), sys.executable, "-m", "mpi4py"]  # which aborts on an exception
    command += ["-m", "tests.gpu.rank_program", str(rounds)]
    run = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=mpirun.rank_defaults() | os.environ,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return json.loads(run.stdout.partition("RESULTS")[2]) | {"ranks": ranks}


@pytest.mark.parametrize("kernel", ["OneShot", "TwoShot", "Nvls", "Experts", "Multimem"])
def test_exact_results_eager_and_in_graphs(results, kernel):
    if isinstance(results[kernel], str):
        pytest.skip(f"{kernel}: {results[kernel]}")
    assert results[kernel] == [0] * results["ranks"]


def test_the_nvls_workload_with_a_loop_over_peers_for_the_switch(results):
    assert len(results["nvls cases"]) == 6
    for case in results["nvls cases"]:
        assert (case["checked"], case["mismatches"], case["unsupported"]) == (True, [], None)


def test_a_timeout_names_the_rank_that_never_arrived(results):
    assert results["blamed"] == [None if rank == 1 else [1] for rank in range(results["ranks"])]


def test_nvml_finds_each_ranks_gpu(results):
    query = ["nvidia-smi", "--query-gpu=uuid,pci.bus_id", "--format=csv,noheader"]
    listed = subprocess.check_output(query, text=True).splitlines()
    assert {f"{gpu['uuid']}, {gpu['pciAddress']}" for gpu in results["gpus"]} <= set(listed)
    assert [health.get("error") for health in results["health"]] == [None] * results["ranks"]


def test_nvml_foresees_the_gpu_that_cuda_gives(results):
    assert results["foreseen"] == results["gpus"]


def test_nccl_connects_nothing_inside_a_transfer(results):
    steps = results["steps that connected"]
    assert steps == [["connect"]] * results["ranks"]


def test_subgroups_are_freed_after_graphs_and_can_be_made_again(results):
    assert results["pairs"] == {"right": [True, True], "left": 1}

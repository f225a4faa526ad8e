"""Heat, host copies and stock tools on a real GPU, through `commval run`."""

import shutil

import pytest

from benchmarks.gpu.validation import two_ranks, validate

pytestmark = pytest.mark.gpu

SMALL = {"sizes": ["1Mi"], "iterations": 2}


def run(gpu_count, workloads, *flags, **spec):
    spec = {"profile": "quick", "workloads": workloads, **spec}
    return validate(spec, *two_ranks(gpu_count), *flags).groups[0]


def test_every_kind_of_transfer_is_exact_under_heat(gpu_count):
    both_modes = {"modes": ["eager", "graph"], **SMALL}
    workloads = [
        {"type": "mnnvl-bandwidth", **SMALL},
        {"type": "moe-alltoall"},
        {"type": "custom-allreduce", **both_modes},
        {"type": "allreduce", **both_modes},
        {"type": "host-bandwidth"},
    ]
    group = run(gpu_count, workloads, heat=True)
    # NCCL cannot use NVLink between ranks that share a GPU.
    assert {each.kind for each in group.findings} <= {"SetupError"}, group.findings
    assert [(bool(w.measurements), w.not_tested) for w in group.workloads[1:]] == [(True, [])] * 6
    for gpu in group.workloads[1].measurements[0].gpus:
        assert gpu.tflops
        assert gpu.conditions.temperature_c
        assert gpu.conditions.sm_clock_mhz


@pytest.mark.parametrize(
    ("workload", "kind"), [("heat", "GpuFault"), ("host-bandwidth", "DataCorruption")]
)
def test_a_flipped_bit_names_its_gpu(gpu_count, workload, kind):
    [found] = run(gpu_count, [{"type": workload}], "--inject", "bitflip:rank=1").findings
    assert (found.kind, [each.rank for each in found.suspects]) == (kind, [1])


@pytest.mark.parametrize(
    ("launch", "command", "cases"),
    [
        ("mpi", ["all_reduce_perf", "-b", "1K", "-e", "1M", "-f", "32"], 3),
        ("perNode", ["nvbandwidth", "-t", "host_to_device_memcpy_ce"], 1),
    ],
    ids=["nccl-tests", "nvbandwidth"],
)
def test_a_stock_tool_runs_as_a_command(gpu_count, launch, command, cases):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]} on PATH")
    workload = {"type": "command", "name": "stock", "command": command, "launch": launch}
    shared = [{"name": "NCCL_TESTS_DEVICE", "value": "0"}] * (gpu_count < 2)
    group = run(gpu_count, [workload], env=shared)
    assert (group.verdict, group.findings) == ("Passed", [])
    assert len(group.workloads[-1].measurements) == cases

"""A passive reading of the real GPU, beside a job that keeps it busy."""

import json
import subprocess
import sys

import pynvml
import pytest

from commval.evidence.framing import read_evidence

pytestmark = pytest.mark.gpu

JOB = """
import select, sys, torch
a = torch.ones(8192, 8192, device="cuda", dtype=torch.bfloat16)
print("busy", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    assert (a @ a).min().item() == 8192
"""
# It stays after its reading, with NVML open, so that the test can look at it.
READER = """
import sys
from commval.evidence.framing import encode_evidence
from commval_workloads.reader import read_machine
print(encode_evidence(read_machine()).decode().replace("\\n", " "), flush=True)
print(open("/proc/self/maps").read().count("nvidia-uvm"), flush=True)
sys.stdin.read()
"""


def started(program):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", program], **pipes)


def contexts():
    """Counted, as NVML may give the PIDs of another namespace."""
    return len(pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0)))


def test_it_reads_a_busy_gpu_and_opens_no_context(gpu_count):
    pynvml.nvmlInit()
    idle = contexts()
    with started(JOB) as job:
        assert job.stdout.readline() == b"busy\n"
        assert contexts() == idle + 1
        with started(READER) as reader:
            reading = read_evidence(reader.stdout.readline()).health_after[0]
            assert (reader.stdout.readline(), contexts()) == (b"0\n", idle + 1)
        command = [sys.executable, "-m", "commval", "run", "--profile", "passive", "-o", "json"]
        (group,) = json.loads(subprocess.run(command, capture_output=True).stdout)["groups"]
    print(reading.conditions, *reading.links[:2], group["findings"], group["notes"], sep="\n")
    assert job.returncode == 0
    assert (reading.error, reading.gpu.uuid[:4]) == (None, "GPU-")
    assert len(group["healthAfter"]) == gpu_count
    # A VM may be shown no NVLinks, and a container only some GPUs. Neither reading is clean.
    assert [each for each in group["findings"] if "NVML listed" not in each["message"]] == []

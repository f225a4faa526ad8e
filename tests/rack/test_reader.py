"""The passive profile's program and `commval run`, over the stand-in for NVML. It needs no GPU."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from commval.evidence.model import GpuHealth, GpuInfo
from commval.loading.flags import load_with_flags
from commval_workloads import reader
from commval_workloads.supervisor import local_reading
from lab.rack import nvml
from lab.standins.nvidia_runtime import NvidiaRuntime

GPU_IS_LOST = "!15"


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    return NvidiaRuntime(tmp_path_factory.mktemp("nvidia"))


@pytest.fixture
def read(runtime, monkeypatch, tmp_path):
    """Reads a GB200 tray with these changes to GPU 1, on a PCI bus that has so many GPUs."""

    def read(changes, on_the_bus=4):
        gpus = nvml.healthy_gpus("gb200", 0)
        gpus[1] |= changes
        runtime.fit("tray", gpus)
        for name, value in runtime.on_node("tray").items():
            monkeypatch.setenv(name, value)
        for number in range(on_the_bus):
            (device := tmp_path / str(number)).mkdir()
            (device / "vendor").write_text("0x10de\n")
            (device / "class").write_text("0x030200\n")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        monkeypatch.setattr(local_reading, "PCI_DEVICES", tmp_path)
        (group,) = local_reading.read_here(
            load_with_flags(None, {"profile": "passive"})
        ).report.groups
        return group.verdict, [(e.kind, [s.gpu for s in e.suspects]) for e in group.findings]

    return read


@pytest.mark.parametrize(
    ("changes", "on_the_bus", "expected"),
    [
        ({}, 4, ("Passed", [])),
        ({"field.165.7": 0}, 0, ("Failed", [("LinkDown", [1])])),
        ({"field.165.7": 0, "mig": 1}, 4, ("Inconclusive", [("NotTested", [])])),
        ({"reachable": GPU_IS_LOST}, 4, ("Failed", [("LinkDown", [1])])),
        ({}, 5, ("Inconclusive", [("NotTested", [])])),
    ],
)
def test_it_reads_every_gpu_of_this_machine(read, changes, on_the_bus, expected):
    assert read(changes, on_the_bus) == expected


def test_the_command_says_that_no_driver_is_loaded(runtime):
    runtime.fit("bare", [])
    command = [sys.executable, "-m", "commval", "run", "--profile", "passive", "-o", "json"]
    done = subprocess.run(command, env=os.environ | runtime.on_node("bare"), capture_output=True)
    (finding,) = json.loads(done.stdout)["groups"][0]["findings"]
    assert (done.returncode, finding["kind"]) == (3, "SetupError")
    assert "Driver Not Loaded" in finding["message"]


def test_it_loads_nothing_that_could_open_a_context():
    program = "import sys, commval_workloads.reader; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"torch", "cuda", "mpi4py"}.isdisjoint(loaded)


def test_a_gpu_that_hangs_hides_no_other(monkeypatch):
    released = threading.Event()

    def read_gpu(index, gpu):
        released.wait(60 * (index == 0))
        return GpuHealth(gpu=GpuInfo(index=index, name="GB200"))

    monkeypatch.setattr(reader, "_list_gpus", lambda: [0, 1])
    monkeypatch.setattr(reader, "_read_gpu", read_gpu)
    evidence = reader.read_machine(seconds=1)
    released.set()
    assert [each.error for each in evidence.health_after] == ["NVML: no answer in 1 s", None]

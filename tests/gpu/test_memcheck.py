import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

OVERRUN = """
import torch
from benchmarks.gpu.stream_ranks import StreamRanks
from commval_workloads.backends.cuda import compiler
rig = StreamRanks()
target, source = (torch.zeros(4096, dtype=torch.uint8, device=rig.device) for _ in range(2))
rig.modules.get(compiler.DATA).launch("copy", 2, 256, target.data_ptr(), source.data_ptr(), 1028)
torch.cuda.synchronize()
"""


@pytest.fixture
def memcheck(gpu_count):
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("memcheck: compute-sanitizer is not on PATH")
    return lambda *arguments: subprocess.run(
        [sanitizer, "--tool", "memcheck", "--error-exitcode", "9", sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        # torch's pool would hide an overrun inside one large allocation.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
    )


def test_the_kernels_are_clean(memcheck):
    files = ("tests/gpu/test_stream_ranks.py", "tests/gpu/test_data.py")
    chosen = "eager or any_start or copy or flipped"
    run = memcheck("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *files, "-k", chosen)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "100 passed" in run.stdout
    assert "ERROR SUMMARY: 0 errors" in run.stdout


def test_one_vector_too_many_would_be_seen(memcheck):
    assert "Invalid __global__ read of size 16" in memcheck("-c", OVERRUN).stdout

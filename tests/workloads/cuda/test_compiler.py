"""The kernels compile with no GPU, and ranks share the result."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from commval_workloads.backends.cuda import compiler
from commval_workloads.errors import SetupError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(compiler.CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    seen, compile_ = [], compiler._compile

    def counting(name, *arguments):
        seen.append(name)
        return compile_(name, *arguments)

    monkeypatch.setattr(compiler, "_compile", counting)
    return seen


FORMATS = ("float32", "float16", "bfloat16")
KERNELS = {
    "data.cu": ["copy", "delay", "fill_bits", "check_bits"]
    + [f"{v}_{p}_{f}" for v in ("fill", "check") for p in ("term", "total") for f in FORMATS],
    "packet_allreduce.cu": [f"{shots}_shot_{f}" for shots in ("one", "two") for f in FORMATS],
    "nvls_allreduce.cu": [f"allreduce_{f}" for f in FORMATS],
    "barrier.cu": ["meet"],
    "moe.cu": ["dispatch", "combine"],
}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_90", "sm_100", "sm_103"])
@pytest.mark.parametrize("program", compiler.PROGRAMS, ids=lambda p: p.file + "+mm" * p.multimem)
def test_every_kernel_compiles(program, architecture):
    image = compiler.cubin(program, architecture)
    assert image.startswith(b"\x7fELF")
    assert [name for name in KERNELS[program.file] if f".text.{name}\0".encode() not in image] == []


def test_multimem_is_really_in_that_form():
    """Ampere has no such instruction, so only the loop over peers assembles for it."""
    assert compiler.cubin(compiler.NVLS_PEER_LOOP, "sm_80")
    with pytest.raises(SetupError, match=r"(?s)nvls_allreduce\.cu with -arch=sm_80.*multimem"):
        compiler.cubin(compiler.NVLS_MULTIMEM, "sm_80")


def test_a_rack_of_ranks_compiles_once(compilations):
    start = threading.Barrier(72)

    def rank(_):
        start.wait()
        return compiler.cubin(compiler.MOE, "sm_90")

    with ThreadPoolExecutor(72) as pool:
        assert len(set(pool.map(rank, range(72)))) == 1
    assert compilations == ["moe.cu"]


def test_an_architecture_has_its_own_entry():
    assert compiler.cubin(compiler.MOE, "sm_90") != compiler.cubin(compiler.MOE, "sm_100")


def test_a_damaged_entry_is_replaced(cache, compilations):
    image = compiler.cubin(compiler.MOE, "sm_90")
    [entry] = cache.glob("*.cubin")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [compiler.cubin(compiler.MOE, "sm_90") for _ in range(2)] == [image, image]
    assert len(compilations) == 2


def test_no_usable_folder_only_costs_time(cache):
    cache.write_text("a file where the folder should be")
    assert compiler.cubin(compiler.MOE, "sm_90").startswith(b"\x7fELF")

"""Compiles the kernels with NVRTC, once for all the processes that share a cache folder.

`python -m commval_workloads.backends.cuda.compiler` fills the cache ahead of time, with no GPU.
"""

import fcntl
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from commval_workloads.errors import SetupError

ARCHITECTURES = ("sm_90", "sm_100", "sm_103")
CACHE_VARIABLE = "COMMVAL_CACHE_DIR"


@dataclass(frozen=True)
class Program:
    file: str
    multimem: bool = False


DATA = Program("data.cu")
BARRIER = Program("barrier.cu")
PACKET_ALLREDUCE = Program("packet_allreduce.cu")
MOE = Program("moe.cu")
NVLS_MULTIMEM = Program("nvls_allreduce.cu", multimem=True)
NVLS_PEER_LOOP = Program("nvls_allreduce.cu")
PROGRAMS = (DATA, BARRIER, PACKET_ALLREDUCE, MOE, NVLS_MULTIMEM, NVLS_PEER_LOOP)


def cubin(program: Program, architecture: str) -> bytes:
    """The cache only saves time: a damaged entry or a read-only folder means compiling again."""
    folder = resources.files("commval_workloads") / "kernels"
    source = (folder / program.file).read_bytes()
    headers = {f.name: f.read_bytes() for f in folder.iterdir() if f.name.endswith(".cuh")}
    options = [f"-arch={architecture}", "-std=c++17", f"-DMULTIMEM={program.multimem:d}"]
    inputs = (source, sorted(headers.items()), options, _nvrtc("nvrtcVersion"))
    entry = _cache_folder() / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}.cubin"
    if image := _read(entry):
        return image
    with _locked(entry):
        if image := _read(entry):
            return image
        image = _compile(program.file, source, headers, options)
        with suppress(OSError):
            entry.write_bytes(hashlib.sha256(image).digest() + image)
        return image


def _cache_folder() -> Path:
    if folder := os.environ.get(CACHE_VARIABLE):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "commval"


def _read(entry: Path) -> bytes | None:
    """The checksum also tells a file that another rank is still writing."""
    try:
        content = entry.read_bytes()
    except OSError:
        return None
    digest, image = content[:32], content[32:]
    return image if hashlib.sha256(image).digest() == digest else None


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(entry.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
        yield


def _compile(name: str, source: bytes, headers: dict[str, bytes], options: list[str]) -> bytes:
    names = [header.encode() for header in headers]
    [program] = _nvrtc(
        "nvrtcCreateProgram", source, name.encode(), len(names), list(headers.values()), names
    )
    try:
        [failed] = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if failed:
            log = _fetch("nvrtcGetProgramLog", program).decode(errors="replace").rstrip("\0\n")
            raise SetupError(f"NVRTC cannot compile {name} with {options[0]}: {log}")
        return _fetch("nvrtcGetCUBIN", program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(name: str, program: object) -> bytes:
    [size] = _nvrtc(f"{name}Size", program)
    buffer = bytearray(size)
    _nvrtc(name, program, buffer)
    return bytes(buffer)


def _nvrtc(name: str, *arguments: object) -> list[Any]:
    try:
        result, *values = getattr(nvrtc, name)(*arguments)
    except RuntimeError as error:
        raise SetupError(f"NVRTC is missing; torch's CUDA build brings it: {error}") from error
    if result:
        raise SetupError(f"{name} failed with {result.name}")
    return list(values)


if __name__ == "__main__":
    for each_architecture in sys.argv[1:] or ARCHITECTURES:
        for each_program in PROGRAMS:
            cubin(each_program, each_architecture)

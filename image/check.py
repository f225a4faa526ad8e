"""Builds both images on a fresh Debian base and runs a validation in them."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from image import arm64
from image.buildah import Buildah, CheckError
from lab import tools

TARGETS = ("operator", "workloads")
# buildah leaves this in the bounding set to change user. With no_new_privs nothing can gain it.
_CAP_SETUID = 1 << 7
_NEEDED = {"buildah": "buildah", "debootstrap": "debootstrap", "ip": "iproute2"}
_IMPORTS_TORCH = "import importlib.util as u; print(bool(u.find_spec('torch')))"
_CUDA_LIBRARIES = """
import torch, pynvml
from cuda.bindings import nvrtc
assert torch.distributed.is_nccl_available()
for name, version in ("NCCL", torch.cuda.nccl.version()), ("NVRTC", nvrtc.nvrtcVersion()[1:]):
    print(name, ".".join(map(str, version)), end=", ")
print("CUDA", torch.version.cuda)
"""


def check(folder: Path) -> None:
    buildah = Buildah(folder)
    buildah.make_base()
    for target in TARGETS:
        buildah.build(target)
    tools.fetch()
    tools.why_no_mpi_operator()  # builds it while there is a network
    try:
        for target in TARGETS:
            _check_confinement(buildah, target)
        _check_contents(buildah)
        rehearsal = [sys.executable, "-u", "-m", "image.rehearsal", str(folder)]
        if subprocess.run(["unshare", "--net", *rehearsal]).returncode != 0:
            raise CheckError("the validation in the images")
        pins = {pin for target in TARGETS for pin in _libraries(buildah, target)}
    finally:
        buildah.remove_containers()
    print(f"ok: all {arm64.check_wheels(sorted(pins))} libraries have arm64 wheels")
    print(f"note: the images were built and run for {os.uname().machine} only")


def _check_confinement(buildah: Buildah, target: str) -> None:
    lines = buildah.run(target, "cat", "/proc/self/status").splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    masks = {name: int(status[name][0], 16) for name in status if name.startswith("Cap")}
    masks["CapBnd"] &= ~_CAP_SETUID
    held = [name for name, mask in masks.items() if mask]
    if "0" in status["Uid"] or held or status["NoNewPrivs"] != ["1"]:
        raise CheckError(f"{target} is not confined: user {status['Uid'][0]}, capabilities {held}")
    print(f"ok: {target} ({buildah.size(target)}) runs as user {status['Uid'][0]}, no capabilities")


def _check_contents(buildah: Buildah) -> None:
    if buildah.run("operator", "python3", "-c", _IMPORTS_TORCH) != "False":
        raise CheckError("the operator image holds torch")
    if keys := buildah.run("workloads", "find", "/etc/ssh", "-name", "ssh_host_*"):
        raise CheckError(f"the workloads image holds host keys: {keys}")
    mpi = buildah.run("workloads", "mpirun", "--version").splitlines()[0]
    print(f"ok: workloads has {mpi}, {buildah.run('workloads', 'python3', '-c', _CUDA_LIBRARIES)}")


def _libraries(buildah: Buildah, target: str) -> list[str]:
    return buildah.run(target, "pip", "freeze", "--exclude=commval").split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="keep the layers in this folder, and reuse them")
    keep: Path | None = parser.parse_args().keep
    if os.geteuid() != 0:
        sys.exit("Run this as root: debootstrap and buildah's chroot isolation need it.")
    if missing := [package for program, package in _NEEDED.items() if not shutil.which(program)]:
        sys.exit(f"Install what is missing: apt-get install {' '.join(missing)}")
    folder = (keep or Path(tempfile.mkdtemp(prefix="commval-images-", dir="/var/tmp"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        check(folder)
    except (CheckError, subprocess.CalledProcessError) as error:
        sys.exit(f"FAILED: {error}")
    finally:
        if keep is None:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()

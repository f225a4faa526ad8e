"""Adds commval to this Python, in a folder of its own.

The Dockerfile's `layered` target runs it with the Python of the user's image. It changes none of
their packages: what commval needs and they lack, or have too old, goes in front of them.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path

HOME = Path("/opt/commval")
INSTALL = Path(__file__).resolve().parent


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"USER_IMAGE needs Python 3.11 or later as python3, not {sys.version.split()[0]}")
    cuda = _cuda_of_torch()
    needs = (INSTALL / "workloads.txt").read_text().split()
    with tempfile.TemporaryDirectory() as folder:
        # From an environment that only sees their packages, pip cannot remove any of them.
        scratch = Path(folder)
        venv.create(scratch, symlinks=True)
        added = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        theirs = (each for each in sys.path if each.endswith(("site-packages", "dist-packages")))
        (added / "theirs.pth").write_text("\n".join(theirs))
        bindings = f"cuda-bindings=={cuda}.*"
        _install(scratch, bindings, *(each for each in needs if not each.startswith("torch")))
        # Their mpi4py may be built for another MPI.
        _install(
            scratch, "--no-deps", "--ignore-installed", "mpi4py", *INSTALL.glob("commval*.whl")
        )
        (added / "theirs.pth").unlink()
        shutil.copytree(added, HOME / "lib")

    # Their Python stays the one that runs, since CUDA's libraries are found relative to it.
    hook = Path(sysconfig.get_path("purelib"), "commval.pth")
    hook.parent.mkdir(parents=True, exist_ok=True)
    hook.write_text(f"import sys; sys.path.insert(0, {str(HOME / 'lib')!r})\n")
    (HOME / "bin").mkdir()
    (HOME / "bin" / "commval").write_text('#!/bin/sh\nexec python3 -P -m commval "$@"\n')
    (HOME / "bin" / "commval").chmod(0o755)
    _provide_open_mpi()


def _cuda_of_torch() -> str:
    try:
        import torch
    except ImportError as error:
        sys.exit(f"USER_IMAGE's python3 cannot import torch: {error}")
    release = tuple(map(int, metadata.version("torch").split(".")[:2]))
    if release < (2, 8) or not torch.version.cuda:
        sys.exit(f"USER_IMAGE needs a CUDA build of torch 2.8 or later, not {torch.__version__}")
    return torch.version.cuda.split(".")[0]


def _install(environment: Path, *arguments: object) -> None:
    """The image may have no pip. Its constraints are for its own environment, not for ours."""
    pip = next(INSTALL.glob("pip-*.whl")) / "pip"
    options = "--no-cache-dir", "--only-binary=:all:", "--no-warn-conflicts"
    command = [environment / "bin" / "python3", pip, "install", *options, *arguments]
    subprocess.run(list(map(str, command)), env=os.environ | {"PIP_CONSTRAINT": ""}, check=True)


def _provide_open_mpi() -> None:
    """The image's own if it is 4.1, which mpi-operator needs, and otherwise the distribution's."""
    if _is_open_mpi_4_1(shutil.which("mpirun")):
        return
    apt = ["apt-get", "install", "--yes", "--no-install-recommends", "openmpi-bin"]
    subprocess.run(apt, check=True)
    if not _is_open_mpi_4_1("/usr/bin/mpirun.openmpi"):
        sys.exit("USER_IMAGE has no Open MPI 4.1, and its apt offers another version")
    (HOME / "bin" / "mpirun").symlink_to("/usr/bin/mpirun.openmpi")
    (HOME / "bin" / "orted").symlink_to("/usr/bin/orted")


def _is_open_mpi_4_1(mpirun: str | None) -> bool:
    said = mpirun and subprocess.run([mpirun, "--version"], capture_output=True, text=True).stdout
    return any(f"({name}) 4.1." in (said or "") for name in ("Open MPI", "OpenRTE"))


if __name__ == "__main__":
    main()

"""Checks, on any machine, that each pinned library has an arm64 wheel."""

import json
import subprocess
import sys
from collections.abc import Iterable

from image.buildah import REPOSITORY, CheckError

# What the default base offers: Python 3.11 and glibc 2.36.
_PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 37))]


def check_wheels(pins: Iterable[str]) -> int:
    """Has pip resolve the pins, and all that they need, for arm64. Returns how many it found."""
    result = subprocess.run(
        [
            *(sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-"),
            *("--ignore-installed", "--only-binary=:all:", "--python-version=3.11"),
            "--target=unused",
            f"--constraint={REPOSITORY / 'constraints.txt'}",
            *(f"--platform={platform}" for platform in _PLATFORMS),
            *pins,
        ],
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        raise CheckError(f"the libraries do not resolve for arm64:\n{result.stderr}")
    chosen = {entry["metadata"]["name"]: entry for entry in json.loads(result.stdout)["install"]}
    if not any("nccl" in need for need in chosen["torch"]["metadata"].get("requires_dist", [])):
        raise CheckError("the arm64 wheel of torch is not a CUDA build")
    return len(chosen)

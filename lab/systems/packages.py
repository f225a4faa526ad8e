"""Unpacks Debian's packages into the checkout, in place of installing them."""

import shutil
import subprocess
import sys

from lab.systems import CACHE

ROOT = CACHE / "debian"
PACKAGES = (
    *("buildah", "debootstrap"),
    *("containerd", "containernetworking-plugins", "iproute2", "runc", "socat"),
    *("libpmix-dev", "munge", "slurm-client", "slurmctld", "slurmd"),
)


def unpack() -> None:
    """apt works out which of them, and of what they need, this machine lacks."""
    stamp = ROOT / ".installed"
    if stamp.exists() and stamp.read_text().split() == list(PACKAGES):
        return
    print(f"Fetching {', '.join(PACKAGES)} into {ROOT}", file=sys.stderr)
    shutil.rmtree(ROOT, ignore_errors=True)
    apt = ROOT / "apt"
    for folder in ("apt/lists/partial", "apt/archives/partial", "etc"):
        (ROOT / folder).mkdir(parents=True)
    for merged in ("bin", "lib", "sbin"):
        (ROOT / "usr" / merged).mkdir(parents=True)
        (ROOT / merged).symlink_to(f"usr/{merged}")
    settings = (f"Dir::State::lists={apt / 'lists'}", f"Dir::Cache={apt}", "Debug::NoLocking=1")
    command = ["apt-get", "-qq", *(f"--option={each}" for each in settings)]
    subprocess.run([*command, "update"], check=True)
    only_fetch = ["--yes", "--download-only", "--no-install-recommends", "--no-upgrade"]
    subprocess.run([*command, "install", *only_fetch, *PACKAGES], check=True)
    for package in apt.glob("archives/*.deb"):
        files = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
        subprocess.run(["tar", "-x", "--keep-directory-symlink"], input=files, cwd=ROOT, check=True)
    for program in list(ROOT.glob("usr/sbin/*-wlm")):  # as Slurm's install scripts would
        program.with_name(program.name.removesuffix("-wlm")).symlink_to(program.name)
    shutil.rmtree(apt)
    stamp.write_text("\n".join(PACKAGES))

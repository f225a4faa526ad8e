"""Builds the Dockerfile's images, and keeps them unpacked in a store that nodes start from."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from image.buildah import Buildah, image_name
from lab.processes import Process
from lab.systems import CACHE
from lab.systems.namespaces import is_inside, mount

_TARGETS = ("pause", "operator", "workloads")
PAUSE, OPERATOR, WORKLOADS = map(image_name, _TARGETS)
_STORE = CACHE / "containerd"
_NO_PLUGINS = '["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]'


def build() -> None:
    assert is_inside()
    mount("--types=tmpfs", "tmpfs", "/var/lib")  # buildah keeps a cache there, whatever its root
    (CACHE / "buildah").mkdir(exist_ok=True)
    buildah = Buildah(CACHE / "buildah")
    buildah.make_base()
    buildah.make_pause()
    buildah.build("operator")
    buildah.build("workloads")
    with _containerd() as ctr:
        for target in _TARGETS:
            stamp, identity = _STORE / f"{target}.imported", buildah.identity(target)
            if not stamp.exists() or stamp.read_text() != identity:
                with buildah.export(target) as archive:
                    subprocess.run(
                        [*ctr, "images", "import", "-"], stdin=archive.stdout, check=True
                    )
                stamp.write_text(identity)


def copy_store(to: Path) -> None:
    """Layers never change, so nodes share their files. Only the databases are a node's own."""
    subprocess.run(["cp", "--archive", "--link", _STORE, to], check=True)
    for database in to.glob("*/*.db"):
        database.unlink()
        shutil.copy(_STORE / database.relative_to(to), database)


@contextmanager
def _containerd() -> Iterator[list[str]]:
    """Gives the command that talks to it."""
    with tempfile.TemporaryDirectory() as folder:
        config, listening = Path(folder, "containerd.toml"), Path(folder, "socket")
        config.write_text(f"version = 2\ndisabled_plugins = {_NO_PLUGINS}\n")
        command = ["containerd", f"--config={config}", f"--root={_STORE}", f"--address={listening}"]
        containerd = Process(command, Path(folder, "log"), os.environ)
        try:
            containerd.wait_until(listening.exists, "containerd")
            yield ["ctr", f"--address={listening}", "--namespace=k8s.io"]
        finally:
            containerd.kill()


if __name__ == "__main__":
    build()

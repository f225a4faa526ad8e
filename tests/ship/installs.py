"""Virtual environments outside the checkout, which borrow their libraries from this one."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from lab import tools

_PROGRAMS = (tools.BIN, *os.get_exec_path())


def _needed(requirements, extras=("",), seen=None):
    """The installed distributions that these requirements pull in."""
    seen = {} if seen is None else seen
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in extras):
            key = (requirement.name.lower(), frozenset(requirement.extras))
            if key not in seen:
                seen[key] = metadata.distribution(requirement.name)
                _needed(seen[key].requires or [], ("", *requirement.extras), seen)
    return list(seen.values())


class Install:
    """Holds only the libraries that `requirements` declare, so an undeclared import fails."""

    def __init__(self, folder, requirements):
        self.folder = folder
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        self.libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        for distribution in _needed(requirements):
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (self.libraries / name).exists():
                    (self.libraries / name).symlink_to(distribution.locate_file(name))

    def pip_install(self, requirement):
        pip = [sys.executable, "-m", "pip", f"--python={self.bin / 'python'}", "install"]
        result = self.run(*pip, "--no-index", "--no-build-isolation", "--no-compile", requirement)
        assert result.returncode == 0, result.stderr
        return self

    def environment(self, *more_paths):
        path = os.pathsep.join(map(str, [self.bin, *more_paths]))
        return {"PATH": path, "HOME": str(self.folder), "KUBECONFIG": os.devnull}

    def run(self, *command, search=_PROGRAMS):
        return subprocess.run(
            list(map(str, command)),
            env=self.environment(*search),
            cwd=self.folder,
            capture_output=True,
            text=True,
        )

"""The other tests here change their machine freely, so it must not be the real one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab import tools

pytestmark = pytest.mark.systems


def test_files_and_interfaces_made_inside_are_not_seen_outside():
    files = [Path(folder, f"commval-{os.getpid()}") for folder in ("/etc", "/usr", "/run")]
    script = f"touch {' '.join(map(str, files))} && ip link add inside type bridge"
    inside = [sys.executable, "-m", "lab.systems", "run", "sh", "-c", script]
    subprocess.run(inside, check=True, cwd=tools.REPOSITORY)
    assert not any(file.exists() for file in files)
    assert "inside" not in subprocess.check_output(["ip", "link"], text=True)

import tarfile
from pathlib import Path

import pytest

RECORDED = Path(__file__).parent / "recorded"


@pytest.fixture
def recorded(tmp_path):
    """Unpacks a recorded job, and gives its folder."""

    def recorded(name):
        with tarfile.open(RECORDED / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path / name

    return recorded

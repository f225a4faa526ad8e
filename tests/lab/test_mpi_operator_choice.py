"""Where the real mpi-operator cannot be had, the run says so."""

import os
import subprocess
import sys

import pytest

from lab import tools

pytestmark = pytest.mark.slow

SUITE = """
import pytest, unittest.mock
from lab import tools
from lab.fixtures import mpi_controller

tools.why_no_mpi_operator = lambda: "no Go here"

@pytest.fixture
def cluster():
    return unittest.mock.Mock()

def test_scenario(mpi_controller):
    pass
"""


@pytest.mark.parametrize(
    ("required", "exit_code", "summary"),
    [("", 0, "1 passed, 1 skipped"), ("1", 1, "1 passed, 1 error")],
)
def test_it_is_skipped_aloud_unless_required(tmp_path, required, exit_code, summary):
    (tmp_path / "test_suite.py").write_text(SUITE)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", f"--rootdir={tmp_path}", tmp_path],
        env={
            **os.environ,
            "COMMVAL_REQUIRE_MPI_OPERATOR": required,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(tools.REPOSITORY),
        },
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == exit_code
    assert summary in result.stdout
    assert "the real mpi-operator was not tested: no Go here" in result.stdout

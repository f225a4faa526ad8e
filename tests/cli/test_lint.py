import json
import subprocess
import sys
from pathlib import Path

import pytest

from commval import __version__

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


def commval(*arguments, stdin=""):
    command = [sys.executable, "-m", "commval", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)


def test_every_example_is_valid():
    result = commval("lint", "-o", "json", *EXAMPLES)
    assert result.returncode == 0, result.stderr
    files = json.loads(result.stdout)["files"]
    assert [len(file["resources"]) > 0 for file in files] == [True] * len(EXAMPLES)


@pytest.mark.parametrize("command", ["lint", "run"])
def test_a_bad_spec_is_exit_code_2_without_a_traceback(command):
    spec = "apiVersion: commval.dev/v1alpha1\nkind: CommValidation\nmetadata: {name: a}\n"
    result = commval(command, "-", stdin=spec + "spec: {profle: quick}")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "error: -: spec.profle: unknown field; did you mean profile?\n"


def test_a_bad_file_does_not_hide_the_next(tmp_path):
    result = commval("lint", tmp_path / "absent.yaml", tmp_path, EXAMPLES[0])
    assert result.returncode == 2
    assert "No such file" in result.stderr
    assert "Is a directory" in result.stderr
    assert "is valid" in result.stdout


def test_terminal_escapes_in_a_file_stay_text():
    result = commval("lint", "-", stdin='"\\e[2Jkey": 1')
    assert r"\x1b[2Jkey" in result.stderr


def test_version():
    assert commval("--version").stdout == f"commval {__version__}\n"


def test_help_loads_nothing_heavy():
    code = "import sys, commval_cli; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in loaded
    assert not {"jinja2", "kopf", "kubernetes", "numpy", "pydantic", "torch"} & set(loaded)

from pathlib import Path

import pytest

from scripts import crds, reference

FILES = crds.generated_files() | reference.generated_files()


@pytest.mark.parametrize("path", FILES, ids=str)
def test_the_committed_file_is_current(path):
    committed = (Path(__file__).parents[2] / path).read_text(encoding="utf-8")
    assert committed == FILES[path], "run `make generate`"

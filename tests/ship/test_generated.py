import pytest

from monitoring.generate import files

GENERATED = files()


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_the_committed_file_is_what_the_code_generates(path):
    assert path.read_text() == GENERATED[path], "stale: run `make generate`"

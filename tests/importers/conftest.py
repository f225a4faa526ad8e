import pytest

from commval.importers import Expectations, analyze_files


@pytest.fixture(scope="session")
def analyze_all(tmp_path_factory):
    """The groups of a file with this content."""
    path = tmp_path_factory.mktemp("analyze") / "output.txt"

    def analyze_all(content, **expected):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return analyze_files([path], Expectations(**expected))

    return analyze_all


@pytest.fixture(scope="session")
def analyze(analyze_all):
    def analyze(content, **expected):
        (group,) = analyze_all(content, **expected)
        return group

    return analyze

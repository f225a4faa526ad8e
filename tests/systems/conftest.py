import pytest

from lab.systems import namespaces


@pytest.fixture(scope="session", autouse=True)
def _inside_the_namespaces():
    """These tests mount, and make interfaces, as root."""
    if not namespaces.is_inside():
        pytest.fail("run these with `make test-systems`, or `python -m lab.systems run pytest ...`")

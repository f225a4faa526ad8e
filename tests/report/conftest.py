import pytest

from tests.report.reports import DeadLinks, rack


@pytest.fixture(scope="session")
def healthy():
    return rack()


@pytest.fixture(scope="session")
def faulty():
    return rack(DeadLinks(rank=30))

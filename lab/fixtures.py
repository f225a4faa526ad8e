"""pytest fixtures. One lab serves the whole session, and is put back in order after each test."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from lab import tools
from lab.cluster import Lab, MpiController
from lab.tidy import describe, tidy

__all__ = ["cluster", "lab", "mpi_controller", "shared_lab"]

REQUIRE_VARIABLE = "COMMVAL_REQUIRE_MPI_OPERATOR"
_SHARED = pytest.StashKey[Lab]()


@pytest.fixture(scope="session")
def shared_lab(pytestconfig: pytest.Config) -> Lab:
    # Each conftest that imports this fixture gets a copy of it; the stash makes them share.
    if _SHARED not in pytestconfig.stash:
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        started = pytestconfig.stash[_SHARED] = stack.enter_context(Lab())
        started.kubelet.api_url = started.proxy.url
    return pytestconfig.stash[_SHARED]


@pytest.fixture
def cluster(shared_lab: Lab) -> Iterator[Lab]:
    """The lab with no GPU nodes. The operator may or may not be installed."""
    try:
        yield shared_lab
        print(describe(shared_lab))  # pytest shows it only if the test failed
    finally:
        tidy(shared_lab)


@pytest.fixture
def lab(cluster: Lab, request: pytest.FixtureRequest) -> Lab:
    """The lab with the operator ready, installed with the test module's `CHART_VALUES`, if any."""
    cluster.operator.install(getattr(request.module, "CHART_VALUES", None))
    return cluster


@pytest.fixture(params=["stand-in", "mpi-operator"])
def mpi_controller(cluster: Lab, request: pytest.FixtureRequest) -> MpiController:
    """Runs the test once with each MPIJob controller."""
    controller: MpiController = request.param
    if controller == "mpi-operator" and (reason := tools.why_no_mpi_operator()):
        message = f"the real mpi-operator was not tested: {reason}"
        if os.environ.get(REQUIRE_VARIABLE) == "1":
            pytest.fail(f"{message} ({REQUIRE_VARIABLE}=1)")
        pytest.skip(message)
    cluster.serve_mpijobs_with(controller)
    return controller

"""Runs what this machine's GPUs allow. Each skip says what is missing, and pytest lists them."""

import pytest


@pytest.fixture(scope="session")
def gpu_count():
    from benchmarks.gpu.stream_ranks import start_cuda
    from commval_workloads.errors import SetupError

    try:
        return start_cuda()
    except SetupError as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session")
def rig(gpu_count):
    from benchmarks.gpu.stream_ranks import StreamRanks

    return StreamRanks()

"""Runs what this machine's GPUs allow. Each skip says what is missing, and pytest lists them."""

import pytest


@pytest.fixture(scope="session")
def gpu_count():
    import benchmarks.gpu.stream_ranks  # noqa: F401  (sets up CUDA, before it starts)
    from commval_workloads.backends.cuda.driver import call
    from commval_workloads.errors import SetupError

    try:
        call("cuInit", 0)
        return call("cuDeviceGetCount")
    except SetupError as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session")
def rig(gpu_count):
    from benchmarks.gpu.stream_ranks import StreamRanks

    return StreamRanks()

import os

import pytest

from tests.workloads.cuda.fake_driver import FakeDriver


@pytest.fixture
def fake_driver(monkeypatch):
    """Makes a fake driver for ranks on the given nodes, and puts it in the real one's place."""
    from commval_workloads.backends.cuda import driver

    def install(nodes):
        fake = FakeDriver(nodes)
        monkeypatch.setattr(driver, "cu", fake)
        return fake

    def open_files():
        return len(os.listdir("/proc/self/fd"))

    before = open_files()
    yield install
    assert open_files() <= before


@pytest.fixture
def vmm_of():
    """Rank r's view of GPU r. Its tensors have addresses but are never touched."""
    import torch

    from commval_workloads.backends.cuda.vmm import Vmm

    return lambda bootstrap, handle: Vmm(torch.device("cpu", bootstrap.rank), handle)

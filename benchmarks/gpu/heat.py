"""The heat load, with its checks, beside bare `torch.matmul` on the same GPU."""

import time
from collections.abc import Iterator
from contextlib import closing
from types import SimpleNamespace
from typing import cast

import torch

from benchmarks.gpu.row import Row
from commval_workloads.backends.base import Backend
from commval_workloads.harness.drills import DataPath
from commval_workloads.harness.heater import Heater, Products

SECONDS = 2.0
"""Each figure is taken for this long, after as long again for the clocks to settle."""


def measure() -> Iterator[Row]:
    device = torch.device("cuda", 0)
    products = Products(device, lambda _: None)
    same = _matmul_tflops(products.left[: products.right.shape[1]], products.right)
    ours = _heater_tflops(device)
    left, right = torch.randn(2, 8192, 8192, dtype=torch.bfloat16, device=device)
    square = _matmul_tflops(left, right.T)
    for what, theirs in (("the same matrices", same), ("8192³, normal values", square)):
        detail = f"{ours:.0f} and {theirs:.0f} TFLOP/s"
        yield Row(f"Heat / torch.matmul on {what}", ours / theirs, detail, 0.9)


def _heater_tflops(device: torch.device) -> float:
    backend = cast(Backend, SimpleNamespace(device=device, synchronize=torch.cuda.synchronize))
    heater = Heater(backend, DataPath(None, lambda _: None, link_drops=False))
    with closing(heater):
        heater.start()
        time.sleep(SECONDS)
        began, before = time.monotonic(), heater.flops
        time.sleep(SECONDS)
        tflops = (heater.flops - before) / (time.monotonic() - began) / 1e12
    if wrong := heater.take_wrong():
        raise SystemExit(f"{wrong} matrix products were wrong")
    return tflops


def _matmul_tflops(left: torch.Tensor, right: torch.Tensor) -> float:
    output = left @ right
    for _ in range(2):
        began, calls = time.monotonic(), 0
        while time.monotonic() - began < SECONDS:
            for _ in range(100):
                torch.matmul(left, right, out=output)
            calls += 100
            torch.cuda.synchronize()
    return 2 * calls * output.numel() * len(right) / (time.monotonic() - began) / 1e12

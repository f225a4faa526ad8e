"""Checked matrix products, on a thread and a stream of their own, beside whatever else runs."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch

from commval_workloads.backends.base import Backend
from commval_workloads.errors import SetupError
from commval_workloads.harness.drills import DataPath

# On a GPU one takes under a millisecond, which is as long as it keeps a transfer waiting.
_SHAPES = {"cuda": (4096, 16384), "cpu": (64, 256)}
_DISTINCT_ROWS = 127  # a prime, so that no two tiles are alike
_LARGEST = 127  # Sums of such products stay far below 2^24, so float32 adds them exactly.
_SHIFTS = 8
_QUEUED = 4
_REHEARSAL_PAUSE_S = 0.005


class Products:
    """Whole numbers, so each product has one right answer, which the CPU works out.

    Comparing a GPU only with itself would miss a unit that is always wrong in the same way. Each
    product starts one row further down than the last, so that none can pass on stale output.
    """

    def __init__(self, device: torch.device, spoil: Callable[[torch.Tensor], None]) -> None:
        side, depth = _SHAPES[device.type]
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        shape = (2, _DISTINCT_ROWS, depth)
        left, right = np.random.default_rng().integers(-_LARGEST, _LARGEST + 1, shape).astype(float)
        rows = torch.arange(side + _SHIFTS, device=device) % _DISTINCT_ROWS

        def tiled(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).float().to(dtype).to(device)[rows]

        # Partial sums in bfloat16 would be rounded, and differently from one kernel to the next.
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        self.flops = 2 * side * side * depth
        self.left, self.right = tiled(left), tiled(right)[:side].T
        self._expected = tiled(left @ right.T)[:, rows[:side]].contiguous().view(torch.int64)
        self._output = torch.empty(side, side, dtype=dtype, device=device)
        self._differs = torch.empty_like(self._expected[:side], dtype=torch.bool)
        self._spoil = spoil

    def multiply(self, number: int) -> torch.Tensor:
        """Queues one product. The result says whether it was wrong."""
        rows = slice(number % _SHIFTS, number % _SHIFTS + len(self._output))
        torch.matmul(self.left[rows], self.right, out=self._output)
        self._spoil(self._output)
        torch.ne(self._output.view(torch.int64), self._expected[rows], out=self._differs)
        return self._differs.any()


class Heater:
    def __init__(self, backend: Backend, data_path: DataPath) -> None:
        self._backend = backend
        self._spoil = data_path.send
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._stop, self._running = threading.Event(), threading.Event()
        self._error: Exception | None = None
        self._wrong = self._wrong_taken = 0
        self.flops = 0
        """Of the products that have been checked so far."""

    @property
    def started(self) -> bool:
        return self._running.is_set()

    def start(self) -> None:
        """Waits for the first product: loading its kernels later could block a transfer's."""
        self._thread.start()
        self._running.wait()
        self._raise_if_broken()

    def take_wrong(self) -> int:
        """How many products were wrong since the last call."""
        self._raise_if_broken()
        earlier, self._wrong_taken = self._wrong_taken, self._wrong
        return self._wrong_taken - earlier

    def close(self) -> None:
        self._stop.set()
        if self.started:
            self._thread.join()

    def _raise_if_broken(self) -> None:
        if isinstance(self._error, torch.cuda.OutOfMemoryError):
            raise SetupError(f"the matrix products do not fit: {self._error}") from self._error
        if self._error:
            self._backend.synchronize()  # If the GPU has faulted, this says how.
            raise self._error

    def _run(self) -> None:
        device = self._backend.device
        try:
            if on_gpu := device.type == "cuda":
                torch.cuda.set_device(device)
            with torch.cuda.stream(torch.cuda.Stream(device)) if on_gpu else nullcontext():  # type: ignore[no-untyped-call]
                self._multiply(Products(device, self._spoil), on_gpu=on_gpu)
        except Exception as error:
            self._error = error
        finally:
            self._running.set()

    def _multiply(self, products: Products, *, on_gpu: bool) -> None:
        # A few stay queued, so that the GPU never waits for Python, and no more, since whoever
        # synchronises the device waits for them.
        verdicts = torch.zeros(_QUEUED, dtype=torch.bool, pin_memory=on_gpu)
        queued: deque[tuple[torch.Tensor, Callable[[], None]]] = deque()
        number = 0
        while queued or not self._stop.is_set():
            while len(queued) < _QUEUED and not self._stop.is_set():
                verdict = verdicts[number % _QUEUED]
                verdict.copy_(products.multiply(number), non_blocking=True)
                queued.append((verdict, _wait_for_stream() if on_gpu else _pause))
                number += 1
            if queued:
                verdict, wait = queued.popleft()
                wait()
                self._wrong += bool(verdict)
                self.flops += products.flops
                self._running.set()


def _wait_for_stream() -> Callable[[], None]:
    event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
    event.record()
    return event.synchronize


def _pause() -> None:
    time.sleep(_REHEARSAL_PAUSE_S)
